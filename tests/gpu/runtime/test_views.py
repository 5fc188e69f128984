"""Views of a tensor's rows: `t[i]` and `t[a:b]`."""

import contextlib
import gc
import weakref
from collections.abc import Iterable

import numpy as np
import pytest

import wgpack
from runtime_support import floats, host_buffer, raises, read_floats, same

TYPES = ["u1", "i2", "f4", "c8"]


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)) % 101).astype(dtype).reshape(shape)


def test_indexing_is_numpys(gpu):
    data = numbered((5, 3, 2), "f4")
    x = gpu.tensor(data)
    cuts = [slice(1, 3), slice(-2, None), slice(4, 2), slice(None), slice(-9, 9, 1)]
    for index in [0, 4, -1, np.int64(2), ..., *cuts]:
        assert type(x[index]) is wgpack.Tensor
        same(x[index], data[index])
    same(x[1:][2][1:].reshape(-1)[3], data[3, 2, 1])
    assert len(x) == 5 and [row.item() for row in x[1][2]] == [10, 11]
    assert not isinstance(x, Iterable)
    assert np.asarray([x[0], x[4]]).tolist() == data[[0, 4]].tolist()


def test_wrong_indices(gpu):
    x = gpu.zeros((5, 3))
    for kind in (wgpack.Error, IndexError):
        with raises("index -6 is out of range for the shape [5, 3]", kind):
            x[-6]
    wrong = [slice(0, 4, 2), slice(0, 4, 0), slice(0.5), (1, 2), [1], 1.0, True, None]
    for index in [*wrong, gpu.tensor(1)]:
        with raises(
            "a tensor takes one integer, or one slice with no step, but got "
            f"{index!r}: use ops.slice or ops.gather"
        ):
            x[index]
    for attempt in (len, list, lambda t: t[0]):
        with raises("a 0-d tensor has no length, and cannot be indexed", TypeError):
            attempt(x[0][0])
    with raises("cannot assign <wgpack.Tensor f32 [5, 3]> to <wgpack.Tensor f32 [3]>"):
        x[0] = x
    with raises("write needs the shape [3], but got [2]"):
        x[0] = [1, 2]


