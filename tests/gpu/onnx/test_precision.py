"""f16 is how large activations and weights are stored. All else is f32."""

import re

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from onnx_models import bake_model, kernel_of, model_of, reference_of
from platforms import needs

pytestmark = needs("shader-f16")

_NORM = """
    two = 2.0
    small = 0.000001
    less = -0.5
    last = [{axis}]
    p = Pow(x, two)
    s = ReduceMean(p, last)
    e = Add(s, small)
    r = Pow(e, less)
    {result} = Mul(x, r)
"""
_EYE = np.eye(8, dtype="f4")


def normal(*shape, scale=1.0, dtype="f4"):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(dtype)


@pytest.fixture
def agrees(gpu, tmp_path):
    def check(model, *arrays, tolerance=2e-2, **options):
        run = kernel_of(gpu, model, tmp_path, **{"f16": True} | options)
        names = [value.name for value in model.graph.input]
        wanted = reference_of(model).run(None, dict(zip(names, arrays, strict=True)))
        for got, right in zip(run(*arrays), wanted, strict=True):
            np.testing.assert_allclose(got, right, tolerance, tolerance)
        return run.kernel

    return check


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 8), -1), ((2, 5, 8), 1), ((1, 9001, 8), 1)]
)
def test_a_norm_of_an_activation_in_any_spelling(agrees, shape, axis):
    lines = "x = MatMul(a, w)" + _NORM.format(axis=axis, result="y")
    names = ",".join("bt"[: len(shape) - 1])
    agrees(model_of(f"float[{names},8] a", lines, w=_EYE), normal(*shape, scale=300))


def test_a_part_that_the_file_casts_up_stays_f32(agrees):
    lines = "up = Cast<to=1>(h) \n x = MatMul(up, w)"
    lines += _NORM.format(axis=-1, result="n") + "y = Cast<to=10>(n)"
    h = normal(3, 8, scale=300, dtype="f2")
    agrees(model_of("float16[b,8] h", lines, w=_EYE * 1000), h)


_RATES = (1e4 ** (-np.arange(16) / 16)).astype("f4")


@pytest.mark.parametrize(
    ("declared", "angles"),
    [
        ("float[b,1] t", "m = Mul(t, r)"),
        ("float[b,1] t", "m = MatMul(t, row)"),
        ("int64[b,1] t", "f = Cast<to=1>(t) \n m = MatMul(f, row)"),
        ("int64[b,1] t", "m = Gather(table, t)"),
    ],
)
def test_angles(agrees, declared, angles):
    lines = f"{angles} \n both = Concat<axis=-1>(m, m) \n y = Sin(both)"
    table = np.arange(1000, dtype="f4")[:, None] * _RATES
    model = model_of(declared, lines, r=_RATES, row=_RATES[None], table=table)
    t = np.array([[999], [937], [981]], "f4" if "float" in declared else "i8")
    agrees(model, t, tolerance=1e-3)


def test_what_comes_of_integers(agrees):
    lines = """
        f = Cast<to=1>(i)
        sums = MatMul(f, triangle)
        width = 128.0
        d = Div(sums, width)
        r = Floor(d)
        y = Cast<to=7>(r)
        boxes = MatMul(x, eye)
        y_both = Concat<axis=0>(f, boxes)
    """
    weights = {"triangle": np.triu(np.ones((8, 8), "f4")), "eye": _EYE}
    model = model_of("int64[n,8] i, float[n,8] x", lines, **weights)
    agrees(model, np.full((2, 8), 16383), np.ones((2, 8), "f4"), tolerance=0)


def test_a_floor_under_a_logarithm(agrees):
    lines = """
        a = MatMul(x, eye)
        p = Mul(a, a)
        least = 0.0000000001
        c = Clip(p, least)
        y = Log(c)
    """
    x = np.array([[0, 1e-4, 1, 10] * 2], "f4")
    agrees(model_of("float[n,8] x", lines, eye=_EYE), x)


def test_a_softmax_is_f16_only_for_a_layer(agrees, gpu):
    x = np.arange(16, dtype="f4").reshape(2, 8) * 5
    start = "a = MatMul(x, eye) \n shares = Softmax(a) \n"
    agrees(model_of("float[n,8] x", start + "y = Log(shares)", eye=_EYE), x)
    model = model_of("float[n,8] x", start + "y = MatMul(shares, eye)", eye=_EYE)
    keys = agrees(model, x).explain(gpu.tensor(x)).keys
    assert ["T=f16" in key for key in keys] == [False, True, True, True]


