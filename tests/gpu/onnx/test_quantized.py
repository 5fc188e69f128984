"""Quantized models: exact sums, and files as ONNX Runtime's own tools write them."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import wgpack
from onnx_models import (
    assert_agrees,
    bake_model,
    feeds_of,
    model_of,
    reference_of,
    shaders_of,
    upload,
)

RANDOM = np.random.default_rng


def levels(type, *shape):
    return RANDOM(shape).integers(0, 256, shape).astype("u1").view(type)


def assert_exact(gpu, folder, model, *calls):
    """ONNX's reference is the oracle, since ONNX Runtime saturates on some CPUs."""
    kernel = gpu.load(bake_model(model, folder)).model
    for feeds in calls:
        assert_agrees(
            gpu, kernel, model, feeds, atol=0, rtol=0, oracle=ReferenceEvaluator(model)
        )
    return kernel


@pytest.mark.parametrize(("left", "right"), [("u1", "i1"), ("i1", "u1")])
def test_integer_products_are_exact(gpu, tmp_path, left, right):
    name = np.dtype(left).name
    lines = """
        y0 = MatMulInteger(a, wide, zero, zeros)
        y1 = MatMulInteger(ragged, narrow, zero, one_zero)
        y2 = MatMulInteger(ragged, batched, "", one_zero)
        y3 = MatMulInteger(ragged, vector)
    """
    model = model_of(
        f"{name}[n, 3, 144] a, {name}[2, 1, n, 21] ragged, {name} zero",
        lines,
        wide=levels(right, 144, 70),
        zeros=levels(right, 70),
        narrow=levels(right, 21, 3),
        batched=levels(right, 3, 21, 9),
        vector=levels(right, 21),
        one_zero=levels(right, 1).reshape(()),
    )
    zero = levels(left, 2)[1, ...]
    calls = [
        {
            "a": levels(left, n, 3, 144),
            "ragged": levels(left, 2, 1, n, 21),
            "zero": zero,
        }
        for n in (1, 2200, 0)
    ]
    assert_exact(gpu, tmp_path, model, *calls)


def test_free_and_empty_operands_on_both_sides(gpu, tmp_path):
    inputs = "uint8[g, m, k] a, int8[g, k, n] b, uint8 za, int8 zb"
    model = model_of(inputs, "y = MatMulInteger(a, b, za, zb)")
    zeros = {"za": np.array(9, "u1"), "zb": np.array(-100, "i1")}
    calls = [
        {"a": levels("u1", g, m, k), "b": levels("i1", g, k, n), **zeros}
        for g, m, k, n in ((3, 5, 16, 7), (2, 3, 0, 5), (0, 3, 4, 5), (2, 3, 5, 0))
    ]
    assert_exact(gpu, tmp_path, model, *calls)


def test_a_zero_point_for_each_row(gpu, tmp_path):
    a, b, zeros = levels("u1", 3, 9), levels("i1", 9, 6), levels("u1", 3)
    model = model_of(
        "uint8[3, 9] a", "y = MatMulInteger(a, b, z, t)", b=b, z=zeros, t=b[0]
    )
    got = gpu.load(bake_model(model, tmp_path)).model(upload(gpu, a)).numpy()
    assert (
        got.tolist()
        == ((a.astype(int) - zeros[:, None]) @ (b.astype(int) - b[0])).tolist()
    )


