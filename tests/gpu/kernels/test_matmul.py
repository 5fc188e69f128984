import numpy as np
import pytest

import wgpack
from gpu.kernels.cases import FLOATS, INF, check, noise, usable_keys
from platforms import f16_case

SHAPE_PAIRS = [
    ((5,), (5,)),
    ((12,), (3, 12, 8)),
    ((3, 20, 7), (7,)),
    ((0, 4), (4, 3)),
    ((3, 4), (4, 0)),
    ((3, 0), (0, 4)),
    ((20, 0), (0, 12)),
    ((0, 2, 3), (1, 3, 2)),
    ((1, 300), (300, 72)),
    ((7, 131), (131, 37)),
    ((70, 36), (36, 132)),
    ((65, 33), (33, 67)),
    ((2, 3, 12), (1, 1, 12, 4)),
    ((3, 1, 9, 20), (2, 20, 12)),
    ((2, 1, 2, 1, 3, 1, 2, 3), (3, 1, 2, 1, 2, 3, 4)),
    # Several of the large tile, with ragged edges.
    ((2, 130, 20), (2, 20, 132)),
    ((130, 24), (2, 24, 136)),
    # Several turns of the deepest slabs, and of each slice, and a ragged last one.
    ((21, 536), (536, 40)),
    ((1, 131), (131, 37)),
    ((1, 72), (72, 1)),
]
# Few results from a long K, which is then split.
LONG_PAIRS = [
    ((4100,), (4100,)),
    ((3, 4099), (4099, 5)),
    ((2, 5, 4104), (2, 4104, 8)),
    ((70, 1027), (1027, 35)),
    ((2, 20, 1096), (2, 1096, 40)),
]


def product(a, b, bias=None, transpose_b=False):
    b = np.swapaxes(b, -1, -2) if transpose_b and b.ndim > 1 else b
    return a @ b + (0 if bias is None else bias[0] if b.ndim == 1 else bias)


def transposed_with_bias(case):
    b = case["b"]
    bias = noise((b.shape[-1] if b.ndim > 1 else 1,), b.dtype, 3)
    b = np.swapaxes(b, -1, -2).copy() if b.ndim > 1 else b
    return case | {"b": b, "bias": bias, "transpose_b": True}


def operands(shapes, dtype):
    return {"a": noise(shapes[0], dtype, 1) / 4, "b": noise(shapes[1], dtype, 2) / 4}


def test_matmul():
    cases = [operands(shapes, t) for t in FLOATS for shapes in SHAPE_PAIRS]
    rng = np.random.default_rng(15)
    for m, k, n in rng.integers(1, 90, (12, 3)).tolist():
        cases.append(operands([(m, k), (k, n)], rng.choice(FLOATS)))
    for m in (1, 12):
        # Partial sums overflow f16, and cancel.
        b = np.repeat(np.array([7, -7], "f2"), 32 * 12).reshape(64, 12)
        cases.append({"a": np.full((m, 64), 1000, "f2"), "b": b})
        # An infinity at a ragged edge must not meet the padding.
        a, b = np.ones((m, 20), "f4"), np.ones((20, 12), "f4")
        a[-1, -1] = b[-1, -1] = INF
        cases.append({"a": a, "b": b})
    cases += map(transposed_with_bias, cases[: 2 * len(SHAPE_PAIRS)])
    folded = [[(3, 100), (100, 600)], [(200, 20), (20, 200)], [(900, 40), (40,)]]
    folded += [[(40, 68), (68, 100)], [(10870, 4), (4, 36)], [(300, 20), (20, 28)]]
    everywhere = [operands(shapes, "f4") for shapes in folded]
    everywhere += [operands([(70, 40), (40, 104)], "f2")]
    check("matmul", product, cases, everywhere=everywhere)


def eighths(shapes, dtype):
    """Operands whose sums are exact in f32, in whatever order they are added."""
    return {k: np.rint(v * 8) / 8 for k, v in operands(shapes, dtype).items()}


@pytest.mark.parametrize("dtype", ["f4", f16_case("f2")])
def test_a_long_k_is_split(gpu, dtype):
    cases = [eighths(shapes, dtype) for shapes in LONG_PAIRS]
    cases += map(transposed_with_bias, cases.copy())
    everywhere = [cases[i] for i in (0, 1, 3)] if dtype == "f4" else []
    # So many ragged sums that a thread adds up several.
    cases.append(transposed_with_bias(eighths([(525, 3), (3, 1001)], dtype)))
    reached = check("matmul", product, cases, everywhere=everywhere, complete=False)
    tiles = usable_keys(gpu, "matmul_parts.units", dtype=dtype) or ["matmul_parts"]
    steps = *tiles, "matmul_thin_parts", "matmul_pad", "matmul_total"
    assert reached >= usable_keys(gpu, *steps, dtype=dtype)


@pytest.mark.parametrize(
    ("b", "more", "message"),
    [
        (
            *((3, 4), {"transpose_b": True}),
            "a of shape (2, 3) has 3 columns, but b of shape (3, 4) has 4 columns",
        ),
        ((3, 4), {"bias": (3,)}, "bias must have shape (4,), but has shape (3,)"),
        ((3, 4), {"bias": (1, 4)}, "bias must have shape (4,), but has shape (1, 4)"),
    ],
)
def test_bad_input(gpu, ops, b, more, message):
    more = {k: gpu.zeros(v) if k == "bias" else v for k, v in more.items()}
    with pytest.raises(wgpack.Error) as caught:
        ops.matmul(gpu.zeros((2, 3)), gpu.zeros(b), **more)
    assert str(caught.value) == f"matmul: {message}"


def test_long_inner_dimensions(gpu, ops):
    """Some drivers end a thread's loops after 65,535 turns, without a word."""
    for m, k, n in [(1, 1 << 24, 1), (12, 1 << 18, 12), (9, 1_100_000, 12)]:
        a, b = gpu.tensor(np.ones((m, k), "f4")), gpu.tensor(np.ones((k, n), "f4"))
        np.testing.assert_array_equal(ops.matmul(a, b), np.full((m, n), k))
