import numpy as np
import pytest

import wgpack
from gpu.kernels.cases import usable_keys
from platforms import f16_case, needs
from wgpack.testing import check_kernel

TENSORS = ("q", "k", "v", "key_cache", "value_cache")


def attention(q, k, v, key_cache, value_cache, past, scale=None, window=None):
    (rows, tokens, heads, size), out = q.shape, np.zeros(q.shape)
    for batch, start in enumerate(np.broadcast_to(past, rows).tolist()):
        if start + tokens > key_cache.shape[2]:
            continue
        key_cache[batch, :, start : start + tokens] = k[batch].transpose(1, 0, 2)
        value_cache[batch, :, start : start + tokens] = v[batch].transpose(1, 0, 2)
        for token, head in np.ndindex((tokens, heads) if size else (0, 0)):
            end = start + token + 1
            first = max(end - (window or end), 0)
            seen = batch, head * k.shape[2] // heads, slice(first, end)
            scores = key_cache[seen].astype("f8") @ q[batch, token, head].astype("f8")
            scores *= size**-0.5 if scale is None else scale
            shares = np.exp(scores - scores.max())
            out[batch, token, head] = shares @ value_cache[seen] / shares.sum()
    return {"out": out, "key_cache": key_cache, "value_cache": value_cache}


def case(tokens, heads, kv, size, past, *, batch=1, spare=3, dtype="f4", **options):
    """Make a call. Slots that are not yet in use hold NaN, which must not spread."""
    rng = np.random.default_rng([tokens, heads, size, past])

    def random(*shape):
        return rng.normal(size=(batch, *shape, size)).astype(dtype)

    caches = [random(kv, max(past + tokens + spare, 0)) for _ in range(2)]
    for cache in caches:
        cache[:, :, past:] = np.nan
    new = random(tokens, heads), random(tokens, kv), random(tokens, kv)
    return dict(zip(TENSORS, (*new, *caches), strict=True), past=past, **options)


def on_gpu(given, past=None):
    return given | {"past": np.array([given["past"] if past is None else past], "u4")}


def check(cases, **options):
    return check_kernel("attention", attention, cases, complete=False, **options)


@pytest.mark.parametrize("dtype", ["f4", f16_case("f2")])
def test_every_variant(gpu, dtype):
    cases = [
        on_gpu(case(1, heads, kv, size, past, batch=2, dtype=dtype))
        for size, long in [(64, 140), (128, 70), (256, 300)]
        for heads, kv, past in [(2, 2, long), (6, 2, long), (301, 1, 9)]
    ]
    cases.append(on_gpu(case(1, 301, 1, 64, 150, batch=2, dtype=dtype)))
    cases += [
        on_gpu(case(23, 6, 2, size, 20, batch=2, dtype=dtype))
        for size in (24, 64, 72, 100, 128, 160, 256, 5, 67, 130)
    ]
    cases += [on_gpu(case(2, 2, 2, 8, 40, batch=2, dtype=dtype))]
    reached = check(cases, devices=["normal"])
    usable = usable_keys(gpu, "attention", "attend_tiles", dtype=dtype)
    # Only sdpa takes a mask.
    assert reached >= {key for key in usable if "ADDED=f16" not in key}
    many_keys = on_gpu(case(23, 6, 2, 24, 260, batch=2, dtype=dtype))
    check([cases[0], cases[9], many_keys, cases[-1]], devices=["tiny", "baseline"])


@pytest.mark.parametrize("dtype", ["f4", f16_case("f2")])
def test_windows(dtype):
    cases = [
        case(tokens, 3, 1, 8, past, window=window, dtype=dtype)
        for tokens, past in [(1, 0), (1, 300), (70, 0), (5, 400)]
        for window in (1, 33, 290, 2**40)
    ]
    check([*cases, *map(on_gpu, cases[1::4])], devices=["normal"])


@pytest.mark.parametrize("tokens", [1, 2, 40])
def test_each_batch_row_has_its_own_past(tokens):
    given = case(tokens, 2, 1, 8, 70, batch=4, spare=0)
    # The last row has no room, and is left alone.
    given["past"] = np.array([70, 0, 33, 71], "u4")
    for row, past in enumerate(given["past"]):
        given["key_cache"][row, :, past:] = given["value_cache"][row, :, past:] = np.nan
    check([given, given | {"window": 20}], devices=["normal"])


def test_rows_with_one_and_three_tokens_cached(gpu, ops):
    q, v = gpu.zeros((2, 1, 1, 4)), gpu.tensor(np.ones((2, 1, 1, 4), "f4"))
    caches = gpu.zeros((2, 1, 8, 4)), gpu.zeros((2, 1, 8, 4))
    out = ops.attention(q, q, v, *caches, past=gpu.tensor([1, 3], "u32"))
    np.testing.assert_allclose(out.numpy()[:, 0, 0, 0], [0.5, 0.25], rtol=1e-6)


@pytest.mark.parametrize(
    ("past", "shown"),
    [
        (np.zeros(3, "u4"), "a tensor of u32 [3]"),
        (np.zeros(2, "i4"), "a tensor of i32 [2]"),
        (0.5, "0.5"),
    ],
)
def test_a_past_that_is_not_one_for_each_row(gpu, ops, past, shown):
    q, caches = gpu.zeros((2, 1, 1, 4)), [gpu.zeros((2, 1, 8, 4)) for _ in "kv"]
    with pytest.raises(wgpack.Error) as caught:
        ops.attention(
            q, q, q, *caches, past=gpu.tensor(past) if np.ndim(past) else past
        )
    assert str(caught.value) == (
        "attention: past must be an integer or a u32 tensor of one element or of 2, "
        f"but got {shown}"
    )


