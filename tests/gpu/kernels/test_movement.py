import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import wgpack
from gpu.kernels.cases import (
    MOVED,
    NARROW,
    PARTICLE,
    RANK_8,
    check,
    noise,
    published,
    random_shapes,
)

EXACTLY = {"rtol": 0, "atol": 0}
FOLDED = [(200, 260), (1501, 3)]
# A shape, and its starts, ends and steps.
CUTS = [
    ((), (), (), None),
    ((0, 4), (0, 1), (5, 3), None),
    ((5, 4), (3,), (2,), None),
    ((21,), (4,), (-5,), None),
    ((21,), (1,), (17,), None),
    ((21,), (-1,), (-100,), (-1,)),
    ((5, 12), (4, 4), (-6, 2**31), (-2, 1)),
    ((64,), (16,), (48,), None),
    ((5, 32), (1, 16), (4, 32), None),
    ((5, 6, 32), (0, 1, 16), (4, 6, 32), (3, 2, 1)),
    ((3, 3, 3, 3, 32), (0,) * 5, (2, 2, 2, 2, 16), None),
    ((9, 7, 3), (0, 0, 1), (9, 7, 2), None),
    ((9, 7, 3), (0, 0, -1), (9, 7, -4), (1, 1, -1)),
    ((9, 7, 3), (0, -1), (9, -8), (1, -1)),
    ((9, 7, 4), (1, 1, 3), (8, 6, 0), (2, 2, -2)),
    ((9, 7, 4), (0, 0, 0), (9, 7, 3), None),
    ((5, 6, 12), (-100, 1, 0), (4, 6, 8), (3, 2, 1)),
    (RANK_8, (1, 0) * 3 + (1,), (-9, 9) * 3 + (-9,), (-1, 1) * 3 + (-1,)),
]


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    return published(tmp_path_factory.mktemp("moves"), "windows", "roll", "put_slice")


def sliced(x, starts, ends, steps=None):
    return x[(*map(slice, starts, ends, steps or [1] * len(starts)), ...)]


def test_transpose():
    layouts = [
        ((), ()),
        ((0, 4), (1, 0)),
        ((8,), (0,)),
        ((2, 3, 4, 5), (2, 3, 0, 1)),
        ((2, 3, 4), None),
        ((3, 5, 8), (1, 0, -1)),
        ((68, 132), (1, 0)),
        ((33, 70), (1, 0)),
        ((3, 20, 72), (0, 2, 1)),
        ((2, 17, 3, 35), (2, 0, 3, 1)),
        # The axes that trade places are not neighbours in the result.
        ((20, 3, 68), (2, 1, 0)),
        ((16, 2, 3, 33), (3, 2, 1, 0)),
        ((2, 15, 3, 16), (0, 3, 2, 1)),
        ((2, 36, 3, 16), (0, 3, 2, 1)),
        (RANK_8, (6, 4, 2, 0, 5, 3, 1, 7)),
        (RANK_8, None),
        ((*RANK_8, 4)[1:], (5, 3, 1, 0, 4, 2, 6, 7)),
        ((32,), (0,)),
        ((3, 5, 32), (1, 0, 2)),
        ((4, 3, 5, 2, 16), (3, 2, 1, 0, 4)),
    ]
    cases = [{"x": noise(s, t), "perm": perm} for t in MOVED for s, perm in layouts]
    # Images, whose rows start anywhere in a word: turned, and split into planes.
    for t, depth in itertools.product(NARROW, (1, 2, 3, 4, 6, 8)):
        for shape in [(2, 131, 149, depth), (1, 260, 132, depth)]:
            cases.append({"x": noise(shape, t), "perm": (0, 2, 1, 3)})
    cases += [{"x": noise((2, 4501, 3), t), "perm": (0, 2, 1)} for t in NARROW]
    rng = np.random.default_rng(2)
    for shape in random_shapes(32, seed=3):
        perm = tuple(rng.permutation(len(shape)).tolist())
        cases.append({"x": noise(shape, rng.choice(MOVED)), "perm": perm})
    folded = [{"x": noise(shape, "f4"), "perm": (1, 0)} for shape in FOLDED]
    folded += [{"x": noise(s, "u1"), "perm": (1, 0)} for s in [(401, 403), (20001, 3)]]
    check(
        "transpose",
        lambda x, perm: np.transpose(x, perm),
        cases,
        everywhere=folded,
        **EXACTLY,
    )


