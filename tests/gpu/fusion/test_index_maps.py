"""Moves cost no dispatch, and reductions store no broadcast."""

import functools

import numpy as np
import pytest

import wgpack
from backends import backend
from fused_functions import add_trace, comparer
from wgpack._testing.trial import runtime_for

MATRIX, ROW = ["rows", "n"], ["n"]
WRITTEN = {"shape": MATRIX, "access": "read_write"}
FILES = {}
traced = functools.partial(add_trace, FILES)


@pytest.fixture(scope="module")
def mine(gpu, bake):
    return gpu.load(bake(FILES))


@pytest.fixture(scope="module")
def check(gpu, ops, mine):
    return comparer(gpu, ops, mine, FILES)


GRIDS = [(10, 12), (19, 18), (7, 9), (3, 3), (2, 8), (1, 1), (0, 4)]


@traced(u=MATRIX)
def stencil(ops, u):
    def at(i, j):
        return ops.slice(u, starts=(i, j), ends=(i - 2 or 2**31, j - 2 or 2**31))

    return at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2) - 4 * at(1, 1)


@pytest.mark.parametrize("shape", GRIDS)
def test_a_stencil_is_one_shader(check, shape):
    assert len(check(stencil, shape)) == 1


@traced(u=MATRIX)
def diffusion(ops, u):
    for mode in ("edge", "wrap", "reflect", "symmetric", "constant") * 2:
        wider = ops.pad(u, pads=(1, 1, 1, 1), mode=mode)
        starts = (0, 1), (2, 1), (1, 0), (1, 2)
        ends = (-2, -1), (2**31, -1), (-1, -2), (-1, 2**31)
        sides = [
            ops.slice(wider, starts=a, ends=b)
            for a, b in zip(starts, ends, strict=True)
        ]
        u = 0.25 * (sides[0] + sides[1] + sides[2] + sides[3])
    return u


def test_explain_says_why_a_value_is_stored(gpu, ops, mine):
    u = gpu.zeros((9, 12))
    told = mine.diffusion.explain(u)
    # Nine steps are stored for one reason, which is given once.
    why = "each element is read several times, and costs more to work out again"
    assert told.stored.count(f"diffusion.py:11: {why}") == 1
    assert f"\nstored: diffusion.py:11: {why}" in str(told)
    assert ops.add.explain(u, u).stored == ()


@pytest.mark.parametrize("shape", [(9, 12), (5, 7), (1, 1)])
def test_a_chain_of_stencils_stores_each_step(check, shape):
    assert len(check(diffusion, shape)) == 10


@traced(x=MATRIX, y=["n", "rows"], picks={"type": "i32", "shape": ["k"]})
def moves(ops, x, y, picks):
    flipped = ops.slice(x, starts=(-1, -1), ends=(-(2**31), -(2**31)), steps=(-1, -1))
    joined = ops.concat(ops.exp(flipped), ops.transpose(y), axis=1)
    rows = ops.gather(ops.pad(joined, 7.0, pads=(2, 1, 0, 3)), picks)
    return ops.slice(rows, starts=(0, 1), ends=(2**31, 2**31), steps=(1, 2)) * 2


@pytest.mark.parametrize("shape", [(4, 8), (3, 5), (1, 1), (0, 2), (2, 0)])
def test_a_chain_of_moves_is_one_shader(check, shape):
    picks = np.array([0, -1, 3, 2, 99, -99, 1], "i4")
    assert len(check(moves, shape, shape[::-1], picks)) == 1


@traced(image={"type": "u8", "shape": ["h", "w", 3]})
def pixels(ops, image):
    mirrored = ops.slice(image, starts=(0, -1), ends=(2**31, -(2**31)), steps=(1, -1))
    levels = ops.cast(mirrored, to="i32") * 3 - 100
    return ops.cast(levels, to="u8"), ops.cast(levels * 200, to="i16"), levels


@pytest.mark.parametrize("shape", [(4, 8), (3, 5), (1, 1), (1, 2)])
def test_narrow_elements_are_loaded_and_stored(check, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), "u1")
    assert len(check(pixels, image, tolerance=0)) == 1


@traced(cache=WRITTEN, x=ROW)
def one_row(ops, cache, x):
    cache[1] = ops.tanh(x) * 2
    cache[2] += x
    return x * 3


@traced(cache=WRITTEN, x=ROW)
def from_another_row(ops, cache, x):
    cache[1:3] = cache[0:2] * x
    return x * 3


@pytest.mark.parametrize("n", [8, 5])
def test_a_write_to_a_part_is_applied_as_it_is_stored(check, n):
    assert len(check(one_row, (40, n), (n,))) == 3
    check(from_another_row, (40, n), (n,))


@traced(places=["n", 3], masses=ROW)
def gravity(ops, places, masses):
    d = places.reshape(1, -1, 3) - places.reshape(-1, 1, 3)
    inverse_cubes = (ops.sum(d * d, keepdims=True) + 0.5) ** -1.5
    return ops.sum(d * (inverse_cubes * masses.reshape(1, -1, 1)), axis=1)


@traced(points=["n", 16], centres=["k", 16])
def nearest(ops, points, centres):
    d = points.reshape(-1, 1, 16) - centres.reshape(1, -1, 16)
    distances = ops.sum(d * d)
    return ops.argmin(distances, axis=1), ops.min(distances, axis=1)


