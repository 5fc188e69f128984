"""The option `state`. ONNX Runtime, given the past in each call, is the oracle."""

import functools

import numpy as np
import onnx
import pytest
from numpy.random import default_rng

import wgpack
import wgpack_aot
from onnx_models import bake_model, model_of, reference_of
from platforms import f16_case, needs
from state_support import (
    SIZES,
    STATE,
    follow,
    normal,
    padded_feed,
    past_of,
    session_of,
    spoil,
)

CACHE = "float[b,2,p,8] past_k, float[b,2,p,8] past_v"


def heads(name, count):
    return f"""
        {name}_shape = [0, 0, {count}, 8]
        {name}_rows = MatMul(x, w{name})
        {name}_split = Reshape({name}_rows, {name}_shape)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}_split)"""


def decoder(masking, ending="y = MatMul(weights, all_v)", **more):
    """Four heads share two, and a token sees the last five that are not padding."""
    lines = f"""{SIZES}{heads("q", 4)}{heads("k", 2)}{heads("v", 2)}
        place = Cast<to = 1>(tokens)
        angle = Unsqueeze(place, second)
        wave = Cos(angle)
        waved = Mul(k, wave)
        y_present_k = Concat<axis = 2>(past_k, waved)
        y_present_v = Concat<axis = 2>(past_v, v)
        third = [2]
        twice = [1, 1, 2, 1, 1]
        merged = [0, 4, -1, 8]
        k5 = Unsqueeze(y_present_k, third)
        v5 = Unsqueeze(y_present_v, third)
        k6 = Expand(k5, twice)
        v6 = Expand(v5, twice)
        all_k = Reshape(k6, merged)
        all_v = Reshape(v6, merged)
        column = Unsqueeze(tokens, second)
        behind = Sub(column, keys)
        five = 5
        is_before = GreaterOrEqual(behind, zero)
        is_near = Less(behind, five)
        band = And(is_before, is_near)
        middle = [1, 2]
        wide = Unsqueeze(mask, middle)
        is_real = Cast<to = 9>(wide)
        seen = And(band, is_real)
        turned = Transpose<perm = [0, 1, 3, 2]>(all_k)
        scores = MatMul(q, turned)
        nothing = 0.0
        {masking}
        weights = Softmax(masked)
        {ending}"""
    inputs = f"float[b,s,16] x, int64[b,t] mask, {CACHE}"
    lines = filter(str.strip, lines.splitlines())
    return model_of(inputs, lines, wq=(16, 32), wk=(16, 16), wv=(16, 16), **more)


ADDED = """low = -3.4e38
    bias = Where(seen, nothing, low)
    masked = Add(scores, bias)"""
REPLACED = """low = -9.0
    masked = Where(seen, scores, low)"""
DECODER = decoder(ADDED)


@pytest.fixture(scope="module")
def session(gpu, tmp_path_factory):
    return session_of(gpu, DECODER, tmp_path_factory.mktemp("decoder"))


def test_every_length_up_to_a_full_cache(session):
    assert [value.name for value in session.get_inputs()] == ["x", "mask"]
    state = session.new_state(capacity=70, batch=2)
    spoil(state)
    past = follow(session, DECODER, state, past_of(0), [3, *[1] * 33, 20, 2, *[1] * 12])
    assert state.length == 70
    np.testing.assert_allclose(state.tensors["past_k"].numpy(), past["past_k"], 0, 1e-5)
    state.reset()
    follow(session, DECODER, state, past_of(0), [1, 0, 69])


@pytest.mark.parametrize(
    ("masking", "f16"), [(REPLACED, False), f16_case(ADDED, True)], ids=["where", "f16"]
)
def test_other_forms(gpu, tmp_path, masking, f16):
    session = session_of(gpu, model := decoder(masking), tmp_path, f16=f16)
    state = session.new_state(capacity=12, batch=2)
    spoil(state)
    assert state.tensors["past_k"].dtype == ("f2" if f16 else "f4")
    keys = [step.key for step in session.profile(padded_feed(0, 1), state)]
    assert any("attend_new" in key for key in keys) == f16
    state.reset()
    follow(
        session, model, state, past_of(0), [4, 1, 1, 5, 1], atol=0.06 if f16 else 3e-5
    )


