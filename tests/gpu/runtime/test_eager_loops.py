"""`wgpack.loop` outside a trace."""

import pytest

import wgpack
from runtime_support import floats, raises, same


def test_it_returns_the_last_state(gpu):
    x = gpu.tensor(floats(3))
    assert wgpack.loop(0, lambda i, x: x + 1, x) is x
    same(wgpack.loop(4, lambda i, x: x + i, x), floats(3) + 6)
    a, b = wgpack.loop(5, lambda i, a, b: (b, a + b), x, x)
    same(a, floats(3) * 8)
    same(b, floats(3) * 13)


@pytest.mark.parametrize(("start", "end"), [(1, 1), (8, 1), (64, 4)])
def test_until_is_tested_before_each_turn(gpu, start, end):
    x = gpu.tensor([float(start)])
    same(wgpack.loop(4, lambda i, x: x * 0.5, x, until=lambda x: x <= 1.0), [end])


def test_mistakes(gpu, ops):
    x = gpu.tensor(floats(3))
    with raises("loop: count must be a whole number, 0 or more, but is 2.0"):
        wgpack.loop(2.0, lambda i, x: x, x)
    with raises("loop: state 1 must be a Tensor or an array, but is float"):
        wgpack.loop(2, lambda i, x, y: (x, y), x, 0.0)
    with raises("loop: the body returned 2 tensors for a state of 1"):
        wgpack.loop(2, lambda i, x: (x, x), x)
    with raises(
        "loop: state 0 starts as f32 [3], but the body returned f32 [1, 3]; start it "
        "with the type and shape that every turn gives"
    ):
        wgpack.loop(2, lambda i, x: x.reshape(1, 3), x)
    with raises(
        "loop: until must return a one-element u32 tensor, as a comparison gives, but "
        "returned False"
    ):
        wgpack.loop(2, lambda i, x: x, x, until=lambda x: False)
    with (
        raises(
            "loop: an eager `until` reads its mask back, which a capture cannot do; "
            "bake the function, and the GPU will test it"
        ),
        gpu.capture(),
    ):
        wgpack.loop(2, lambda i, x: x, x, until=lambda x: x[:1] > 0)