@pytest.mark.parametrize("n", [1, 64, 67])
def test_pairs_are_never_stored(check, n):
    assert len(check(gravity, (n, 3), (n,), tolerance=1e-4)) == 1
    assert len(check(nearest, (n, 16), (13, 16), tolerance=1e-4)) == 1


def test_gravity_among_30000_bodies_fits_the_default_limits(bake):
    gpu = runtime_for("baseline", backend())
    rng = np.random.default_rng(0)
    places, masses = rng.normal(size=(30_000, 3)), rng.random(30_000)
    made = gpu.load(bake(FILES)).gravity(gpu.tensor(places), gpu.tensor(masses))
    d = places - places[::997, None]
    pulls = d * (((d * d).sum(-1) + 0.5) ** -1.5 * masses)[..., None]
    np.testing.assert_allclose(made.numpy()[::997], pulls.sum(1), 1e-4, 0.05)


@traced(x=["a", "b", "c"])
def statistics(ops, x):
    turned = ops.transpose(x, perm=(2, 0, 1))
    mean = ops.mean(turned, axis=(0, 1), keepdims=True)
    return ops.sum((turned - mean) ** 2, axis=(0, 1)), ops.max(turned, axis=(0, 1))


@traced(x=MATRIX)
def of_all(ops, x):
    centred = x - ops.mean(x, axis=None)
    return centred / ops.max(ops.abs(centred), axis=None), ops.argmax(x * x, axis=None)


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 8, 4), (1, 1, 1), (300, 4, 300)])
def test_several_reductions_over_any_axes_take_one_pass(check, shape):
    is_long = shape[0] > 100
    assert len(check(statistics, shape, tolerance=1e-4)) == (4 if is_long else 1)
    assert len(check(of_all, (shape[0], shape[2]))) == (5 if is_long else 1)


@traced(x=MATRIX)
def keys(ops, x):
    y = x * 1.0
    return ops.argmax(y), ops.argmin(y), ops.max(y), ops.min(y)


def test_extremes_keep_nan_infinities_and_the_first_among_equals(check):
    rows = [
        [1, np.nan, 5, np.nan],
        [2, 7, 7, 2],
        [np.inf, -np.inf, 0, 1],
        [0, -0.0, 0, 0],
    ]
    assert len(check(keys, np.array(rows, "f4"), tolerance=0)) == 1


@traced(x=ROW)
def all_pairs(ops, x):
    return ops.sum(x.reshape(-1, 1) * x.reshape(1, -1), axis=None)


def test_a_line_past_two_to_the_31_is_refused(check, gpu, mine):
    check(all_pairs, (50,), tolerance=1e-4)
    with pytest.raises(wgpack.Error, match="would count 4900000000 elements"):
        mine.all_pairs(gpu.empty((70_000,)))


@traced(x=["b", 16, 8], w=[8, 8], skip=["b", 4, 4, 8])
def from_windows(ops, x, w, skip):
    y = ops.transpose((x @ w).reshape(-1, 2, 2, 2, 2, 8), perm=(0, 1, 3, 2, 4, 5))
    return y.reshape(skip.shape) + skip


@traced(x=["rows", 8], w=[8, 24])
def three_ways(ops, x, w):
    y = x @ w
    q, k, v = (ops.slice(y, starts=(0, i), ends=(2**31, i + 8)) for i in (0, 8, 16))
    return ops.softmax(q), ops.softmax(k * 2), ops.softmax(v)


@traced(x=["rows", 8], w=[8, 24])
def gated(ops, x, w):
    y = x @ w
    gate, up = (
        ops.slice(y, starts=(0, i), ends=(2**31, 24), steps=(1, 2)) for i in (0, 1)
    )
    return ops.silu(gate) * up


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_a_product_stores_through_moves(check, rows):
    assert len(check(from_windows, (rows, 16, 8), (8, 8), (rows, 4, 4, 8))) == 1
    assert len(check(three_ways, (rows, 8), (8, 24))) == 4
    assert len(check(gated, (rows, 8), (8, 24))) == 1


@traced(x=["b", 4, 4, 8], scale=[16])
def merged_patches(ops, x, scale):
    patches = ops.transpose(x.reshape(-1, 2, 2, 4, 8), perm=(0, 1, 3, 2, 4))
    return ops.relu(ops.rms_norm((patches * 2).reshape(-1, 16), scale))


def test_a_norm_loads_through_moves_and_takes_an_epilogue_too(check):
    assert len(check(merged_patches, (3, 4, 4, 8), (16,))) == 1


@traced(x=MATRIX, scale=[8], extra=["p", "q"])
def askew(ops, x, scale, extra):
    part = ops.slice(x, starts=(0, 0), ends=(2**31, 8))
    return ops.rms_norm(part, scale), ops.softmax(x + extra) - extra


@pytest.mark.parametrize(("n", "q"), [(12, 12), (9, 9), (12, 1), (40_000, 1)])
def test_a_norm_loads_singly_where_a_move_is_out_of_line_with_vectors(check, n, q):
    assert len(check(askew, (2, n), (8,), (2, q))) == (2 if n < 100 else 4)


@traced(cache=WRITTEN, x=[3, 8], w=[8, "n"])
def read_then_written(ops, cache, x, w):
    y = x @ w
    total = y + cache[1:4]
    cache[0:3] = y * 2
    return total


def test_an_epilogue_does_not_write_what_another_of_its_threads_reads(check):
    names = check(read_then_written, (70, 4096), (3, 8), (8, 4096))
    assert not any("take" in name and "put" in name for name in names)
