"""Check that memory is flat over many replays, new shapes, libraries and runtimes.

    python -m benchmarks.runtime.soak [--rounds 100000]

Each workload first runs until the caches are full, and is then sampled ten times. A
gauge is flat if its peak over the last five samples exceeds that over the first five
by no more than its allowance. The exit status is 1 if one is not. Needs Linux.

A stream of new shapes fills the cache of bound work, and empties it about every 2,000
rounds. So that samples can be compared, each waits for the next time that it does.
"""

import argparse
import gc
import itertools
import mmap
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import wgpu

import wgpack
import wgpack_aot

KERNELS = Path(__file__).resolve().parents[2] / "examples" / "first-kernels"
SAMPLES = 10
WARM_UP = 10_000  # rounds: more than any cache has entries
_JUST_EMPTIED = 8  # entries
# Room for the pool to meet a rare size. It is fixed, so longer runs find smaller leaks.
ALLOWANCES = {
    "resident KiB": 4096,
    "Python allocations": 3000,
    "GPU buffer KiB": 4096,
    "GPU buffers": 100,
    "bind groups": 100,
    "other wgpu objects": 10,
    "cache entries": 100,
}

Sample = dict[str, int]
# Each `next` takes one turn.
Workload = Callable[[wgpack.Runtime, wgpack.Library], Iterator[None]]


def replays(gpu: wgpack.Runtime, mine: wgpack.Library) -> Iterator[None]:
    """Replay direct and indirect dispatches and a copy, with new inputs each time."""
    data = np.arange(1000, dtype="f4")
    x, count, alpha = gpu.tensor(data), gpu.zeros(1, "u32"), gpu.scalar(0.0)
    with gpu.capture() as step:
        y = mine.scale_then_negate(mine.scale(x, alpha=alpha), count, alpha=2.0).copy()
    for i in itertools.count():
        alpha.set(i)
        count.write([i % 1001])
        step.replay()
        if i % 499 == 0:
            signs = np.where(data < i % 1001, -1, 1)
            np.testing.assert_allclose(y.numpy(), signs * data * 2 * i, 1e-6)
        yield


def eager_calls(gpu: wgpack.Runtime, mine: wgpack.Library) -> Iterator[None]:
    """Make one call a round. No shape comes again within 104,976 rounds."""
    sides = (18,) * 4
    order = np.random.default_rng(0).permutation(np.prod(sides))
    count = gpu.tensor([1], "u32")
    for i in itertools.count():
        shape = np.add(np.unravel_index(order[i % order.size], sides), 1)
        x = gpu.tensor(np.ones(shape, "f4"))
        if i % 2:
            y = mine.scale_then_negate(x, count, alpha=i)
        else:
            y = mine.scale(x, alpha=i)
        if i % 499 == 0:
            expected = np.full(y.size, i)
            expected[: i % 2] *= -1
            np.testing.assert_array_equal(y.numpy().ravel(), expected)
        yield


def libraries(gpu: wgpack.Runtime, mine: wgpack.Library) -> Iterator[None]:
    """Read the stock bundle anew, call one of its kernels, and drop it."""
    x = gpu.tensor([2.0])
    while True:
        np.testing.assert_equal(gpu.load().add(x, x).item(), 4)
        yield


def runtimes(gpu: wgpack.Runtime, mine: wgpack.Library) -> Iterator[None]:
    """Open a runtime on a device of its own, use it and close it."""
    while True:
        with wgpack.Runtime() as own:
            np.testing.assert_equal(own.load().neg(own.tensor([2.0])).item(), -2)
        device = weakref.ref(own.device)
        del own
        # The gauges are read after a collection, which would hide this.
        np.testing.assert_equal(device(), None)
        yield


# Each workload, and how many rounds one of its turns counts for.
WORKLOADS: dict[str, tuple[Workload, int]] = {
    "replays": (replays, 1),
    "eager calls": (eager_calls, 1),
    "libraries": (libraries, 25),
    "runtimes": (runtimes, 150),
}


def _is_handle(value: object) -> bool:
    """The runtime's bind groups are cffi's handles, which wgpu does not count."""
    return type(value).__name__ == "__CDataGCP"


def sample(gpu: wgpack.Runtime) -> Sample:
    """Read the gauges. This does not wait, since queued work is memory too."""
    gc.collect()
    objects = wgpu.diagnostics.object_counts.get_dict()
    buffers, groups = objects["Buffer"]["count"], objects["BindGroup"]["count"]
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "resident KiB": pages * mmap.PAGESIZE >> 10,
        "Python allocations": sys.getallocatedblocks(),
        "GPU buffer KiB": objects["Buffer"].get("resource_mem", 0) >> 10,
        "GPU buffers": buffers,
        "bind groups": groups + sum(map(_is_handle, gc.get_objects())),
        "other wgpu objects": objects["total"]["count"] - buffers - groups,
        "cache entries": len(gpu._engine.planned) + len(gpu._engine.core.bound),
    }


def soak(
    gpu: wgpack.Runtime, work: Iterator[None], rounds: int, weight: int
) -> list[Sample]:
    def run(length: int) -> Sample:
        for _ in range(-(-length // weight)):
            next(work)
        for _ in range(WARM_UP // weight):
            if len(gpu._engine.core.bound) < _JUST_EMPTIED:
                break
            next(work)
        return sample(gpu)

    run(WARM_UP)  # The first sample has allocations of its own, too.
    return [run(rounds // SAMPLES) for _ in range(SAMPLES)]


def report(samples: list[Sample]) -> bool:
    """Print a table of the gauges, and return whether all are flat."""
    print("| gauge | peak, first half | peak, second half | growth | allowed | |")
    print("|---|---|---|---|---|---|")
    halves, verdicts = (samples[: SAMPLES // 2], samples[SAMPLES // 2 :]), []
    for gauge, allowance in ALLOWANCES.items():
        early, late = (max(each[gauge] for each in half) for half in halves)
        verdicts.append(late - early <= allowance)
        print(
            f"| {gauge} | {early:,} | {late:,} | {late - early:+,} | {allowance:,} "
            f"| {'flat' if verdicts[-1] else 'GROWS'} |"
        )
    return all(verdicts)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Check that memory stays flat.")
    parser.add_argument("--rounds", type=int, default=100_000, help="of each workload")
    rounds = parser.parse_args(argv).rounds
    if rounds < SAMPLES or rounds % SAMPLES:
        parser.error(f"--rounds must be a positive multiple of {SAMPLES}")
    with tempfile.TemporaryDirectory() as folder:
        wgpack_aot.build(KERNELS, Path(folder, "first.wgpack"))
        bundle = wgpack.Bundle.open(Path(folder, "first.wgpack"))

    device, flat = wgpack.Runtime().device, True
    for name, (workload, weight) in WORKLOADS.items():
        print(
            f"\n{rounds // weight:,} {name} on {device.adapter.summary}\n", flush=True
        )
        with wgpack.Runtime(device, indirect="always") as gpu:
            flat &= report(soak(gpu, workload(gpu, gpu.load(bundle)), rounds, weight))
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
