"""Nodes of earlier opsets, and functions.

A case is one node. It is compared with ONNX Runtime's CPU provider, or where that lacks
the opset with NumPy, written from the schema's text. The cases are baked together, each
as a function that imports its own opset.
"""
# ruff: noqa: E501  A case is easier to read on one line.

import collections
import itertools
import re

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

from onnx_models import (
    assert_agrees,
    bake_model,
    feeds_of,
    model_of,
    reference_of,
    shaders_of,
)
from platforms import needs
from wgpack_aot._onnx import operators  # noqa: F401  It fills the table.
from wgpack_aot._onnx.registry import OPERATORS
from wgpack_aot._onnx.upgrades import OPSET, upgraded

INPUTS = "float[n, 3, 3, w] x, float[n, 3] rows, float[n, 4, 3, 1] signal"
_random = np.random.default_rng(0)
CONSTANTS = {
    "three": np.array([0.1, 0.5, 0.9], "f4"),
    "nine": _random.uniform(0.5, 2, (3, 3)).astype("f4"),
    "block": _random.uniform(0.5, 2, (3, 3, 4)).astype("f4"),
    "image": _random.normal(size=(2, 3, 3, 4)).astype("f4"),
    "lift": np.array([[1], [2], [3]], "f4"),
    "planes": np.array([0.1, 0.5, 0.9], "f4").reshape(3, 1, 1),
    "unit": np.full((1, 1), 0.5, "f4"),
    "two": np.array(2, "f4"),
    "parts": np.array([1, 2], "f4"),
    "grow": np.array([1, 1, 2, 1.5], "f4"),
    "mixed": np.array([1, 1, 0.7, 1.5], "f4"),
    "none": np.zeros(0, "f4"),
    "sizes": np.array([2, 3, 5, 7]),
    "places": np.array([[2, 0]]),
    "news": np.array([[7, 8]], "f4"),
    "length": np.array(8),
    "grid": _random.uniform(-1, 1, (2, 2, 2, 2)).astype("f4"),
}
THREE, NINE = CONSTANTS["three"], CONSTANTS["nine"]
PLANES = CONSTANTS["planes"]
OLD = "consumed_inputs = [0]"


def pad_by(x, **options):
    return np.pad(x, [(0, 0), (0, 1), (2, 0), (1, 1)], **options)


def attended(x):
    """A mask that lifts all of a query's scores alike changes nothing."""
    weights = np.exp(x @ x.swapaxes(2, 3) / 2)
    return weights / weights.sum(3, keepdims=True) @ x


def normed(x):
    return (x - PLANES) / np.sqrt(PLANES + 1e-5) * PLANES + PLANES