def test_slice():
    cases = [
        {"x": noise(shape, t), "starts": starts, "ends": ends, "steps": steps}
        for t in MOVED
        for shape, starts, ends, steps in CUTS
    ]
    rng = np.random.default_rng(4)
    for shape in random_shapes(32, seed=5):
        steps = rng.choice([-3, -1, 1, 1, 2], len(shape))
        low = rng.integers(0, np.array(shape) // 2 + 1)
        high = np.array(shape) + rng.integers(0, 2, len(shape))
        starts, ends = np.where(steps > 0, [low, high], [high, low - 1 - shape])
        cut = {"starts": starts, "ends": ends, "steps": steps}
        cut = {name: tuple(values.tolist()) for name, values in cut.items()}
        cases.append({"x": noise(shape, rng.choice(MOVED)), **cut})
    folded = [{"x": noise((90, 70), "f4"), "starts": (1, 2), "ends": (90, 69)}]
    folded += [{"x": noise((190, 170), "u2"), "starts": (1, 1), "ends": (190, 168)}]
    check("slice", sliced, cases, everywhere=folded, **EXACTLY)


def test_put_slice(private):
    def reference(x, whole, **cut):
        sliced(whole, **cut)[...] = x
        return {"whole": whole}

    def case(dtype, shape, starts, ends, steps):
        whole, cut = (
            noise(shape, dtype),
            {"starts": starts, "ends": ends, "steps": steps},
        )
        return {"x": noise(sliced(whole, **cut).shape, dtype, 1), "whole": whole, **cut}

    cases = [case(t, *cut) for t in MOVED for cut in CUTS]
    folded = [case(t, (190, 170), (1, -2), (190, 0), (2, -1)) for t in ("f4", "u1")]
    check("put_slice", reference, cases, everywhere=folded, bundle=private, **EXACTLY)


def test_windows(private):
    def reference(x, axis, size):
        return sliding_window_view(x, size, axis)

    layouts = [((9,), 0, 3), ((9,), 0, 9), ((9,), -1, 1), ((5,), 0, 0), ((0, 4), 1, 2)]
    layouts += [((3, 7, 5), 1, 2), ((6, 3), 0, 4), ((3, 8), -1, 5), (RANK_8, 4, 2)]
    layouts += [((4100,), 0, 4097), ((1,), 0, 1)]
    cases = [
        {"x": noise(shape, t), "axis": axis, "size": size}
        for t in MOVED
        for shape, axis, size in layouts
    ]
    folded = [{"x": noise((150, 99), t), "axis": 0, "size": 3} for t in ("f4", "u1")]
    check("windows", reference, cases, everywhere=folded, bundle=private, **EXACTLY)


def test_roll(private):
    def reference(x, shifts):
        return np.roll(x, shifts, range(x.ndim)) if shifts else x

    layouts = [((), ()), ((7,), (2,)), ((7,), (-9,)), ((0, 3), (1, 1)), ((1,), (5,))]
    layouts += [((3, 5, 4), (0, 2**40 + 1, -4)), (RANK_8, (1, -1, 0, 3, 2, 1, 0, -5))]
    cases = [{"x": noise(s, t), "shifts": by} for t in MOVED for s, by in layouts]
    folded = [{"x": noise((150, 71), t), "shifts": (-3, 8)} for t in ("f4", "u1")]
    check("roll", reference, cases, everywhere=folded, bundle=private, **EXACTLY)


def test_private_moves_refuse_what_does_not_fit(gpu, private):
    ops, x = gpu.load(private), gpu.zeros((3, 4))
    with pytest.raises(wgpack.Error, match="a window of 5 does not fit along axis 1"):
        ops.windows(x, axis=1, size=5)
    with pytest.raises(wgpack.Error, match="one item for each axis"):
        ops.roll(x, shifts=(1,))
    with pytest.raises(wgpack.Error, match=r"over a slice of shape \(2, 4\)"):
        ops.put_slice(x, gpu.zeros((3, 4)), starts=(1,), ends=(3,))


def take(x, indices, axis=0):
    x = np.atleast_1d(x)
    n = x.shape[axis]
    zeros = np.zeros_like(x, shape=(*x.shape[:axis], 1, *x.shape[axis:][1:]))
    wide = indices.astype("i8")
    wide = np.where((-n <= wide) & (wide < n), wide % max(n, 1), n)
    return np.take(np.concatenate([x, zeros], axis), wide, axis)


def test_gather():
    signed = np.array([[0, 4, -1], [-5, 5, -6], [2**31 - 1, -(2**31), 2]], "i4")
    layouts = [((5, 8), 0), ((3, 5), -1), ((2, 5, 3), 1), ((0, 4), 0), ((5, 0), 0)]
    layouts += [((), 0), ((2, 1, 2, 5, 2, 1, 4), 3), ((5, 16), 0), ((2, 5, 7), 1)]
    every = [signed, signed.view("u4"), np.array(-2, "i4"), np.zeros((1, 0), "i4")]
    cases = [
        {"x": noise(shape, t), "indices": indices, "axis": axis}
        for t in MOVED
        for shape, axis in layouts
        for indices in every
    ]
    particles = np.arange(20, dtype="f4").view(PARTICLE)
    cases += [{"x": particles, "indices": indices} for indices in every]
    rng = np.random.default_rng(6)
    for shape in random_shapes(16, seed=7):
        axis = int(rng.integers(-len(shape), len(shape)))
        indices = rng.integers(-shape[axis] - 1, shape[axis] + 1, 5, "i4")
        cases.append({"x": noise(shape, "f2"), "indices": indices, "axis": axis})
    folded = [{"x": noise((50, 64), "f4"), "indices": noise((400,), "i4") % 60}]
    folded += [{"x": noise((50, 99), "u1"), "indices": noise((400,), "i4") % 60}]
    folded += [{"x": noise((50,), "u1"), "indices": noise((20001,), "i4") % 60}]
    check("gather", take, cases, everywhere=folded, **EXACTLY)


def test_concat():
    def case(shape, other, axis, dtype):
        b_shape = list(shape)
        b_shape[axis] = other
        return {"a": noise(shape, dtype), "b": noise(b_shape, dtype, 1), "axis": axis}

    layouts = [((3, 4), 2, 0), ((3, 4), 8, 1), ((3, 3), 5, -1), ((0, 4), 3, 0)]
    layouts += [((3, 4), 0, 1), ((0, 4), 4, 1), (RANK_8, 5, 4), ((5, 16), 32, 1)]
    layouts += [((7, 3), 1, 1), ((7, 1), 1, 1), ((5, 0), 3, 1), ((3, 3), 0, 1)]
    cases = [case(*layout, t) for t in MOVED for layout in layouts]
    cases += [case(s, 3, len(s) // 2, "f2") for s in random_shapes(16, seed=8)]
    check(
        "concat",
        lambda a, b, axis: np.concatenate([a, b], axis),
        cases,
        everywhere=[
            case((100, 120), 80, 1, "f4"),
            case((300, 121), 2, 1, "u1"),
            case((9001, 3), 1, 1, "u1"),
        ],
        **EXACTLY,
    )


def test_bits_are_moved_unchanged(gpu, ops):
    """Signalling NaNs and subnormals would not survive arithmetic."""
    bits = noise((20, 20), "u4")
    bits[0, :4] = [0x7F800001, 0xFFC12345, 1, 0x80000000]
    moved = ops.transpose(gpu.tensor(bits.view("f4"))).numpy()
    np.testing.assert_array_equal(moved.view("u4"), bits.T)


def test_an_output_that_is_an_input_is_still_right(gpu, ops):
    """These read elements that other workgroups write."""
    data = noise((200, 200), "i4")
    x = gpu.tensor(data)
    ops.transpose(x, out=x)
    ops.slice(x, starts=(-1,), ends=(-201,), steps=(-1,), out=x)
    flat = x.reshape(-1)
    ops.cumsum(flat, out=flat)
    np.testing.assert_array_equal(flat, np.cumsum(data.T[::-1], dtype="i4"))
