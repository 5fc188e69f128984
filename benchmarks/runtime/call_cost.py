"""What a call costs the host with a new shape, and what writing in place costs the GPU.

A new shape is timed from the call to its submit: selection, lowering, placement,
binding and encoding. Its shader has been compiled, and the GPU's own time is left out.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
from benchmarks.common import harness
from benchmarks.common.harness import Timing
from benchmarks.common.results import Results, Row, parser, spread

Array = NDArray[Any]

WIDTH = 64
FIRST_ROWS = 300
# Calls between two submits, and how many such batches are timed.
BATCH, BATCHES = 20, 15
IN_PLACE_CALLS = 8


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    centered = x - x.mean(-1, keepdims=True)
    return np.asarray(
        centered / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias
    )


def _attention(q: Array, k: Array, v: Array, *caches: Array) -> Array:
    q, k, v = q[0, :, 0], k[0, :, 0], v[0, :, 0]
    scores = np.where(np.tri(len(q), dtype=bool), q @ k.T / np.sqrt(WIDTH), -np.inf)
    return np.asarray(_softmax(scores) @ v)[None, :, None]


@dataclass(frozen=True)
class Work:
    """A kernel's input shapes for a number of rows, and what it must give."""

    shapes: Callable[[int], Sequence[tuple[int, ...]]]
    reference: Callable[..., Array]
    options: tuple[tuple[str, int], ...] = ()
    target: int = 50  # The most µs for a call with a new shape.


WORK = {
    "add": Work(lambda n: [(n, WIDTH), (WIDTH,)], np.add),
    "matmul": Work(lambda n: [(n, WIDTH), (WIDTH, WIDTH)], np.matmul),
    "softmax": Work(lambda n: [(n, WIDTH)], _softmax),
    "layer_norm": Work(lambda n: [(n, WIDTH), (WIDTH,), (WIDTH,)], _layer_norm),
    "sum": Work(lambda n: [(n, WIDTH)], lambda x: np.asarray(x.sum(-1))),
    "attention": Work(
        lambda n: [(1, n, 1, WIDTH)] * 3 + [(1, 1, 1024, WIDTH)] * 2,
        _attention,
        (("past", 0),),
        target=120,
    ),
}


def call_times(
    gpu: wgpack.Runtime, name: str, clock: Callable[[], float]
) -> dict[str, Timing]:
    """Time batches of calls with one more row each, and then the same calls again."""
    library, work, rng = gpu.load(), WORK[name], np.random.default_rng(0)
    kernel, options = library[name], dict(work.options)
    samples: dict[str, list[float]] = {"new": [], "seen": []}
    for batch in range(BATCHES + 1):
        first = FIRST_ROWS + batch * BATCH
        arrays = [
            [rng.standard_normal(shape, np.float32) for shape in work.shapes(rows)]
            for rows in range(first, first + BATCH)
        ]
        calls = [[gpu.tensor(array) for array in inputs] for inputs in arrays]
        # Any batch may reach a new shader. `explain` keeps no plan for the call.
        keys = {key for call in calls for key in kernel.explain(*call, **options).keys}
        gpu.warm(library, keys)
        for times in samples.values():
            gpu.wait()
            start = clock()
            for tensors in calls[:-1]:
                kernel(*tensors, **options)
            result = kernel(*calls[-1], **options)
            gpu.flush()
            times.append((clock() - start) / BATCH)
            expected = work.reference(*(a.astype(np.float64) for a in arrays[-1]))
            harness.check(name, result.numpy(), expected, 1e-4)
            del result
    # The first batch filled the pool.
    return {kind: Timing.of(times[1:]) for kind, times in samples.items()}


def in_place_times(gpu: wgpack.Runtime, size: int) -> dict[str, Timing]:
    """Time `add(x, 1)` into a new tensor and into x, until the GPU is done."""
    add = gpu.load().add
    start = np.arange(size, dtype=np.float32) % 1024
    x, y, updates = gpu.tensor(start), gpu.tensor(start), 0

    def new_tensor() -> None:
        for _ in range(IN_PLACE_CALLS):
            add(x, 1)
        gpu.wait()

    def in_place() -> None:
        nonlocal updates
        for _ in range(IN_PLACE_CALLS):
            add(y, 1, out=y)
        gpu.wait()
        updates += IN_PLACE_CALLS

    sides = {"new tensor": new_tensor, "in place": in_place}
    times = harness.time_sides(sides, per=IN_PLACE_CALLS)
    harness.check("a new tensor", add(x, 1).numpy(), start + 1, 0)
    harness.check("in place", y.numpy(), start + updates, 0)
    return times


def main() -> int:
    args = parser(__doc__).parse_args()
    gpus = harness.runtimes(["wgpu", "Dawn"])
    results = Results(args.out / "call_cost.json", harness.machine(gpus["wgpu"]))
    # A software adapter's threads take the caller's core, and a wall clock counts it.
    in_software = gpus["wgpu"].device.adapter.info["adapter_type"] == "CPU"
    clock = time.thread_time if in_software else time.perf_counter
    for name in WORK:
        row: Row = {"kernel": f"`{name}`"}
        for backend, gpu in gpus.items():
            with results.case(f"{name} on {backend}"):
                times = call_times(gpu, name, clock)
                row |= {f"{kind}, {backend}": spread(t) for kind, t in times.items()}
                work = f"`{name}` with a new shape on {backend}, µs"
                micros = times["new"].median * 1e6
                results.target(work, micros, WORK[name].target, at_most=True)
        results.add("A call with a new shape and a seen one, in µs", row)
    for backend, gpu in gpus.items():
        with results.case(f"in place on {backend}"):
            times = in_place_times(gpu, 1 << (12 if args.small else 25))
            ratio = times["in place"].median / times["new tensor"].median
            work = f"`add(x, 1, out=x)` on {backend}, times a new tensor's time"
            results.target(work, ratio, 1.1, at_most=True)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
