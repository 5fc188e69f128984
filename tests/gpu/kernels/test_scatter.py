import numpy as np
import pytest

import wgpack
from gpu.kernels.cases import FLOATS, INF, NAN, TYPES, check, noise, usable_keys

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter(x, indices, updates, combine=None):
    x = x.copy()
    if combine:
        UFUNCS[combine].at(x, indices, updates)
    else:
        x[indices] = updates
    return {"x": x}


def picks(order, rows, count, dtype="i4"):
    rng = np.random.default_rng([rows, count])
    indices = rng.integers(-rows * (dtype == "i4"), rows, count)
    if order == "skewed":
        indices = np.where(rng.random(count) < 0.7, indices % min(rows, 3), indices)
    orders = {"sorted": np.sort(indices), "equal": np.full(count, rows // 2)}
    return orders.get(order, indices).astype(dtype)


def case(shape, indices, dtype, combine):
    """Floats add and multiply exactly, so that any order gives the same result."""
    x, updates = noise(shape, dtype), noise(indices.shape + shape[1:], dtype, 1)
    if dtype in FLOATS and combine == "sum":
        x, updates = np.round(x), np.round(updates)
    elif combine == "prod" and dtype in FLOATS:
        updates = np.copysign(1, updates).astype(dtype)
        updates.flat[:3] *= 2
    elif combine == "prod":
        updates |= 1
    return {"x": x, "indices": indices, "updates": updates, "combine": combine}


def test_every_type_and_way_to_combine(gpu):
    cases = [
        case(shape, picks("skewed", shape[0], 3001, index), dtype, combine)
        for shape in [(40, 3), (5000,)]
        for dtype in TYPES
        for index in ("i4", "u4")
        for combine in (None, *UFUNCS)
    ]
    folded = [
        case(shape, picks("any", shape[0], 20_000), "f4", combine)
        for shape in [(40,), (5000,)]
        for combine in (None, "sum")
    ]
    reached = check("scatter", scatter, cases, everywhere=folded, rtol=0, atol=0)
    assert reached >= usable_keys(gpu, "scatter_")


@pytest.mark.parametrize("order", ["any", "sorted", "skewed", "equal"])
def test_many_updates_that_meet(order):
    shapes = [(1,), (8, 3), (256, 3), (4096,), (4097,), (2, 2, 700), (100_000,)]
    cases = [
        case(shape, picks(order, shape[0], 150_001 // int(np.prod(shape[1:]))), *how)
        for shape in shapes
        for how in [("f4", "sum"), ("i4", "sum"), ("f4", "min"), ("f4", None)]
    ]
    check("scatter", scatter, cases, complete=False, rtol=0, atol=0)


@pytest.mark.parametrize("combine", [None, *UFUNCS])
def test_corners(combine):
    empty, square = np.zeros(0, "i4"), picks("any", 5, 12).reshape(3, 4)
    pairs = [((5,), empty), ((0, 2), empty), ((5, 0), square), ((5, 2), square)]
    cases = [case(*pair, "f4", combine) for pair in [*pairs, ((5, 2), square[0, 0])]]
    cases[-1]["indices"] = np.array(cases[-1]["indices"])
    cases.append(case((5, 2), square, "i4", combine) | {"updates": 3})
    for count in (60, 20_000):
        hard = case((count // 3,), picks("any", count // 3, count), "f4", combine)
        for array in hard["x"], hard["updates"]:
            array[:12] = [NAN, -NAN, INF, -INF, 0, -0.0] * 2
        cases.append(hard)
    check("scatter", scatter, cases, complete=False, rtol=0, atol=0)


@pytest.mark.parametrize("rows", [3, 5000])
def test_a_long_sum_keeps_its_digits(gpu, ops, rows):
    x, updates = gpu.zeros((rows,)), np.full(1_000_000, 0.1, "f4")
    indices = gpu.zeros(updates.shape, "i32")
    ops.scatter(x, indices, gpu.tensor(updates), combine="sum")
    assert x.numpy()[0] == pytest.approx(100_000, rel=1e-5)


@pytest.mark.parametrize("combine", [None, "sum", "max"])
@pytest.mark.parametrize("rows", [0, 7, 5000])
def test_an_index_out_of_range_is_a_fault(gpu, ops, rows, combine):
    for bad in rows, -rows - 1:
        indices = np.full(10_000, 0 if rows else bad, "i4")
        indices[-1], x = bad, gpu.zeros((rows,))
        ops.scatter(x, gpu.tensor(indices), 1, combine=combine)
        with pytest.raises(wgpack.Error, match=f"index {bad} .* a size of {rows}"):
            gpu.wait()
