"""Check that ending a capture takes time in proportion to its calls.

    python -m benchmarks.runtime.capture_scale

The exit status is 1 if ten times the calls take over 13 times as long.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

import wgpack
from benchmarks.common.ceilings import probes
from benchmarks.common.harness import check

LIMIT = 13
RUNS = 7

# Records this many calls, and returns a tensor whose first element counts them.
Work = Callable[[wgpack.Runtime, int], wgpack.Tensor]


def chain(gpu: wgpack.Runtime, calls: int) -> wgpack.Tensor:
    """Each intermediate dies at once."""
    add, y = gpu.load().add, gpu.tensor([0.0])
    for _ in range(calls):
        y = add(y, 1)
    return y


def fan(gpu: wgpack.Runtime, calls: int) -> wgpack.Tensor:
    """Half of the intermediates are alive together, and then all of them are free."""
    add, y, zero = gpu.load().add, gpu.tensor([0.0]), gpu.tensor([0.0])
    for part in [add(zero, 2) for _ in range(calls // 2)]:
        y = add(y, part)
    return y


def counts(gpu: wgpack.Runtime, calls: int) -> wgpack.Tensor:
    """Each call is sized by a GPU count of its own."""
    add_first = gpu.load(probes()).add_first
    y, one = gpu.tensor([0.0]), gpu.tensor([1.0])
    for _ in range(calls):
        y = add_first(y, one, n=gpu.tensor([1], "u32"))
    return y


def seconds_to_end(device: object, work: Work, calls: int) -> float:
    with wgpack.Runtime(device) as gpu:
        with gpu.capture():
            work(gpu, 2)  # compiles the shaders
        with gpu.capture() as step:
            y = work(gpu, calls)
            gpu.wait()
            gc.collect(1)
            start = time.perf_counter()
        gc.collect(1)  # What the collector was spared meanwhile counts too.
        seconds = time.perf_counter() - start
        step.replay()
        check(work.__name__, y.numpy(), np.array([calls]), 0)
    return seconds


def main() -> int:
    device, worst = wgpack.Runtime().device, 0.0
    print(device.adapter.summary)
    for work, few in ((chain, 2000), (fan, 2000), (counts, 400)):
        sizes = few, 10 * few
        runs = [[seconds_to_end(device, work, n) for n in sizes] for _ in range(RUNS)]
        short, long = map(statistics.median, zip(*runs, strict=True))
        worst = max(worst, long / short)
        print(
            f"{work.__name__}: {few:,} calls {short * 1e3:.1f} ms, {10 * few:,} calls "
            f"{long * 1e3:.1f} ms, {long / short:.1f} times",
            flush=True,
        )
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