# The opset, the node, and its results from x and rows if ONNX Runtime cannot give them.
CASES = [
    *(
        (opset, f"y = {op}<broadcast = 1, axis = 1>(x, {name})", expected)
        for op, f in dict(Add=np.add, Sub=np.subtract, Mul=np.multiply, Div=np.divide).items()
        for opset, name, expected in [
            (1, "three", lambda x, r, f=f: f(x, PLANES)),
            (6, "nine", lambda x, r, f=f: f(x, NINE[..., None])),
        ]
    ),
    (6, "y = Add<broadcast = 1, axis = 0>(x, rows)", lambda x, r: x + r[..., None, None]),
    (6, "y = Add<broadcast = 1, axis = 3>(x, unit)", lambda x, r: x + 0.5),
    (6, "y = Mul<broadcast = 1>(rows, three)", lambda x, r: r * THREE),
    (1, "y = Pow<broadcast = 1, axis = 0>(nine, three)", lambda x, r: NINE ** THREE[:, None]),
    (1, "y = Less<broadcast = 1, axis = 1>(x, three)", lambda x, r: x < PLANES),
    (1, "y = Greater<broadcast = 1, axis = 1>(x, three)", lambda x, r: x > PLANES),
    (1, f"y = Relu<{OLD}>(x)", lambda x, r: np.maximum(x, 0)),
    (1, f"y = Elu<{OLD}>(x)", lambda x, r: np.where(x > 0, x, np.expm1(x))),
    (1, "y = Selu(x)", lambda x, r: 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x))),
    (6, "y = Selu(x)", None),
    (6, "y = HardSigmoid(x)", None),
    (6, "y = PRelu(x, three)", lambda x, r: np.where(x < 0, x * PLANES, x)),
    (6, "y = PRelu(x, planes)", lambda x, r: np.where(x < 0, x * PLANES, x)),
    (1, "y = PRelu(rows, three)", lambda x, r: np.where(r < 0, r * THREE, r)),
    (7, "y = PRelu(rows, three)", None),
    (1, "y = Clip<max = 0.5>(x)", lambda x, r: np.minimum(x, 0.5)),
    (6, "y = Clip<min = -0.5, max = 0.0>(x)", None),
    (6, "y = Clip<min = 0.0>(x)", None),
    (1, 'y = Cast<to = "INT32">(x)', lambda x, r: x.astype("i4")),
    (1, "y = Concat(x, x)", lambda x, r: np.concatenate([x, x], 1)),
    (1, "y = Reshape<shape = [0, -1]>(x)", lambda x, r: x.reshape(len(x), -1)),
    (1, "y = Tile(x, two, two)", lambda x, r: np.tile(x, (1, 1, 2, 1))),
    (1, "y, y1 = Split<axis = 1>(x, parts)", lambda x, r: np.split(x, [1], 1)),
    (2, "y, y1 = Split<axis = 1, split = [2, 1]>(x)", None),
    (11, "y, y1, y2 = Split<axis = -2>(x)", None),
    (13, "y, y1, y2 = Split(nine)", None),
    (1, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)", None),
    (1, "y = Slice<starts = [0, 1], ends = [1, 9999]>(x)", None),
    (1, "y = Pad<paddings = [0, 0, 2, 1, 0, 1, 0, 1]>(x)", lambda x, r: pad_by(x)),
    (2, "y = Pad<pads = [0, 0, 2, 1, 0, 1, 0, 1], value = 1.5>(x)", None),
    (2, 'y = Pad<pads = [0, 0, 2, 1, 0, 0, 0, 1], mode = "reflect">(x)', None),
    (1, "y = Squeeze<axes = [2]>(planes)", None),
    (11, "y = Squeeze(planes)", None),
    (11, "y = Unsqueeze<axes = [0, -1]>(x)", None),
    (1, "y, y1 = TopK<k = 2, axis = 1>(x)", None),
    (6, "y = Gemm<broadcast = 1>(rows, nine, three)", lambda x, r: r @ NINE + THREE),
    (1, "y = GlobalLpPool<p = 1.0>(x)", lambda x, r: abs(x).sum((2, 3), keepdims=True)),
    (1, "y = LpPool<kernel_shape = [3, 1]>(x)", lambda x, r: (x * x).sum(2, keepdims=True) ** 0.5),
    (6, "y, y1 = Dropout<is_test = 1>(x)", lambda x, r: [x, np.ones_like(x)]),
    (10, "y = Dropout<ratio = 0.3>(x)", None),
    (1, f"y = BatchNormalization<is_test = 1, {OLD}>(x, three, three, three, three)", lambda x, r: normed(x)),
    (6, "y = BatchNormalization<spatial = 0>(x, three, three, three, three)", lambda x, r: normed(x)),
    (7, "y = BatchNormalization<spatial = 0>(x, block, block, block, block)", None),
    (9, "y = BatchNormalization(x, three, three, three, three)", None),
    *(
        (opset, f"y = {op}{axis}(x)", None)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, axis in [(1, ""), (1, "<axis = 3>"), (11, "<axis = -2>"), (11, "<axis = 0>")]
    ),
    *(
        (opset, f"y = Reduce{op}{axes}({'block' if op == 'LogSum' else 'x'})", None)
        for op in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()  # noqa: SIM905
        for opset, axes in [(1, "<axes = [1, 2], keepdims = 0>"), (12, "")]
    ),
    (9, "y = Scatter<axis = 1>(rows, places, news)", None),
    (1, "y = Upsample<height_scale = 2.0, width_scale = 3.0>(x)", lambda x, r: x.repeat(2, 2).repeat(3, 3)),
    (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)', None),
    (9, "y = Upsample(x, grow)", None),
    (10, "y = Resize(x, mixed)", None),
    (10, "y = Resize(image, mixed)", None),
    (10, 'y = Resize<mode = "linear">(x, mixed)', None),
    (11, "y = Resize(x, none, none, sizes)", None),
    (11, "y = Resize(image, none, none, sizes)", None),
    *(
        (11, f'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">({x}, none, mixed)', None)
        for x in ("x", "image")
    ),
    (16, 'y = GridSample<mode = "bilinear">(x, grid)', None),
    (17, "y = DFT<axis = 2>(signal)", None),
    (17, "y = DFT(signal)", None),
    *(
        (23, f"y = Attention({q}, {q}, {q}, lift)", lambda x, r, q=q: attended(CONSTANTS.get(q, x)))
        for q in ("x", "image")
    ),
    (17, "y = HammingWindow(length)", None),
    (18, "y = GroupNormalization<num_groups = 3>(x, three, three)", lambda x, r: (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5) * PLANES + PLANES),
]  # fmt: skip


