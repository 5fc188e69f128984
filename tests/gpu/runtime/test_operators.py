"""Python's operators on tensors, and `full`."""

import operator

import numpy as np
import pytest

import wgpack
from runtime_support import raises, same

A, B = np.array([[1, 2], [4, np.nan]], "f4"), np.array([[2, 2], [1, 8]], "f4")
ARITHMETIC = ["add", "sub", "mul", "truediv", "pow"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators_are_numpys(gpu, name):
    apply, a, b = getattr(operator, name), gpu.tensor(A), gpu.tensor(B)
    for left, right in [(a, b), (a, B), (A, b), (A.astype("f8"), b)]:
        result = apply(left, right)
        assert type(result) is wgpack.Tensor
        same(result, apply(A, B))
    for two in (2, 2.0, np.float32(2), np.float64(2), np.int64(2), gpu.scalar(2)):
        same(apply(a, two), apply(A, 2))
        same(apply(two, a), apply(2, A))


@pytest.mark.parametrize("name", [*ARITHMETIC, "matmul"])
def test_augmented_assignment_writes_in_place(gpu, name):
    apply, wanted = getattr(operator, f"i{name}"), getattr(operator, name)(B, B.T)
    for other in (gpu.tensor(B.T), B.T):
        a = gpu.tensor(B)
        assert apply(a, other) is a
        same(a, wanted)
    array = B.copy()
    assert apply(array, gpu.tensor(B.T)) is array
    np.testing.assert_array_equal(array, wanted)


def test_operators_in_a_capture(gpu):
    x, gain = gpu.tensor(B), gpu.scalar(1.0)
    with gpu.capture() as step:
        y = -(gain * x) @ x
        x += 1
    step.replay()
    gain.set(3.0)
    step.replay()
    same(y, -3 * (B + 1) @ (B + 1))


def test_a_capture_uploads_an_array_once(gpu):
    x, array = gpu.tensor(B), B.copy()
    with gpu.capture() as step:
        x += array
        y = array @ x
    array[:] = 0
    step.replay()
    step.replay()
    same(y, B @ (3 * B))


def test_an_array_takes_the_tensors_type(gpu):
    for dtype in ("f16", "i32", "u32"):
        x = gpu.tensor([1, 2], dtype)
        assert (np.array([3.0, 4.0]) * x).dtype == x.dtype
    same(gpu.tensor([1, 200], "u8") == np.array([1, 2]), [1, 0])
    with pytest.raises(wgpack.Error, match=r"0\.5 is not a whole number"):
        x * np.array([0.5, 1])


def test_numpys_functions_read_a_tensor(gpu):
    x = gpu.tensor(B)
    for function in [
        np.exp,
        np.sum,
        np.maximum.accumulate,
        lambda t: np.add(t, t),
        lambda t: np.add(t, B),
        lambda t: np.multiply(2, t),
        lambda t: np.maximum(B.T, t),
        lambda t: np.add(B, t, dtype="f8"),
        lambda t: np.isclose(B, t),
        lambda t: B.T % t,
    ]:
        result = function(x)
        assert type(result) is type(function(B))
        np.testing.assert_array_equal(result, function(B))
    for write in (lambda: np.add(B, 1, out=x), lambda: np.add.at(x, 0, 1)):
        with raises("np.add cannot write to a tensor: use a kernel's out="):
            write()


@pytest.mark.parametrize(
    "name", ["floordiv", "mod", "and", "or", "xor", "lshift", "rshift"]
)
def test_an_operator_that_has_no_kernel_raises(gpu, name):
    x = gpu.tensor([4, 6])
    for form in (f"__{name}__", f"__i{name}__"):
        for left, right in [(x, np.array([1, 2])), (x, x), (x, 2), (2, x)]:
            with pytest.raises(wgpack.Error, match="a tensor has no operator"):
                getattr(operator, form)(left, right)


def test_wrong_operands(gpu):
    class Greedy:
        def __radd__(self, other):
            return self

    x = gpu.tensor(B)
    for other in ("a", None):
        with pytest.raises(TypeError, match="unsupported operand"):
            x - other
        assert (x == other, x != other) == (False, True)
    for other in ([1, 2], (1, 2), 1j):
        for apply in (operator.sub, operator.isub, operator.eq, operator.ne):
            for pair in [(x, other), (other, x)]:
                with pytest.raises(wgpack.Error, match="an operator takes a tensor"):
                    apply(*pair)
    assert type(x + Greedy()) is Greedy
    with pytest.raises(wgpack.Error, match="but got Greedy"):
        x += Greedy()
    with raises("add: b must be f32, like a, but got i32"):
        x + gpu.tensor([1, 2])
    with pytest.raises(wgpack.Error, match="add: out must be"):
        x[0] += x
    same(x, B)


def test_what_would_be_false_in_silence_raises(gpu):
    x, image = gpu.tensor(B), gpu.texture(B, "r32float")
    for left, right in [(image, 0), (image, B), (image, x)]:
        for compare in (operator.eq, operator.ne):
            with pytest.raises(wgpack.Error, match="== and != do not compare a te"):
                compare(left, right)
    assert len({image, image, x}) == 2 and {x: 1, x[0]: 2}[x] == 1
    with pytest.raises(wgpack.Error, match="no truth value"):
        operator.contains([x[0]], x)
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


BOTH_WAYS = """
import numpy as np
from wgpack import constant

def f(ops, x):
    array, y = np.array([[2, 2], [1, 8]]), x.copy()
    before = constant(y, like=y) if ops else y.copy()
    y[1] += array[0]
    y *= array
    masks = x == array, array != x, x != x, x == x, 2 == x, np.float32(2) < x
    return y, before, array - x, array[0] @ x, x != x.shape[0], *masks
"""


def test_a_trace_has_the_same_operators(gpu, ops, bake):
    manifest = 'trace = "f.py:f"\ninputs.x = { type = "f32", shape = ["n", 2] }'
    path = bake({"manifests/f.toml": manifest, "templates/f.py": BOTH_WAYS})
    exec(BOTH_WAYS, scope := {})
    x, wanted = gpu.tensor(A), scope["f"](None, A)
    for results in (scope["f"](ops, x), gpu.load(path).f(x)):
        for got, expected in zip(results, wanted, strict=True):
            same(got, expected)


def test_no_cast_is_advised_for_a_tensor_that_is_written(gpu):
    t = gpu.tensor([1, 2], "u8")
    with pytest.raises(wgpack.MissingVariantError) as caught:
        t += 1
    assert "cast" not in str(caught.value)
