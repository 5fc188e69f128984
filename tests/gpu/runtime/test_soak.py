"""A short form of benchmarks/soak.py, and proof that it notices leaks."""

import contextlib
import io
import runpy
import subprocess
import sys
import weakref
from pathlib import Path

import wgpack
from runtime_support import isolated

SCRIPT = Path(__file__).resolve().parents[3] / "benchmarks" / "soak.py"
GAUGES = 7


def test_memory_is_flat():
    done = subprocess.run(
        [sys.executable, SCRIPT, "--rounds", "1500"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| flat |") == 2 * GAUGES


def test_growing_shapes_keep_the_pool_within_its_bytes(gpu, lab_bundle):
    runtime, buffers = wgpack.Runtime(gpu.device, pool_bytes=1 << 20), weakref.WeakSet()
    lab = runtime.load(lab_bundle)
    for size in range(1000, 60_000, 500):
        x = runtime.zeros(size)
        buffers.update(t._lease.block.buffer for t in (x, lab.affine(x)))
    del x
    runtime.flush()
    assert 1 << 19 < sum(buffer.size for buffer in buffers) <= 1 << 20


def leaky(gpu, mine):
    """Keep something that each gauge measures, every round."""
    hoard = []
    while True:
        y = mine.scale(gpu.zeros(16384 + len(hoard)))
        hoard.append((y, gpu.device.create_command_encoder(), b"x" * y.nbytes))
        yield


@isolated
def test_each_gauge_can_fail():
    main = runpy.run_path(str(SCRIPT))["main"]
    main.__globals__.update(WORKLOADS={"leaky rounds": leaky}, WARM_UP=0)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["--rounds", "300"]) == 1
    assert output.getvalue().count("| GROWS |") == GAUGES, output.getvalue()
