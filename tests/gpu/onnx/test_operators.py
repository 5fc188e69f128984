"""Operators against ONNX Runtime, with what the node cases lack.

That is its own operators, free sizes, hard numbers, and inputs whose transposes and
broadcasts have been put off. Each test bakes one model, with an output for each line.
"""

import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import wgpack_aot
from gpu.kernels.cases import INF, NAN, noise

MS = "com.microsoft."
OPSETS = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'


def model_of(inputs, lines, weights):
    """A result named y... is an output. Lists among the inputs are int64 constants."""
    weights = dict(weights)

    def constant(found):
        weights[name := f"list{len(weights)}"] = np.array(found[1].split(","), "i8")
        return name

    text = re.sub(
        r"\[([-\d, ]+)\](?=[^<>\n]*$)", constant, "\n".join(lines), flags=re.M
    )
    model = onnx.parser.parse_model(f"{OPSETS} g ({inputs}) => () {{ {text} }}")
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in weights.items())
    names = (name for node in graph.node for name in node.output if name[:1] == "y")
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return model


@pytest.fixture
def baked(gpu, tmp_path):
    def bake(model, **options):
        typed = onnx.ModelProto()
        typed.CopyFrom(model)
        for output in typed.graph.output:  # The checker wants one, and we read none.
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        onnx.save(typed, tmp_path / "model.onnx")
        wgpack_aot.build(tmp_path / "model.onnx", tmp_path / "model.wgpack", **options)
        kernel = gpu.load(tmp_path / "model.wgpack").model

        def run(*arrays):
            results = kernel(*map(gpu.tensor, arrays))
            results = results if isinstance(results, tuple) else (results,)
            return [result.numpy() for result in results]

        return run

    return bake


@pytest.fixture
def compare(baked):
    def check(inputs, lines, calls, rtol=1e-4, atol=2e-5, f16=False, **weights):
        model = model_of(inputs, lines, weights)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(0)
        oracle = onnxruntime.InferenceSession(model.SerializeToString(), options)
        run, wrong = baked(model, f16=f16), []
        for arrays in calls:
            feeds = {v.name: a for v, a in zip(model.graph.input, arrays, strict=True)}
            results = model.graph.output, run(*arrays), oracle.run(None, feeds)
            for output, got, wanted in zip(*results, strict=True):
                if got.shape != wanted.shape or not np.allclose(
                    got, wanted, rtol, atol, equal_nan=True
                ):
                    wrong.append((output.name, arrays[0].shape, got, wanted))
        assert not wrong, [found[:2] for found in wrong]

    return check


def floats(*shape, seed=0):
    return noise(shape, "f4", seed) / 4


def whole(*shape, below, least=0, dtype="i8"):
    return np.random.default_rng(shape).integers(least, below, shape, dtype)


