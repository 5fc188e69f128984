"""Shape arithmetic, against NumPy's own views of an array."""

import itertools
import math
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from wgpack._spec import shapes


def random_shape(rng, sizes=(1, 1, 2, 2, 3)):
    return tuple(rng.choices(sizes, k=rng.randint(0, 8)))


def counting(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def steps(array):
    return tuple(stride // array.itemsize for stride in array.strides)


def random_view(rng, shape):
    """Return a view of this shape in which each element holds its own position."""
    order = list(range(len(shape)))
    if rng.random() < 0.4:
        cut = rng.randint(0, len(shape))
        order = order[cut:] + order[:cut]
    cuts = [rng.choice([1] * 8 + [0, -1, 2]) for _ in shape]
    base = counting([shape[i] * abs(cuts[i]) or 1 for i in order])
    view = base.transpose(np.argsort(order))
    return np.broadcast_to(view[(*(np.s_[:: c or 1] for c in cuts), ...)], shape)


def test_merged_views_read_the_same_elements_and_cannot_merge_further():
    rng, shortened = random.Random(1), 0
    for _ in range(1000):
        shape = random_shape(rng)
        views = [random_view(rng, shape) for _ in range(rng.randint(1, 3))]
        merged, *strides = shapes.merge(shape, *map(steps, views))
        assert math.prod(merged) == math.prod(shape)
        assert merged == (1,) or 1 not in merged
        positions = []
        for view, own in zip(views, strides, strict=True):
            again = as_strided(view, merged, [step * view.itemsize for step in own])
            np.testing.assert_array_equal(again.ravel(), view.ravel())
            positions.append(again)
        for i in range(len(merged) - 1):
            # Two dimensions could be one if every view's positions rose evenly there.
            joined = (*merged[:i], -1, *merged[i + 2 :])
            rises = [np.diff(p.reshape(joined), axis=i) for p in positions]
            assert any(np.ptp(rise) for rise in rises)
        shortened += 1 < len(merged) < len(shape) - shape.count(1)
    assert shortened > 100


def test_an_empty_view_merges_to_one_dimension():
    assert shapes.merge((2, 0, 3), (0, 3, 1), (1, 2, 0)) == ((0,), (1,), (1,))


def test_broadcasting():
    rng, refused = random.Random(2), 0
    for _ in range(1000):
        pair = [random_shape(rng, (0, 1, 1, 1, 1, 2, 2, 3)) for _ in range(2)]
        try:
            expected = np.broadcast_shapes(*pair)
        except ValueError:
            refused += 1
            assert not shapes.can_broadcast(*pair)
            with pytest.raises(ValueError, match="do not broadcast"):
                shapes.broadcast(*pair)
            continue
        assert shapes.broadcast(*pair) == expected
        for shape in pair:
            strides = np.array(shapes.broadcast_strides(shape, expected), int)
            found = np.tensordot(strides, np.indices(expected), 1)
            wanted = np.broadcast_to(counting(shape), expected)
            np.testing.assert_array_equal(found, wanted)
    assert 100 < refused < 900


def test_slices():
    ends = [-(2**63), *range(-4, 5), 2**63 - 1]
    for size, start, end, step in itertools.product(
        range(4), ends, ends, (-2, -1, 1, 3)
    ):
        taken = np.arange(size)[start:end:step]
        cut = (size, 2), (start,), (end,), (step,)
        assert shapes.slice_shape(*cut) == (len(taken), 2)
        assert shapes.slice_starts(*cut) == (taken[0] if len(taken) else 0, 0)