def test_a_mask_too_low_for_f16_is_no_overflow(agrees):
    lines = """
        a = MatMul(x, eye)
        low = -1000000000.0
        hidden = Where(seen, a, low)
        y = Softmax(hidden)
        added = Add(a, bias)
        y_added = Softmax(added)
    """
    seen = np.arange(8) % 3 > 0
    bias = np.where(seen, 0, np.finfo("f4").min).astype("f4")
    model = model_of("float[n,8] x, bool[8] seen, float[8] bias", lines, eye=_EYE)
    agrees(model, normal(2, 8), seen, bias)


def test_layers_and_what_they_store_are_f16(agrees, gpu):
    lines = """
        e = Gather(table, ids)
        n = LayerNormalization(e, gain)
        a = MatMul(n, w)
        r = Relu(a)
        b = MatMul(r, w)
        s = Add(b, n)
        y = MatMul(s, w)
    """
    weights = {"table": (600, 16), "gain": (16,), "w": (16, 16)}
    ids = np.arange(0, 600, 50)
    kernel = agrees(model_of("int64[n] ids", lines, **weights), ids)
    keys = kernel.explain(gpu.tensor(ids)).keys
    assert len(keys) == 4
    assert all("T=f16" in key for key in keys), keys


# Each has a result past 65,504 in the node `big`.
_OVERFLOWS = {
    "a product": "big = MatMul(x, huge)",
    "with an epilogue": "a = MatMul(x, eye) \n k = 1000.0 \n big = Mul(a, k)",
    "a product's input": "k = 1000.0 \n a = Mul(x, k) \n big = MatMul(a, tiny)",
    "a norm's scale": "a = MatMul(x, eye) \n big = LayerNormalization(a, gain)",
    "before an expand": """a = MatMul(x, eye)
        k = 1000.0
        big = Mul(a, k)
        repeats = [2, 1]
        out = Tile(big, repeats)""",
}


@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize("case", _OVERFLOWS)
def test_an_overflow_names_its_node_and_the_advice_mends_it(
    gpu, tmp_path, case, fusion
):
    last = "out" if "out =" in _OVERFLOWS[case] else "big"
    lines = f"""{_OVERFLOWS[case]}
        every = [8]
        turned, places = TopK({last}, every)
        y = LpNormalization<axis=1>(turned)
        y_again = Neg(turned)"""
    weights = {"eye": _EYE, "huge": _EYE * 1000, "tiny": _EYE / 500}
    model = model_of("float[3,8] x", lines, **weights, gain=np.full(8, 6e4, "f4"))
    for folder in "manifests", "templates":
        (tmp_path / folder).mkdir()
    onnx.save(model, tmp_path / "templates" / "m.onnx")
    x = normal(3, 8, scale=300)

    def run(*kept):
        keys = f"f16 = true\nfusion = {str(fusion).lower()}\nkeep_f32 = {list(kept)}"
        (tmp_path / "manifests" / "m.toml").write_text(f'onnx = "m.onnx"\n{keys}')
        wgpack_aot.build(tmp_path, tmp_path / "m.wgpack")
        return [y.numpy() for y in gpu.load(tmp_path / "m.wgpack").m(gpu.tensor(x))]

    with pytest.raises(wgpack.Error, match=r"overflows f16.*--keep-f32") as caught:
        run()
    assert re.match(r"m.onnx:(\w+): ", str(caught.value))[1] == "big"
    wanted = reference_of(model).run(None, {"x": x})
    for got, right in zip(run("big"), wanted, strict=True):
        np.testing.assert_allclose(got, right, 1e-2, 1e-2 * abs(right).max())


def test_an_overflow_that_a_product_stores_before_a_shader_over_rows(gpu, tmp_path):
    lines = "x = MatMul(a, w)" + _NORM.format(axis=-1, result="y")
    model = model_of("float[t,8] a", lines, w=_EYE * 1000)
    run = kernel_of(gpu, model, tmp_path, f16=True)
    with pytest.raises(wgpack.Error, match=r"^model.onnx:x: an activation overflows"):
        run(normal(3, 8, scale=300))
    assert np.isfinite(run(normal(3, 8))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f16": True, "keep_f32": "prodcut"}, "has no node 'prodcut'.*product"),
        ({"keep_f32": ["product"]}, "goes only with f16"),
    ],
)
def test_a_node_to_keep_must_be_one(tmp_path, options, message):
    model = model_of(
        "float[t,8] a", "product = MatMul(a, w) \n y = Neg(product)", w=_EYE
    )
    with pytest.raises(wgpack_aot.BuildError, match=message):
        bake_model(model, tmp_path, **options)


def test_weights_that_f16_cannot_hold_stay_f32(agrees):
    lines = "a = MatMul(x, small) \n y = MatMul(a, large)"
    weights = {"small": normal(8, 8, scale=1e-7), "large": normal(8, 8, scale=1e6)}
    agrees(model_of("float[t,8] x", lines, **weights), normal(3, 8), tolerance=1e-4)


