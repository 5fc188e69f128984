"""Uploads, readbacks and copies of textures, at any width."""

import numpy as np
import pytest

import wgpack
from wgpack._api.dtypes import DTYPES
from wgpack._replay import blits
from wgpack._spec.textures import FORMATS


def texels(format, *sides):
    channels, element, _ = FORMATS[format]
    numbers = np.random.default_rng(sum(sides)).integers(0, 127, (*sides, channels))
    return numbers.astype(DTYPES[element])


def check_every_way(gpu, array, format):
    texture = gpu.texture(array, format)
    assert (texture.shape, texture.dtype) == (array.shape, array.dtype)
    np.testing.assert_array_equal(texture.numpy(), array)
    np.testing.assert_array_equal(texture.tensor().numpy(), array)
    flipped = gpu.texture(gpu.tensor(array[::-1], array.dtype), format)
    np.testing.assert_array_equal(flipped.copy().numpy(), array[::-1])


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(gpu, format):
    check_every_way(gpu, texels(format, 5, 3), format)


@pytest.mark.parametrize("format", ["r8uint", "rg8unorm", "rgba8unorm", "rgba32float"])
@pytest.mark.parametrize(
    "sides", [(1, 1), (1, 300), (300, 1), (3, 256), (270, 35), (4, 7, 33), (3, 2, 256)]
)
def test_any_width(gpu, format, sides):
    check_every_way(gpu, texels(format, *sides), format)


@pytest.mark.parametrize("sides", [(50, 24), (3, 20, 24), (13, 3, 24)])
def test_a_texture_that_travels_in_pieces(monkeypatch, sides):
    monkeypatch.setattr(blits, "TRANSFER_CHUNK", 7 * 256)
    monkeypatch.setattr(blits, "_MAX_SHUTTLE_ROWS", 2)
    check_every_way(wgpack.Runtime(), texels("rgba8uint", *sides), "rgba8uint")


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (3, 4, 5), (3, 4, 1, 1)])
def test_a_single_channel_may_be_left_out(gpu, shape):
    array = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    check_every_way(gpu, array, "r32float")


def test_writing_into_what_exists(gpu):
    a, b = texels("rgba8unorm", 9, 7), texels("rgba8unorm", 9, 7)[::-1]
    texture, other = gpu.texture(a, "rgba8unorm"), gpu.texture(0 * a, "rgba8unorm")
    tensor = gpu.zeros(a.shape, "u8")
    assert texture.tensor(out=tensor) is tensor
    texture.write(b)
    assert texture.copy(out=other) is other
    assert other.copy(out=other) is other
    texture.write(tensor)
    np.testing.assert_array_equal(np.asarray(texture), a)
    np.testing.assert_array_equal(other.numpy(), b)


@pytest.mark.parametrize("sides", [(4, 5), (300, 7)])
def test_rows_inside_words_of_a_buffer_that_was_never_written(gpu, sides):
    """wgpu zeroes a buffer on first use, and aborts if it must start inside a word."""

    def fresh():
        buffer = gpu.device.create_buffer(size=4096, usage="STORAGE|COPY_SRC|COPY_DST")
        return gpu.wrap(buffer, array.shape, "u8", offset=256)

    array = texels("r8uint", *sides)
    assert not gpu.texture(fresh(), "r8uint").numpy().any()
    written = gpu.texture(array, "r8uint").tensor(out=fresh())
    np.testing.assert_array_equal(written.numpy(), array)
    assert sum(bytes(gpu.device.queue.read_buffer(written.buffer()))) == array.sum()


def test_copies_are_captured_and_an_upload_is_not(gpu):
    a = texels("r16uint", 9, 7)
    source = gpu.tensor(a, "u16")
    with gpu.capture() as step:
        once = gpu.texture(a, "r16uint")
        result = gpu.texture(source, "r16uint").copy().tensor()
        with pytest.raises(wgpack.Error, match="cannot read a texture inside"):
            once.numpy()
    once.write(a + 2)
    source.write(a + 1)
    step.replay()
    np.testing.assert_array_equal(result.numpy(), a + 1)
    np.testing.assert_array_equal(once.numpy(), a + 2)


@pytest.mark.parametrize(
    ("shape", "dtype", "format", "message"),
    [
        ((2, 2, 3), "u1", "rgba8unorm", r"\[height, width, 4\] .* has \[2, 2, 3\]"),
        ((4,), "f4", "r32float", r"must have the shape"),
        ((0, 2, 4), "u1", "rgba8unorm", "no texture is empty"),
        ((1, 1 << 17), "u1", "r8uint", "max-texture-dimension-2d"),
        ((2, 2, 4), "f4", "rgba8unorm", "holds u8, but got float32: scale"),
        ((2, 2, 4), "u1", "rgba8norm", "did you mean rgba8"),
    ],
)
def test_bad_data_is_refused(gpu, shape, dtype, format, message):
    with pytest.raises(wgpack.Error, match=message):
        gpu.texture(np.zeros(shape, dtype), format)


def test_a_copy_that_does_not_fit_is_refused(gpu):
    texture = gpu.texture(np.zeros((2, 3), "f4"), "r32float")
    turned = gpu.texture(np.zeros((3, 2), "f4"), "r32float")
    for action, message in [
        (lambda: texture.write(np.zeros((3, 2))), r"needs the shape \[2, 3\]"),
        (lambda: texture.write(gpu.zeros((2, 3), "u32")), "r32float holds f32"),
        (lambda: texture.tensor(out=gpu.zeros(6)), r"a tensor of f32 \[2, 3\]"),
        (lambda: texture.write(texture), r"a texture is copied with copy\(\)"),
        (lambda: texture.copy(out=turned), "out must be like"),
        (lambda: gpu.texture([[300]], "r8uint"), "300 does not fit u8"),
    ]:
        with pytest.raises(wgpack.Error, match=message):
            action()


@pytest.mark.parametrize("format", ["r8uint", "rgba16uint"])
def test_a_view_at_any_offset_is_copied(gpu, format):
    array = texels(format, 3, 5, 7)
    whole = gpu.tensor(array, array.dtype)
    texture = gpu.texture(whole[1], format)
    # Two elements in, which is not at a texel of four channels.
    shifted = whole.reshape(-1)[2 : 2 + array[0].size].reshape(array[0].shape)
    wanted = array.reshape(-1)[2 : 2 + array[0].size].reshape(array[0].shape)
    np.testing.assert_array_equal(gpu.texture(shifted, format).numpy(), wanted)
    texture.tensor(out=shifted)
    texture.tensor(out=whole[2])
    wanted[...] = array[2] = array[1].copy()
    np.testing.assert_array_equal(whole.numpy(), array)
