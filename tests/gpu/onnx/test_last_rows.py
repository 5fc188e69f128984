"""`last_only`, and picks of rows that move above the products that make them."""

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from onnx_models import bake_model, feeds_of, model_of, reference_of
from wgpack_aot._graph.passes import order
from wgpack_aot._graph.passes.rewriting import stock_name

HEAD = """
    n0 = RMSNormalization(x, gain)
    up = MatMul(n0, w)
    act = Tanh(up)
    h = Add(x, act)
    n1 = LayerNormalization(h, gain, bias)
    flat_shape = [-1, 32]
    flat = Reshape(n1, flat_shape)
    wide = Gemm<transB = 1>(flat, w, bias)
    shape = Shape(x)
    back = Reshape(wide, shape)
    q = com.microsoft.MatMulNBits<K = 32, N = 6, block_size = 32>(back, codes, scales)
    cap = 3.0
    small = Div(q, cap)
    soft = Tanh(small)
    capped = Mul(soft, row)
"""
WEIGHTS = {"gain": (32,), "bias": (32,), "w": (32, 32), "scales": (6,)}
WEIGHTS |= {"row": (1, 1, 6), "codes": np.arange(96, dtype="u1").reshape(6, 1, 16) * 7}


@pytest.fixture
def single_rows():
    """For each product and norm of the last bake, whether it makes one row a batch."""
    found = []

    def look(graph, catalog):
        nodes = [m for n in graph.nodes for m in getattr(n, "body", [n])]
        for node in nodes:
            if "matmul" in stock_name(node) or "norm" in stock_name(node):
                shape = node.results["out"].shape
                found.append(len(shape) == 3 and shape[1] != graph.inputs["x"].shape[1])

    passes = order.PASSES
    passes.insert(passes.index(order.join_products), look)
    yield found
    passes.remove(look)


def check(session, model, cut=(), **feed):
    for sizes in {"b": 2, "s": 5}, {"b": 1, "s": 1}:
        given = feeds_of(model, **sizes) | feed
        found, wanted = session.run(None, given), reference_of(model).run(None, given)
        for output, a, b in zip(model.graph.output, found, wanted, strict=True):
            b = b[:, -1:] if output.name in cut else b
            np.testing.assert_allclose(a, b, 1e-4, 1e-4, strict=True)


def test_only_the_last_position_is_worked_out(gpu, tmp_path, single_rows):
    model = model_of("float[b, s, 32] x", HEAD + "y = Identity(capped)", 23, **WEIGHTS)
    session = wgpack.Session(bake_model(model, tmp_path, last_only="y"), runtime=gpu)
    assert single_rows == [True] * 5
    assert session.get_outputs()[0].shape[1:] == [1, 6]
    check(session, model, ["y"])
    with pytest.raises(wgpack.Error, match="last_only of y: index -1 is out of range"):
        session.run(None, feeds_of(model, b=1, s=0))


@pytest.mark.parametrize(
    ("lines", "moved"),
    [
        (["from = [-2]", "to = [99999]", "y = Slice(capped, from, to, one)"], 5),
        # Another reader needs all of h.
        (["first = 0", "y = Gather<axis = 1>(capped, first)", "y1 = Neg(h)"], 3),
        # A mean over the batch lacks the rows of its reader.
        (
            [
                "zero = [0]",
                "mean = ReduceMean(capped, zero)",
                "less = Sub(capped, mean)",
                "y = Gather<axis = 1>(less, zero)",
            ],
            0,
        ),
    ],
)
def test_a_model_that_picks_by_itself(gpu, tmp_path, single_rows, lines, moved):
    text = HEAD + "\n".join(["one = [1]", *lines])
    model = model_of("float[b, s, 32] x", text, 23, **WEIGHTS)
    check(wgpack.Session(bake_model(model, tmp_path), runtime=gpu), model)
    assert single_rows == [False] * (5 - moved) + [True] * moved


def test_a_merged_decoder(gpu, tmp_path, single_rows):
    """As Optimum writes one, whose first call is given an empty dummy for the past."""
    first = "first () => (a, ka) { ka = Tanh(heard) sa = ReduceSum(ka, one)"
    later = "later () => (c, kc) { kc = Identity(none) sc = ReduceSum(past, one)"
    text = (
        "y, y_present = If(use_cache_branch) <"
        f"else_branch = {first} ha = Add(x, sa) a = MatMul(ha, w) }},"
        f"then_branch = {later} hc = Add(x, sc) c = MatMul(hc, w) }}>"
    ).replace("past", "past_key_values")
    inputs = "float[b, s, 8] x, float[b, e, 8] heard, float[b, e, 8] past_key_values"
    model = model_of(
        f"{inputs}, bool[1] use_cache_branch",
        ["one = [1]", text],
        w=(8, 6),
        none=np.zeros((0, 1, 8), "f4"),
    )
    for output in model.graph.output:
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(1, None))
    theirs, feed = reference_of(model), feeds_of(model, b=2, s=3, e=4)
    first = {"use_cache_branch": [False], "past_key_values": np.zeros((2, 0, 8), "f4")}
    later = {"use_cache_branch": [True]}
    for constants, calls in ({}, [first, later]), ({"use_cache_branch": True}, [later]):
        bundle = bake_model(model, tmp_path, constants=constants, last_only=["y"])
        for more in calls:
            y, present = wgpack.Session(bundle, runtime=gpu).run(None, feed | more)
            wanted = theirs.run(None, feed | more)
            np.testing.assert_allclose(y, wanted[0][:, -1:], atol=1e-5, strict=True)
            np.testing.assert_allclose(present, wanted[1], atol=1e-5, strict=True)
    assert single_rows == [True] * 3


@pytest.mark.parametrize(
    ("name", "problem"),
    [("z", "the model has no output 'z'"), ("y", "axis 1 is out of range")],
)
def test_last_only_needs_an_output_with_positions(tmp_path, name, problem):
    with pytest.raises(wgpack_aot.BuildError, match=problem):
        bake_model(model_of("float[n] x", "y = Neg(x)"), tmp_path, last_only=[name])
