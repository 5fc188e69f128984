"""Operators other than attention, along an axis of state that grows."""

import pytest

import wgpack
from onnx_models import model_of
from state_support import (
    SIZES,
    follow,
    normal,
    padded_feed,
    session_of,
    spoil,
)

ACROSS = model_of(
    "float[b,s,3] x, int64[b,t] mask, float[b,2,p,8] past_k, float[b,p,3] past_x",
    filter(
        str.strip,
        f"""{SIZES}
        y_present_x = Concat<axis = 1>(past_x, x)
        wide_shape = [0, 2, -1, 8]
        wide_rows = MatMul(x, w)
        wide = Reshape(wide_rows, wide_shape)
        longer = Concat<axis = 2>(wide, past_k)
        y_present_k = Neg(longer)
        third = [2]
        y_k = ReduceSum(y_present_k, third)
        y_mean = ReduceMean(y_present_x, second)
        y_max = ReduceMax(y_present_x, second)
        y_before = ReduceSum(past_x, second)
        y_place = ArgMin<axis = 1>(y_present_x)
        soft = Softmax<axis = 1>(y_present_x)
        soft_t = Transpose<perm = [0, 2, 1]>(soft)
        y_product = MatMul(soft_t, y_present_x)
        last = -1
        y_last = Gather<axis = 1>(y_present_x, last)
        counted = CumSum(mask, one)
        back = Neg(s)
        start = Unsqueeze(back, first)
        end = [9223372036854775807]
        y_places = Slice(counted, start, end, second)
        from = Unsqueeze(p, first)
        to = Unsqueeze(total, first)
        y_rows = Slice(table, from, to)
        picked = Gather(table, keys)
        y_picked = ReduceMin(picked, first)
        all = [-1]
        flat = Reshape(y_present_x, all)
        three = 3
        middle = Mul(total, three)
        again = Add(middle, last)
        y_flat = Gather(flat, again)
        half = Div(total, two)
        odd = Mod(total, two)
        number = Add(half, odd)
        real = Cast<to = 1>(number)
        y_number = Mul(x, real)
        pads = [0, 1, 0, 0, 2, 0]
        fill = 7.0
        padded = Pad(y_present_x, pads, fill)
        tail = [-3]
        y_padded = Slice(padded, tail, end, second)
        reverse = [-1]
        far = [-9223372036854775807]
        flipped = Slice(y_present_x, reverse, far, second, reverse)
        y_flipped = Gather<axis = 1>(flipped, zero)
        column = Unsqueeze(keys, second)
        doubled = Add(picked, picked)
        written = ScatterND(picked, column, doubled)
        y_written = ReduceSum(written, first)
        root = Sqrt(real)
        y_scaled = Div(x, root)
        rooted = Pad(y_present_x, pads, root)
        y_rooted = ReduceSum(rooted, second)
        old = Range(zero, p, one)
        chosen = Mul(old, old)
        wrapped = Mod(chosen, total)
        below = Min(wrapped, old)
        some = Gather<axis = 1>(past_x, below)
        y_some = ReduceSum(some, second)
        is_long = Greater(total, two)
        one_if_long = Cast<to = 7>(is_long)
        row = Range(zero, one_if_long, one)
        rows = Gather(table, row)
        y_if_long = ReduceSum(rows, first)
        """.splitlines(),
    ),
    w=(3, 16),
    table=(10, 4),
)


def test_other_operators_on_what_grows(gpu, tmp_path):
    def feed_of(length, tokens):
        return padded_feed(length, tokens) | {"x": normal(2, tokens, 3)}

    session = session_of(gpu, ACROSS, tmp_path)
    state = session.new_state(capacity=10, batch=2)
    spoil(state)
    past = {"past_k": normal(2, 2, 0, 8), "past_x": normal(2, 0, 3)}
    follow(session, ACROSS, state, past, [1, 2, 1, 3, 3], feed_of)
    with pytest.raises(wgpack.Error, match="at the state's capacity"):
        session.run(None, feed_of(0, 1), state=session.new_state(capacity=11, batch=2))


def test_an_input_that_is_joined_to_a_cache_keeps_its_own_length(gpu, tmp_path):
    lines = """
        y_present_x = Concat<axis = 0>(past_x, x)
        joined = Concat<axis = 0>(prefix, y_present_x)
        y = ReduceSum(joined)
    """
    model = model_of("float[s] x, float[n] prefix, float[p] past_x", lines)
    session = session_of(gpu, model, tmp_path)
    state = session.new_state(3, given={"prefix": [1, 2, 4]})
    sums = [session.run(None, {"x": [10]}, state=state) for _ in range(2)]
    assert sums == [[17], [27]]


def test_an_index_past_the_length_is_a_fault(gpu, tmp_path):
    lines = """
        y_present_x = Concat<axis = 0>(past_x, x)
        written = ScatterND(y_present_x, i, x)
        y = ReduceSum(written)
    """
    model = model_of("float[s] x, int64[s,1] i, float[p] past_x", lines)
    session = session_of(gpu, model, tmp_path)
    state = session.new_state(5, given={"past_x": [1, 2]})
    for index in 3, 5, -4:
        with pytest.raises(wgpack.Error, match=f"index {index} .* a size of 3"):
            session.run(None, {"x": [10], "i": [[index]]}, state=state)
    assert session.run(None, {"x": [10], "i": [[-3]]}, state=state) == [22]


@pytest.mark.parametrize(
    ("lines", "capacity", "message"),
    [
        ("at = Slice(table, length, far)", 4, "no tensor may shrink"),
        ("at = Mul(length, length)", 2**16, "must fit 32 bits"),
    ],
)
def test_sizes_that_a_full_cache_cannot_stand_for(
    gpu, tmp_path, lines, capacity, message
):
    lines = ["y_present_x = Concat<axis = 0>(past_x, x)", "far = [99]", lines]
    lines[1:1] = ["length = Shape(y_present_x)"]
    lines += ["real = Cast<to = 1>(at)", "y = ReduceSum(real)"]
    model = model_of("float[s] x, float[p] past_x", lines, table=(9,))
    session = session_of(gpu, model, tmp_path)
    with pytest.raises(wgpack.Error, match=message):
        session.run(None, {"x": [1]}, state=session.new_state(capacity))
