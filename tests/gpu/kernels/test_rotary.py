import numpy as np
import pytest

import wgpack
from wgpack.testing import check_kernel


def rotary(x, cos, sin, position, interleaved=False):
    tokens, pairs = x.shape[1], cos.shape[1]
    starts = np.minimum(np.ravel(position).astype("i8"), len(cos) - tokens)
    places = starts[:, None] + np.arange(tokens)
    turns = (cos.astype("f8") + 1j * sin.astype("f8"))[places][:, :, None]
    real = np.arange(pairs) * (2 if interleaved else 1)
    imag = real + (1 if interleaved else pairs)
    out = x.astype("f8")
    turned = (out[..., real] + 1j * out[..., imag]) * turns
    out[..., real], out[..., imag] = turned.real, turned.imag
    return out


def case(shape, pairs, position, dtype="f4", positions=12, **options):
    rng = np.random.default_rng(sum(shape) + pairs)
    angles = rng.uniform(-4, 4, (positions, pairs))
    return {
        "x": rng.normal(size=shape).astype(dtype),
        "cos": np.cos(angles).astype(dtype),
        "sin": np.sin(angles).astype(dtype),
        "position": position,
        **options,
    }


def on_gpu(value):
    return np.array([value], "u4")


def test_rotary():
    shapes = [
        ((2, 5, 9, 64), 32, 3),  # enough to fold the grid
        ((1, 1, 3, 128), 48, on_gpu(11)),  # part of each head, at the last position
        ((3, 4, 1, 7), 3, on_gpu(0)),
        ((1, 12, 2, 2), 1, 0),
        ((1, 3, 2, 5), 0, 1),
        ((2, 3, 2, 8), 4, on_gpu(2**32 - 1)),  # clamped to the end of the tables
        ((3, 2, 2, 8), 4, np.array([7, 0, 99], "u4")),  # one for each batch row
        ((2, 2, 2, 7), 3, np.array([1, 3], "u4")),
        ((0, 3, 2, 8), 4, 1),
        ((1, 0, 2, 8), 4, on_gpu(12)),
    ]
    cases = [
        case(*shape, dtype, interleaved=interleaved)
        for shape in shapes
        for dtype in ("f4", "f2")
        for interleaved in (False, True)
    ]
    check_kernel("rotary", rotary, cases)


def test_values_past_the_pairs_are_copied_even_if_infinite():
    infinite = case((1, 2, 2, 6), 2, 1)
    infinite["x"][..., 4:] = np.inf, -np.inf
    check_kernel("rotary", rotary, [infinite], complete=False)


def test_out_may_be_x(gpu, ops):
    given = case((2, 5, 9, 64), 32, 3)
    x, cos, sin = (gpu.tensor(given[name]) for name in ("x", "cos", "sin"))
    ops.rotary(x, cos, sin, position=3, out=x)
    np.testing.assert_allclose(x.numpy(), rotary(**given), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "cos", "sin", "position", "message"),
    [
        (
            *((2, 3, 8), (9, 4), (9, 4), 0),
            "x must be [batch, tokens, heads, head size], but has shape (2, 3, 8)",
        ),
        (
            *((1, 2, 3, 8), (4,), (4,), 0),
            "cos must be [positions, pairs], but has shape (4,)",
        ),
        (
            *((1, 2, 3, 8), (9, 4), (9, 3), 0),
            "sin must have the shape of cos, (9, 4), but has (9, 3)",
        ),
        (
            *((1, 2, 3, 8), (9, 5), (9, 5), 0),
            "cos has 5 pairs, too many for x's heads of 8 values",
        ),
        (
            *((1, 10, 3, 8), (9, 4), (9, 4), 0),
            "x has 10 tokens, but cos has only 9 positions",
        ),
        (*((1, 2, 3, 8), (9, 4), (9, 4), 8), "position must be from 0 to 7, but got 8"),
    ],
)
def test_bad_input(gpu, ops, x, cos, sin, position, message):
    with pytest.raises(wgpack.Error) as caught:
        ops.rotary(gpu.zeros(x), gpu.zeros(cos), gpu.zeros(sin), position=position)
    assert str(caught.value) == f"rotary: {message}"
