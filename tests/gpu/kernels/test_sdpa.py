import numpy as np
import pytest

import wgpack
from backends import only_on
from gpu.kernels.cases import published, usable_keys
from platforms import f16_case
from wgpack.testing import check_kernel

TYPE_CASES = ["f4", f16_case("f2")]


def sdpa(q, k, v, mask=None, lengths=None, causal=False, scale=None):
    (batch, tokens, heads, size), count = q.shape, k.shape[1]
    if not q.size or not count:
        return np.zeros(q.shape)
    lengths = np.full(batch, count) if lengths is None else lengths
    present = np.arange(count) < lengths[:, None]
    k, v = (
        np.where(present[..., None, None], x, 0).repeat(heads // x.shape[2], 2)
        for x in (k.astype("f8"), v.astype("f8"))
    )
    scores = np.einsum("bshd,blhd->bhsl", q.astype("f8"), k)
    scores *= size**-0.5 if scale is None else scale
    shown = present[:, None, None] & np.tri(tokens, count, 0 if causal else count, bool)
    if mask is not None and mask.dtype == "u4":
        shown = shown & (mask != 0)
    elif mask is not None:
        # In f32, where a large mask takes a score's last digits.
        scores = (scores.astype("f4") + mask).astype("f8")
    scores = np.where(shown, scores, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return np.einsum("bhsl,blhd->bshd", weights, v)


def case(tokens, count, heads, kv, size, dtype="f4", batch=2, **options):
    rng = np.random.default_rng([tokens, count, heads, size])
    shapes = {"q": (tokens, heads), "k": (count, kv), "v": (count, kv)}
    return options | {
        name: rng.normal(size=(batch, *shape, size)).astype(dtype)
        for name, shape in shapes.items()
    }


def check(cases, **options):
    options = {"complete": False, "devices": ["normal"]} | options
    return check_kernel("sdpa", sdpa, cases, **options)


@pytest.mark.parametrize("dtype", TYPE_CASES)
def test_one_query_and_many_keys(gpu, dtype):
    cases = [
        case(1, count, heads, 2, size, dtype, mask=mask)
        for count, size in [(1500, 64), (70, 88), (70, 256)]
        for heads in (2, 6)
        for mask in (None, np.linspace(-2, 2, count, dtype=dtype))
    ]
    # With so many heads, a workgroup serves four.
    cases += [
        case(1, 20, 602, 2, size, dtype, mask=mask)
        for size in (8, 68, 132)
        for mask in (None, np.linspace(-2, 2, 20, dtype=dtype))
    ]
    reached = check(cases, every_variant=False)
    assert reached >= usable_keys(gpu, "attend_few[", dtype=dtype)


@pytest.mark.parametrize("dtype", TYPE_CASES)
def test_head_sizes_and_tile_borders(dtype):
    cases = [
        case(tokens, count, 4, 2, size, dtype, causal=causal)
        for tokens, count, size in [(33, 65, 88), (40, 9, 256), (9, 300, 8), (3, 5, 7)]
        for causal in (False, True)
    ]
    check(cases, every_variant=False)


@only_on("dawn")
def test_matrix_units_at_each_head_size_with_scores_that_rise(gpu):
    """A head may end inside an octet, and two subgroups may share a large one."""
    if not (keys := usable_keys(gpu, "attend_tiles.units")):
        pytest.skip("the adapter has no matrix units")
    sizes = [44, 56] + [72, 100, 104, 136, 200] * any(".units[" in key for key in keys)
    for size in sizes:
        given = case(50, 270, 2, 1, size, "f2", batch=1)
        given["k"] *= np.linspace(0, 6, 270, dtype="f2")[:, None, None]
        reached = check([given], every_variant=False)
        assert reached & keys, size


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize(("tokens", "count"), [(2, 70), (37, 45), (9, 270)])
def test_masks_and_lengths(tokens, count, dtype):
    rng = np.random.default_rng(tokens)
    given = case(tokens, count, 4, 2, 8, dtype)
    cases = []
    for shape in [
        (),
        (count,),
        (2, 1, 1, count),
        (4, tokens, 1),
        (2, 4, tokens, count),
    ]:
        keep = np.asarray(rng.integers(0, 3, shape), "u4")
        added = np.where(keep, rng.normal(size=shape), -np.inf).astype(dtype)
        cases += [given | {"mask": keep}, given | {"mask": added, "causal": True}]
    for lengths, kind in [([1, 34], "u4"), ([0, 2**32 - 1], "u4"), ([-1, 40], "i4")]:
        padded = given | {name: given[name].copy() for name in "kv"}
        for row, length in enumerate(np.maximum(lengths, 0)):
            padded["k"][row, length:] = padded["v"][row, length:] = np.nan
        cases.append(padded | {"lengths": np.array(lengths, kind), "mask": keep})
    check(cases)


@pytest.mark.parametrize("dtype", [f16_case("f2")])
def test_an_f16_mask_at_each_head_size(gpu, dtype):
    mask = np.random.default_rng(0).normal(size=(9, 40)).astype(dtype)
    cases = [case(9, 40, 2, 2, size, dtype, mask=mask) for size in (8, 64, 128, 256)]
    tiled = usable_keys(gpu, "attend_tiles")
    assert check(cases) >= {key for key in tiled if "ADDED=f16" in key}


def lowest_mask(count, dtype):
    """Rows that hide every key, the first ones, the last ones, and every other one."""
    key = np.arange(count)
    hidden = np.array([key >= 0, key < count - 9, key >= 3, key % 2 == 0])
    return np.where(hidden, np.finfo(dtype).min, 0).astype(dtype)[:, None, None]


@pytest.mark.parametrize("types", ["f4 f4", f16_case("f2 f2"), f16_case("f2 f4")])
def test_a_mask_of_the_lowest_float_still_leaves_weights(types):
    """Exported models mask with it. In f32 a row of nothing else is a plain mean."""
    dtype, of_mask = types.split()
    cases = [
        case(tokens, count, 2, 2, 8, dtype, 4, mask=lowest_mask(count, of_mask))
        for tokens in (1, 9)
        for count in (70, 600)
    ]
    check(cases)


@pytest.fixture(scope="module")
def attend_bundle(tmp_path_factory):
    return published(tmp_path_factory.mktemp("attend"), "attend")


def laid_out(tokens, heads, size, dtype, **options):
    """q is columns of wider rows, and k lies by head. v is both, and broadcast."""
    rng, count = np.random.default_rng(0), tokens + 3
    q, k, v = (
        rng.normal(size=shape).astype(dtype)
        for shape in [
            (4, tokens, 2 * heads + 1, size),
            (4, heads, count, size),
            (heads, count, 2, size),
        ]
    )
    row = (2 * heads + 1) * size
    keys, head = (4, count, heads, size), count * size
    return options | {
        "q": q,
        "keys": k,
        "values": v,
        "q_layout": (4, tokens, 2 * heads, size, size, tokens * row, row, size),
        "key_layout": (*keys, 0, heads * head, size, head),
        "value_layout": (*keys, size, 0, 2 * size, 2 * head),
        "cached": False,
        "scale": 0.3,
    }


@pytest.mark.parametrize("dtype", TYPE_CASES)
def test_operands_with_layouts(attend_bundle, dtype):
    def reference(q, keys, values, scale, causal, added=None, **layouts):
        v = values[None, :, :, 1].repeat(4, 0).swapaxes(1, 2)
        return sdpa(q[:, :, 1:], keys.swapaxes(1, 2), v, added, None, causal, scale)

    cases = [
        laid_out(1, 3, 8, dtype, causal=0),
        laid_out(37, 3, 32, dtype, causal=0, added=lowest_mask(40, "f4")),
        laid_out(9, 2, 7, dtype, causal=1),
        laid_out(260, 1, 8, dtype, causal=0),
        laid_out(0, 2, 8, dtype, causal=0),
    ]
    options = {"complete": False, "devices": ["normal"], "bundle": attend_bundle}
    check_kernel("attend", reference, cases, **options)


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("slope", [0.05, 0.5, -0.5])
def test_scores_that_keep_rising_or_falling(slope, dtype):
    given = case(20, 200, 2, 2, 64, dtype)
    given["mask"] = (slope * np.arange(-200, 0)).astype(dtype)
    check([given], atol=3e-5 if dtype == "f4" else None)


def test_empty_tensors():
    shapes = [(0, 5, 2, 2, 8), (3, 0, 2, 2, 8), (9, 0, 2, 2, 8), (3, 5, 0, 0, 8)]
    check([*(case(*shape) for shape in shapes), case(3, 5, 2, 2, 0)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"q": np.zeros((3, 4, 8), "f4")},
            "q must be [batch, tokens, heads, head size], but has shape (3, 4, 8)",
        ),
        (
            {"k": np.zeros((2, 5, 2, 4), "f4")},
            "k must be [2, keys, key heads, 8] to match q, but has shape (2, 5, 2, 4)",
        ),
        (
            {"v": np.zeros((2, 4, 2, 8), "f4")},
            "v must have the shape of k, (2, 5, 2, 8), but has (2, 4, 2, 8)",
        ),
        (
            {"q": np.zeros((2, 3, 3, 8), "f4")},
            "q's 3 heads must be a multiple of k's 2",
        ),
        (
            {"mask": np.zeros((2, 5), "u4")},
            "mask must broadcast to [batch, heads, tokens, keys], which is "
            "(2, 4, 3, 5), but has shape (2, 5)",
        ),
        (
            {"mask": np.zeros(5, "i4")},
            "mask must be u32, f32 or of q's type, but got i32 for a q of f32",
        ),
        (
            {"lengths": np.zeros(3, "u4")},
            "lengths must have shape (2,), but has shape (3,)",
        ),
        ({"lengths": np.zeros(2, "f4")}, "lengths must be u32 or i32, but got f32"),
    ],
)
def test_bad_input(gpu, ops, change, message):
    given = case(3, 5, 4, 2, 8) | change
    with pytest.raises(wgpack.Error) as caught:
        ops.sdpa(**{name: gpu.tensor(value) for name, value in given.items()})
    assert str(caught.value) == f"sdpa: {message}"
