"""`wgpack.loop` on NumPy's arrays, which needs no device."""

import re

import numpy as np
import pytest

import wgpack


def test_it_returns_the_last_state():
    x = np.array([1, 2, 3], "f4")
    assert wgpack.loop(0, lambda i, x: x + 1, x) is x
    assert wgpack.loop(4, lambda i, x: x + i, x).tolist() == [7, 8, 9]
    a, b = wgpack.loop(5, lambda i, a, b: (b, a + b), x, x)
    assert (a.tolist(), b.tolist()) == ([8, 16, 24], [13, 26, 39])


def test_a_body_may_write_in_place_and_have_no_state():
    rows = np.zeros(4, "i4")
    assert wgpack.loop(3, lambda i: rows.__setitem__(i, i + 1)) is None
    assert rows.tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    "until", [lambda x: x <= 1, lambda x: x.max() <= 1, lambda x: (x <= 1).astype("u4")]
)
@pytest.mark.parametrize(("start", "end"), [(1, 1), (8, 1), (64, 4)])
def test_until_is_tested_before_each_turn(until, start, end):
    x = np.array([start], "f4")
    assert wgpack.loop(4, lambda i, x: x * 0.5, x, until=until).tolist() == [end]


def test_numpy_may_widen_a_state_or_make_a_scalar_of_it():
    total = wgpack.loop(3, lambda i, t: t + np.arange(4.0).sum(), np.zeros((), "f4"))
    assert total == 18


@pytest.mark.parametrize(
    ("body", "until", "message"),
    [
        (
            lambda i, x: x[1:],
            None,
            "of i32 [3], but the body returned an array of i32 [2]",
        ),
        (
            lambda i, x: x / 2,
            None,
            "of i32 [3], but the body returned an array of f32 [3]",
        ),
        (
            lambda i, x: 1,
            None,
            "the next state 0 must be a Tensor or an array, but is int",
        ),
        (
            lambda i, x: x,
            lambda x: x > 0,
            "until must return one bool, but returned array",
        ),
        (lambda i, x: x, np.sum, "until must return one bool"),
    ],
)
def test_mistakes(body, until, message):
    with pytest.raises(wgpack.Error, match=re.escape(message)):
        wgpack.loop(2, body, np.arange(3), until=until)