def test_a_constant_that_the_gpu_makes_again_is_no_activation(agrees):
    lines = "w = MatMul(tall, wide) \n y = Add(x, w)"
    factors = {
        "tall": np.full((600, 8), 300, "f4"),
        "wide": np.full((8, 600), 301, "f4"),
    }
    agrees(model_of("float[1] x", lines, **factors), np.ones(1, "f4"), tolerance=0)


# Operators that are several calls. x is near 30, where f16 has steps of 1 / 64.
_COMPOSED = {
    "BatchNormalization": "BatchNormalization(x, one, zero, thirty, quarter)",
    "InstanceNormalization": "InstanceNormalization(x, thirty, thirty)",
    "Sum": "Sum(x, large, lower)",
    "Mean": "Mean(large, x, lower)",
    "ReduceSumSquare": "ReduceSumSquare<keepdims=0>(x, last)",
    "ReduceProd": "ReduceProd(x, channels)",
    "Softsign": "Softsign(x)",
    "HardSigmoid": "HardSigmoid<alpha=0.3, beta=-8.9>(x)",
    "LeakyRelu": "LeakyRelu<alpha=0.3337>(lower)",
    "Pow": "Pow(x, three)",
    "AveragePool": "AveragePool<kernel_shape=[2, 2, 2]>(x)",
    "LogSoftmax": "LogSoftmax(x)",
    "Einsum": 'Einsum<equation="abcde,abcde,b->ac">(large, x, tiny)',
    "EinsumApart": 'Einsum<equation="abcde,b->a">(large, tiny)',
}


def test_an_operator_on_f16_rounds_once(gpu, tmp_path):
    """The reference is the same graph in f32, whose result is rounded."""
    x = (30 + normal(1, 3, 2, 3, 4, scale=0.4)).astype("f2")
    vectors = {"one": 1, "zero": 0, "thirty": 30, "quarter": 0.23, "tiny": 1e-4}
    lines = ["last = [-1]", "channels = [1]", "three = 3"]
    lines += [f"y_{name} = {call}" for name, call in _COMPOSED.items()]

    def model(dtype, name):
        weights = {k: np.full(3, v, "f2").astype(dtype) for k, v in vectors.items()}
        inputs = ", ".join(f"{name}[1,3,2,3,4] {n}" for n in ("x", "large", "lower"))
        return model_of(inputs, lines, **weights)

    feeds = {"x": x, "large": x * 2000, "lower": x * -2000}
    wide = {name: array.astype("f4") for name, array in feeds.items()}
    wanted = reference_of(model("f4", "float")).run(None, wide)
    made = kernel_of(gpu, model("f2", "float16"), tmp_path)(*feeds.values())
    for name, got, right in zip(_COMPOSED, made, wanted, strict=True):
        assert got.dtype == "f2", name
        # Half a step of f16, and what f32 loses where terms of 60,000 cancel.
        slack = 4e-3 if name in ("Sum", "Mean") else 5e-5
        step = np.spacing(abs(right).astype("f2")).astype("f4")
        assert (abs(got - right) <= step / 2 + slack + 1e-6 * abs(right)).all(), name


def test_a_norm_narrows_only_its_result(gpu, tmp_path):
    model = model_of(
        "float[1,2] x", "y = RMSNormalization(x, s)", 23, s=np.ones(2, "f2")
    )
    [y] = kernel_of(gpu, model, tmp_path)(np.array([[1e5, -1e5]], "f4"))
    assert (y.dtype, y.tolist()) == ("f2", [[1, -1]])


def test_the_files_own_cast_rounds_inside_a_shader(agrees):
    lines = "h = Cast<to=10>(x) \n back = Cast<to=1>(h) \n y = Sub(x, back)"
    x = np.array([1.0001, 2049, 1e-9, -0.3], "f4")
    agrees(model_of("float[4] x", lines), x, tolerance=0, f16=False)


@pytest.mark.parametrize(("tokens", "state"), [("f2", "f4"), ("f4", "f2")])
def test_a_defined_operators_results_have_their_own_types(gpu, tmp_path, tokens, state):
    names = {"f2": "float16", "f4": "float"}
    line = """y, y_state = LinearAttention<q_num_heads = 1, kv_num_heads = 1, \
        update_rule = "linear">(x, x, x, past)"""
    inputs = f"{names[tokens]}[1,0,2] x, {names[state]}[1,1,2,2] past"
    past = normal(1, 1, 2, 2, dtype=state)
    run = kernel_of(gpu, model_of(inputs, line, 29), tmp_path)
    y, present = run(np.zeros((1, 0, 2), tokens), past)
    assert (y.dtype, present.dtype) == (tokens, state)
    np.testing.assert_array_equal(present, past)
