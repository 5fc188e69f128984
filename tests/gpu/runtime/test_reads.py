"""Reading into given memory and without blocking, and host arrays by DLPack."""

import asyncio
import time

import numpy as np
import pytest

import wgpack
from runtime_support import floats, isolated, raises, same, watching
from wgpack._gpu import queue


class Foreign:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def polled(readback):
    deadline = time.monotonic() + 60
    while not readback.done():
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return readback.result()


def test_dlpack(gpu):
    data = floats(12).reshape(3, 4)
    x = gpu.tensor(Foreign(data.T))
    same(x, data.T)
    x.write(Foreign(np.ones((4, 3), "i8")))
    same(x, np.ones((4, 3)))
    with pytest.raises(wgpack.Error, match="cannot take Foreign by DLPack, which"):
        gpu.tensor(Foreign(np.array(["text"])))


@pytest.mark.parametrize("blocking", [True, False])
def test_reading_into_an_array(gpu, blocking):
    def read(tensor, out):
        return (
            tensor.numpy(out=out) if blocking else polled(tensor.numpy_async(out=out))
        )

    data = np.arange(15, dtype="u1").reshape(5, 3)
    x, room = gpu.tensor(data), np.zeros((9, 6), "u1")
    for view, wanted in [(x, data), (x[1:4], data[1:4]), (x[:0], data[:0])]:
        rows = len(wanted)
        for out in (np.zeros_like(wanted), room[:rows, ::2], wanted.T.copy().T * 0):
            assert read(view, out) is out
            assert out.tolist() == wanted.tolist()
    assert not room[5:].any() and not room[:, 1::2].any()
    target = np.zeros_like(data)
    read(x, Foreign(target))
    assert target.tolist() == data.tolist()
    for out, message in [
        (np.zeros((5, 3), "f4"), "out must be uint8 [5, 3], but got float32 [5, 3]"),
        (np.zeros(15, "u1"), "out must be uint8 [5, 3], but got uint8 [15]"),
        (np.broadcast_to(data, (5, 3)), "out is read-only"),
        (x, "out must be an array on the host, but got Tensor"),
    ]:
        with raises(message):
            read(x, out)


def test_reads_see_their_own_moment_and_never_wait(fresh):
    x = fresh.tensor(floats(100))
    with watching(fresh._engine.core.backend, "wait", "finish_read") as calls:
        reads = []
        for _ in range(4):
            reads.append(x.numpy_async())
            x += 1
        del x
        for i in (3, 0, 2, 1):
            assert polled(reads[i]).tolist() == (floats(100) + i).tolist()
    assert not calls["wait"] and not any(
        waits for (_, waits), _ in calls["finish_read"]
    )
    fresh.close()
    assert reads[0].done() and reads[0].result() is reads[0].result()


def test_result_waits_and_large_reads_go_in_chunks(gpu):
    data = np.random.default_rng(0).integers(0, 256, queue.READ_CHUNK + 7, "u1")
    assert np.array_equal(gpu.tensor(data)[1:].numpy_async().result(), data[1:])


def test_awaiting(gpu):
    async def frame(i):
        return (await (gpu.full(1000, i) * 2).numpy_async())[-1]

    async def frames():
        return await asyncio.gather(*map(frame, range(5)))

    assert asyncio.run(frames()) == [0, 2, 4, 6, 8]


def test_awaiting_in_a_canvas_loop(gpu):
    from rendercanvas.base import BaseCanvasGroup, BaseRenderCanvas
    from rendercanvas.raw import RawLoop

    loop, got = RawLoop(), []

    class Canvas(BaseRenderCanvas):
        """The loop runs only while it has one."""

        _rc_canvas_group = BaseCanvasGroup(loop)

    canvas = Canvas()

    async def frame():
        try:
            got.append(await (gpu.full(1 << 20, 2.0) * 2).numpy_async())
        finally:
            canvas.close()
            loop.stop()

    loop.add_task(frame)
    loop.run()
    assert (got[0] == 4).all()


def test_a_read_cannot_start_in_a_capture(gpu):
    x = gpu.zeros(1)
    message = "cannot read a tensor inside a capture, which runs nothing"
    with gpu.capture(), raises(message):
        x.numpy_async()


@isolated
def test_reads_that_are_dropped_or_outlive_their_device():
    gpu = wgpack.Runtime()
    x = gpu.tensor(floats(1000))
    for _ in range(50):
        x.numpy_async()
    same(x, floats(1000))
    gpu.flush()
    pending, mapped = x.numpy_async(), x.numpy_async()
    gpu.wait()
    late = x.numpy_async()
    gpu.device.destroy()
    for read in (pending, mapped, late):
        with pytest.raises(wgpack.Error, match="lost"):
            read.result()


def test_small_arrays_in_and_one_out_take_one_submit(fresh):
    ops, queue = fresh.load(), fresh._engine.core.queue
    total = fresh.zeros(8)
    with watching(queue, "submit") as calls:
        for i in range(3):  # Later uploads find earlier calls in the batch.
            a, b, c = (fresh.tensor(floats(8) + k + i) for k in range(3))
            total += ops.where(a > 3, b, c)
        expected = sum(floats(8) + i + 1 + (floats(8) + i <= 3) for i in range(3))
        same(total, expected)
    assert len(calls["submit"]) == 1