# Each makes x, of the shape [n, 4, m], from an input of the shape [m, n, 4].
LAYOUTS = {
    "transposed": ["x = Transpose<perm = [1, 2, 0]>(given)"],
    "stretched": [
        "turned = Transpose<perm = [1, 2, 0]>(given)",
        "shape = Shape(turned)",
        "row = Slice(turned, [0], [1], [1])",
        "x = Expand(row, shape)",
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(compare, layout):
    lines = [
        *LAYOUTS[layout],
        "y_lower = Trilu<upper = 0>(x)",
        "y_log = LogSoftmax<axis = 1>(x)",
        "y_unit = LpNormalization<axis = 2>(x)",
        "y_product = ReduceProd<keepdims = 0>(x, [0, 2])",
        "y_least = ReduceMin(x, [2])",
        "y_hard = Hardmax(x)",
        "y_place = ArgMax<axis = 2, select_last_index = 1>(x)",
        "y_hot = OneHot<axis = 1>(y_place, [9], pair)",
        "y_taken = GatherElements<axis = -1>(x, y_place)",
        "y_put = ScatterElements<axis = 2>(x, y_place, y_least)",
        "y_rows = GatherND(x, pairs)",
        "doubled = Add(y_rows, y_rows)",
        "y_written = ScatterND(x, pairs, doubled)",
        "y_sums = CumSum<reverse = 1, exclusive = 1>(x, last)",
        'y_gram = Einsum<equation = "...ik,...jk->...ji">(x, x)',
        'y_trace = Einsum<equation = "bii">(y_gram)',
        'y_three = Einsum<equation = "bik,ij,bjl->lbk">(x, square, x)',
        "y_up = ConvTranspose<strides = [2], pads = [1, 0], group = 2>(x, taps)",
        "image = Unsqueeze(x, [2])",
        "y_local = LRN<size = 3, alpha = 0.5>(image)",
        "y_space = DepthToSpace<blocksize = 2>(image)",
        "y_bytes = QuantizeLinear(x, scales, zeros)",
        "y_floats = DequantizeLinear(y_bytes, scales, zeros)",
    ]
    compare(
        "float[m, n, 4] given",
        lines,
        [[floats(5, 2, 4)], [floats(1, 3, 4)]],
        pair=np.array([-1, 2], "f4"),
        pairs=np.array([[1, -1], [0, 2]]),
        last=np.array(-1),
        square=floats(4, 4),
        taps=floats(4, 3, 3),
        scales=np.array([0.004, 0.01, 0.1, 1], "f4"),
        zeros=np.array([0, -5, 100, 3], "i1"),
    )


@pytest.mark.parametrize(("type", "dtype"), [("float", "f4"), ("int64", "i8")])
def test_einsum_with_no_matrices_and_of_integers(baked, type, dtype):
    equations = "ijk,ij,j->ik", "ijk,ij->", "ijk,ij->kji", "ijk,lj->il", "ijk,ij,l->lk"
    lines = [
        f'y{i} = Einsum<equation = "{e}">({", ".join("abc"[: e.count(",") + 1])})'
        for i, e in enumerate(equations)
    ]
    run = baked(model_of(f"{type}[n,m,3] a, {type}[n,m] b, {type}[m] c", lines, {}))
    for n, m in (4, 7), (1, 1), (2, 0):
        shapes = (n, m, 3), (n, m), (m,)
        arrays = [whole(*shape, below=9, least=-9).astype(dtype) for shape in shapes]
        for equation, got in zip(equations, run(*arrays), strict=True):
            wanted = np.einsum(equation, *arrays[: equation.count(",") + 1])
            assert got.shape == wanted.shape, equation
            np.testing.assert_array_equal(got, wanted, equation)


def test_functions(baked):
    """ONNX Runtime has no Log1p or Expm1, so this takes NumPy's, in float64."""
    names = ["Tan", "Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
    names += ["Log1p", "Expm1", "Softplus"]
    model = model_of("float[n] x", [f"y{n} = {n}(x)" for n in names], {})
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    sizes = [*np.geomspace(1e-12, 80, 500), *np.linspace(0, 2, 201), 89, 1e4, 3e38]
    sizes += [1 - 2**-24, 1 + 2**-23, INF, NAN]
    x = np.array([*sizes, *np.negative(sizes)], "f4")
    for name, got in zip(names, baked(model)(x), strict=True):
        function = getattr(np, re.sub("^A", "arc", name).lower(), None)
        with np.errstate(all="ignore"):
            wide = x.astype("f8")
            wanted = (function(wide) if function else np.logaddexp(0, wide)).astype(
                "f4"
            )
        np.testing.assert_allclose(got, wanted, 2e-5, 1e-37, err_msg=name)


def test_remainders_and_bits_are_exact(baked):
    lines = ["y0 = Mod<fmod = 1>(a, b)", "y1 = BitwiseXor(i, j)", "y2 = BitwiseNot(i)"]
    model = model_of("float[n] a, float[n] b, int32[m] i, int32[m] j", lines, {})
    numbers = [0, 0.1, -0.1, 1, 3, -7.5, 1e-20, 16777215, 1e30, -3e38, INF, NAN]
    a, b = (x.reshape(-1).astype("f4") for x in np.meshgrid(numbers, numbers))
    i, j = noise((2, 99), "i4")
    with np.errstate(all="ignore"):
        wanted = np.fmod(a, b), i ^ j, ~i
    for got, array in zip(baked(model)(a, b, i, j), wanted, strict=True):
        np.testing.assert_array_equal(got, array)


def test_a_constant_is_sliced_backwards_from_before_its_start(compare):
    lines = ["part = Slice(table, [-9], [-99], [1], [-1])", "y = Add(x, part)"]
    compare("float[n] x", lines, [[floats(1)]], table=floats(2, 3))


def test_extremes_of_nothing(baked):
    lines = [
        f"y{op} = Reduce{op}(x, [1])" for op in ("Max", "Min", "LogSumExp", "Prod")
    ]
    results = baked(model_of("float[1, n] x", lines, {}))(floats(1, 0))
    assert [result.item() for result in results] == [-INF, INF, -INF, 1]


def test_recurrences(compare):
    both = 'hidden_size = 4, direction = "bidirectional"'
    lines = [
        "x = Transpose<perm = [1, 0, 2]>(given)",
        f"y0, y1, y2 = LSTM<{both}, clip = 0.9>(x, w4, r4, b4, lengths, h, h, p)",
        f"y3, y4 = GRU<{both}, linear_before_reset = 1>(x, w3, r3, b3, lengths, h)",
        f"y5 = GRU<{both}>(x, w3, r3, b3)",
        f'y6 = RNN<{both}, activations = ["Relu", "Tanh"]>(x, w1, r1, b1)',
    ]
    weights = {"p": floats(2, 12)}
    for n in 1, 3, 4:
        shapes = {"w": (4 * n, 3), "r": (4 * n, 4), "b": (8 * n,)}
        weights |= {f"{name}{n}": floats(2, *shape) for name, shape in shapes.items()}
    calls = [
        [floats(len(ends), max(ends), 3), np.array(ends, "i4"), floats(2, len(ends), 4)]
        for ends in ([5, 2, 1], [2])
    ]
    inputs = "float[n, t, 3] given, int32[n] lengths, float[2, n, 4] h"
    compare(inputs, lines, calls, **weights)


def test_signals_and_samples(compare):
    lines = [
        "y0 = STFT(x, step, window)",
        "y1 = DFT(y0, length)",
        'y2 = GridSample<padding_mode = "reflection">(y0, grid)',
    ]
    weights = {"step": np.array(5), "window": floats(12), "length": np.array(8)}
    calls = [[floats(n, t, 1), floats(n, 9, 3, 2) * 5] for n, t in ((2, 40), (1, 12))]
    compare("float[n, t, 1] x, float[n, 9, 3, 2] grid", lines, calls, **weights)


def test_transforms_of_free_lengths(compare):
    lines = [
        "y0 = DFT<inverse = 1>(x)",
        "y1 = DFT<inverse = 1, onesided = 1>(x)",
        "y2 = STFT<onesided = 0>(x, step, , length)",
    ]
    calls = [[floats(n, t, 2)] for n, t in ((2, 40), (1, 23))]
    compare("float[n, t, 2] x", lines, calls, step=np.array(3), length=np.array(11))


def test_a_transform_of_halves_is_rounded_once(baked):
    x = floats(2, 30, 1).astype("f2")
    (got,) = baked(model_of("float16[2, 30, 1] x", ["y = DFT(x)"], {}))(x)
    wanted = np.fft.fft(x.astype("f8"), axis=1).view("f8")
    assert got.dtype == "f2"
    np.testing.assert_allclose(got, wanted, 2**-11, 1e-6)


def test_a_long_sound_is_framed_by_its_transform(gpu, baked, tmp_path):
    weights = {"step": np.array(160), "window": floats(400)}
    baked(model_of("float[1, t, 1] x", ["y = STFT(x, step, window)"], weights))
    kernel = gpu.load(tmp_path / "model.wgpack").model
    # A window at each sample would be more than 32 bits can count.
    assert len(kernel.explain(gpu.empty((1, 16_000 * 600, 1))).dispatches) == 1


def padded_batches(width):
    for ends in [7, 3, 1], [2]:
        mask = np.arange(max(ends)) < np.array(ends)[:, None]
        yield [floats(max(ends), len(ends), width), mask.astype("i4")]


@pytest.mark.parametrize("f16", [False, True])
def test_fused_layers(compare, f16):
    lines = [
        "x = Transpose<perm = [1, 0, 2]>(given)",
        f"y0 = {MS}BiasGelu(x, b)",
        f"y1 = {MS}FastGelu(x, b)",
        f"y2 = {MS}Gelu(x)",
        f"y3 = {MS}QuickGelu<alpha = 1.5>(x)",
        f'y4, "", "", y5 = {MS}SkipLayerNormalization(x, y0, gamma, beta, b)',
        f"y6 = {MS}SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, y0, gamma, b)",
        "y7 = SimplifiedLayerNormalization<epsilon = 0.1>(x, gamma)",
        f"y8, y9, ya = {MS}EmbedLayerNormalization"
        "(mask, mask, words, places, kinds, gamma, beta, mask)",
        f"yb = {MS}FusedMatMul<transB = 1, alpha = 0.5>(x, words)",
    ]
    names = {
        "b": (),
        "gamma": (),
        "beta": (),
        "words": (5,),
        "places": (9,),
        "kinds": (2,),
    }
    weights = {n: floats(*rows, 8, seed=i) for i, (n, rows) in enumerate(names.items())}
    # Half of the lines are enough for f16.
    lines, bounds = (
        (lines[:2] + lines[5:9], (0, 1e-2)) if f16 else (lines, (1e-4, 2e-5))
    )
    inputs = "float[t, n, 8] given, int32[n, t] mask"
    compare(inputs, lines, padded_batches(8), *bounds, f16, **weights)


def test_attention(compare):
    two = "<num_heads = 2>"
    lines = [
        "x = Transpose<perm = [1, 0, 2]>(given)",
        "lengths = ReduceSum<keepdims = 0>(mask, [1])",
        'gram = Einsum<equation = "bik,bjk->bij">(x, x)',
        "added = Unsqueeze(gram, [1])",
        f"y0 = {MS}Attention{two}(x, w, b, lengths)",
        f'y1 = {MS}Attention<num_heads = 2, scale = 0.3>(x, w, b, mask, "", added)',
        f"y2 = {MS}Attention<num_heads = 2, unidirectional = 1,"
        " qkv_hidden_sizes = [4, 4, 16]>(x, w, b)",
        f"y3 = {MS}MultiHeadAttention{two}(x, y0, y1, b, mask)",
        "narrow = Slice(y0, [0], [4], [2])",
        "y4 = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>"
        "(x, narrow, narrow, added)",
        "y5 = Attention<q_num_heads = 2, kv_num_heads = 2, softcap = 0.5>(x, y0, y1)",
    ]
    inputs = "float[t, n, 8] given, int32[n, t] mask"
    compare(inputs, lines, padded_batches(8), w=floats(8, 24), b=floats(24))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantized_weights(compare, bits):
    """K is two blocks and a half, so the zero points do not fill their bytes."""
    sizes = f"<K = 80, N = 6, bits = {bits}, block_size = 32>"
    rows = f"<bits = {bits}, block_size = 32>"
    lines = [
        "x = Transpose<perm = [1, 2, 0]>(given)",
        f"y0 = {MS}MatMulNBits{sizes}(x, b, scales)",
        f'y1 = {MS}MatMulNBits{sizes}(x, b, flat, zeros, "", bias)',
        f"y2 = {MS}GatherBlockQuantized{rows}(table, ids, scales)",
        f"y3 = {MS}GatherBlockQuantized{rows}(table, ids, scales, zeros)",
    ]
    scales = floats(6, 3) / 2**bits
    compare(
        "float[80, n, t] given, int64[n, t] ids",
        lines,
        [[floats(80, 2, 2), whole(2, 2, below=6, least=-6)]],
        b=whole(6, 3, 4 * bits, below=256, dtype="u1"),
        table=whole(6, 10 * bits, below=256, dtype="u1"),
        zeros=whole(6, -(-3 * bits // 8), below=256, dtype="u1"),
        scales=scales,
        flat=scales.reshape(-1),
        bias=floats(6),
    )


def test_dynamic_quantization(compare):
    lines = [
        "y0, y1, y2 = DynamicQuantizeLinear(x)",
        "y3 = MatMulInteger(y0, w, y2, zeros)",
    ]
    w, zeros = noise((9, 5), "i1") // 4, noise((5,), "i1") // 4
    compare("float[n, 9] x", lines, [[floats(3, 9)]], 1e-6, 0, w=w, zeros=zeros)


def test_operators_that_are_older_than_their_definitions(baked):
    lines = ["y0 = LeakyRelu(x)", "y1 = PRelu(x, x)", "y2 = Elu(x)"]
    lines += [f"y{op} = Reduce{op}<axes = [0]>(x)" for op in ("L1", "SumSquare")]
    model = model_of("float[n] x", lines, {})
    model.opset_import[0].version = 13
    wanted = [[-0.02, 3], [4, 3], [np.expm1(-2), 3], [5], [13]]
    for got, row in zip(baked(model)(np.array([-2, 3], "f4")), wanted, strict=True):
        np.testing.assert_allclose(got, row, 1e-6)


def test_refusals(baked):
    lines = [
        f"y0, y1 = {MS}SkipLayerNormalization(x, x, v)",
        f"y2 = {MS}MultiHeadAttention<num_heads = 1>(x)",
        'y3 = RNN<hidden_size = 4, activations = ["Elu"]>(x, w, w)',
        "y4 = DFT(x)",
    ]
    model = model_of("float[1, n, 4] x", lines, {"v": floats(4), "w": floats(1, 4, 4)})
    with pytest.raises(wgpack_aot.BuildError) as caught:
        baked(model)
    for reason in (
        "SkipLayerNormalization: its output 'y1' is not supported",
        "MultiHeadAttention: packed q, k and v are not supported",
        "RNN: the activation Elu is not supported",
        "DFT: the last size must be fixed, and 1 or 2",
    ):
        assert reason in str(caught.value)
