"""Attention with a past, and rotations, against ONNX Runtime's CPU provider."""

import numpy as np
import pytest

import wgpack
import wgpack_aot
from onnx_models import bake_model, feeds_of, model_of, reference_of, shaders_of
from platforms import f16_case

MS = "com.microsoft."
GQA = f"{MS}GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
ANGLES = np.arange(24)[:, None] * 0.7 ** np.arange(16)
TABLES = {
    f"{name}{pairs}": getattr(np, name)(ANGLES[:, :pairs]).astype("f4")
    for name in ("cos", "sin")
    for pairs in (8, 16)
}
PAST = "float[b, 2, p, d] pk, float[b, 2, p, d] pv, int32[b] last, int32 total"


@pytest.fixture
def both(gpu, tmp_path):
    """Return a function that checks every output for a feed, and returns ours."""

    def make(model, atol=2e-5, **options):
        session = wgpack.Session(bake_model(model, tmp_path, **options), runtime=gpu)
        theirs = reference_of(model)

        def check(feed):
            found, wanted = session.run(None, feed), theirs.run(None, feed)
            for output, a, b in zip(model.graph.output, found, wanted, strict=True):
                assert (a.shape, a.dtype) == (b.shape, b.dtype), output.name
                np.testing.assert_allclose(a, b, 1e-4, atol, err_msg=output.name)
            return found

        check.session = session
        return check

    return make


def step(model, past, tokens, lengths, **sizes):
    feed = feeds_of(model, b=len(lengths), p=past, s=tokens, t=past + tokens, **sizes)
    lasts, total = np.array(lengths, "i4") - 1, np.array(past + tokens, "i4")
    return feed | {"last": lasts, "total": total}


def test_group_query_attention(both):
    rest = "pk, pv, last, total"
    lines = [
        f'y, yk, yv = {GQA}, do_rotary = 1>(x, "", "", {rest}, cos16, sin16)',
        "q, k, v = Split<axis = 2>(x, parts)",
        "parts = [128, 64, 64]",
        f"y1, yk1, yv1 = {GQA}, do_rotary = 1, rotary_interleaved = 1, scale = 0.1,"
        f" local_window_size = 3>(q, k, v, {rest}, cos8, sin8, places, bias)",
        f"y2, yk2, yv2 = {GQA}, softcap = 1.5>(q, k, v, {rest})",
        # With both, ONNX Runtime gives padding's queries other keys than with one.
        f"near, yk3, yv3 = {GQA}, softcap = 1.5, local_window_size = 2>"
        f"(q, k, v, {rest})",
        "y3 = Mul(near, is_real)",
    ]
    inputs = f"float[b, s, 256] x, {PAST}, int64[b, s] places, float[b, 1, s, t] bias"
    inputs += ", float[b, s, 1] is_real"
    model = model_of(inputs, lines, **TABLES)
    check = both(model)
    full = [(0, 5, [5, 5]), (4, 3, [7]), (6, 1, [7, 7])]
    padded = [(0, 5, [5, 3]), (4, 3, [5]), (6, 1, [3, 7, 1])]
    for past, tokens, lengths in full + padded:
        feed = step(model, past, tokens, lengths, d=32)
        places = np.random.default_rng(past).integers(0, 16, feed["places"].shape)
        is_real = np.arange(tokens)[:, None] < np.reshape(lengths, (-1, 1, 1))
        check(feed | {"places": places, "is_real": is_real.astype("f4")})


@pytest.mark.parametrize("f16", [False, f16_case(True)])
def test_group_query_attention_with_state(gpu, tmp_path, f16):
    """As onnxruntime-genai's builder writes it, with a head size that is left free."""
    lines = """
        one = [1]
        count = ReduceSum<keepdims = 0>(mask, one)
        before = Sub(count, one)
        last = Cast<to = 6>(before)
        shape = Shape(mask)
        second = 1
        length = Gather(shape, second)
        total = Cast<to = 6>(length)
        qkv = MatMul(x, w)
    """
    lines += f"""y, yk, yv = {GQA}, do_rotary = 1, local_window_size = 4>"""
    lines += '(qkv, "", "", pk, pv, last, total, cos8, sin8)'
    inputs = "float[b, s, 8] x, int64[b, t] mask, " + PAST.partition(", int32")[0]
    model = model_of(inputs, lines, w=(8, 128), **TABLES)
    bundle = bake_model(model, tmp_path, state={"p*": "y*"}, f16=f16)
    session, theirs = wgpack.Session(bundle, runtime=gpu), reference_of(model)
    state, past = session.new_state(8, batch=2), [np.zeros((2, 2, 0, 16), "f4")] * 2
    for turn, tokens in enumerate([5, 1, 1, 1]):
        x = np.random.default_rng(turn).normal(size=(2, tokens, 8)).astype("f4")
        mask = np.ones((2, state.length + tokens), "i8")
        with pytest.raises(wgpack.Error, match="with no padding"):
            session.run(None, {"x": x, "mask": mask * [[1], [0]]}, state=state)
        feed = {"x": x, "mask": mask}
        wanted, *past = theirs.run(None, feed | {"pk": past[0], "pv": past[1]})
        (found,) = session.run(None, feed, state=state)
        np.testing.assert_allclose(found, wanted, atol=1e-2 if f16 else 2e-5)


