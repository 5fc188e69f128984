"""What the card can do at best, measured with the kernels in probes/."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import wgpack
import wgpack_aot
from benchmarks.common.harness import check, replay_and_wait, time_sides


@functools.cache
def baked(project: Path) -> wgpack.Bundle:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.wgpack")
        wgpack_aot.build(project, output)
        return wgpack.Bundle.open(output)


def probes() -> wgpack.Bundle:
    return baked(Path(__file__).parent / "probes")


@functools.cache
def spin_up(gpu: wgpack.Runtime) -> Callable[[], None]:
    """Return a function that loads the card until it runs at its full clock.

    An idle H100 drops to a fraction of it, and short bursts do not bring it back.
    """
    if gpu.device.adapter.info["adapter_type"] == "CPU":
        return lambda: None
    with gpu.capture() as step:
        gpu.load(probes()).multiply_add(gpu.tensor(np.full(1 << 20, 0.5)), rounds=128)

    def burst() -> float:
        start = time.perf_counter()
        replay_and_wait(gpu, step)()
        return time.perf_counter() - start

    fastest = min(burst() for _ in range(200))

    def run() -> None:
        deadline = time.perf_counter() + 0.5
        while burst() > 1.05 * fastest and time.perf_counter() < deadline:
            pass

    return run


def copy_bandwidth(gpu: wgpack.Runtime, nbytes: int) -> float:
    """Bytes read and written a second by a plain copy shader."""
    data = np.arange(nbytes // 4, dtype="f4")
    x, out, repeats = gpu.tensor(data), gpu.empty(data.shape), 20
    copy = gpu.load(probes()).copy
    with gpu.capture() as step:
        for _ in range(repeats):
            copy(x, out=out)
    sides = {"copy": replay_and_wait(gpu, step)}
    timing = time_sides(sides, per=repeats, before=spin_up(gpu))["copy"]
    check("copy", out.numpy(), data, 0)
    return 2 * nbytes / timing.median


def f32_rate(gpu: wgpack.Runtime, threads: int) -> float:
    """Floating-point operations a second, in a shader that does nothing else."""
    x, rounds = gpu.tensor(np.full(threads, 0.5)), 64
    with gpu.capture() as step:
        out = gpu.load(probes()).multiply_add(x, rounds=rounds)
    timing = time_sides({"rate": replay_and_wait(gpu, step)}, before=spin_up(gpu))[
        "rate"
    ]
    check("multiply_add", out.numpy(), np.full(threads, 2.0), 1e-6)
    return 2 * 1024 * rounds * threads / timing.median
