"""Integers are exact over their whole range. An index or an int64 fits or raises."""

import itertools

import msgpack
import numpy as np
import pytest

import wgpack
from onnx_models import kernel_of, model_of
from platforms import f16_case

_LOW, _HIGH = -(2**31), 2**31 - 1


def whole(*items):
    return np.array(items, "i8")


def _toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Python's integers are the reference.
_BINARY = {
    "Add(a, b)": lambda a, b: a + b,
    "Sub(a, b)": lambda a, b: a - b,
    "Mul(a, b)": lambda a, b: a * b,
    "Div(a, b)": _toward_zero,
    "Mod(a, b)": lambda a, b: a % b,
    "Mod<fmod=1>(a, b)": lambda a, b: a - _toward_zero(a, b) * b,
    "Max(a, b)": max,
    "Less(a, b)": lambda a, b: int(a < b),
    "Abs(a)": lambda a, b: abs(a),
    "Sign(a)": lambda a, b: (a > 0) - (a < 0),
    "BitwiseXor(a, b)": lambda a, b: a ^ b,
}


@pytest.mark.parametrize("type", ["int32", "uint32", "int16", "uint8", "int8"])
def test_a_narrower_type_is_exact_and_wraps(gpu, tmp_path, type):
    lines = [f"y{i} = {call}" for i, call in enumerate(_BINARY)]
    run = kernel_of(gpu, model_of(f"{type}[n] a, {type}[n] b", lines), tmp_path)
    low, high = int(np.iinfo(type).min), int(np.iinfo(type).max)
    edges = {low, low + 1, -7, -1, 0, 1, 3, high // 2 + 2, high - 1, high}
    edges = sorted(n for n in edges if n >= low)
    pairs = [(a, b) for a, b in itertools.product(edges, edges) if b]
    made = run(*np.array(pairs, type).T)
    for (call, function), got in zip(_BINARY.items(), made, strict=True):
        wanted = [(function(*pair) - low) % (high - low + 1) + low for pair in pairs]
        assert got.tolist() == wanted, call


_WIDE = {
    **{call: _BINARY[call] for call in list(_BINARY)[:4]},
    "Abs(a)": lambda a, b: abs(a),
    "Neg(a)": lambda a, b: -a,
    "Pow(a, b)": lambda a, b: a ** min(b, 64 + b % 2) if b >= 0 else None,
}


@pytest.mark.parametrize("call", _WIDE)
def test_an_int64_is_right_or_raises(gpu, tmp_path, call):
    run = kernel_of(gpu, model_of("int64[n] a, int64[n] b", f"y = {call}"), tmp_path)
    edges = [_LOW, _LOW + 1, -46341, -2, -1, 0, 1, 2, 31, 46340, 65536, _HIGH]
    cases = {
        (a, b): wanted
        for a, b in itertools.product(edges, edges)
        if (b or "Div" not in call) and (wanted := _WIDE[call](a, b)) is not None
    }
    fitting = {pair: n for pair, n in cases.items() if _LOW <= n <= _HIGH}
    assert run(*whole(*fitting).T)[0].tolist() == list(fitting.values())
    assert len(fitting) < len(cases)
    for a, b in cases.keys() - fitting.keys():
        with pytest.raises(wgpack.Error, match=r"^model.onnx:y: .* does not fit"):
            run(whole(1, a), whole(1, b))


@pytest.mark.parametrize(
    ("call", "fits", "wanted", "too_much"),
    [
        ("ReduceSum(x)", [_HIGH, 5, -6], [_HIGH - 1], [_HIGH, 1, 0]),
        ("ReduceL1(x)", [_HIGH - 2, -1, 1], [_HIGH], [_HIGH, -1, 0]),
        ("ReduceSumSquare(x)", [46340, -3, 0], [46340**2 + 9], [40000] * 3),
        ("ReduceL2(x)", [27804, -37072, 0], [46340], [40000] * 3),
        ("ReduceMean(x)", [_HIGH - 9, 2, 2], [(_HIGH - 5) // 3], [_HIGH] * 3),
        ("ReduceProd(x)", [65536, -32768, 1], [_LOW], [65536, 65536, 1]),
        ("CumSum(x, axis)", [_HIGH, -1, 1], [_HIGH, _HIGH - 1, _HIGH], [_HIGH, 1, -9]),
    ],
)
def test_a_reduction_of_int64(gpu, tmp_path, call, fits, wanted, too_much):
    run = kernel_of(gpu, model_of("int64[n] x", ["axis = 0", f"y = {call}"]), tmp_path)
    with pytest.raises(wgpack.Error, match=r"model.onnx:y: .* does not fit"):
        run(whole(*too_much))
    assert run(whole(*fits))[0].tolist() == wanted


def test_casts_to_int64(gpu, tmp_path):
    lines = "y = Cast<to=7>(x) \n y_unsigned = Cast<to=7>(u)"
    run = kernel_of(gpu, model_of("float[n] x, uint32[1] u", lines), tmp_path)
    x, u = np.array([-(2.0**31), 2.0**31 - 128, -1.9], "f4"), np.array([_HIGH], "u4")
    assert [y.tolist() for y in run(x, u)] == [[_LOW, 2**31 - 128, -1], [_HIGH]]
    for arrays in (-x, u), (x, u + 1):
        with pytest.raises(wgpack.Error, match="does not fit"):
            run(*arrays)


def test_a_cast_of_infinity_that_is_not_chosen_is_no_fault(gpu, tmp_path):
    """As in T5's buckets of positions."""
    lines = """
        f = Cast<to=1>(x)
        logarithm = Log(f)
        far = Cast<to=7>(logarithm)
        eight = 8
        bucket = Add(far, eight)
        is_near = Less(x, eight)
        y = Where(is_near, x, bucket)
    """
    run = kernel_of(gpu, model_of("int64[n] x", lines), tmp_path)
    assert run(whole(0, 3, 100))[0].tolist() == [0, 3, 12]


def test_an_integer_to_a_float_power(gpu, tmp_path):
    run = kernel_of(gpu, model_of("int32[n] x, float[n] p", "y = Pow(x, p)"), tmp_path)
    cases = {(3, 15): 3**15, (10, 7): 10**7, (-2, 31): _LOW, (7, -1): 0, (0, 0): 1}
    cases |= {(46340**2, 0.5): 46340, (46340**2 - 1, 0.5): 46339, (10, 1.5): 31}
    x, p = zip(*cases, strict=True)
    assert run(np.array(x, "i4"), np.array(p, "f4"))[0].tolist() == [*cases.values()]
    for x, p, message in (10, 10, "does not fit"), (_HIGH, 0.99, "cannot tell"):
        with pytest.raises(wgpack.Error, match=message):
            run(np.array([x], "i4"), np.array([p], "f4"))


def test_moves_keep_every_bit(gpu, tmp_path):
    lines = """
        pads = [0, 1, 0, 0]
        fill = 2147483645
        y_pad = Pad(x, pads, fill)
        scales = [1.0, 2.0]
        y_resize = Resize(x, , scales)
        y_argmax = ArgMax<axis=1>(x)
        k = [1]
        y_least, y_place = TopK<largest=0>(x, k)
        y_peak = ReduceLogSumExp(x)
    """
    x = whole([_HIGH - 101, _HIGH - 100, _LOW])
    made = kernel_of(gpu, model_of("int64[1,n] x", lines, 18), tmp_path)(x)
    wanted = [_HIGH - 2, *x[0]], x.repeat(2), [1], [_LOW], [2], [_HIGH - 100]
    assert [y.ravel().tolist() for y in made] == [list(row) for row in wanted]


@pytest.mark.parametrize("depth", [200, 3000, "k"])
@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_a_long_integer_product_is_exact(gpu, tmp_path, depth, f16):
    count, random = 30_001 if depth == "k" else depth, np.random.default_rng(0)
    a, b = (random.integers(200, 256, s).astype("u1") for s in ((3, count), (count, 5)))
    inputs = f"uint8[3,{depth}] a" + ", uint8[k,5] b" * (depth == "k")
    weights = {} if depth == "k" else {"b": b}
    model = model_of(inputs, "y = MatMulInteger(a, b)", **weights)
    [y] = kernel_of(gpu, model, tmp_path, f16=f16)(*(a, b)[: 2 - len(weights)])
    assert y.tolist() == (a.astype("i8") @ b.astype("i8")).tolist()


_TABLE = np.arange(8, dtype="f4").reshape(4, 2)


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        ("Gather(x, i)", _TABLE[[[3], [0]]]),
        ("GatherElements(x, i)", [[6], [0]]),
        ("GatherND(x, i)", _TABLE[[3, 0]]),
        ("ScatterND(x, i, new)", [[9, 9], [2, 3], [4, 5], [9, 9]]),
        ("ScatterElements(x, i, column)", [[9, 1], [2, 3], [4, 5], [9, 7]]),
    ],
)
@pytest.mark.parametrize("rows", [4, "n"])
def test_an_index_out_of_range_raises(gpu, tmp_path, call, wanted, rows):
    weights = {"new": np.full((2, 2), 9, "f4"), "column": np.full((2, 1), 9, "f4")}
    model = model_of(f"float[{rows},2] x, int64[2,1] i", f"y = {call}", **weights)
    run = kernel_of(gpu, model, tmp_path)
    for index in 4, -5, _HIGH, _LOW:
        message = f"^model.onnx:y: index {index} is out of range for a size of 4"
        with pytest.raises(wgpack.Error, match=message):
            run(_TABLE, whole([0], [index]))
    np.testing.assert_array_equal(run(_TABLE, whole([3], [-4]))[0], wanted)


def test_a_constant_index_is_checked_before_the_call_runs(gpu, tmp_path):
    model = model_of(
        "float[2,n] x", "y = GatherElements<axis=1>(x, j)", j=whole([3, -4])
    )
    run = kernel_of(gpu, model, tmp_path)
    with pytest.raises(
        wgpack.Error, match="y: index -4 is out of range for a size of 3"
    ):
        run.kernel(gpu.zeros((2, 3)))
    assert run(_TABLE.reshape(2, 4))[0].tolist() == [[3, 0]]


def test_a_text_longer_than_its_table_of_positions(gpu, tmp_path):
    lines = "axis = 0 \n p = CumSum(mask, axis) \n y = Gather(table, p)"
    run = kernel_of(gpu, model_of("int64[n] mask", lines, table=_TABLE), tmp_path)
    with pytest.raises(wgpack.Error, match=r"model.onnx:y: index [45] is out of range"):
        run(whole(1, 1, 1, 1, 1))
    assert run(whole(1, 1, 1))[0].tolist() == _TABLE[1:].tolist()


def test_the_greatest_of_no_indices_is_no_index(gpu, tmp_path):
    lines = "four = 4 \n each = Mod(i, four) \n last = ReduceMax(each)"
    model = model_of("int64[n] i", f"{lines} \n y = Gather(t, last)", t=_TABLE)
    run = kernel_of(gpu, model, tmp_path)
    np.testing.assert_array_equal(run(np.array([5, 6], "i4"))[0], _TABLE[[2]])
    with pytest.raises(wgpack.Error, match="is out of range for a size of 4"):
        run(np.zeros(0, "i4"))


def test_the_check_of_an_index_takes_no_dispatch(gpu, tmp_path):
    model = model_of("int64[n] i", "y = Gather(table, i)", table=_TABLE)
    kernel = kernel_of(gpu, model, tmp_path).kernel
    assert len(kernel.explain(gpu.tensor([1, 2])).keys) == 1


def test_what_the_build_can_prove_is_not_checked(gpu, tmp_path):
    lines = """
        best = ArgMax<axis=1, keepdims=0>(x)
        y = Gather(table, best)
        ones = Cast<to=7>(mask)
        axis = 0
        y_count = CumSum(ones, axis)
        four = 4
        inside = Mod(i, four)
        y_wrapped = Gather(table, inside)
    """
    model = model_of("float[n,4] x, bool[n] mask, int64[n] i", lines, table=_TABLE)
    kernel_of(gpu, model, tmp_path)
    bundle = msgpack.unpackb((tmp_path / "model.wgpack").read_bytes())
    assert "faults" not in bundle["requires"]
