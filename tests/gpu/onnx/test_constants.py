"""Nodes on constants, which the build works out. They must give what inputs would."""

import re

import numpy as np
import pytest

import wgpack_aot
from onnx_models import (
    assert_agrees,
    bake_model,
    feeds_of,
    model_of,
    reference_of,
    shaders_of,
)
from platforms import f16_case

_random = np.random.default_rng(0)


def normal(*shape, scale=1.0, mean=0.0):
    """Return floats that f16 holds exactly."""
    return _random.normal(mean, scale, shape).astype("f2").astype("f4")


FLOATS = {
    "x": normal(2, 4, 5, 6),
    "far": normal(2, 4, 5, 6, mean=1000),
    "wide": normal(3, 4, scale=60),
    "long": normal(3000, 2, mean=1),
    "flat": np.full((1, 2, 3, 3), 7, "f4"),
    "small": normal(3, 4, scale=1e-4),
    "m": normal(3, 4),
    "v": normal(4),
    "six": normal(6),
    "pairs": normal(3, 2),
    "three": normal(3),
    "two": normal(2),
    "one": normal(1),
    "point": normal(),
    "taps": normal(4, 2, 3, 2),
    "grid": normal(2, 3, 3, 2),
    "heads": normal(1, 2, 3, 4, scale=3),
    "signal": normal(1, 16, 1),
    "none": normal(0, 3),
    "halves": np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5], "f4"),
}
OTHERS = {
    "i": np.array([7, -7, 7, -7, 1, -1, 0, 2**24 + 1], "i4"),
    "j": np.array([2, 2, -2, -2, -3, -3, 5, 1], "i4"),
    "large": np.array([2**30 + 1, 2**30 + 3, 2**30 + 7], "i4"),
    "powers": np.array([3, 2, 0, 1, 5, 3, 2, 1], "f4"),
    "bytes": np.array([[250, 3], [128, 200]], "u1"),
    "places": np.array([[2, -1], [0, 1], [-3, 3]]),
    "scales": np.array([1, 1, 1.5, 0.75], "f4"),
    "tenth": np.array(0.1, "f4"),
    "whole": np.array(1, "f4"),
    "zero": np.array(0, "f4"),
    "least": np.array(-1, "i4"),
    "first": np.array(0),
    "four": np.array(4),
}
UNARY = """Abs Asinh Atan Ceil Celu Cos Elu Erf Floor Gelu HardSigmoid HardSwish Hardmax
    LeakyRelu LogSoftmax Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Softmax
    Softplus Softsign Tanh ThresholdedRelu"""
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"
RESIZES = [
    f'Resize<mode = "{mode}", coordinate_transformation_mode = "{place}">(x, , {by})'
    for mode in ("nearest", "linear", "cubic")
    for place in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for by in ("scales", ", [2, 4, 1, 9]")
]
OF_FLOATS = [
    *(f"{op}({x})" for op in UNARY.split() for x in ("wide", "halves")),
    *(
        f"Reduce{op}{rest}"
        for op in REDUCTIONS.split()
        for rest in ("(m, [0])", "(point)", "<noop_with_empty_axes = 1>(m)")
    ),
    *(f"Reduce{op}(long, [0])" for op in ("L1", "L2", "LogSum", "Mean", "Sum")),
    *(f"Reduce{op}(none, [0])" for op in ("L2", "Max", "Min", "Prod", "Sum")),
    *RESIZES,
    *"""
    MeanVarianceNormalization<axes = [-1]>(x)
    LayerNormalization(x, six, six)
    LayerNormalization<axis = 2>(x, six)
    RMSNormalization(far, six)
    InstanceNormalization(x, v, v)
    LpNormalization<axis = 0>(wide)
    LpNormalization<axis = 0, p = 1>(small)
    LRN<size = 3, alpha = 0.5>(x)
    Softmax<axis = 0>(long)
    LogSoftmax<axis = 0>(wide)
    Hardmax<axis = 1>(flat)
    ArgMax<axis = 1, select_last_index = 1>(flat)
    ArgMin<axis = -1, keepdims = 0>(m)
    CumSum(long, first)
    CumSum<exclusive = 1, reverse = 1>(m, [1])
    Sum(far, far, six, one)
    Mean(one, far, six)
    Max(m, v, one)
    Clip(m, one, point)
    Clip(m, , point)
    PRelu(m, v)
    Mod<fmod = 1>(wide, v)
    Pow(m, first)
    Gelu<approximate = "tanh">(m)
    Gemm<transB = 1, alpha = 0.3, beta = 2.0>(wide, m, one)
    Gemm<transA = 1>(long, long)
    MatMul(v, v)
    Einsum<equation = "ij,ik">(long, long)
    Conv<group = 2, pads = [1, 0, 2, 1], strides = [2, 1]>(x, taps, v)
    Conv<group = 2, dilations = [2, 2]>(x, taps)
    Conv<group = 2, auto_pad = "SAME_UPPER", strides = [2, 2]>(x, taps)
    Conv<group = 2, auto_pad = "SAME_LOWER", strides = [3, 4]>(x, taps)
    Conv<group = 2, auto_pad = "VALID">(x, taps)
    GlobalAveragePool(far)
    GlobalMaxPool(x)
    GlobalMaxPool(signal)
    GridSample(x, grid)
    GridSample<mode = "nearest", padding_mode = "reflection">(x, grid)
    GridSample<padding_mode = "border", align_corners = 1>(x, grid)
    Attention<is_causal = 1>(heads, heads, heads)
    DFT(signal)
    DFT<onesided = 1>(signal, four)
    STFT(signal, four, v)
    Pad(m, [1, -1, 0, 2])
    Pad(m, [1, 2], point, [-1])
    Pad<mode = "reflect">(m, [1, -1, 0, 2])
    Pad<mode = "edge">(m, [1, -1, 0, 2])
    Pad<mode = "wrap">(m, [1, -1, 0, 2])
    CenterCropPad(m, [6, 1])
    Trilu<upper = 0>(x, first)
    Flatten<axis = -1>(x)
    Flatten<axis = 0>(none)
    Flatten<axis = 1>(none)
    Reshape(x, [0, -1, 0])
    Squeeze(signal, [-1, 0])
    Unsqueeze(m, [3, -4])
    Slice(x, [-1, 9], [-99, 1], [3, -2], [-2, -1])
    Tile(m, [2, 0])
    DepthToSpace<blocksize = 2, mode = "CRD">(x)
    Gather<axis = -1>(m, places)
    Gather<axis = 1>(none, first)
    GatherElements<axis = -1>(m, places)
    GatherND(m, places)
    ScatterElements<axis = -1>(m, places, pairs)
    ScatterND(m, places, three)
    OneHot<axis = 0>(places, four, two)
    """.strip().splitlines(),
]
OF_OTHERS = """
    Div(i, j)
    Mod(i, j)
    Mod<fmod = 1>(i, j)
    Pow(j, j)
    Pow(j, powers)
    Abs(i)
    Sign(i)
    Relu(i)
    Clip(i, , least)
    ReduceMean(j)
    ReduceMean(large)
    ReduceL1(j)
    ReduceL2(j)
    ReduceProd(j)
    CumSum(i, first)
    Cast<to = 6>(halves)
    Cast<to = 9>(halves)
    Cast<to = 3>(i)
    Cast<to = 1>(large)
    MatMulInteger(bytes, bytes)
    QuantizeLinear(halves, whole)
    QuantizeLinear(wide, tenth)
    DequantizeLinear(bytes, tenth)
    Range(zero, whole, tenth)
    Range(tenth, whole, tenth)
    Range(four, first, four)
""".strip().splitlines()


