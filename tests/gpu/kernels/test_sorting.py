import numpy as np
import pytest

from gpu.kernels.cases import FLOATS, INF, NAN, TYPES, check, noise, usable_keys
from platforms import needs

SHAPES = [(0,), (3, 0), (0, 5), (0, 3000), (1,), (300, 2), (2, 3, 9), (37, 100)]
SHAPES += [(3, 1025), (2048,), (2, 2049), (3, 4096), (2, 10_001)]
FOLDED = [(300, 60), (20_000,), (262_145,)]


def hard(shape, dtype):
    """Noise with many ties, and the ends of the type's range."""
    x = noise(shape, dtype)
    if dtype in FLOATS:
        specials = [NAN, -NAN, INF, -INF, 0, -0.0, 1]
    else:
        specials = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    rng = np.random.default_rng(x.size)
    ties = rng.choice(np.array(specials, dtype), shape)
    return np.where(rng.random(shape) < 0.5, x, ties)


def greatest(x, k):
    order = np.argsort(-x.astype("f8"), kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order


def inputs():
    rows = np.arange(5000, dtype="f4")
    ordered = np.stack([rows, -rows, 0 * rows, NAN * rows])
    return [ordered, *(hard(shape, t) for t in TYPES for shape in SHAPES)]


@pytest.mark.parametrize("name", ["sort", "argsort"])
def test_sorting(gpu, name):
    reached = check(
        name,
        lambda x: getattr(np, name)(x, kind="stable"),
        [{"x": x} for x in inputs()],
        everywhere=[{"x": hard(shape, "f4")} for shape in FOLDED],
        rtol=0,
        atol=0,
    )
    assert reached == usable_keys(gpu, "sort_", "radix_") | {
        "cumsum_parts[T=u32,WIDE=u32]"
    }


def test_topk():
    cases = [
        {"x": x, "k": k}
        for x in inputs()
        for k in {0, 1, 13, 2048, 3000, x.shape[-1]}
        if k <= x.shape[-1] and (k in (1, 13) or x.dtype == "f4")
    ]
    folded = [{"x": hard((3, 20_000), "f4"), "k": 50}]
    check("topk", greatest, cases, everywhere=folded, rtol=0, atol=0)


@pytest.mark.parametrize("n", [100, 5000, 262_145])
def test_zeros_and_nans_keep_their_bits_and_order(gpu, ops, n):
    x = hard((n,), "f4")
    expected = x[np.argsort(x, kind="stable")]
    assert ops.sort(gpu.tensor(x)).numpy().tobytes() == expected.tobytes()


@needs("shader-f16")
def test_every_half_is_sorted_in_runs_of_several_tiles(gpu, ops):
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    x = np.random.default_rng(0).choice(halves, (3, 1_400_001))
    tensor = gpu.tensor(x)
    assert ops.argsort.explain(tensor).dispatches[0].grid[0] < x.size / 2048
    # Ranks are quicker to sort than halves, and tie as those do.
    ranks = np.unique(halves.astype("f4"), return_inverse=True)[1].astype("u2")
    expected = np.argsort(ranks[x.view("u2")], kind="stable")
    assert np.array_equal(ops.argsort(tensor).numpy(), expected)


@pytest.mark.parametrize("n", [5000, 262_145])
def test_sorting_in_place(gpu, ops, n):
    x = noise((n,), "i4")
    tensor = gpu.tensor(x)
    np.testing.assert_array_equal(ops.sort(tensor, out=tensor).numpy(), np.sort(x))


def test_short_rows_share_workgroups_and_a_long_one_has_many(gpu, ops):
    (only,) = ops.sort.explain(gpu.empty((4096, 32))).dispatches
    assert only.grid == (64, 1, 1)
    x = noise(((1 << 20) + 3,), "u4") % 100_000
    tensor = gpu.tensor(x)
    dispatches = ops.argsort.explain(tensor).dispatches
    assert min(d.grid[0] for d in dispatches if "cumsum" not in d.key) >= 512
    assert np.array_equal(ops.argsort(tensor).numpy(), np.argsort(x, kind="stable"))
