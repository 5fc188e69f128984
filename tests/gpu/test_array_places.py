"""Updating and counting by arrays of indices, on the array layer."""

import functools

import numpy as np
import pytest

import wgpack
from array_kernels import array_kernel

RNG = np.random.default_rng(0)


@pytest.fixture
def baked(gpu, bake):
    return functools.partial(array_kernel, gpu, bake)


def test_pixels_are_counted_where_they_lie(gpu, baked):
    count = baked("places.counted(g, x, 256)", x=("u8", "n"))
    for n in 0, 5, 100_003:
        x = RNG.integers(0, 256, n).astype("u1")
        wanted = np.bincount(x, minlength=256)
        np.testing.assert_array_equal(count(gpu.tensor(x)).numpy(), wanted)
    assert "stored" not in str(count.explain(gpu.tensor(x)))


def test_a_sparse_product_stores_no_weights(gpu, baked):
    weights = "elementwise.multiply(g, values, places.taken(g, x, columns, 0))"
    inputs = {"values": ("f32", "m"), "rows": ("i32", "m"), "columns": ("i32", "m")}
    result = f"places.counted(g, rows, x.shape[0], {weights})"
    product = baked(result, **inputs, x=("f32", "n"))
    for n in 50, 9000:
        values, x = (RNG.standard_normal(size, "f4") for size in (30_000, n))
        rows, columns = RNG.integers(0, n, (2, 30_000), "i4")
        given = [*map(gpu.tensor, (values, rows, columns, x))]
        wanted = np.bincount(rows, values * x[columns], n)
        np.testing.assert_allclose(product(*given).numpy(), wanted, atol=1e-4)
    assert len(product.explain(*given).dispatches) == 2  # The zeros, and the rest.
    for bad in -1, n:
        rows[77] = bad
        with pytest.raises(wgpack.Error, match=f"index {bad} is out of range"):
            product(given[0], gpu.tensor(rows), *given[2:]).numpy()


@pytest.mark.parametrize(
    ("type_", "dtype", "combine", "ufunc"),
    [("u8", "u1", "sum", np.add), ("f32", "f4", "max", np.maximum)],
)
def test_updates_are_broadcast(gpu, baked, type_, dtype, combine, ufunc):
    places = "[places.checked(g, i, x.shape[0]), places.checked(g, j, x.shape[1])]"
    inputs = {"x": (type_, "a", "b", 3), "i": ("i32", "n", 1), "j": ("i32", "m")}
    result = f"places.scattered(g, x, {places}, new, {combine!r})"
    update = baked(result, **inputs, new=(type_, "m", 1))
    x, new = (RNG.integers(0, 256, s).astype(dtype) for s in [(4, 5, 3), (9, 1)])
    i, j = RNG.integers(-4, 4, (7, 1), "i4"), RNG.integers(-5, 5, 9, "i4")
    made = update(table := gpu.tensor(x), *map(gpu.tensor, (i, j, new))).numpy()
    np.testing.assert_array_equal(table.numpy(), x)
    ufunc.at(x, (i, j), new)
    np.testing.assert_array_equal(made, x, strict=True)


def test_updates_that_come_from_the_table_are_read_first(gpu, bake):
    manifest = """
        trace = "f.py:f"
        inputs.x = { type = "i32", shape = ["n"], access = "read_write" }
        inputs.i = { type = "i32", shape = ["n"] }
    """
    source = "def f(ops, x, i): ops.scatter(x, i, x * 2, combine='sum')"
    f = gpu.load(bake({"manifests/f.toml": manifest, "templates/f.py": source})).f
    x, i = RNG.integers(0, 50_000, (2, 50_000), "i4")
    f(table := gpu.tensor(x), gpu.tensor(i))
    np.add.at(x, i, x * 2)
    np.testing.assert_array_equal(table.numpy(), x)


def test_an_int64_that_wraps_is_a_fault(gpu, baked):
    wide = "elementwise.astype(g, x, np.dtype('i8'))"
    result = f"places.scattered(g, {wide}, [HostValue.of((0, 0))], {wide}, 'sum')"
    add = baked(result, x=("i32", 2))
    assert add(gpu.tensor(np.array([5, 2**30], "i4"))).numpy()[0] == 2**30 + 10
    with pytest.raises(wgpack.Error, match="does not fit"):
        add(gpu.tensor(np.array([2**30, 1], "i4"))).numpy()