def test_integer_convolutions_are_exact(gpu, tmp_path):
    lines = """
        y0 = ConvInteger<pads = [1, 2, 0, 1], strides = [2, 1]>(x, full, zero, one_zero)
        y1 = ConvInteger<group = 12, pads = [1, 1, 1, 1]>(x, depthwise, zero, one_zero)
        y2 = ConvInteger<group = 2, dilations = [2, 1]>(x, grouped, zero)
        y3 = ConvInteger<auto_pad = "SAME_UPPER", strides = [3]>(line, along, zero)
        y4 = ConvInteger<pads = [1, 0, 1, 1, 1, 0]>(volume, cube, zero, one_zero)
    """
    model = model_of(
        "uint8[n, 12, h, 7] x, uint8[n, 3, h] line, uint8[n, 2, 3, h, 4] volume",
        lines,
        full=levels("i1", 33, 12, 3, 2),
        depthwise=levels("i1", 12, 1, 3, 3),
        grouped=levels("u1", 14, 6, 2, 3),
        along=levels("u1", 5, 3, 4),
        cube=levels("i1", 6, 2, 2, 3, 2),
        zero=np.array(201, "u1"),
        one_zero=np.array(-7, "i1"),
    )
    shapes = {"x": (2, 12, 5, 7), "line": (2, 3, 5), "volume": (2, 2, 3, 5, 4)}
    feeds = {name: levels("u1", *shape) for name, shape in shapes.items()}
    kernel = assert_exact(gpu, tmp_path, model, feeds)
    feeds["x"], feeds["line"] = feeds["x"][:, :, :1], feeds["line"][:, :, :1]
    feeds["volume"] = feeds["volume"][:, :, :, :1]
    with pytest.raises(wgpack.Error, match="kernel spans more than the padded input"):
        kernel(*(upload(gpu, x) for x in feeds.values()))


def test_dynamic_quantization_of_any_range(gpu, tmp_path):
    model = model_of("float[n] x", "y0, y1, y2 = DynamicQuantizeLinear(x)")
    kernel, noise = (
        gpu.load(bake_model(model, tmp_path)).model,
        RANDOM(0).normal(size=5003),
    )
    for x in noise, noise[:5000], abs(noise[:9]) + 1, -abs(noise[:4]), np.zeros(3):
        assert_agrees(gpu, kernel, model, {"x": x.astype("f4")}, atol=0)


def network():
    """A mean of nine levels is never half way between two, where rounding is a toss."""
    lines = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)
        b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = 16>(b, w1)
        d = Add(b, c)
        e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
        f = Sigmoid(e)
        g = Mul(e, f)
        h = LeakyRelu<alpha = 0.2>(e)
        i = Concat<axis = 1>(g, h)
        j = AveragePool<kernel_shape = [3, 3]>(i)
        k = GlobalAveragePool(j)
        l = Flatten(k)
        m = Gemm<transB = 1>(l, w2, b2)
        y0 = MatMul(m, w3)
        y1 = Softmax(y0)
    """
    weights = {"w0": (16, 3, 3, 3), "b0": (16,), "w1": (16, 1, 3, 3), "w2": (512, 32)}
    return model_of(
        "float[n, 3, 8, 8] x", lines, 17, b2=(512,), w3=(512, 400), **weights
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.feeds = (feeds_of(model, seed, n=2) for seed in range(3))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_what_onnx_runtimes_tools_write(gpu, tmp_path, form):
    plain, files = network(), (tmp_path / "plain.onnx", tmp_path / "quantized.onnx")
    onnx.save(plain, files[0])
    kinds = quantization.QuantType
    if form == "dynamic":
        quantization.quantize_dynamic(*files, weight_type=kinds.QUInt8)
    else:
        quantization.quantize_static(
            *files,
            Samples(plain),
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=kinds.QInt8 if form == "QDQ" else kinds.QUInt8,
        )
    model, feeds = onnx.load(files[1]), feeds_of(plain, n=2)
    bundle = bake_model(model, tmp_path)
    kernel = gpu.load(bundle).model
    assert_agrees(gpu, kernel, model, feeds, atol=1e-4)
    shaders = shaders_of(gpu, kernel, feeds)
    assert sum(n for name, n in shaders.items() if "fused_integer_product" in name) == 4
    assert bundle.stat().st_size < 2 * 512 * 400


def test_weights_that_only_floats_meet_stay_bytes(gpu, tmp_path):
    lines = """
        w = DequantizeLinear<axis = 0, block_size = 48>(q, scales, zeros)
        y = MatMul(x, w)
    """
    scales = RANDOM(0).uniform(1e-3, 2e-3, (11, 512)).astype("f4")
    weights = {"q": levels("i1", 512, 512), "zeros": levels("i1", 11, 512)}
    model = model_of("float[n, 512] x", lines, scales=scales, **weights)
    bundle = bake_model(model, tmp_path)
    assert_agrees(gpu, gpu.load(bundle).model, model, feeds_of(model, n=3))
    assert bundle.stat().st_size < 2 * 512 * 512


def test_onnx_runtimes_fused_product(gpu, tmp_path):
    line = "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)"
    weights = {"w": levels("u1", 40, 6), "zeros": levels("u1", 6), "bias": (6,)}
    model = model_of("float[n, 40] x", line, scales=np.full(6, 0.01, "f4"), **weights)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model, n=3)
    assert_agrees(gpu, kernel, model, feeds, oracle=reference_of(model))
    assert sum(shaders_of(gpu, kernel, feeds).values()) == 2
    assert kernel(gpu.tensor(feeds["x"][:0])).shape == (0, 6)


def agrees_once_quantized(gpu, folder, plain, feeds, tool, *given, **options):
    """Return the quantized file's operators."""
    onnx.save(plain, folder / "plain.onnx")
    tool(folder / "plain.onnx", folder / "quantized.onnx", *given, **options)
    model = onnx.load(folder / "quantized.onnx")
    kernel = gpu.load(bake_model(model, folder)).model
    assert_agrees(gpu, kernel, model, feeds, atol=1e-4)
    return {node.op_type for node in model.graph.node}