def model_on(calls, constants):
    """Return a model with a result for each call. A list among its inputs is int64."""
    constants, lines = dict(constants), []

    def named(found):
        constants[name := f"list{len(constants)}"] = np.array(eval(found[0]))
        return name

    for place, call in enumerate(calls):
        head, _, inputs = call.strip().rpartition("(")
        lines.append(f"y{place} = {head}(" + re.sub(r"\[.*?\]", named, inputs))
    return model_of("float[1] unused", lines, 23, **constants)


def results_of(gpu, model, folder):
    kernel = gpu.load(bake_model(model, folder)).model
    results = kernel(gpu.zeros((1,)))
    return [y.numpy() for y in (results if isinstance(results, tuple) else [results])]


def assert_close(calls, results, wanted, rtol, atol):
    for call, result, array in zip(calls, results, wanted, strict=True):
        assert result.shape == array.shape, call
        np.testing.assert_allclose(result, array, rtol, atol, err_msg=call)


def by_onnx_runtime(calls, constants=FLOATS | OTHERS):
    model = model_on(calls, constants)
    return reference_of(model).run(None, feeds_of(model))


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-5), f16_case("f2", 6e-4)])
def test_floats_are_rounded_once(gpu, tmp_path, dtype, rtol):
    """For f16 the reference is f32's, and the tolerance half of the last digit."""
    constants = {name: array.astype(dtype) for name, array in FLOATS.items()}
    results = results_of(gpu, model_on(OF_FLOATS, constants | OTHERS), tmp_path)
    assert {y.dtype for y in results} == {np.dtype(dtype), np.dtype("i4")}
    assert_close(OF_FLOATS, results, by_onnx_runtime(OF_FLOATS), rtol, 1e-5)


def test_norms_far_from_zero(gpu, tmp_path):
    """ONNX Runtime's own variance cancels here, so this takes NumPy's, in doubles."""
    far = FLOATS["far"].astype("f8")
    calls = {
        "MeanVarianceNormalization(far)": (0, 2, 3),
        "LayerNormalization<epsilon = 0.0>(far, whole)": 3,
        "InstanceNormalization<epsilon = 0.0>(far, ones, zeros)": (2, 3),
    }
    vectors = {"ones": np.ones(4, "f4"), "zeros": np.zeros(4, "f4")}
    results = results_of(gpu, model_on(calls, FLOATS | OTHERS | vectors), tmp_path)
    wanted = [
        (far - far.mean(axes, keepdims=True)) / far.std(axes, keepdims=True)
        for axes in calls.values()
    ]
    assert_close(calls, results, wanted, 0, 1e-4)  # f32 holds such a mean to 6e-5.