def outputs_of(line):
    return line.partition(" = ")[0].split(", ")


def operands_of(line):
    return ", ".join(dict.fromkeys(re.findall(r"\w+", line.rpartition("(")[2])))


def parsed(text, opset=18, functions=(), **constants):
    """`functions` has the opset and the text of each."""
    imports = 'opset_import: ["": {}, "own": 1]'
    text = f"<ir_version: 10, {imports.format(opset)}> g {text}"
    for version, function in functions:
        text += f'\n<domain: "own", {imports.format(version)}> {function}'
    model = onnx.parser.parse_model(text)
    tensors = (numpy_helper.from_array(a, name) for name, a in constants.items())
    model.graph.initializer.extend(tensors)
    return model


def test_nodes_of_every_opset(gpu, tmp_path):
    calls, functions, outputs = [], [], []
    for i, (opset, line, _) in enumerate(CASES):
        names, given = [f"{y}_{i}" for y in outputs_of(line)], operands_of(line)
        results = ", ".join(outputs_of(line))
        functions.append((opset, f"F{i} ({given}) => ({results}) {{ {line} }}"))
        calls.append(f"{', '.join(names)} = own.F{i}({given})")
        outputs += names
    text = f"({INPUTS}) => ({', '.join(outputs)}) {{ {' '.join(calls)} }}"
    model = parsed(text, 18, functions, **CONSTANTS)
    feeds = feeds_of(model, n=2, w=4)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    found = iter(kernel(*map(gpu.tensor, feeds.values())))
    for opset, line, expected in CASES:
        if expected:
            wanted = expected(feeds["x"], feeds["rows"])
        else:
            text = f"({INPUTS}) => ({', '.join(outputs_of(line))}) {{ {line} }}"
            wanted = reference_of(parsed(text, opset, **CONSTANTS)).run(None, feeds)
        for array in wanted if isinstance(wanted, list) else [wanted]:
            result, note = next(found).numpy(), f"opset {opset}: {line}"
            assert result.shape == array.shape, note
            np.testing.assert_allclose(result, array, 1e-5, 2e-6, err_msg=note)
    assert next(found, None) is None


@needs("shader-f16")
def test_float_attributes_beside_f16(gpu, tmp_path):
    lines = """
        y = Clip<min = 0.0, max = 0.5>(x)
        y_open = Clip<min = -0.5, max = 3.4e38>(x)
        y_padded = Pad<pads = [0, 1, 0, 0], value = 2.0>(x)
    """
    model = model_of("float16[n, 2] x", lines, 10)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    results = kernel(gpu.tensor(np.array([[-1, 1]], "f2")))
    assert [y.numpy().tolist() for y in results] == [
        [[0, 0.5]],
        [[-0.5, 1]],
        [[2, -1, 1]],
    ]
    assert {y.numpy().dtype.name for y in results} == {"float16"}


def test_old_nodes_where_no_shape_is_known_and_in_a_branch(gpu, tmp_path):
    text = """(float[a, b, c] x) => (float[] y, float[] z) {
        s = Shape(x) r = Reshape(x, s) y = Softmax(r)
        z = If<
            then_branch = t () => (float[] p) { u = Softmax(r) p = Squeeze<axes = [0]>(u) },
            else_branch = e () => (float[] q) { q = Neg(r) }
        >(yes)
    }"""
    model = parsed(text, 11, yes=np.array(True))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, a=1, b=3, c=4))


@pytest.mark.parametrize("axis", [3, -1])
def test_an_old_softmax_on_the_last_axis_is_part_of_attention(gpu, tmp_path, axis):
    inputs = "float[b, 2, s, 8] q, float[b, 2, 8, s] k, float[b, 2, s, 8] v"
    lines = ["a = MatMul(q, k)", f"p = Softmax<axis = {axis}>(a)", "y = MatMul(p, v)"]
    model = model_of(inputs, lines, 11)
    kernel, feeds = (
        gpu.load(bake_model(model, tmp_path)).model,
        feeds_of(model, b=2, s=3),
    )
    assert_agrees(gpu, kernel, model, feeds)
    assert not any("softmax" in name for name in shaders_of(gpu, kernel, feeds))