def test_a_quantized_where(gpu, tmp_path):
    lines = "a = Sigmoid(x)\nb = Mul(x, x)\ny = Where(c, a, b)"
    plain = model_of("float[n, 9] x, bool[9] c", lines, 17)
    given = feeds_of(plain, n=2), quantization.quantize_static, Samples(plain)
    options = {"quant_format": quantization.QuantFormat.QOperator}
    options["extra_options"] = {"ForceQuantizeNoInputCheck": True}
    ops = agrees_once_quantized(gpu, tmp_path, plain, *given, **options)
    assert "QLinearWhere" in ops


def test_int4_weights_in_a_file_of_an_earlier_version(gpu, tmp_path):
    plain = model_of("float[n, 9] x", "y = MatMul(x, w)", 17, w=(9, 5))
    plain.ir_version = 8
    given = feeds_of(plain, n=2), quantization.quantize_static, Samples(plain)
    options = {"weight_type": quantization.QuantType.QInt4}
    options["extra_options"] = {"UseQDQContribOps": True}
    ops = agrees_once_quantized(gpu, tmp_path, plain, *given, **options)
    assert "DequantizeLinear" in ops


@pytest.mark.parametrize("has_segments", [True, False])
def test_an_optimized_transformer(gpu, tmp_path, has_segments):
    kinds, table = ("kinds", "segments") if has_segments else ('""', '""')
    lines = [
        "y, y_lengths = com.microsoft.EmbedLayerNormalization<epsilon = 0.001>"
        f"(ids, {kinds}, words, places, {table}, gamma, beta, mask)",
        "y2 = com.microsoft.Attention<num_heads = 2>(x, w, bias, y_lengths)",
        "y3, y_present = com.microsoft.Attention<num_heads = 4, unidirectional = 1>"
        '(x, w, bias, "", past)',
    ]
    weights = {"words": (900, 16), "places": (9, 16), "segments": (2, 16)}
    weights |= {"gamma": (16,), "beta": (16,), "w": (16, 48), "bias": (48,)}
    inputs = "int32[n, t] ids, int32[n, t] kinds, int32[n, t] mask, float[n, t, 16] x"
    plain = model_of(f"{inputs}, float[2, n, 4, 3, 4] past", lines, 17, **weights)
    for output, type in zip(plain.graph.output, (1, 6, 1, 1, 1), strict=True):
        output.type.tensor_type.elem_type = type
    feeds = feeds_of(plain, n=2, t=5) | {"mask": np.tri(2, 5, 2, "i4")}
    feeds["ids"] = RANDOM(0).integers(0, 900, (2, 5), "i4")
    options = {"weight_type": quantization.QuantType.QUInt8}
    options["per_channel"] = has_segments
    ops = agrees_once_quantized(
        gpu, tmp_path, plain, feeds, quantization.quantize_dynamic, **options
    )
    assert {"QAttention", "QEmbedLayerNormalization"} <= ops