def test_lengths_across_tile_borders():
    cases = [
        case(1, 3, 1, 8, past, spare=spare)
        for past in (0, 1, 3, 4, 31, 32, 33, 63, 64, 127, 128, 511, 512)
        for spare in (0, 40)
    ]
    cases += [
        case(tokens, heads, 1, 8, past, spare=0)
        for tokens, heads in [(2, 1), (32, 2), (33, 2), (64, 1), (65, 1), (43, 3)]
        for past in (0, 31)
    ]
    check(cases, devices=["normal"])


def test_long_caches_take_several_tiles_a_workgroup():
    cases = [on_gpu(case(1, 3, 1, 8, 4500)), case(1, 3, 1, 4, 200, batch=350)]
    check(cases, devices=["normal"], every_variant=False)


def test_head_sizes():
    sizes = [1, 3, 4, 20, 68, 96, 130, 256, 260]
    cases = [case(tokens, 4, 2, size, 34) for size in sizes for tokens in (1, 5)]
    check(cases, devices=["normal"], every_variant=False)


@needs("shader-f16")
def test_a_token_of_f16_whose_heads_are_not_whole_loads():
    cases = [case(1, 4, 2, size, 34, dtype="f2") for size in (20, 72)]
    keys = check(cases, devices=["normal"], every_variant=False)
    assert {key.partition("[")[0] for key in keys} >= {"attend_few", "attention_split"}


def test_scale():
    scales = [0.0, -0.7, 1]
    cases = [case(1, 3, 1, 8, 40, scale=scale) for scale in scales]
    check(cases, devices=["normal"])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", ["f4", f16_case("f2")])
def test_scores_far_beyond_exp_and_f16(sign, dtype):
    given = case(1, 3, 1, 8, 70, dtype=dtype, scale=1.0)
    # Whole numbers, so that the scores are exact: near 262,144 or its negative.
    for name in ("q", "k", "key_cache"):
        given[name] = np.rint(given[name])
        given[name][..., 0] = 512 * (sign if name == "q" else 1)
    check([given], devices=["normal"])


@needs("shader-f16")
def test_values_whose_sum_overflows_f16():
    given = case(1, 3, 1, 8, 70, dtype="f2", scale=0.0)
    given["v"][:] = given["value_cache"][:, :, :70] = 60000
    check([given], devices=["normal"])


def test_tokens_that_do_not_fit_leave_zeros_and_the_caches_alone():
    cases = [
        on_gpu(case(1, 3, 1, 8, 40, spare=-1)),
        on_gpu(case(1, 3, 1, 8, 40), past=2**32 - 1),
        on_gpu(case(5, 3, 1, 8, 40, spare=-1)),
        on_gpu(case(5, 3, 1, 8, 0, spare=-2)),
        on_gpu(case(1, 3, 1, 8, 0, spare=-1)),
    ]
    check(cases)


def test_empty_tensors():
    cases = [
        case(0, 3, 1, 8, 4),
        case(2, 3, 1, 8, 4, batch=0),
        case(2, 3, 1, 0, 4),
        case(2, 0, 0, 8, 4),
        case(1, 0, 2, 8, 4),  # no queries, but there is still something to append
    ]
    check([*cases, *map(on_gpu, cases)], devices=["normal"])


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_one_capture_serves_a_growing_cache(gpu, indirect):
    gpu = wgpack.Runtime(gpu.device, indirect=indirect)
    given = case(1, 3, 1, 8, 30, spare=4)
    tensors = [gpu.tensor(given[name]) for name in TENSORS]
    past = gpu.zeros(1, "u32")
    with gpu.capture() as step:
        out = gpu.load().attention(*tensors, past=past)
    for length in range(30, 37):
        past.write([length])
        step.replay()
        wanted = attention(**given | {"past": length})["out"]
        np.testing.assert_allclose(out.numpy(), wanted, atol=1e-5)
    np.testing.assert_array_equal(tensors[3].numpy(), given["key_cache"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"q": (2, 4, 8)},
            "q must be [batch, tokens, heads, head size], but has shape (2, 4, 8)",
        ),
        (
            {"k": (1, 3, 2, 8)},
            "k must be [1, 2, key heads, 8] to match q, but has shape (1, 3, 2, 8)",
        ),
        (
            {"k": (8,)},
            "k must be [1, 2, key heads, 8] to match q, but has shape (8,)",
        ),
        (
            {"v": (1, 2, 2, 4)},
            "v must have the shape of k, (1, 2, 2, 8), but has (1, 2, 2, 4)",
        ),
        ({"q": (1, 2, 3, 8)}, "q's 3 heads must be a multiple of k's 2"),
        (
            {"key_cache": (1, 9, 2, 8)},
            "key_cache must be [1, 2, capacity, 8] to match k, but has shape "
            "(1, 9, 2, 8)",
        ),
        (
            {"value_cache": (1, 2, 8, 8)},
            "value_cache must have the shape of key_cache, (1, 2, 9, 8), but has "
            "(1, 2, 8, 8)",
        ),
        (
            {"key_cache": (1, 2, 1, 8), "value_cache": (1, 2, 1, 8)},
            "k has 2 tokens, but key_cache holds only 1",
        ),
        ({"past": 8}, "past must be from 0 to 7, but got 8"),
        ({"window": 0}, "window must be 1 or more, but got 0"),
    ],
)
def test_bad_input(gpu, ops, change, message):
    shapes = [(1, 2, 4, 8), (1, 2, 2, 8), (1, 2, 2, 8), (1, 2, 9, 8), (1, 2, 9, 8)]
    given = dict(zip(TENSORS, shapes, strict=True), past=0) | change
    with pytest.raises(wgpack.Error) as caught:
        ops.attention(**given | {name: gpu.zeros(given[name]) for name in TENSORS})
    assert str(caught.value) == f"attention: {message}"