@pytest.mark.parametrize("captured", ["no", "given", "made"])
@pytest.mark.parametrize("dtype", TYPES)
def test_random_work_on_views_matches_numpy(gpu, ops, dtype, captured):
    """The whole tensor is compared, so a touched neighbour shows."""
    rng = np.random.default_rng(0)
    data = numbered(1023, dtype)
    x = gpu.tensor(data, data.dtype)
    with gpu.capture() if captured != "no" else contextlib.nullcontext() as step:
        y = x.copy() if captured == "made" else x
        work = []
        for turn in range(60):
            unit = int(rng.choice([1, 1, 4, 256]))
            size = int(rng.integers(0, 2 if unit == 256 else 9)) * unit
            starts = rng.integers(0, min(12, (1023 - size) // unit + 1), 2) * unit
            starts[1] = 1023 - size if turn % 7 == 0 else starts[1]
            a, b = (slice(start, start + size) for start in starts)
            work.append((turn % 4, a, b, turn))
            if turn % 4 == 0:
                y[b] = y[a]
            elif turn % 4 == 1:
                view = y[b]
                back = {"starts": (-1,), "ends": (-2000,), "steps": (-1,)}
                assert ops.slice(y[a], **back, out=view) is view
            elif turn % 4 == 2:
                y[b] = turn
            else:
                y[b] = ops.concat(y[a][:1], y[b][1:])
    expected = data.copy()
    for _ in range(1 if captured == "no" else 2):
        expected = data.copy() if captured == "made" else expected
        for kind, a, b, turn in work:
            joined = np.concatenate([expected[a][:1], expected[b][1:]])
            expected[b] = [expected[a].copy(), expected[a][::-1], turn, joined][kind]
        if step:
            step.replay()
        same(y, expected)


@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_the_host_reads_and_writes_at_any_offset(gpu, dtype):
    data = numbered(11, dtype)
    x = gpu.tensor(data)
    for start in range(5):
        for stop in (start, start + 1, start + 2, 8, 11):
            same(x[start:stop], data[start:stop])
            data[start:stop] += 1
            x[start:stop].write(data[start:stop])
            same(x, data)


def test_a_view_keeps_its_memory_and_then_lets_it_go(gpu):
    with wgpack.Runtime(gpu.device, pool_bytes=0) as own:
        view = own.tensor(floats(256))[64:128]
        own.full(256, 7.0)
        same(-view, -floats(256)[64:128])
        buffer = weakref.ref(view._lease.block.buffer)
        del view
        own.wait()
        gc.collect()
        assert buffer() is None


def test_aligned_views_are_not_copied(gpu, ops):
    x = gpu.zeros((3, 64))
    explanation = ops.add.explain(x[1], 1, out=x[1])
    assert (explanation.copied, explanation.dispatches[0].in_place) == ((), ("a",))
    explanation = ops.add.explain(x[1][1:], 1, out=x[1][1:])
    assert explanation.copied == ("a", "out")
    assert explanation.dispatches[0].in_place == ("a",)


@pytest.mark.parametrize("width", [3, 64])
def test_written_views_of_one_tensor(gpu, ops, lab, width):
    data = numbered((3, width), "f4")
    x = gpu.tensor(data)
    x[1] += x[2]
    data[1] += data[2]
    same(x, data)
    lab.exchange(x[0], x[2])
    same(x, data[::-1])
    flat = x.reshape(-1)
    with pytest.raises(wgpack.Error, match="both written, so they cannot share memory"):
        lab.exchange(flat[1:3], flat[2:4])
    same(x, data[::-1])
    # A call of several steps, whose outputs lie in one buffer.
    both, ones = gpu.zeros(2 * width, "u32"), gpu.full(width, 1, "u32")
    ops.compact(ones * 5, ones, kept=both[:width], count=both[width : width + 1])
    same(both, [5] * width + [width] + [0] * (width - 1))


def test_a_view_is_a_count(gpu, first_bundle):
    x, counts = gpu.tensor([1.0, 2, 3, 4]), gpu.tensor([1, 3, 2], "u32")
    kernel = gpu.load(first_bundle).negate_first
    with gpu.capture() as step:
        kernel(x, n=counts[1])
        counts[1] = 1
        kernel(x, n=counts[1])
    step.replay()
    same(x, [1, -2, -3, 4])


@pytest.mark.parametrize("start", [1, 4, 256])
def test_views_go_to_and_from_textures(gpu, start):
    data = numbered(600, "u1")
    x = gpu.tensor(data)
    texture = gpu.texture(x[start : start + 15].reshape(3, 5), "r8unorm")
    texture.tensor(out=x[start + 256 : start + 271].reshape(texture.shape))
    data[start + 256 : start + 271] = data[start : start + 15]
    same(x, data)


def test_views_of_a_hosts_buffer(gpu):
    buffer = host_buffer(gpu.device, floats(128), "STORAGE|COPY_SRC")
    x = gpu.wrap(buffer, 128, "f32")
    x[1:3] += 10
    x[64:] *= 2
    expected = floats(128) * np.repeat([1, 2], 64)
    expected[1:3] += 10
    assert read_floats(gpu.device, buffer).tolist() == expected.tolist()
    buffer.destroy()
    for view in (x[1:3], x[64:]):
        with pytest.raises(wgpack.Error, match="destroyed"):
            view *= 2


def test_handing_out_a_view_hands_out_its_tensor(gpu):
    x = gpu.tensor(floats(256))
    view = x[64:128]
    same(-view, -floats(256)[64:128])
    buffer = view.buffer()
    assert (buffer, view.offset) == (x.buffer(), 256)
    same(x, floats(256))
    buffer.destroy()
    with pytest.raises(wgpack.Error, match="destroyed"):
        view.__neg__()


def test_views_that_cannot_be_used(gpu, fresh, ops):
    for start in (1, 64):
        with raises("neg: x belongs to another Runtime"):
            ops.neg(fresh.zeros(128)[start:])
    with pytest.raises(ZeroDivisionError), gpu.capture():
        view = gpu.zeros(128)[1:]
        raise ZeroDivisionError
    with raises("neg: x was made in a capture that is still open or failed"):
        ops.neg(view)


def test_unaligned_copies_and_fills_on_a_folded_grid(tiny_device):
    gpu, data = wgpack.Runtime(tiny_device), numbered((3, 70_001), "u1")
    tensor = gpu.tensor(data, "u8")
    tensor[1] = tensor[2]
    tensor[2] = gpu.full(70_001, 9, "u8")
    same(tensor, np.stack([data[0], data[2], np.full(70_001, 9, "u1")]))