def test_integers_casts_and_ranges(gpu, tmp_path):
    results = results_of(gpu, model_on(OF_OTHERS, FLOATS | OTHERS), tmp_path)
    for call, y, array in zip(
        OF_OTHERS, results, by_onnx_runtime(OF_OTHERS), strict=True
    ):
        assert_close([call], [y], [array], 1e-6 * (array.dtype.kind == "f"), 0)


def test_what_onnx_leaves_open_is_as_with_an_input(gpu, tmp_path):
    wild = np.array([3e9, -3e9, -1.5, 300], "f4")
    lines = [f"y{x}{to} = Cast<to = {to}>({x})" for to in (2, 6, 12) for x in "xc"]
    lines += [f"y_{x} = Resize({x}, , scale)" for x in "xc"]
    model = model_of("float[4] x", lines, c=wild, scale=np.array([1.3 * 3], "f4"))
    results = gpu.load(bake_model(model, tmp_path)).model(gpu.tensor(wild))
    results = [y.numpy().tolist() for y in results]
    assert results[::2] == results[1::2]


def test_int64_is_exact_on_the_host(gpu, tmp_path):
    lines = """
        large = [3037000499, -3037000499]
        prime = 1000003
        most = 9223372036854775807
        one = 1
        square = Mul(large, large)
        y = Mod(square, prime)
        less = Sub(most, one)
        y_less = Mod(less, prime)
    """
    results = results_of(gpu, model_of("float[1] x", lines), tmp_path)
    assert results[0].tolist() == [3037000499**2 % 1000003] * 2
    assert results[1] == (2**63 - 2) % 1000003


@pytest.mark.parametrize(
    "call", ["Mul(big, big)", "Pow(big, [3])", "ReduceProd(big)", "MatMul(big, big)"]
)
def test_int64_does_not_wrap_on_the_host(tmp_path, call):
    model = model_on([call], {"big": np.array([2**32, 2**32])})
    with pytest.raises(wgpack_aot.BuildError, match="which does not fit int64"):
        bake_model(model, tmp_path)


def bytes_of(bundle):
    return sum(file.stat().st_size for file in bundle.parent.glob(f"{bundle.name}*"))


def test_a_few_numbers_do_not_become_a_large_bundle(gpu, tmp_path):
    lines = """
        zero = 0
        one = 1
        n = 768
        all = 589824
        sides = [768, 768]
        column = [768, 1]
        repeats = [192, 192]
        around = [382, 382, 382, 382]
        pair = [0.0, 2.0]
        y_triangle = Trilu(x)
        eye = EyeLike(x)
        y_eye = Add(x, eye)
        count = Range(zero, n, one)
        hot = OneHot(count, n, pair)
        y_hot = Add(x, hot)
        rows = Reshape(count, column)
        mask = Less(rows, count)
        turned = Transpose(mask)
        y_masked = Where(turned, x, eye)
        tiled = Tile(w, repeats)
        y_tiled = Mul(x, tiled)
        y_padded = Pad(w, around)
        y_outer = MatMul(tall, flat)
        y_outer_of_integers = Mul(rows, count)
        y_long = Range(zero, all, one)
        ones = ConstantOfShape<value = float[1] {1}>(sides)
        y_ones = Trilu<upper = 0>(ones)
    """
    model = model_of("float[768, 768] x", lines, w=(4, 4), tall=(768, 2), flat=(2, 768))
    bundle = bake_model(model, tmp_path)
    assert bytes_of(bundle) < 400_000
    assert_agrees(gpu, gpu.load(bundle).model, model, feeds_of(model))


def test_a_large_constant_may_still_decide_a_shape_or_be_cut(gpu, tmp_path):
    lines = """
        zero = 0
        one = 1
        n = 1024
        column = [-1, 1]
        corner = [4, 4]
        start = [0, 0]
        count = Range(zero, n, one)
        rows = Reshape(count, column)
        gaps = Sub(rows, count)
        widest = ReduceMax(gaps)
        shape = Reshape(widest, flat)
        y_shaped = Expand(x, shape)
        part = Slice(gaps, start, corner)
        floats = Cast<to = 1>(part)
        y = Add(x, floats)
    """
    model = model_of("float[4, 1] x", lines, flat=np.array([1]))
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model)
    assert_agrees(gpu, kernel, model, feeds)
    assert sum(shaders_of(gpu, kernel, feeds).values()) == 2


def test_a_large_weight_is_still_worked_out_once(gpu, tmp_path):
    lines = ["step = 0.01", "f = Cast<to = 1>(bytes)", "w = Mul(f, step)"]
    lines.append("y = Add(x, w)")
    weights = np.arange(600 * 600).reshape(600, 600).astype("i1")
    model = model_of("float[600] x", lines, bytes=weights)
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model)
    assert_agrees(gpu, kernel, model, feeds)
    assert shaders_of(gpu, kernel, feeds) == {"add": 1}
