"""Softmax and the norms."""

import functools

import numpy as np
import pytest

from gpu.kernels.cases import FLOATS, INF, NAN, RANK_8, check, noise, random_shapes
from platforms import f16_case, needs

# Rows for each way of holding one, and the shortest that take three steps.
SHAPES = [(), (0, 4), (3, 0), (5, 1), (5, 7), (300, 12), (3, 576), (260, 132), RANK_8]
SHAPES += [(2, 2047), (2, 8192), (3, 2049), (2, 8196), (1, 32768), (1, 32772)]
FOLDED = [(300, 260), (3, 40_000)]


def softmax(x, axis=-1):
    if x.ndim == 0:
        return 1.0
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-INF))
    return powers / powers.sum(axis, keepdims=True)


def last_mean(x):
    return x.sum(-1, keepdims=True) / x.shape[-1] if x.ndim else x


def rms_norm(x, scale, epsilon=1e-5):
    return x / np.sqrt(last_mean(x * x) + epsilon) * scale


def layer_norm(x, scale, bias=0, epsilon=1e-5):
    return rms_norm(x - last_mean(x), scale, epsilon) + bias


def hard_logits(n, dtype):
    rows = noise((9, n), dtype)
    rows[0] += 1000
    rows[1] -= 1000
    rows[2, : n * 3 // 4] = -INF  # whole tiles of a long row
    rows[3, 1:] = -INF
    rows[4] = -INF
    rows[5] = np.finfo(dtype).min
    rows[6, :2] = np.finfo(dtype).max, np.finfo(dtype).min
    rows[7, -1] = INF
    rows[8, -1] = NAN
    return rows


@pytest.mark.parametrize("dtype", ["f4", f16_case("f2")])
def test_softmax(dtype):
    cases = [{"x": noise(shape, dtype)} for shape in SHAPES]
    layouts = [((70, 33), 0), ((3, 50, 2), -2), ((2, 700, 9), 1), (RANK_8, 4)]
    layouts += [(s, len(s) // 2) for s in random_shapes(16, seed=13)]
    cases += [{"x": noise(shape, dtype), "axis": axis} for shape, axis in layouts]
    cases += [{"x": hard_logits(n, dtype)} for n in (7, 256, 16384)]
    cases.append({"x": hard_logits(600, dtype).T, "axis": 0})
    folded = [{"x": noise(shape, dtype)} for shape in FOLDED if dtype == "f4"]
    # Probabilities are small: only the type's own floor is forgiven.
    floor = float(np.finfo(dtype).smallest_normal)
    check("softmax", softmax, cases, everywhere=folded, atol=floor, complete=False)


def test_softmax_on_more_workgroups_than_a_dimension_holds(gpu, ops):
    x = noise((65537, 4), "f4")
    np.testing.assert_allclose(ops.softmax(gpu.tensor(x)), softmax(x), rtol=1e-5)


@needs("shader-f16")
def test_packed_rows_on_more_workgroups_than_a_dimension_holds(gpu, ops):
    # Rows are packed 256 to a workgroup, so that one needs more of them to fold.
    ones = ops.softmax(gpu.zeros((65537 * 256, 1), "f16"))
    assert ops.softmax.explain(ones).dispatches[0].grid[1] > 1
    assert (ones.numpy().view("u2") == np.float16(1).view("u2")).all()


def norm_cases(shapes, dtype, *, bias):
    for i, shape in enumerate(shapes):
        case = {"x": noise(shape, dtype), "scale": noise(shape[-1:], dtype, 1)}
        if bias and i % 3:
            case["bias"] = noise(shape[-1:], dtype, 2)
        yield case | ({"epsilon": 0.5} if i % 2 else {})


def hard_rows(n, dtype):
    rows = noise((11, n), dtype)
    rows[0] = 0
    rows[1] = 0.1
    rows[2] *= 5000  # squares overflow f16
    rows[3] *= 1e-3  # squares underflow it
    rows[4] += 1e6 if dtype == "f4" else 1000  # the mean cancels
    rows[5, 0] = 60000
    rows[6, -1] = NAN
    if dtype == "f4":
        rows[7] *= 4e17  # the sum of squares nears f32's end
        rows[8] *= 1e25  # squares overflow f32
        rows[9] = np.sign(rows[9] + 0.5) * np.finfo(dtype).max  # so do differences
        rows[10, n // 3] = 1e30
    return rows


@pytest.mark.parametrize("reference", [rms_norm, layer_norm])
def test_norm(reference):
    bias = reference is layer_norm
    cases = []
    for dtype in FLOATS:
        cases += norm_cases([*SHAPES, *random_shapes(8, seed=14)], dtype, bias=bias)
        for n in (7, 256, 9000):
            cases.append({"x": hard_rows(n, dtype), "scale": np.ones(n, dtype)})
        numbers = {"scale": 2.0, "bias": -1.0} if bias else {"scale": 2.0}
        cases += [{"x": noise((2, n), dtype), **numbers} for n in (8, 4096)]
    folded = list(norm_cases(FOLDED, "f4", bias=bias))
    check(reference.__name__, reference, cases, everywhere=folded)


@needs("shader-f16")
def test_rms_norm_squares_in_f32(gpu, ops):
    x = gpu.tensor(np.array([800, 0, 0, 0], "f2"))
    for scale in (1, gpu.tensor(np.ones(4, "f2"))):
        assert ops.rms_norm(x, scale).numpy().tolist() == [2, 0, 0, 0]


@needs("shader-f16")
@pytest.mark.parametrize("n", [4, 40_000])
def test_a_norms_numbers_are_not_rounded_to_f16(gpu, ops, n):
    x = np.resize(np.array([0.001, -0.001], "f2"), n)
    wide, rows, gains = x.astype("f8"), gpu.tensor(x), np.full(n, 60000, "f2")
    close = functools.partial(np.testing.assert_allclose, rtol=1e-3)
    close(ops.rms_norm(rows, 1e5, epsilon=1), rms_norm(wide, 1e5, epsilon=1))
    # Every other element is what is left when scale and bias nearly cancel.
    for scale, bias in [(1e5, -99000), (gains, -70000)]:
        given = gpu.tensor(scale) if scale is gains else scale
        result = ops.layer_norm(rows, given, bias, epsilon=0).numpy()
        close(result[::2], layer_norm(wide, scale, bias, epsilon=0)[::2])


@pytest.mark.parametrize("n", [1_000_000, 1_000_003])
def test_rows_of_a_million(gpu, ops, n):
    """Some drivers end a thread's loops after 65,535 turns, without a word."""
    x = noise((2, n), "f4") + np.linspace(0, 4, n, dtype="f4")
    scale, wide = noise((n,), "f4"), x.astype("f8")
    rows, weights = gpu.tensor(x), gpu.tensor(scale)
    close = np.testing.assert_allclose
    close(ops.softmax(rows), softmax(wide), rtol=1e-5)
    close(ops.softmax(gpu.tensor(x.T), axis=0), softmax(wide).T, rtol=1e-5)
    close(ops.rms_norm(rows, weights), rms_norm(wide, scale), rtol=1e-5)
    close(ops.layer_norm(rows, weights), layer_norm(wide, scale), 1e-5, 1e-5)