def test_functions_keep_their_default_attributes(gpu, tmp_path):
    functions = [
        "Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
        "Passes <slope> (a) => (b) { b = own.Leaky<slope: float = @slope>(a) }",
        "Outer <slope: float = 0.25> (a) => (b) { b = own.Passes<slope: float = @slope>(a) }",
        "Bare <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
        """Branch <slope: float = 0.75> (a, test) => (b) { b = If<
            then_branch = t () => (float[] p) { p = own.Leaky<slope: float = @slope>(a) },
            else_branch = e () => (float[] q) { q = Neg(a) }>(test) }""",
        "Pair (a, most) => (a, b) { b = Clip(a, , most) }",
    ]
    calls = {
        "y0 = own.Leaky(x)": -1,
        "y1 = own.Leaky<slope = 2.0>(x)": -4,
        "y2 = own.Passes(x)": -1,
        "y3 = own.Outer(x)": -0.5,
        "y4 = own.Outer<slope = 3.0>(x)": -6,
        "y5 = own.Bare(x)": -0.02,
        "y6 = own.Branch(x, yes)": -1.5,
        "y7 = own.Branch<slope = 4.0>(x, yes)": -8,
        "y8, b = own.Pair(x, y7)": -2,
        "a, y9 = own.Pair(x, y7)": -8,
        "c, y10 = own.Pair(x)": -2,
    }
    outputs = ", ".join(f"y{i}" for i in range(len(calls)))
    text = f"(float[1] x) => ({outputs}) {{ {' '.join(calls)} }}"
    model = parsed(text, 18, [(18, text) for text in functions], yes=np.array(True))
    results = gpu.load(bake_model(model, tmp_path)).model(gpu.tensor([-2.0]))
    assert [y.item() for y in results] == pytest.approx(list(calls.values()))


def test_onnxs_definitions_keep_their_default_attributes(gpu, tmp_path):
    ops = "Celu Elu HardSigmoid Selu Shrink Swish ThresholdedRelu".split()  # noqa: SIM905
    model = model_of("float[n] x", [f"y{op} = {op}(x)" for op in ops], 24)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=40))


SAMPLES = {
    "INT": 1,
    "FLOAT": 2.0,
    "INTS": [1],
    "FLOATS": [2.0],
    "STRING": "FLOAT",
    "STRINGS": ["Tanh"],
}


def older_schemas():
    """Yield each earlier schema of ONNX's operators that hold no graph or tensor."""
    for schema in onnx.defs.get_all_schemas_with_history():
        kinds = {attribute.type.name for attribute in schema.attributes.values()}
        if not schema.domain and schema.since_version < OPSET and kinds <= set(SAMPLES):
            yield schema


def test_every_older_schema_is_accounted_for():
    """Its nodes become valid ones, whose defaults and attributes are no surprise."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": OPSET}
    changed, seen = collections.defaultdict(set), set()
    for schema, has_all in itertools.product(older_schemas(), (False, True)):
        given = {
            name: SAMPLES[attribute.type.name]
            for name, attribute in schema.attributes.items()
            if has_all or attribute.required
        }
        inputs = [
            f"x{i}" for i in range(max(schema.min_input, has_all * len(schema.inputs)))
        ]
        outputs = [f"y{i}" for i in range(max(schema.min_output, 1))]
        node = helper.make_node(schema.name, inputs, outputs, **given)
        if schema.name == "LpPool" and not has_all:  # It meant nothing with no window.
            continue
        seen.add(schema.name)
        for made in upgraded(node, schema.since_version):
            if "mask_broadcasts" not in [a.name for a in made.attribute]:  # It is ours.
                onnx.checker.check_node(made, context)
            if made.op_type != schema.name:
                continue
            now = onnx.defs.get_schema(made.op_type, OPSET).attributes
            for name in schema.attributes.keys() & now.keys() - {
                a.name for a in made.attribute
            }:
                before, after = (
                    a[name].default_value for a in (schema.attributes, now)
                )
                if before.type and before != after:
                    changed[schema.name].add(name)
    assert seen >= {name for name in OPERATORS if onnx.defs.has(name, OPSET - 1)} - {
        "ConstantOfShape"
    }
    # Each of these is another spelling, or has cases above that leave it out.
    assert changed == {
        **{op: {"axis"} for op in ("Softmax", "LogSoftmax", "Hardmax")},
        "GRU": {"direction"},
        "GridSample": {"mode"},
    }
