"""What the card can do at best, measured with the kernels in probes/."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from harness import check, replay_and_wait, time_sides

import wgpack
import wgpack_aot


@functools.cache
def probes() -> wgpack.Bundle:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "probes.wgpack")
        wgpack_aot.build(Path(__file__).parent / "probes", output)
        return wgpack.Bundle.open(output)


def copy_bandwidth(gpu: wgpack.Runtime, nbytes: int) -> float:
    """Bytes read and written a second by a plain copy shader."""
    data = np.arange(nbytes // 4, dtype="f4")
    x, out, repeats = gpu.tensor(data), gpu.empty(data.shape), 20
    copy = gpu.load(probes()).copy
    with gpu.capture() as step:
        for _ in range(repeats):
            copy(x, out=out)
    timing = time_sides({"copy": replay_and_wait(gpu, step)}, per=repeats)["copy"]
    check("copy", out.numpy(), data, 0)
    return 2 * nbytes / timing.median


def f32_rate(gpu: wgpack.Runtime, threads: int) -> float:
    """Floating-point operations a second, in a shader that does nothing else."""
    x, rounds = gpu.tensor(np.full(threads, 0.5)), 64
    with gpu.capture() as step:
        out = gpu.load(probes()).multiply_add(x, rounds=rounds)
    timing = time_sides({"rate": replay_and_wait(gpu, step)})["rate"]
    check("multiply_add", out.numpy(), np.full(threads, 2.0), 1e-6)
    return 2 * 1024 * rounds * threads / timing.median
