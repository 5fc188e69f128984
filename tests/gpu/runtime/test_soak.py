"""A short form of benchmarks/runtime/soak.py, and proof that it notices leaks."""

import contextlib
import io
import os
import subprocess
import sys
import weakref
from pathlib import Path

import wgpack
from benchmarks.runtime import soak
from platforms import posix_only
from runtime_support import isolated, watching
from wgpack._replay import bind

ROOT = Path(__file__).resolve().parents[3]
GAUGES = 7
READS_PROC = posix_only("/proc, where the soak reads its resident memory")


@READS_PROC
def test_memory_is_flat():
    done = subprocess.run(
        [sys.executable, "-m", soak.__name__, "--rounds", "1500"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| flat |") == 4 * GAUGES


def test_growing_shapes_keep_the_pool_within_its_bytes(gpu, lab_bundle):
    runtime, buffers = wgpack.Runtime(gpu.device, pool_bytes=1 << 20), weakref.WeakSet()
    lab = runtime.load(lab_bundle)
    for size in range(1000, 60_000, 500):
        x = runtime.zeros(size)
        buffers.update(t._lease.block.buffer for t in (x, lab.affine(x)))
    del x
    runtime.flush()
    assert 1 << 18 < sum(buffer.size for buffer in buffers) <= 1 << 20


def test_tensors_that_keep_growing_leave_no_trail(fresh, lab_bundle):
    lab, buffers = fresh.load(lab_bundle), weakref.WeakSet()
    caches = [fresh.zeros(2000) for _ in range(4)]
    for size in range(2000, 300_000, 1000):
        caches = [lab.affine(fresh.zeros(size)) for _ in caches]
        buffers.update(cache._lease.block.buffer for cache in caches)
    fresh.wait()
    # Those in use, those of the step before, and a sixteenth or two for rounding.
    assert sum(buffer.size for buffer in buffers) < 1.2 * 9 * caches[0].nbytes


def test_a_result_that_keeps_growing_is_seldom_allocated(fresh, lab_bundle):
    affine, x = fresh.load(lab_bundle).affine, fresh.zeros(1 << 17)
    with watching(fresh._engine.core.backend, "create_buffer") as made:
        for size in range(1 << 16, 1 << 17, 512):
            affine(x[:size])
    # It passes through 16 classes of size.
    assert len(made["create_buffer"]) <= 8


def test_full_pages_of_uniforms_take_their_bind_groups_along(fresh, monkeypatch):
    monkeypatch.setattr(bind, "_LEAST_PAGE", 1024)
    monkeypatch.setattr(bind, "_PAGE_CALLS", 4)
    x, add = fresh.zeros(3), fresh.load().add
    for number in range(100):
        add(x, number, out=x)
    assert x.numpy().tolist() == [sum(range(100))] * 3
    # A group and a command for each call of the last page.
    assert 0 < len(fresh._engine.core.bound) <= 2 * 4


def leaky(gpu, mine):
    """Keep something that each gauge measures, every round."""
    hoard = []
    while True:
        y = mine.scale(gpu.zeros(16384 + len(hoard)))
        hoard.append((y, gpu.device.create_command_encoder(), b"x" * y.nbytes))
        yield


@READS_PROC
@isolated(environment=lambda: {"PYTHONPATH": os.pathsep.join(sys.path)})
def test_each_gauge_can_fail():
    soak.WORKLOADS, soak.WARM_UP = {"leaky rounds": (leaky, 1)}, 0
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert soak.main(["--rounds", "300"]) == 1
    assert output.getvalue().count("| GROWS |") == GAUGES, output.getvalue()
