import numpy as np
import pytest

from nbits_reference import dequantize
from wgpack_aot import BuildError, quantize


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("shape", "block_size", "size", "dtype"),
    [
        ((50, 96), 32, 1, "f8"),
        ((50, 100), 16, 1, "f2"),
        ((2100, 500), 512, 1e-20, "f4"),
        ((9, 64), 64, 1e20, "f4"),
    ],
)
def test_no_weight_is_off_by_more_than_a_step(bits, shape, block_size, size, dtype):
    weights = (size * np.random.default_rng(bits).normal(size=shape)).astype(dtype)
    weights[0, :block_size] = 0
    b, scales = quantize(weights, bits, block_size)
    assert (b.dtype, scales.dtype) == ("u1", "f2" if dtype == "f2" else "f4")
    restored = dequantize(b, scales, bits=bits, block_size=block_size)
    padded = np.pad(weights.astype("f8"), [(0, 0), (0, -shape[1] % block_size)])
    largest = abs(padded).reshape(shape[0], -1, block_size).max(-1)
    step = largest.repeat(block_size, 1) / 2 ** (bits - 1)
    errors = abs(restored - padded)
    assert (errors <= step * (1 + 2.0 ** (bits - 11))).all()
    assert errors.mean() < 0.3 * step.mean()


def test_known_codes():
    b, scales = quantize([[16, -14, 2, 0] + [0] * 28])
    assert scales.tolist() == [[-2]]
    assert b.tolist() == [[[0xF0, 0x87] + [0x88] * 14]]


def test_scales_serve_f16_too():
    _, scales = quantize(np.random.default_rng(0).normal(size=(9, 64)))
    assert (scales.astype("f2") == scales).all()


@pytest.mark.parametrize(("shape", "blocks"), [((0, 40), 2), ((3, 0), 0)])
def test_empty_weights(shape, blocks):
    b, scales = quantize(np.zeros(shape))
    assert (b.shape, scales.shape) == ((shape[0], blocks, 16), (shape[0], blocks))


@pytest.mark.parametrize(
    ("weights", "args", "message"),
    [
        ([[1.0]], {"bits": 3}, "bits must be in (2, 4, 8), but is 3"),
        ([[1.0]], {"block_size": 32.0}, "256, 512), but is 32.0"),
        ([1.0], {}, "a matrix of real numbers, but are float64 of shape (1,)"),
        ([[1j]], {}, "a matrix of real numbers, but are complex128 of shape (1, 1)"),
        ([[0, 0], [0, np.nan]], {}, "weights[1, 1] is nan, which is no finite float32"),
        ([[1e300]], {}, "weights[0, 0] is 1e+300, which is no finite float32"),
    ],
)
def test_refusals(weights, args, message):
    with pytest.raises(BuildError) as caught:
        quantize(weights, **args)
    assert str(caught.value).endswith(message)
