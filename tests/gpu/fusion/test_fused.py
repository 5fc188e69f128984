"""What fuses, into how many dispatches, and that it gives what the eager calls give."""

import functools

import numpy as np
import pytest

import wgpack
from fused_functions import add_trace, comparer

MATRIX, ROW, COLUMN = ["rows", "n"], ["n"], ["rows", 1]
FILES = {
    "manifests/leaky.toml": """
        template = "leaky.wgsl.j2"
        threads = "y.size"
        axes.T = ["f32", "f16"]
        inputs.x.type = "T"
        outputs.y = { type = "T", shape = "x.shape" }
        uniforms.slope = { type = "f32", default = 0.25 }
        fusion = { formula = "keep_nan(x, uniforms.slope)", helpers = "leak.wgsl.j2" }
    """,
    # The name is that of a stock helper, which the same shader has.
    "templates/leak.wgsl.j2": """
        fn keep_nan(x: f32, slope: f32) -> f32 { return select(x, x * slope, x < 0.0); }
    """,
    "templates/leaky.wgsl.j2": """
        {% include "leak.wgsl.j2" %}
        {% call main() %}
          y[global_idx] = {{ T }}(keep_nan(f32(x[global_idx]), uniforms.slope));
        {% endcall %}
    """,
    "manifests/mirror.toml": """
        template = "mirror.wgsl.j2"
        threads = "y.size"
        inputs.x.type = "f32"
        outputs.y = { type = "f32", shape = "x.shape", start = "overwritten" }
        fusion = { prologue = "x", epilogue = "y" }
    """,
    "templates/mirror.wgsl.j2": """
        {% call main() %}
          {{ y.write("global_idx", x.read(x.size ~ " - 1u - global_idx")) }}
        {% endcall %}
    """,
    "manifests/bump.toml": """
        template = "bump.wgsl.j2"
        threads = "x.size"
        inputs.x = { type = "f32", access = "read_write" }
    """,
    "templates/bump.wgsl.j2": "{% call main() %} x[global_idx] += 1.0; {% endcall %}",
}
traced = functools.partial(add_trace, FILES)


@pytest.fixture(scope="module")
def mine(gpu, bake):
    return gpu.load(bake(FILES))


@pytest.fixture(scope="module")
def check(gpu, ops, mine):
    return comparer(gpu, ops, mine, FILES)


@traced(x={"type": "T"})
def chain(ops, x):
    return ops.gelu(x * 2 + 1)


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 5, 700)])
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_chain_is_one_shader(check, shape, dtype):
    names = check(chain, shape, dtype=dtype, tolerance=1e-3 if dtype == "f2" else 1e-5)
    assert [name[:-11] for name in names] == ["fused_mul_add_gelu"]


@traced(a={}, b={}, c=ROW)
def any_ranks(ops, a, b, c):
    return ops.relu(a * 2 + b) * c


@pytest.mark.parametrize(
    "shapes",
    [
        [(6, 8), (6, 8), (8,)],
        [(6, 1), (8,), (1,)],
        [(), (3, 1, 1), (5,)],
        [(2, 1, 2, 1, 2, 1, 4), (3, 1, 3, 1, 3, 1), (4,)],
        [(0, 1), (4,), (4,)],
    ],
)
def test_broadcasts_that_only_the_call_decides(check, shapes):
    assert len(check(any_ranks, *shapes)) <= 1


@traced(x=["a", "b", "c", "d"], channels=["b"], rest=["a", 1, 1, "d"])
def across_reshapes(ops, x, channels, rest):
    scaled = x * ops.exp(channels).reshape(x.shape[1], 1, 1) + rest
    return ops.tanh(scaled.reshape(x.shape[0], -1)), scaled


@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 3, 4, 1), (1, 1, 3, 5)])
def test_reshapes_small_calls_and_two_results(check, shape):
    a, b, _, d = shape
    assert len(check(across_reshapes, shape, (b,), (a, 1, 1, d))) == 1


@traced(x={"type": "f16"})
def rounding(ops, x):
    wide = ops.cast(ops.cast(ops.cast(x, to="f32") * 1.0001, to="f16"), to="f32")
    third = x / 3
    return wide, ops.equal(x, 0.1), third, ops.cast(third, to="f32")


@pytest.mark.parametrize("size", [6, 8], ids=["singly", "in vectors"])
def test_f16_is_rounded_by_a_cast_and_where_it_is_stored(check, size):
    x = np.array([0.1, 1, 3.14, 300, -7, 0, -0.3, 41][:size], "f2")
    assert len(check(rounding, x, tolerance=0)) == 1


@traced(x={"type": "f16"})
def unrounded(ops, x):
    return x * 1e-6 * 1e6 + x * x / 1000


def test_f16_is_f32_inside_a_shader(gpu, mine):
    x = np.array([0.1, 1, 3.14, 300, -7, 0], "f2")
    wide = x.astype("f8")
    made = mine.unrounded(gpu.tensor(x)).numpy()
    assert made.tolist() == (wide + wide * wide / 1000).astype("f2").tolist()


@traced(x=MATRIX)
def own_kernels(ops, x):
    return ops.maximum(ops.leaky(ops.leaky(x), slope=1 / x.shape[0]), -1)


@traced(x=MATRIX, w=ROW)
def own_hooks(ops, x, w):
    return ops.mirror(ops.tanh(ops.mirror(x) * w) + 1), ops.mirror(x * w)


