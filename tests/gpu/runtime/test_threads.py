"""Threads that share a runtime."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import wgpack
from runtime_support import floats, isolated, raises, same


@isolated
def test_four_threads_make_10_000_calls(lab_bundle):
    # A small pool, so that blocks are dropped as well as reused.
    gpu = wgpack.Runtime(pool_bytes=4096)
    lab, shared = gpu.load(lab_bundle), gpu.zeros(1, "u32")
    sys.setswitchinterval(1e-5)

    def work(number):
        random, gain = np.random.default_rng(number), gpu.scalar(1.0)
        for _ in range(50):
            data = floats(random.integers(1, 300)) + number
            x = gpu.tensor(data)
            for _ in range(24):
                x = lab.affine(x, shift=number)
                lab.visit(shared, n=1)
            with gpu.capture() as step:
                n = gpu.tensor([x.size], "u32")
                y = lab.head(lab.affine(x, gain=gain), n=n)
            gain.set(int(random.integers(9)))
            step.replay()
            if random.random() < 0.2:
                gpu.wait()
            same(y, (data + 24 * number) * gain.value)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(work, range(4)))
    same(shared, [4 * 50 * 24])


def test_a_capture_records_only_its_own_thread(gpu, lab):
    hits = [gpu.zeros(1, "u32") for _ in range(3)]
    both_open = threading.Barrier(2, timeout=60)

    def record():
        with gpu.capture() as other:
            both_open.wait()
            lab.visit(hits[2], n=1)
        return other

    with ThreadPoolExecutor(1) as executor, gpu.capture() as step:
        lab.visit(hits[0], n=1)
        made = gpu.zeros(1)
        executor.submit(lab.visit, hits[1], n=1).result()
        assert executor.submit(hits[1].item).result() == 1
        with raises("affine: x was made in a capture that is still open or failed"):
            executor.submit(lab.affine, made).result()
        recording = executor.submit(record)
        both_open.wait()
        other = recording.result()
    for capture in (step, step, other, step, other):
        capture.replay()
    assert [each.item() for each in hits] == [3, 1, 2]


OUTLIVING = """
import sys, threading, wgpack

def work():
    threading.main_thread().join()
    gpu = wgpack.Runtime()
    lab = gpu.load(sys.argv[1])
    gpu.warm(lab)
    print(lab.affine(gpu.tensor([3.0]), gain=2.0).item())

threading.Thread(target=work).start()
"""


def test_a_thread_may_outlive_the_main_one(lab_bundle):
    command = [sys.executable, "-c", OUTLIVING, lab_bundle]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "6.0\n"), result.stderr


def test_a_capture_leaves_other_tasks_alone(gpu, lab):
    ours, theirs, later = (gpu.zeros(1, "u32") for _ in range(3))

    async def visit(hits, after=None):
        if after:
            await after.wait()
        lab.visit(hits, n=1)

    async def main():
        opened, closed = asyncio.Event(), asyncio.Event()
        other = asyncio.create_task(visit(theirs, opened))
        with gpu.capture() as step:
            opened.set()
            await other
            await asyncio.to_thread(lab.visit, theirs, n=1)
            # A task that the block starts is part of it, for as long as it is open.
            await asyncio.gather(visit(ours))
            late = asyncio.create_task(visit(later, closed))
        closed.set()
        await late
        return step

    step = asyncio.run(main())
    assert [hits.item() for hits in (ours, theirs, later)] == [0, 2, 1]
    step.replay()
    assert [hits.item() for hits in (ours, theirs, later)] == [1, 2, 1]


def test_a_dead_thread_passes_its_capture_to_no_other(gpu, lab):
    hits, abandoned = gpu.zeros(1, "u32"), gpu.capture()
    # A new thread usually gets the number of one that has just ended.
    for action in (abandoned.__enter__, *[lambda: lab.visit(hits, n=1)] * 5):
        thread = threading.Thread(target=action)
        thread.start()
        thread.join()
    assert hits.item() == 5


def test_a_read_that_waits_holds_up_no_other_thread(fresh, lab_bundle, monkeypatch):
    lab, x = fresh.load(lab_bundle), fresh.tensor(floats(8))
    backend = fresh._engine.core.backend
    read = backend.finish_read

    def slow_read(*arguments):
        monkeypatch.undo()
        other = ThreadPoolExecutor(1)
        doubled = other.submit(lambda: lab.affine(x, gain=2.0, y=x).numpy())
        assert doubled.result(timeout=60).tolist() == list(floats(8) * 2)
        other.shutdown()
        read(*arguments)

    monkeypatch.setattr(backend, "finish_read", slow_read)
    same(x, floats(8))
    same(x, floats(8) * 2)