def test_a_token_copies_nothing_and_skips_what_its_window_hides(session):
    past = past_of(100, 1)
    feed = padded_feed(100, 1, 1)
    (wanted,) = reference_of(DECODER).run(["y"], feed | past)
    for cache in past.values():
        cache[:, :, :96] = np.nan
    state = session.new_state(capacity=128, given=past)
    np.testing.assert_allclose(session.run(None, feed, state=state)[0], wanted, 0, 3e-5)
    keys = [step.key for step in session.profile(padded_feed(101, 1, 1), state)]
    assert state.length == 102
    assert sum("attend_new" in key for key in keys) == 1
    assert sum("matmul" in key for key in keys) == 2  # k's has an epilogue of its own.
    assert not [key for key in keys if "append" in key]
    # One dispatch works the mask out and finds its band.
    assert sum(".one_line" in key or ".loop" in key for key in keys) == 1


PICKED = """final = [-1]
    beyond = [999]
    a = Slice(rows, final, beyond, second)"""


@pytest.mark.parametrize(("block", "picks"), [(32, False), (32, True), (16, False)])
def test_a_quantized_product_merges_the_shares_of_a_token(gpu, tmp_path, block, picks):
    ending = f"""mixed = MatMul(weights, all_v)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        flat = [0, 0, 32]
        rows = Reshape(by_token, flat)
        {PICKED if picks else "a = Identity(rows)"}
        y = com.microsoft.MatMulNBits<K = 32, N = 19, block_size = {block}>(a, w, z)"""
    codes = default_rng(0).integers(0, 256, (19, 32 // block, block // 2), "u1")
    model = decoder(ADDED, ending, w=codes, z=normal(19 * 32 // block) / 8)
    model.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    session = session_of(gpu, model, tmp_path)
    # A batch of three has too many rows for that, and blocks of 16 are too short.
    for batch in 2, 3:
        feed_of = functools.partial(padded_feed, batch=batch)
        state = session.new_state(capacity=140, batch=batch)
        follow(session, model, state, past_of(0, batch), [1, 1, 127, 1, 1], feed_of)
        keys = [step.key for step in session.profile(feed_of(131, 1), state)]
        assert any("combine" in key for key in keys) == (batch == 3 or block == 16)


def masked_by_an_input(folder, gpu, f16):
    model = decoder("masked = Add(scores, bias)")
    bias = onnx.helper.make_tensor_value_info("bias", 1, ["b", 1, "s", "t"])
    model.graph.input.append(bias)
    return model, session_of(gpu, model, folder, f16=f16)


@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_a_mask_is_read_wherever_its_band_is_not_level(gpu, tmp_path, f16):
    """Masks are windows about the diagonal, and some have one flaw."""
    (model, session), random = masked_by_an_input(tmp_path, gpu, f16), default_rng(0)

    def feed_of(length, tokens):
        behind = np.arange(length, length + tokens)[:, None] - np.arange(
            length + tokens
        )
        ends = random.choice([-99, -2, 0, 0, 1], 2), random.choice([3, 6, 99], 2)
        seen = [
            (behind >= near) & (behind < far) for near, far in zip(*ends, strict=True)
        ]
        bias = np.where(seen, 0, -3e38).astype("f4")[:, None]
        for row in bias:
            flaw = random.choice([0, -3e38, 3])
            row.flat[random.integers(row.size)] = flaw
        return padded_feed(length, tokens) | {"bias": bias}

    state = session.new_state(capacity=48, batch=2)
    for _ in range(12):
        state.reset()
        steps, atol = [3, 1, 1, 2, 1, 20, 1, 1], 0.06 if f16 else 3e-5
        follow(session, model, state, past_of(0), steps, feed_of, atol)


def test_one_capture_serves_every_length(gpu, session):
    state, past = session.new_state(capacity=6), past_of(0, 1)
    x, mask = gpu.zeros((1, 1, 16)), gpu.full((1, 6), 1, "i32")
    with gpu.capture() as step:
        y = session.kernel(x, mask, **state.tensors)
    for length in range(6):
        x.write((feed := padded_feed(length, 1, 1))["x"])
        step.replay()
        made = reference_of(DECODER).run(
            ["y", "y_present_k", "y_present_v"], feed | past
        )
        past = dict(zip(past, made[1:], strict=True))
        np.testing.assert_allclose(y.numpy(), made[0], 0, 3e-5)
    step.replay()
    with pytest.raises(wgpack.Error, match="take the state 1 past its capacity"):
        y.numpy()
    assert state.length == 6
    np.testing.assert_allclose(state.tensors["past_v"].numpy(), past["past_v"], 0, 1e-5)


CARRIED = model_of(
    "int64[b] i, float[b,2] past_a, float[b,2] past_b, float[b,n] past_c, float[2] g",
    """
    row = Gather(table, i)
    y_present_a = Add(past_b, row)
    y_present_b = Identity(past_a)
    total = ReduceSum(past_c)
    scaled = Mul(y_present_a, g)
    y = Add(scaled, total)
    """,
    table=np.array([[1, 2], [10, 20]], "f4"),
)


def test_state_that_is_carried_or_given(gpu, tmp_path):
    options = {"state": STATE | {"g*": ""}, "results": ["y", "y_present_a"]}
    session = session_of(gpu, CARRIED, tmp_path, **options)
    assert [value.name for value in session.get_inputs()] == ["i"]
    start = gpu.tensor([[100.0, 200.0]])
    given = {"past_b": start, "past_c": [[0.25, 0.25]], "g": [1, -1]}
    state = session.new_state(given=given)

    def run(i):
        return [x.tolist() for x in session.run(None, {"i": [i]}, state=state)]

    assert run(0) == [[[101.5, -201.5]], [[101, 202]]]
    assert run(1) == [[[10.5, -19.5]], [[10, 20]]]
    assert run(0)[1] == [[102, 204]]
    assert (start.numpy().tolist(), state.length) == ([[100, 200]], 0)
    state.reset()
    assert run(0) == [[[1.5, -1.5]], [[1, 2]]]
    with pytest.raises(wgpack.Error, match="'past_c', so it must be given"):
        session.new_state()
    with pytest.raises(wgpack.Error, match="takes no capacity"):
        session.new_state(4, given=given)


@needs("shader-f16")
def test_a_given_tensor_becomes_f16_on_the_gpu(gpu, tmp_path, monkeypatch):
    model = model_of("float[2,8] x, float[8,4] keys", "y = MatMul(x, keys)")
    session = session_of(gpu, model, tmp_path, state={"keys": ""}, f16=True)
    x, keys = normal(2, 8), normal(8, 4)
    sizes, read = [], wgpack.Tensor.numpy
    with monkeypatch.context() as spy:
        spy.setattr(wgpack.Tensor, "numpy", lambda t: sizes.append(t.size) or read(t))
        state = session.new_state(given={"keys": gpu.tensor(keys)})
    assert sizes == [1]
    assert state.tensors["keys"].dtype == "f2"
    (y,) = session.run(None, {"x": x}, state=state)
    np.testing.assert_allclose(y, x @ keys, 0, 0.02)
    keys[3, 1] = -65520
    with pytest.raises(wgpack.Error, match="the input 'keys' does not fit f16"):
        session.new_state(given={"keys": gpu.tensor(keys)})


def test_a_run_that_faults_adds_nothing(gpu, tmp_path):
    lines = """
        rows = Gather(table, i)
        y_present_x = Concat<axis = 0>(past_x, rows)
        y = ReduceSum(y_present_x)
    """
    model = model_of(
        "int64[s] i, float[p] past_x", lines, table=np.arange(3, dtype="f4")
    )
    state = (session := session_of(gpu, model, tmp_path)).new_state(5)
    assert session.run(None, {"i": [1, 2]}, state=state) == [3]
    with pytest.raises(wgpack.Error, match="index 3 is out of range"):
        session.run(None, {"i": [2, 3]}, state=state)
    assert (session.run(None, {"i": [1]}, state=state), state.length) == ([4], 3)


def test_a_mask_that_shows_only_keys_that_causality_hides(gpu, tmp_path):
    """A query of left padding then weighs all the keys before it alike."""
    line = (
        "y, y_present_k, y_present_v = com.microsoft.MultiHeadAttention"
        '<num_heads = 2, unidirectional = 1>(x, x, x, "", "", bias, past_k, past_v)'
    )
    model = model_of(f"float[b,s,16] x, float[1,1,s,t] bias, {CACHE}", [line])

    def feed_of(length, tokens):
        bias = np.zeros((1, 1, tokens, length + tokens), "f4")
        bias[..., :5] = -1e30
        return {"x": normal(2, tokens, 16), "bias": bias}

    session = session_of(gpu, model, tmp_path)
    follow(session, model, session.new_state(9, 2), past_of(0), [2, 5, 1], feed_of)


def test_mistakes_in_a_run(gpu, session):
    state, feed = session.new_state(4, batch=2, given=past_of(2)), padded_feed(2, 1)
    other = wgpack.Session(session._library._bundle, runtime=gpu).new_state(4)
    for given, more, message in [
        (None, {}, "baked with state"),
        (other, {}, "this session's new_state"),
        (state, padded_feed(2, 3), "holds 2, so 3 more would pass its capacity of 4"),
        (state, padded_feed(1, 1), "'mask' must cover the state's 2 and 1 more"),
        (state, padded_feed(2, 1, 3), "b is 2 in 'past_k'"),
        (state, past_of(2), "the state holds 'past_k'"),
    ]:
        with pytest.raises(wgpack.Error, match=message):
            session.run(None, feed | more, state=given)
    assert state.length == 2
    for keywords, message in [
        ({}, "needs a capacity"),
        ({"capacity": 2.0}, "capacity must be an integer"),
        ({"capacity": 1, "given": past_of(2)}, "holds 2, but the capacity is 1"),
        ({"capacity": 4, "given": {"past_k": normal(1, 2, 3, 8)}}, "equally long"),
        ({"capacity": 4, "given": {"past": 1}}, "no input 'past'"),
    ]:
        with pytest.raises(wgpack.Error, match=message):
            session.new_state(**keywords)


@pytest.mark.parametrize(
    ("last", "state", "message"),
    [
        ("y = Neg(x)", {"pass_*": "y_*"}, "no input 'pass_\\*'"),
        ("y = Neg(x)", {"past_*": "next_*"}, "no output 'next_x'"),
        ("y = Neg(x)", {"past_*": "y"}, "as many"),
        ("y = Neg(y_present_x)", STATE, "the output 'y' grows with the state"),
        ("", STATE, "leaves no output"),
        ("y, at = TopK<axis = 0>(y_present_x, one)", STATE, "with state, topk cannot"),
        ("y = Slice(y_present_x, back, far)", {"past_x": "y"}, "never cut"),
    ],
)
def test_mistakes_in_a_build(tmp_path, last, state, message):
    lines = ["one = [1]", "back = [-4]", "far = [9999]"]
    lines += ["y_present_x = Concat<axis = 0>(past_x, x)", *[last] * bool(last)]
    model = model_of("float[s] x, float[p] past_x", lines)
    with pytest.raises(wgpack_aot.BuildError, match=message):
        bake_model(model, tmp_path, state=state)


def test_a_build_suggests_it(tmp_path):
    model = model_of("float[s] x, float[p] past_x", "y = Concat<axis = 0>(past_x, x)")
    model.graph.output[0].name = model.graph.node[0].output[0] = "present_x"
    bundle = bake_model(model, tmp_path)
    report = wgpack_aot.build(tmp_path / "model.onnx", bundle)
    assert "--state 'past*=present*'" in str(report)