def test_a_padded_prompt_with_no_past(both):
    rest = 'x, "", "", "", "", last, total, cos8, sin8'
    lines = [
        f"y{i}, yk{i}, yv{i} = {GQA}, do_rotary = 1, {more}>({rest})"
        for i, more in enumerate(["scale = 0.0", "local_window_size = 2"])
    ]
    model = model_of("float[b, s, 128] x, int32[b] last, int32 total", lines, **TABLES)
    both(model)(step(model, 0, 6, [6, 2, 5]))


def test_norms_of_q_and_k_come_before_the_rotation(gpu, tmp_path):
    """ONNX Runtime's CPU provider takes no gains, so it is given the norms as nodes."""
    inputs = f"float[b, s, 64] q, float[b, s, 32] k, float[b, s, 32] v, {PAST}"
    head = f"y, yk, yv = {GQA}, do_rotary = 1"
    rest = "v, pk, pv, last, total, cos8, sin8"
    lines = ["heads = [0, 0, -1, 16]", "flat = [0, 0, -1]"]
    for x in "qk":
        lines += [f"{x}1 = Reshape({x}, heads)"]
        lines += [f"{x}2 = RMSNormalization<epsilon = 0.1>({x}1, g{x})"]
        lines += [f"{x}3 = Reshape({x}2, flat)"]
    weights = {"gq": (16,), "gk": (16,), **TABLES}
    spelled = model_of(inputs, [*lines, f"{head}>(q3, k3, {rest})"], 23, **weights)
    absent = '"", ' * 5
    fused = f"{head}, qk_norm_epsilon = 0.1>(q, k, {rest}, {absent}gq, gk)"
    bundle = bake_model(model_of(inputs, [fused], **weights), tmp_path)
    feed = step(spelled, 3, 2, [5], d=16)
    found = wgpack.Session(bundle, runtime=gpu).run(None, feed)
    for ours, theirs in zip(found, reference_of(spelled).run(None, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_norms_of_merged_tokens_and_heads_are_one_dispatch(gpu, both):
    lines = ["qkv = MatMul(x, w)", "parts = [64, 32, 32]", "rows = [0, -1, 16]"]
    lines += ["q, k, v = Split<axis = 2>(qkv, parts)"]
    for x, width in ("q", 64), ("k", 32):
        lines += [f"{x}1 = Reshape({x}, rows)", f"flat_{x} = [0, -1, {width}]"]
        lines += [f"{x}2 = SimplifiedLayerNormalization({x}1, g{x})"]
        lines += [f"{x}3 = Reshape({x}2, flat_{x})"]
    lines += [f"y, yk, yv = {GQA}>(q3, k3, v, pk, pv, last, total)"]
    weights = {"w": (8, 128), "gq": (16,), "gk": (16,)}
    model = model_of(f"float[b, s, 8] x, {PAST}", lines, **weights)
    check, feed = both(model), step(model, 3, 2, [5], d=16)
    check(feed)
    shaders = shaders_of(gpu, check.session.kernel, feed)
    assert sum(count for name, count in shaders.items() if "rms_norm" in name) == 1


def test_lengths_that_do_not_fit_are_refused(both):
    lines = [f'y, yk, yv = {GQA}>(x, "", "", pk, pv, last, total)']
    model = model_of(f"float[b, s, 64] x, {PAST}", lines)
    check = both(model)
    good = step(model, 3, 1, [4, 4], d=8)
    for feed, problem in [
        (step(model, 3, 1, [4, 5], d=8), "seqlens_k"),
        (step(model, 3, 2, [1], d=8), "seqlens_k"),
        # As ONNX Runtime is told that the past's buffer has room to spare.
        (good | {"total": np.array(3, "i4")}, "total_sequence_length"),
        (step(model, 3, 1, [4], d=4), r"its past has the shape \(1, 2, 3, 4\)"),
    ]:
        with pytest.raises(wgpack.Error, match=problem):
            check.session.run(None, feed)
    check(good)


def test_what_group_query_attention_does_not_take(tmp_path):
    rest = 'x, "", "", pk, pv, last, total'
    lines = [f"y0 = {GQA}, smooth_softmax = 1>({rest})"]
    lines += [f'y1 = {GQA}>({rest}, "", "", "", "", sinks)']
    model = model_of(f"float[b, s, 64] x, {PAST}", lines, sinks=(4,))
    with pytest.raises(wgpack_aot.BuildError, match=r"(?s)smooth_softmax.*head_sink"):
        bake_model(model, tmp_path)


def test_rotary_embeddings(both):
    some = "num_heads = 2, rotary_embedding_dim = 16"
    lines = [
        f"y0 = {MS}RotaryEmbedding(x, places, cos8, sin8)",
        f"y1 = {MS}RotaryEmbedding<interleaved = 1, {some}>(x, first, cos8, sin8)",
        f"y2 = {MS}RotaryEmbedding(heads, first, cos16, sin16)",
        f"y3 = RotaryEmbedding<{some}>(x, cos8, sin8, places)",
        "c = Gather(cos16, places)",
        "s = Gather(sin16, places)",
        "y4 = RotaryEmbedding<interleaved = 1>(heads, c, s)",
    ]
    inputs = "float[b, s, 64] x, float[b, 3, s, 32] heads, int64[b, s] places"
    model = model_of(f"{inputs}, int64[1] first", lines, 23, **TABLES)
    check, places = both(model), np.array([[0, 5, 23], [7, 7, 2]])
    feed = feeds_of(model, b=2, s=3) | {"places": places, "first": np.array([9])}
    check(feed)
    for first, problem in (22, "index 24 is out of range"), (-2, "is negative"):
        with pytest.raises(wgpack.Error, match=problem):
            check.session.run(None, feed | {"first": np.array([first])})


def test_the_past_of_multi_head_attention(both):
    head = f"{MS}MultiHeadAttention<num_heads = 2"
    lowest = f"mask_filter_value = {np.finfo('f4').min:.9e}"
    lines = [
        f'y0, yk0, yv0 = {head}, unidirectional = 1>(q, k, v, bias, "", "", pk, pv)',
        f'y1, yk1, yv1 = {head}>(q, k, v, "", mask, added, pk, pv)',
        f"y2, yk2, yv2 = {head}, unidirectional = 1, {lowest}>"
        '(q, k, v, "", mask, "", pk, pv)',
        f"y3, yk3, yv3 = {head}>(q, k, v, bias)",
        f"y4, y_both = {MS}Attention<num_heads = 2, unidirectional = 1>"
        "(q, w, bias, mask, past)",
        f"y5, y_first = {MS}Attention<num_heads = 2>(q, w, bias)",
    ]
    inputs = ", ".join(f"float[b, s, 16] {name}" for name in "qkv")
    inputs += ", float[b, 2, p, 8] pk, float[b, 2, p, 8] pv, float[2, b, 2, p, 8] past"
    inputs += ", int32[b, t] mask, float[b, 2, s, t] added"
    model = model_of(inputs, lines, w=(16, 48), bias=(48,))
    check = both(model)
    for past, tokens in (0, 4), (5, 3), (6, 1):
        feed = feeds_of(model, b=2, p=past, s=tokens, t=past + tokens)
        feed["mask"][:, 0] = 1
        check(feed)


def test_causality_and_a_window_after_a_past_take_no_mask(gpu, tmp_path):
    node = "Attention<is_causal = 1, left_window_size = 2>"
    inputs = ", ".join(f"float[1, 2, s, 8] {name}" for name in "qkv")
    inputs += ", float[1, 2, p, 8] pk, float[1, 2, p, 8] pv"
    model = model_of(inputs, [f'y, yk, yv = {node}(q, k, v, "", pk, pv)'], 25)
    kernel, feed = (
        gpu.load(bake_model(model, tmp_path)).model,
        feeds_of(model, s=3, p=4),
    )
    q, k, v, pk, pv = feed.values()
    behind = np.arange(4, 7)[:, None] - np.arange(7)
    weights = np.exp(q @ np.concatenate([pk, k], 2).swapaxes(2, 3) / 8**0.5)
    weights *= (behind >= 0) & (behind <= 2)
    wanted = weights / weights.sum(3, keepdims=True) @ np.concatenate([pv, v], 2)
    found = kernel(*map(gpu.tensor, feed.values()))[0].numpy()
    np.testing.assert_allclose(found, wanted, atol=2e-5)
    assert not any("less" in name for name in shaders_of(gpu, kernel, feed))
