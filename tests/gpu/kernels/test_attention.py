import numpy as np
import pytest

import wgpack
from platforms import f16_case, needs
from wgpack.testing import check_kernel

TENSORS = ("q", "k", "v", "key_cache", "value_cache")


def attention(q, k, v, key_cache, value_cache, past, scale=None):
    past, (_, tokens, heads, size) = int(np.ravel(past)[0]), q.shape
    end, out = past + tokens, np.zeros(q.shape)
    if end <= key_cache.shape[2]:
        key_cache[:, :, past:end] = k.transpose(0, 2, 1, 3)
        value_cache[:, :, past:end] = v.transpose(0, 2, 1, 3)
        for batch, token, head in np.ndindex(q.shape[:3] if size else (0, 0, 0)):
            seen = batch, head * k.shape[2] // heads, slice(past + token + 1)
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
def test_every_variant(dtype):
    cases = [
        on_gpu(case(1, heads, kv, size, past, batch=2, dtype=dtype))
        for size, past in [(64, 70), (128, 37)]
        for heads, kv in [(2, 2), (6, 2), (7, 1)]
    ]
    cases += [
        on_gpu(case(23, 6, 2, size, 20, batch=2, dtype=dtype)) for size in (64, 128, 5)
    ]
    reached = check(cases)
    other = "T=f16" if dtype == "f4" else "T=f32"
    baked = wgpack.Bundle.open(None).keys()
    assert reached == {k for k in baked if k.startswith("attention") and other not in k}


def test_lengths_across_tile_borders():
    cases = [
        case(1, 3, 1, 8, past, spare=spare)
        for past in (0, 1, 31, 32, 33, 63, 64, 511, 512)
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
    sizes = [1, 3, 4, 20, 68, 96, 130, 256]
    cases = [case(tokens, 4, 2, size, 34) for size in sizes for tokens in (1, 5)]
    check(cases, devices=["normal"], every_variant=False)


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
    ],
)
def test_bad_input(gpu, ops, change, message):
    shapes = [(1, 2, 4, 8), (1, 2, 2, 8), (1, 2, 2, 8), (1, 2, 9, 8), (1, 2, 9, 8)]
    given = dict(zip(TENSORS, shapes, strict=True), past=0) | change
    with pytest.raises(wgpack.Error) as caught:
        ops.attention(*[gpu.zeros(given[name]) for name in TENSORS], past=given["past"])
    assert str(caught.value) == f"attention: {message}"
