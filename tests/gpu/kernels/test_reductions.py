import itertools

import numpy as np
import pytest

from gpu.kernels.cases import (
    FLOATS,
    INF,
    NAN,
    RANK_8,
    TYPES,
    check,
    noise,
    random_shapes,
)
from platforms import needs

NAMES = ["sum", "mean", "max", "min", "argmax", "argmin"]
LAYOUTS = [
    ((), -1),
    ((1,), 0),
    ((0, 4), 1),
    ((4, 0), 0),
    ((5, 7), -1),
    ((37, 264), 1),
    ((70, 33), 0),
    ((3, 50, 2), -2),
    (RANK_8, 4),
    # Two passes.
    ((3, 40000), 1),
    ((20001,), 0),
    ((2, 1100, 37), 1),
]


def reference_for(name):
    def reference(x, axis=-1, keepdims=False):
        if x.ndim == 0:
            return 0 if name.startswith("arg") else x
        if name == "sum":
            return x.sum(axis, x.dtype, keepdims=keepdims)
        if name == "mean":
            return x.sum(axis, keepdims=keepdims) / np.ones_like(x).sum(
                axis, keepdims=keepdims
            )
        return getattr(np, name)(x, axis, keepdims=keepdims)

    return reference


def values(shape, dtype):
    # Away from zero, so that a relative tolerance suits a sum.
    x = noise(shape, dtype)
    return np.asarray(x / 4 + 1) if dtype in FLOATS else x


def hard_rows(n, dtype):
    rows = np.tile(values((n,), dtype), (9, 1))
    rows[0], rows[1], rows[2] = -INF, INF, -3
    rows[3, [n // 3, -1]] = NAN
    rows[4, [1, -2]] = INF, -INF
    rows[5, [n // 2, n // 2 + 1, -1]] = 500  # ties
    rows[6] = 0
    rows[6, 0] = -0.0
    rows[7] = 0
    rows[7, :4] = 60000, 60000, -60000, -59968  # too much for f16 on the way
    rows[8] = 60000  # a mean that fits f16, and a sum that does not
    return rows


@pytest.mark.parametrize("name", NAMES)
def test_reduction(name):
    types = FLOATS if name == "mean" else TYPES
    cases = [
        {"x": values(shape, t), "axis": axis, "keepdims": i % 2 == 0}
        for t in types
        for i, (shape, axis) in enumerate(LAYOUTS)
    ]
    rng = np.random.default_rng(9)
    for shape in random_shapes(16, seed=10):
        axis = int(rng.integers(-len(shape), len(shape)))
        cases.append({"x": values(shape, rng.choice(types)), "axis": axis})
    for dtype in FLOATS:
        cases += [{"x": hard_rows(n, dtype)} for n in (8, 16384)]
        cases.append({"x": hard_rows(8, dtype).T, "axis": 0})
    if name in ("sum", "mean"):
        cases += [{"x": values((3, 0), t)} for t in types]
    else:
        for dtype in ("i4", "u4"):
            limits = np.iinfo(dtype)
            ends = np.array([[limits.min] * 4, [limits.max] * 4], dtype)
            cases.append({"x": ends})
    folded = [{"x": values(shape, "f4")} for shape in [(300, 260), (100_000,)]]
    check(name, reference_for(name), cases, everywhere=folded)


@pytest.mark.parametrize("name", NAMES)
def test_several_axes(name):
    layouts = [((), None), ((2, 3, 5), None), ((3, 9000), None)]
    if not name.startswith("arg"):
        subsets = (itertools.combinations((3, -4, 2, 1), n) for n in range(5))
        layouts += [((2, 3, 4, 5), axes) for axes in itertools.chain(*subsets)]
        layouts += [((), ()), ((2, 0, 3), (0, 2)), ((90, 3, 211), (0, 2))]
        layouts += [(RANK_8, (0, 2, 5, 7)), (RANK_8, (1, 4, 5)), ((1, 5, 1), (0, 2))]
        # The first turn, or the only one, takes two passes.
        layouts += [((2, 3, 20_000), (0, 2)), ((1, 3, 20_000), (0, 2))]
    cases = [
        {"x": values(shape, t), "axis": axis, "keepdims": keepdims}
        for shape, axis in layouts
        for t, keepdims in [("f4", False), ("f2" if name == "mean" else "i4", True)]
    ]
    folded = [{"x": values((30, 3, 5, 2, 9), "f4"), "axis": (0, 2, 4)}] * (
        name == "sum"
    )
    check(name, reference_for(name), cases, everywhere=folded, every_variant=False)


@pytest.mark.parametrize("name", ["sum", "max"])
def test_two_stretches_of_axes_take_no_copy(gpu, ops, name):
    def count(shape, axis):
        return len(ops[name].explain(gpu.empty(shape), axis=axis).dispatches)

    assert count((1, 600, 2, 2000), (0, 3)) == 1
    assert count((5, 6, 200, 7, 300), (0, 1, 3, 4)) == 2


@needs("shader-f16")
def test_halves_are_added_in_f32_between_the_turns(gpu, ops):
    x = np.full((2, 3, 4), 60000, "f2")
    x[1] = -59968
    assert ops.sum(gpu.tensor(x), axis=(0, 2)).numpy().tolist() == [128] * 3


def test_none_in_a_step_is_still_the_default_axis(gpu, bake):
    manifest = """
        inputs.x = { type = "f32" }
        outputs.y = { type = "f32", shape = "x.shape[:-1]" }
        steps = [{ call = "sum", args = { x = "x", axis = "None", out = "y" } }]
    """
    rows = gpu.load(bake({"manifests/rows.toml": manifest})).rows
    assert rows(gpu.tensor([[1.0, 2.0], [3.0, 4.0]])).numpy().tolist() == [3, 7]


def test_a_long_row_is_shared_among_workgroups(gpu, ops):
    first, second = ops.sum.explain(gpu.empty((1 << 22,))).dispatches
    assert first.grid[0] >= 256
    assert second.grid == (1, 1, 1)


@pytest.fixture(scope="module")
def sixteen_million(gpu):
    x = np.random.default_rng(11).random(1 << 24, "f4")
    x[-3], x[-2] = 7, -7
    return x, gpu.tensor(x)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1 << 24,), 0), ((1 << 23, 2), 0), ((1 << 18, 64), 0), ((16, 1 << 20), 1)],
    ids=str,
)
@pytest.mark.parametrize("name", NAMES)
def test_sixteen_million_elements(ops, sixteen_million, name, shape, axis):
    """Some drivers end a thread's loops after 65,535 turns, without a word."""
    x, tensor = sixteen_million
    wide = {"dtype": "f8"} if name in ("sum", "mean") else {}
    expected = getattr(np, name)(x.reshape(shape), axis, **wide)
    actual = ops[name](tensor.reshape(shape), axis=axis).numpy()
    np.testing.assert_allclose(actual, expected, rtol=2e-6 if wide else 0)
