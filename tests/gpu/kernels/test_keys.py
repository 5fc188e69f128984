"""A shader depends on a call's views, not on its tensors' shapes."""

import pytest


@pytest.fixture
def keys(gpu, ops):
    def explain(name, *shapes, **args):
        return ops[name].explain(*map(gpu.empty, shapes), **args).keys

    return explain


def test_equal_views_share_a_key(keys):
    assert keys("add", (2, 3, 4, 5), (2, 3, 4, 5)) == keys("add", (8,), (8,))
    assert keys("add", (2, 3, 4, 8), (4, 8)) == keys("add", (6, 32), (32,))
    assert keys("exp", (2, 3, 4, 5)) == keys("exp", (120,))
    assert keys("softmax", (2, 3, 4, 8)) == keys("softmax", (24, 8))
    assert keys("sum", (2, 3, 4, 5), axis=2) == keys("sum", (6, 4, 5), axis=1)
    merged = keys("transpose", (2, 3, 4, 5), perm=(2, 3, 0, 1))
    assert merged == keys("transpose", (6, 20), perm=(1, 0))
    assert merged == ["transpose.strided[R=2,T=f32,V=1]"]


def test_views_of_different_rank_do_not(keys):
    ranks = [(7,), (3, 5), (3, 5, 2), (3, 5, 2, 3, 2)]
    assert len({keys("transpose", shape)[0] for shape in ranks}) == len(ranks)
    assert keys("add", (3, 5), (5,)) != keys("add", (3, 2, 5), (3, 1, 5))


def test_views_are_merged_and_vectorized(gpu, ops):
    x, row = gpu.empty((2, 3, 4, 8)), gpu.empty((4, 8))
    (dispatch,) = ops.add.explain(x, row).dispatches
    assert dispatch.views["out"] == (1, 6, 8)