def test_a_projects_own_kernels_take_part(check):
    assert len(check(own_kernels, (3, 8))) == 1
    assert len(check(own_hooks, (3, 8), (8,))) == 3


@traced(**{name: ROW for name in "abcdefghij"})
def many(ops, a, b, c, d, e, f, g, h, i, j):
    return a + b + c + d + e + f + g + h + i + j


def test_no_shader_binds_more_than_the_baseline(check):
    assert len(check(many, *[(8,)] * 10)) == 2


@traced(x={"shape": ROW, "access": "read_write"})
def around_writes(ops, x):
    before = x * 2
    ops.bump(x)
    after = before + x
    ops.add(after * 3, x, out=x)
    return after - x


@traced(x={"shape": ROW, "access": "read_write"}, dx=ROW)
def in_place(ops, x, dx):
    ops.add(x, dx * 0.5, out=x)
    return ops.softmax(dx)


def test_writes_keep_their_order(check):
    assert "take_part" not in "".join(check(around_writes, (12,))[:2])
    assert len(check(in_place, (12,), (12,))) == 2


@traced(
    x={"type": "T", "shape": ["rows", "k"]},
    w={"type": "T", "shape": ["k", "n"]},
    bias={"type": "T", "shape": ROW},
    skip={"type": "T", "shape": MATRIX},
)
def layer(ops, x, w, bias, skip):
    y = x @ w + bias
    return ops.cast(y * ops.sigmoid(y) + skip, to="f32")


@pytest.mark.parametrize(
    ("rows", "k", "n", "dtype", "dispatches"),
    [
        *[(1, 9, 8, "f4", 1), (3, 8, 1, "f4", 1), (2, 0, 4, "f4", 1)],
        *[(37, 9, 13, "f4", 1), (40, 16, 24, "f2", 1), (16, 512, 16, "f4", 1)],
        (16, 520, 14, "f4", 3),
    ],
)
def test_a_product_takes_an_epilogue(check, rows, k, n, dtype, dispatches):
    shapes = (rows, k), (k, n), (n,), (rows, n)
    names = check(
        layer, *shapes, dtype=dtype, tolerance=2e-3 if dtype == "f2" else 1e-5
    )
    assert len(names) == dispatches
    assert names[-1].startswith("fused_matmul")


@traced(
    x=["rows", 64],
    b={"type": "u8", "shape": [12, 2, 16]},
    scales=[12, 2],
    gain=COLUMN,
    skip=["rows", 12],
)
def quantized(ops, x, b, scales, gain, skip):
    return ops.relu(ops.matmul_nbits(x, b, scales) * gain) + ops.exp(skip)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_quantized_product_takes_an_epilogue(check, rows):
    b = np.random.default_rng(1).integers(0, 256, (12, 2, 16), "u1")
    assert len(check(quantized, (rows, 64), b, (12, 2), (rows, 1), (rows, 12))) == 1


@traced(x=MATRIX, w=ROW)
def prologues(ops, x, w):
    return ops.sum(x * w), ops.min(ops.abs(x - w), axis=0)


@pytest.mark.parametrize(("shape", "dispatches"), [((5, 12), 2), ((1, 200001), 3)])
def test_a_reduction_takes_a_prologue(check, shape, dispatches):
    assert len(check(prologues, shape, shape[1:], tolerance=1e-4)) == dispatches


@traced(x=MATRIX)
def other_axes(ops, x):
    cube = (x * x).reshape(x.shape[0], 2, -1)
    return x - ops.mean(x, axis=None), ops.max(cube + 1, axis=(0, 2))


def test_reductions_of_several_axes_are_not_taken_for_rows(check):
    check(other_axes, (3, 8))


@traced(x={"type": "T", "shape": ["b", "rows", "n"]}, w={"type": "T", "shape": ROW})
def rows(ops, x, w):
    shifted = x * (w + 1)
    powers = ops.exp(shifted - ops.max(shifted, keepdims=True))
    total = ops.sum(powers, keepdims=True)
    return powers / total, ops.log(total), ops.sum(ops.cast(x > 0, to="i32"))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[((2, 3, 1), "f4"), ((2, 150, 12), "f4"), ((1, 2, 8192), "f4")],
        *[
            ((3, 1, 2047), "f4"),
            ((1, 2, 2049), "f4"),
            ((1, 2, 70001), "f4"),
            ((2, 2, 40), "f2"),
        ],
    ],
)
def test_reductions_over_the_same_rows_are_one_shader(check, shape, dtype):
    names = check(
        rows, shape, shape[2:], dtype=dtype, tolerance=2e-3 if dtype == "f2" else 1e-5
    )
    assert (len(names) == 1) == (shape[2] != 70001)


def test_rows_keep_nan_and_their_checks(check, gpu, mine):
    x = np.array([[[1, np.nan, 2, 3], [-np.inf, 0, 1, 2]]], "f4")
    check(rows, x, np.zeros(4, "f4"))
    with pytest.raises(wgpack.Error, match=r"rows\.py:4: max: .* has no elements"):
        mine.rows(gpu.empty((1, 2, 0)), gpu.empty((0,)))


@traced(x=ROW)
def looped(ops, x):
    half = x * 0.5
    return wgpack.loop(3, lambda i, v: ops.tanh(v * half + i), x) * 2 + half


def test_a_loops_body_is_fused(check):
    assert (
        sum(name.startswith("fused_mul_add_tanh") for name in check(looped, (9,))) == 3
    )
