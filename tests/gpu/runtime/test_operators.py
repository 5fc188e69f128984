"""Python's operators on tensors, and `full`."""

import operator

import numpy as np
import pytest

import wgpack
from runtime_support import raises, same

A, B = np.array([[1, 2], [4, np.nan]], "f4"), np.array([[2, 2], [1, 8]], "f4")
ARITHMETIC = ["add", "sub", "mul", "truediv", "pow"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge"])
def test_operators_are_numpys(gpu, name):
    apply, a, b = getattr(operator, name), gpu.tensor(A), gpu.tensor(B)
    same(apply(a, b), apply(A, B))
    for two in (2, 2.0, np.float32(2), np.float64(2), np.int64(2), gpu.scalar(2)):
        same(apply(a, two), apply(A, 2))
        same(apply(two, a), apply(2, A))


@pytest.mark.parametrize("name", [*ARITHMETIC, "matmul"])
def test_augmented_assignment_writes_in_place(gpu, name):
    a = gpu.tensor(B)
    assert getattr(operator, f"i{name}")(a, gpu.tensor(B.T)) is a
    same(a, getattr(operator, name)(B, B.T))


def test_operators_in_a_capture(gpu):
    x, gain = gpu.tensor(B), gpu.scalar(1.0)
    with gpu.capture() as step:
        y = -(gain * x) @ x
        x += 1
    step.replay()
    gain.set(3.0)
    step.replay()
    same(y, -3 * (B + 1) @ (B + 1))


def test_arrays_still_work_on_the_host(gpu):
    x, total = gpu.tensor(B), B.copy()
    alias = total
    total += x
    for result in (B + x, x + B, np.add(x, x), alias):
        assert type(result) is np.ndarray and result.tolist() == (2 * B).tolist()


def test_wrong_operands(gpu):
    x = gpu.tensor(B)
    for other in ("a", None, [1, 2], 1j):
        with pytest.raises(TypeError, match="unsupported operand"):
            x - other
    with raises("add: b must be f32, like a, but got i32"):
        x + gpu.tensor([1, 2])
    with pytest.raises(wgpack.Error, match="add: out must be"):
        x[0] += x
    same(x, B)


def test_what_would_be_false_in_silence_raises(gpu):
    x, image = gpu.tensor(B), gpu.texture(B, "r32float")
    for left, right in [(np.float32(0), x), (x, np.float32(0)), (image, 0)]:
        for compare in (operator.eq, operator.ne):
            with pytest.raises(wgpack.Error, match="== and != do not compare a te"):
                compare(left, right)
    assert len({image, image, x}) == 2 and image != x
    with pytest.raises(TypeError, match="not a container"):
        operator.contains(x, x[0])


def test_a_texture_or_a_scalar_is_not_assigned_through_the_host(gpu):
    x = gpu.tensor(B)
    with raises(
        "cannot assign <wgpack.Texture r32float [2, 2]>: copy it with its "
        "tensor(out=...)"
    ):
        x[:] = gpu.texture(A, "r32float")
    with raises("a Scalar is only for a kernel's arguments: give its value instead"):
        x[0] = gpu.scalar(2)
    same(x, B)


def test_the_stock_librarys_keys_include_the_operators(fresh, first_bundle):
    ops, x = fresh.load(), fresh.tensor(B)
    assert fresh.used_keys(ops) == []
    same(-x, -B)
    assert fresh.used_keys(ops) == list(ops.neg.explain(x).keys)
    assert fresh.used_keys(fresh.load(first_bundle)) == []


def test_full(gpu):
    record = np.dtype([("a", "f2"), ("b", "f2", (2,))])
    for value, dtype, wanted in [
        (1.5, None, "f4"),
        (-2, None, "i4"),
        (0, "u16", "u2"),
        (-0.0, "f16", "f2"),
        (200, "u8", "u1"),
        (1 - 2j, None, "c8"),
        ((1, (2, 3)), record, record),
    ]:
        for shape in [(), (0, 2), (3, 1367)]:
            expected = np.full(shape, np.array(value, wanted))
            got = gpu.full(shape, value, dtype).numpy()
            assert (got.shape, got.dtype) == (shape, wanted)
            assert got.tobytes() == expected.tobytes()
    with raises("the value 300 does not fit u8 (0 to 255)"):
        gpu.full(3, 300, "u8")
    with raises("a fill is one value, but got the shape [2]"):
        gpu.full(2, [1, 2])


def test_full_is_filled_again_on_every_replay(gpu):
    with gpu.capture() as step:
        x = gpu.full(5, 2.0)
        x *= 3
    step.replay()
    step.replay()
    same(x, [6] * 5)
