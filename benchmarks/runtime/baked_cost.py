"""What a call of a baked function of 100 steps costs, beside a replay of that call.

Each is timed from its start until the GPU is done. The shaders are compiled already.
"""

import runpy
import sys
import time
import types
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
from benchmarks.common import harness
from benchmarks.common.ceilings import baked, spin_up
from benchmarks.common.harness import Timing
from benchmarks.common.results import Results, Row, parser, spread

FUNCTIONS = Path(__file__).with_name("functions")
STEPS, WIDTH, FIRST_ROWS = 100, 64, 300


def _layer_norm(x: Any, gain: Any, epsilon: float) -> Any:
    centered = x - x.mean(-1, keepdims=True)
    return centered / np.sqrt(x.var(-1, keepdims=True) + epsilon) * gain


def call_times(gpu: wgpack.Runtime, name: str, shapes: int) -> dict[str, Timing]:
    kernel, rng = gpu.load(baked(FUNCTIONS))[name], np.random.default_rng(0)
    reference = runpy.run_path(str(FUNCTIONS / "templates" / "steps.py"))[name]
    in_numpy = types.SimpleNamespace(layer_norm=_layer_norm)
    # An orthogonal matrix keeps rounding errors from growing.
    weights = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0], np.ones(WIDTH)
    w, gain = map(gpu.tensor, weights)

    def check(label: str, result: wgpack.Tensor) -> None:
        expected = reference(in_numpy, array, *weights)
        harness.check(f"{name}, {label}", result.numpy(), expected, 1e-3)

    firsts = []
    for rows in range(FIRST_ROWS, FIRST_ROWS + shapes + 1):
        x = gpu.tensor(array := rng.normal(size=(rows, WIDTH)))
        gpu.wait()
        spin_up(gpu)()
        start = time.perf_counter()
        result = kernel(x, w, gain)
        gpu.wait()
        firsts.append(time.perf_counter() - start)
    check("a new shape", result)
    if (count := len(kernel.explain(x, w, gain).dispatches)) != STEPS:
        raise AssertionError(f"{name} has {count} dispatches")
    with gpu.capture() as step:
        replayed = kernel(x, w, gain)

    def call() -> None:
        kernel(x, w, gain)
        gpu.wait()

    sides = {"replay": harness.replay_and_wait(gpu, step), "seen": call}
    times = harness.time_sides(sides, seconds=0.5, before=spin_up(gpu))
    check("a replay", replayed)
    check("a seen shape", kernel(x, w, gain))
    # The first call compiled the shaders.
    return times | {"new": Timing.of(firsts[1:])}


def main() -> int:
    args = parser(__doc__).parse_args()
    gpus = harness.runtimes(["wgpu", "Dawn"])
    results = Results(args.out / "baked_cost.json", harness.machine(gpus["wgpu"]))
    for name in ("layers", "distinct"):
        for backend, gpu in gpus.items():
            with results.case(f"{name} on {backend}"):
                times = call_times(gpu, name, 3 if args.small else 40)
                row: Row = {"function": f"`{name}`", "backend": backend}
                row |= {kind: spread(timing, 1e-3) for kind, timing in times.items()}
                results.add("A baked function of 100 steps, in ms", row)
                replay, seen, new = (timing.median for timing in times.values())
                work = f"100 steps of `{name}` on {backend}"
                results.target(
                    f"{work}, seen: times a replay", seen / replay, 1.2, at_most=True
                )
                if name == "distinct":
                    work += ", new: µs over a seen shape, for each dispatch"
                    results.target(work, (new - seen) * 1e6 / STEPS, 10, at_most=True)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
