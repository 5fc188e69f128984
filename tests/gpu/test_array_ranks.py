"""Sorting and selecting on the array layer, against NumPy and SciPy."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import wgpack
import wgpack_aot
from array_kernels import array_kernel

RNG = np.random.default_rng(0)
TYPES = {"f32": "f4", "f16": "f2", "i32": "i4", "u32": "u4", "u8": "u1", "i16": "i2"}


@pytest.fixture
def baked(gpu, bake):
    return functools.partial(array_kernel, gpu, bake)


def sample(type_, *shape):
    """The whole range of a type, with ties."""
    dtype = np.dtype(TYPES[type_])
    if dtype.kind == "f":
        x = (RNG.standard_normal(shape) * 100).astype(dtype)
        odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5]
    else:
        odd = [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
        x = RNG.integers(*odd[:2], shape, dtype)
    return np.where(RNG.random(shape) < 0.2, RNG.choice(odd, shape).astype(dtype), x)


@pytest.mark.parametrize("type_", ["f32", "f16", "i16"])
def test_sorting_along_an_inner_axis(gpu, baked, type_):
    shape = (type_, "a", "n", 3)
    values = baked("ranks.sorted_along(g, x, 1)", x=shape)
    places = baked("ranks.argsorted_along(g, x, 1)", x=shape)
    for n in 0, 7, 2500:
        x = sample(type_, 2, n, 3)
        given = gpu.tensor(x, type_)
        assert_array_equal(values(given).numpy(), np.sort(x, 1), strict=True)
        assert_array_equal(places(given).numpy(), x.argsort(1, kind="stable"))


def test_any_number_in_a_mask_is_true(gpu, baked):
    places = baked("ranks.argsorted_along(g, g.result(x.data, BOOL), 0)", x=("u32", 5))
    made = places(gpu.tensor(np.array([9, 0, 2, 1, 0], "u4")))
    assert made.numpy().tolist() == [1, 4, 0, 2, 3]


@pytest.mark.parametrize("type_", ["f32", "f16", "i32", "u8"])
def test_ranks_that_only_the_gpu_knows(gpu, baked, type_):
    select = baked("ranks.ranked(g, x, k)", x=(type_, "rows", "n"), k=("i32", "m"))
    cases = [(1, 70_001, 4), (3, 12_289, 9), (2, 4096, 1), (500, 9, 3), (2, 5000, 70)]
    for rows, n, count in [*cases, (0, 5000, 2), (2, 5000, 0)]:
        x, k = sample(type_, rows, n), RNG.integers(-n, n, count, "i4")
        k[1:3] = [0, -1][: max(count - 1, 0)]
        given = gpu.tensor(x, type_), gpu.tensor(k)
        assert_array_equal(select(*given).numpy(), np.sort(x)[:, k], strict=True)
        if n > 10_000:
            assert not any("sort" in key for key in select.explain(*given).keys)
    with pytest.raises(wgpack.Error, match="index 5000 is out of range"):
        select(given[0], gpu.tensor(np.array([5000], "i4"))).numpy()


def test_ranks_from_free_sizes(gpu, baked):
    middle = "HostValue.of(((x.shape[0] - 1) // 2, x.shape[0] // 2))"
    select = baked(f"ranks.ranked(g, x, {middle})", x=("f32", "n"))
    close = 1 + RNG.integers(0, 3000, 40_000) * 2.0**-23
    for x in close, np.full(9000, -2.5), np.arange(8192.0), np.ones(1):
        x, n = x.astype("f4"), len(x)
        wanted = np.sort(x)[[(n - 1) // 2, n // 2]]
        assert_array_equal(select(gpu.tensor(x)).numpy(), wanted)


def window_filter(size, rank, mode, source="x"):
    ends = {axis: (n // 2, (n - 1) // 2) for axis, n in enumerate(size)}
    made = f"moves.padded(g, {source}, {ends}, {mode!r})"
    for axis, n in enumerate(size):
        made = f"moves.windows(g, {made}, {axis}, {n})"
    return f"ranks.ranked_short(g, {made}, range({len(size)}, {2 * len(size)}), {rank})"


@pytest.mark.parametrize(
    ("type_", "size", "rank", "mode", "scipys"),
    [
        ("f32", (3, 3, 3), 13, "symmetric", "reflect"),
        ("u8", (5, 5), 12, "edge", "nearest"),
        ("i32", (2, 3), -2, "constant", "constant"),
        ("u32", (7,), 1, "wrap", "wrap"),
        ("f32", (5, 5, 5), 62, "reflect", "mirror"),
    ],
)
def test_a_rank_filter_is_one_dispatch(gpu, baked, type_, size, rank, mode, scipys):
    sides = "abc"[: len(size)]
    run = baked(window_filter(size, rank, mode), x=(type_, *sides))
    for shape in (6, 9, 16), (5, 4, 7):
        x = np.nan_to_num(sample(type_, *shape[-len(size) :]))
        wanted = ndimage.rank_filter(x, rank, size, mode=scipys)
        assert_array_equal(run(gpu.tensor(x)).numpy(), wanted, strict=True)
        assert len(run.explain(gpu.tensor(x)).dispatches) == 1


def test_the_work_around_a_median_joins_it(gpu, baked):
    median = window_filter((3, 3), 4, "edge", "elementwise.multiply(g, x, x)")
    run = baked(f"elementwise.subtract(g, {median}, x)", x=("f32", "h", "w"))
    x = RNG.integers(-99, 99, (9, 12)).astype("f4")
    wanted = ndimage.median_filter(x * x, 3, mode="nearest") - x
    assert_array_equal(run(gpu.tensor(x)).numpy(), wanted)
    assert len(run.explain(gpu.tensor(x)).dispatches) == 1


def test_a_median_of_medians(gpu, baked):
    inner = "ranks.ranked_short(g, x, [0], 1)"
    run = baked(f"ranks.ranked_short(g, {inner}, [1], 2)", x=("f32", 3, "n", 5, 2))
    x = sample("f32", 3, 11, 5, 2)
    assert_array_equal(run(gpu.tensor(x)).numpy(), np.sort(np.sort(x, 0)[1], 1)[:, 2])


@pytest.mark.parametrize("n", [1, 2, 10, 129])
def test_fixed_ranks_of_fixed_rows(gpu, baked, n):
    k = (n - 1) // 2, n // 2, -1
    for fusion in True, False:
        result = f"ranks.ranked(g, x, HostValue.of({k}))"
        select = baked(result, fusion=fusion, x=("f32", "rows", n))
        x = sample("f32", 300, n)
        assert_array_equal(select(gpu.tensor(x)).numpy(), np.sort(x)[:, k])


def test_a_rank_past_the_end_stops_the_build(baked):
    with pytest.raises(
        wgpack_aot.BuildError, match="rank 9 is out of range for 9 elements"
    ):
        baked("ranks.ranked_short(g, x, [1, 2], 9)", x=("f32", "n", 3, 3))
