"""Array code that slices, pads and broadcasts, against JAX and torch.compile.

    python -m benchmarks.kernels.indexed [--no-peer] [--only NAME ...]

Our functions are baked for every size, and the peers compile theirs for the exact one.
Calls alternate between two sets of tensors. Every side is checked against NumPy in f64.
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import wgpack
import wgpack_aot
from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser
from benchmarks.kernels.bandwidth import CALLS, Array, Bench
from benchmarks.kernels.compilers import Side, jax_side, torch_side

# Each function takes NumPy, jax.numpy or torch as `xp`.


def stencil(xp: Any, u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def wrapped(xp: Any, u: Any) -> Any:
    down = xp.roll(u, 1, 0) + xp.roll(u, -1, 0)
    return down + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u


def gravity(xp: Any, places: Any, masses: Any, some: slice = slice(None)) -> Any:
    d = places[None] - places[some, None]
    inverse_cubes = ((d * d).sum(-1) + 0.01) ** -1.5
    return (d * (inverse_cubes * masses)[..., None]).sum(1)


def nearest(xp: Any, points: Any, centres: Any, some: slice = slice(None)) -> Any:
    d = points[some, None] - centres[None]
    return (d * d).sum(-1).argmin(1)


def symmetric(xp: Any, x: Any) -> Any:
    return (x + x.T) * 0.5


def columns(xp: Any, x: Any) -> Any:
    centred = x - x.mean(0)
    return xp.sqrt((centred * centred).mean(0))


def planes(xp: Any, image: Any) -> Any:
    moved = xp.moveaxis(image / 255, 2, 0)
    return moved.contiguous() if hasattr(moved, "contiguous") else moved


class Case(NamedTuple):
    label: str
    function: Callable[..., Any]
    inputs: list[Array]
    target: float | None = None  # In µs.


def cases(shrink: int) -> Iterator[Case]:
    def normal(*shape: int) -> Array:
        return np.random.default_rng(shape).standard_normal(shape, "f4")

    def grid(height: int, width: int) -> list[Array]:
        return [normal(height // shrink, width // shrink)]

    def bodies(n: int) -> list[Array]:
        return [normal(n // shrink, 3), np.abs(normal(n // shrink))]

    def points(n: int, k: int) -> list[Array]:
        return [normal(n // shrink, 16), normal(k, 16)]

    yield Case("five-point stencil, 4,096²", stencil, grid(4096, 4096), 70)
    yield Case("gravity among 8,192 bodies", gravity, bodies(8192), 120)
    yield Case(
        "the nearest of 64 centres, 200,000 x 16", nearest, points(200_000, 64), 70
    )
    yield Case("that stencil with wrapped edges", wrapped, grid(4096, 4096))
    yield Case("`(x + x.T) / 2`, 4,096²", symmetric, grid(4096, 4096))
    yield Case("each column's deviation, 8,192 x 4,096", columns, grid(8192, 4096))
    pixels = (normal(2160 // shrink, 3840 // shrink, 3) * 40 % 256).astype("u1")
    yield Case("a 4K image of bytes to planes of floats", planes, [pixels])
    yield Case("five-point stencil, 3,001 x 5,003", stencil, grid(3001, 5003))
    yield Case("gravity among 30,001 bodies", gravity, bodies(30_001))
    yield Case("the nearest of 1,000 centres, 5,000 x 16", nearest, points(5000, 1000))


def measure(bench: Bench, mine: wgpack.Library, case: Case, results: Results) -> Row:
    gpu, function, label = bench.gpu, case.function, case.label
    kernel = mine[function.__name__]
    step, out = bench.capture(kernel, case.inputs, {})
    sides: dict[str, Side]
    sides = {"wgpack": (lambda: bench.repeat(step.replay, gpu.wait), out.numpy)}
    if not bench.args.no_peer:
        import jax
        import torch

        for peer, side, xp in (
            ("JAX", jax_side, jax.numpy),
            ("torch.compile", torch_side, torch),
        ):
            with results.case(f"{label} in {peer}"):
                sides[peer] = side(functools.partial(function, xp), case.inputs, bench)
    runs = {name: run for name, (run, _) in sides.items()}
    per = CALLS * bench.args.replays
    times = harness.time_sides(runs, per=per, seconds=0.1, before=ceilings.spin_up(gpu))

    # All pairs would not fit the host's memory.
    some = [slice(None, None, 61)] if function in (gravity, nearest) else []
    expected = function(np, *(x.astype("f8") for x in case.inputs), *some)
    for name, (_, read) in sides.items():
        harness.check(f"{label}, {name}", read()[(*some,)], expected, 1e-5)
    micros = {name: timing.median * 1e6 for name, timing in times.items()}
    profile = harness.profile(step, CALLS)
    if case.target:
        results.target(
            f"{label}, µs", micros["wgpack"], case.target, at_most=True, profile=profile
        )
    dispatches = len(
        kernel.explain(*(gpu.empty(x.shape, x.dtype) for x in case.inputs)).keys
    )
    return {"case": label, **micros, "dispatches": dispatches, "_profile": profile}


def run(args: argparse.Namespace) -> int:
    bench = Bench(args)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "moving.wgpack")
        wgpack_aot.build(Path(__file__).parent / "moving", output, cache=False)
        mine = bench.gpu.load(wgpack.Bundle.open(output))
    results = Results(args.out / "indexed.json", harness.machine(bench.gpu))
    for case in cases(32 if args.small else 1):
        if not args.only or case.function.__name__ in args.only:
            with results.case(case.label):
                results.add("Array code, in µs", measure(bench, mine, case, results))
    return results.finish()


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--replays", type=int, default=4, help="in one timing")
    options.add_argument("--no-peer", action="store_true")
    options.add_argument("--only", nargs="+", help="the names of some functions")
    args = options.parse_args(namespace=argparse.Namespace(mib=1))
    if args.small:
        args.replays, args.no_peer = 1, True  # A trial may have no CUDA.
    return run(args)


if __name__ == "__main__":
    sys.exit(main())
