"""Baked NumPy code, against the same source on CuPy and under `jax.jit`.

    python -m benchmarks.arrays.versus [--no-peer] [--default-limits] [--only NAME ...]

Ours is baked for every size. Each side makes ordinary calls on data that are on the GPU
already, and waits for the last of them. Each is checked against NumPy.
"""

import argparse
import importlib
import multiprocessing
import sys
import types
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import wgpack
from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser
from wgpack._gpu.adapter import request_device
from wgpack._spec.limits import BASELINE_LIMITS

from .cases import CASES, Array, Case, outputs

CALLS = 4
TABLES = "NumPy code, in µs", "NumPy code that nothing was tuned on, in µs"


class Side(NamedTuple):
    call: Callable[[], Any]
    wait: Callable[[Any], object]
    read: Callable[[Any], Array]

    def run(self) -> None:
        for _ in range(CALLS):
            last = self.call()
        self.wait(last)


def _with_names(function: Any, **names: Any) -> Any:
    """Return a function whose module sees other modules under these names."""
    scope = function.__globals__ | names
    for name, old in function.__globals__.items():
        if getattr(old, "__globals__", None) is function.__globals__:
            scope[name] = types.FunctionType(
                old.__code__, scope, name, old.__defaults__
            )
    return scope[function.__name__]


def cupy_side(case: Case, arrays: list[Array]) -> Side:
    names = "cupy", "cupyx.scipy.ndimage", "cupyx.scipy.special"
    cupy, ndimage, special = map(importlib.import_module, names)
    function = _with_names(case.function, np=cupy, ndimage=ndimage, special=special)
    given = [cupy.asarray(x) for x in arrays]
    return Side(
        lambda: function(*given),
        lambda _: cupy.cuda.Device().synchronize(),
        cupy.asnumpy,
    )


def jax_side(case: Case, arrays: list[Array]) -> Side:
    import jax.scipy.special

    from . import for_jax

    adapted = getattr(for_jax, case.function.__name__, None)
    names = {"np": jax.numpy, "ndimage": for_jax, "special": jax.scipy.special}
    function = jax.jit(adapted or _with_names(case.function, **names))
    given = [jax.numpy.array(x) for x in arrays]
    return Side(lambda: function(*given), jax.block_until_ready, np.asarray)


def our_side(gpu: wgpack.Runtime, kernel: wgpack.Kernel, arrays: list[Array]) -> Side:
    given = [gpu.tensor(x, x.dtype) for x in arrays]
    return Side(lambda: kernel(*given), lambda _: gpu.wait(), lambda out: out.numpy())


def check(label: str, found: Array, expected: Array) -> None:
    """Where a threshold decides, a last digit may tip one element in a thousand."""
    is_right = np.isclose(found, expected, 1e-3, 1e-4 * np.abs(expected).max())
    if found.shape != expected.shape or is_right.mean() < 0.999:
        raise AssertionError(
            f"{label}: {1 - is_right.mean():.2%} of {found.shape} differ"
        )


def measure(
    gpu: wgpack.Runtime, name: str, expected: Any, args: Any, results: Results
) -> Row:
    case = CASES[name]
    arrays = case.arrays(args.shrink)
    ours = our_side(gpu, gpu.load(case.baked())[name], arrays)
    sides = {"wgpack": ours}
    for peer, make in (
        {} if args.no_peer else {"CuPy": cupy_side, "JAX": jax_side}.items()
    ):
        with results.case(f"{name} in {peer}"):
            (side := make(case, arrays)).run()
            sides[peer] = side
    runs = {label: side.run for label, side in sides.items()}
    times = harness.time_sides(
        runs, per=CALLS, seconds=0.05, before=ceilings.spin_up(gpu)
    )
    for label, side in sides.items():
        with results.case(f"{name} in {label}"):
            for found, wanted in zip(
                outputs(side.call()), expected.result(), strict=True
            ):
                check(label, case.sample(side.read(found)), wanted)
    with gpu.capture() as step:
        ours.call()
    micros = {label: timing.median * 1e6 for label, timing in times.items()}
    dispatches = [(d.key, round(d.seconds * 1e6, 1)) for d in step.profile()]
    return {
        "job": name,
        **micros,
        "dispatches": len(dispatches),
        "_profile": dispatches,
    }


def run(args: argparse.Namespace) -> int:
    names = args.only or list(CASES)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        expected = {
            name: pool.submit(CASES[name].expected, args.shrink) for name in names
        }
    device = (
        request_device("wgpu", limits=BASELINE_LIMITS) if args.default_limits else None
    )
    gpu = wgpack.Runtime(device)
    results = Results(args.out / "arrays.json", harness.machine(gpu))
    for name in names:
        with results.case(name):
            row = measure(gpu, name, expected[name], args, results)
            results.add(TABLES[CASES[name].is_held_out], row)
    rows = results.tables.get(TABLES[0], [])
    for peer, mean, lowest in ("CuPy", 3, 0.5), ("JAX", 1, 0):
        if ratios := [row[peer] / row["wgpack"] for row in rows if peer in row]:
            results.target(
                f"NumPy code, times {peer}'s speed",
                harness.geometric_mean(ratios),
                mean,
            )
            if lowest:
                results.target(
                    f"NumPy code, times {peer}'s speed, lowest", min(ratios), lowest
                )
    return results.finish()


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--no-peer", action="store_true")
    options.add_argument("--default-limits", action="store_true", help="WebGPU's")
    options.add_argument("--only", nargs="+", choices=CASES, metavar="NAME")
    args = options.parse_args()
    args.shrink = 32 if args.small else 1
    args.no_peer |= args.small  # A trial may have no CUDA.
    return run(args)


if __name__ == "__main__":
    sys.exit(main())
