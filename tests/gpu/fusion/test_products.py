"""Attention that reads in place, joined products, and norms as their prologues."""

import numpy as np
import pytest

import nbits_reference
from gpu.kernels.test_sdpa import sdpa
from platforms import f16_case

SOURCE = """
    import numpy as np

    def noise(*shape, seed=0):
        return np.random.default_rng([seed, *shape]).normal(0, 0.3, shape).astype("f4")

    def by_head(ops, q, k, v, mask, lengths):
        q, k, v = (ops.transpose(x, perm=(0, 2, 1, 3)) for x in (q, k, v))
        return ops.sdpa(q, k, v, mask, lengths, causal=True)

    def columns(ops, x, skipped):
        def part(first):
            cut = ops.slice(x, starts=(0, 0, first), ends=(*x.shape[:2], first + 16))
            return cut.reshape(*x.shape[:2], 2, 8)
        return ops.sdpa(part(skipped), part(32), part(16))

    def aligned(ops, x):
        return columns(ops, x, 0)

    def askew(ops, x):
        return columns(ops, x, 2)

    def project(ops, x):
        q = ops.matmul(x, noise(12, 32), noise(32))
        k, v = (ops.matmul(x, noise(12, 16, seed=seed)) for seed in (1, 2))
        return [t.reshape(*x.shape[:2], t.shape[2] // 8, 8) for t in (q, k, v)]

    def three(ops, x):
        return ops.sdpa(*project(ops, x))

    def apart(ops, x):
        return tuple(ops.relu(part) for part in project(ops, x))

    def rms(ops, x, gain, w):
        return ops.relu(ops.matmul(ops.rms_norm(x, gain), w))

    def layer(ops, x, gain, w):
        return ops.matmul(ops.layer_norm(x, gain, -gain, epsilon=1e-3), w)

    def flipped(ops, x, gain, w):
        normed = ops.layer_norm(x, gain, epsilon=1e-3)
        return ops.matmul(normed, ops.transpose(w), transpose_b=True)

    def rms_flipped(ops, x, gain, w):
        normed = ops.rms_norm(x, gain)
        return ops.relu(ops.matmul(normed, ops.transpose(w), transpose_b=True))

    def read_twice(ops, x, gain, w):
        normed = ops.rms_norm(x, gain)
        return ops.matmul(normed, w), normed

    def quantized(ops, x, gain, b, scales, zero_points):
        return ops.matmul_nbits(ops.rms_norm(x, gain), b, scales, zero_points)

    def centred(ops, x, gain, b, scales, zero_points):
        normed = ops.layer_norm(x, gain, gain)
        return ops.matmul_nbits(normed, b, scales, zero_points) * x[0][0]
"""
HEADS, NORMED = ["b", "kv", "l", "d"], {"x": ["m", "k"], "gain": ["k"], "w": ["k", "n"]}
INPUTS = {
    "by_head": {
        "q": ["b", "h", "s", "d"],
        "k": HEADS,
        "v": HEADS,
        "mask": ("u32", ["l"]),
        "lengths": ("i32", ["b"]),
    },
    **{name: {"x": ("f32", ["b", "s", 48])} for name in ("aligned", "askew")},
    **{name: {"x": ("f32", ["b", "s", 12])} for name in ("three", "apart")},
    **dict.fromkeys(("rms", "layer", "flipped", "rms_flipped", "read_twice"), NORMED),
    "quantized": {
        "x": ["m", "k"],
        "gain": ["k"],
        "b": ("u8", ["n", "blocks", 16]),
        "scales": ["n", "blocks"],
        "zero_points": ("u8", ["n", "bytes"]),
    },
}
INPUTS["centred"] = INPUTS["quantized"]
TYPE_CASES = ["f4", f16_case("f2")]


def manifest(name):
    lines = [f"trace = 'products.py:{name}'"]
    for input, given in INPUTS[name].items():
        type, shape = given if isinstance(given, tuple) else ("T", given)
        lines.append(f"inputs.{input} = {{ type = '{type}', shape = {shape} }}")
    is_typed = any("'T'" in line for line in lines)
    return "\n".join(lines + ["axes.T = ['f32', 'f16']"] * is_typed)


@pytest.fixture(scope="module")
def run(gpu, bake):
    """Return a function's results, and the kernels that it dispatches."""
    files = {f"manifests/{name}.toml": manifest(name) for name in INPUTS}
    mine = gpu.load(bake(files | {"templates/products.py": SOURCE}))

    def call(name, *arrays):
        tensors = [gpu.tensor(x, x.dtype) for x in arrays]
        made = mine[name](*tensors)
        keys = [key.removeprefix("stock:") for key in mine[name].explain(*tensors).keys]
        is_tuple = isinstance(made, tuple)
        return [t.numpy() for t in made] if is_tuple else made.numpy(), keys

    return call


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.3, shape).astype("f4")


def assert_close(got, wanted):
    tolerance = 4e-3 if got.dtype == "f2" else 2e-5
    assert got.shape == wanted.shape
    np.testing.assert_allclose(
        got, wanted, 0, tolerance * np.abs(wanted).max(initial=1)
    )


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize(("tokens", "size"), [(1, 8), (9, 16), (5, 3), (0, 8)])
def test_heads_need_no_transposes(run, tokens, size, dtype):
    q = noise(2, 4, tokens, size).astype(dtype)
    k, v = (noise(2, 2, 11, size, seed=seed).astype(dtype) for seed in (1, 2))
    mask, lengths = (np.arange(11) != 1).astype("u4"), np.array([-1, 4], "i4")
    got, keys = run("by_head", q, k, v, mask, lengths)
    assert_close(got, sdpa(*(x.swapaxes(1, 2) for x in (q, k, v)), mask, lengths, True))
    assert all(key.startswith(("atten", "cast")) for key in keys)


@pytest.mark.parametrize(
    ("name", "first", "copies"), [("aligned", 0, 0), ("askew", 2, 1)]
)
def test_columns_are_read_in_place_if_vectors_line_up(run, name, first, copies):
    x = noise(2, 9, 48)
    got, keys = run(name, x)
    parts = (x[..., at : at + 16].reshape(2, 9, 2, 8) for at in (first, 32, 16))
    assert_close(got, sdpa(*parts))
    assert len(keys) == 1 + copies


def projections(x):
    q = x @ noise(12, 32) + noise(32)
    k, v = (x @ noise(12, 16, seed=seed) for seed in (1, 2))
    return [t.reshape(*x.shape[:2], -1, 8) for t in (q, k, v)]


def test_the_products_that_attention_reads_are_one(run):
    got, keys = run("three", x := noise(2, 9, 12))
    assert_close(got, sdpa(*projections(x)))
    assert len(keys) == 2


def test_products_with_epilogues_of_their_own_stay_apart(run):
    results, keys = run("apart", x := noise(2, 9, 12))
    for got, wanted in zip(results, projections(x), strict=True):
        assert_close(got, wanted.clip(0))
    assert len(keys) == 3


def normed(x, epsilon, centred=False):
    x = x.astype("f8") - centred * x.astype("f8").mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


NORMS = {
    "rms": lambda x, gain, w: ((normed(x, 1e-5) * gain) @ w).clip(0),
    "layer": lambda x, gain, w: (normed(x, 1e-3, True) * gain - gain) @ w,
    "flipped": lambda x, gain, w: (normed(x, 1e-3, True) * gain) @ w,
}
NORMS["rms_flipped"] = NORMS["rms"]


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_the_prologue_of_few_rows(run, name, dtype):
    for m, k, n in (1, 1100, 44), (3, 8, 4), (4, 260, 72), (5, 8, 4), (0, 8, 4):
        arrays = [x.astype(dtype) for x in (noise(m, k), noise(k), noise(k, n))]
        got, keys = run(name, *arrays)
        assert_close(got, NORMS[name](*arrays))
        count = sum("norm" in key or "matmul" in key for key in keys)
        assert count == (2 if m > 4 else 1) or not m


@pytest.mark.parametrize("name", NORMS)
def test_a_prologue_takes_rows_that_are_huge_or_far_from_zero(run, name):
    x = noise(4, 64) * np.array([[1e36], [1e20], [1], [0]], "f4")
    x[2] += 1e4
    arrays = x, noise(64), 1000 * noise(64, 8)
    assert_close(run(name, *arrays)[0], NORMS[name](*arrays))


def test_a_norm_with_another_reader_is_stored(run):
    x, gain, w = noise(1, 8), noise(8), noise(8, 4)
    (product, rows), keys = run("read_twice", x, gain, w)
    assert_close(rows, normed(x, 1e-5) * gain)
    assert_close(product, normed(x, 1e-5) * gain @ w)
    assert len(keys) == 2


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize(
    ("m", "k", "count"), [(1, 640, 1), (1, 2080, 1), (2, 32, 1), (3, 64, 2), (1, 40, 2)]
)
def test_a_norm_before_quantized_weights(run, m, k, count, dtype):
    weights = nbits_reference.weights(
        np.random.default_rng(0), 20, k, 4, 32, dtype, True
    )
    x, gain = noise(m, k).astype(dtype), noise(k).astype(dtype)
    packed = (weights[name] for name in ("b", "scales", "zero_points"))
    got, keys = run("quantized", x, gain, *packed)
    assert_close(got, nbits_reference.matmul_nbits(normed(x, 1e-5) * gain, **weights))
    assert len(keys) == count


@pytest.mark.parametrize("k", [32, 1056])
def test_a_norm_before_many_quantized_weights(run, k):
    """Each thread takes more rows."""
    weights = nbits_reference.weights(
        np.random.default_rng(0), 3075, k, 4, 32, "f4", True
    )
    x, gain = noise(2, k) + 1, noise(k)
    packed = (weights[name] for name in ("b", "scales", "zero_points"))
    got, (key,) = run("centred", x, gain, *packed)
    rows = normed(x, 1e-5, True) * gain + gain
    assert_close(got, nbits_reference.matmul_nbits(rows, **weights) * x[0, 0])
    assert "ROWS=4" in key


@pytest.mark.parametrize("k", [64, 2080])
@pytest.mark.parametrize("sizes", [(1, 1e36), (1e20, 0)])
def test_quantized_weights_take_the_norm_of_huge_rows(run, k, sizes):
    weights = nbits_reference.weights(
        np.random.default_rng(0), 20, k, 4, 32, "f4", True
    )
    x, gain = noise(2, k) * np.array(sizes, "f4")[:, None], noise(k)
    packed = (weights[name] for name in ("b", "scales", "zero_points"))
    got, _ = run("quantized", x, gain, *packed)
    assert_close(got, nbits_reference.matmul_nbits(normed(x, 1e-5) * gain, **weights))


@pytest.mark.parametrize(("m", "k", "count"), [(2, 640, 1), (1, 2080, 1), (3, 64, 2)])
def test_a_layer_norm_before_quantized_weights(run, m, k, count):
    weights = nbits_reference.weights(
        np.random.default_rng(0), 20, k, 4, 32, "f4", True
    )
    x, gain = noise(m, k) + 1, noise(k)
    packed = (weights[name] for name in ("b", "scales", "zero_points"))
    got, keys = run("centred", x, gain, *packed)
    rows = normed(x, 1e-5, True) * gain + gain
    assert_close(got, nbits_reference.matmul_nbits(rows, **weights) * x[0, 0])
    assert len(keys) == count


def test_a_rotation_by_tables_from_a_kernel_of_ones_own(gpu, bake):
    source = """
        import numpy as np

        def scores(ops, x, t):
            cos, sin = ops.twice(t), ops.sin(t)
            rows = ops.matmul(x, np.eye(8, dtype="f4")[::-1])
            low = ops.slice(rows, starts=(0, 0), ends=(x.shape[0], 4))
            high = ops.slice(rows, starts=(0, 4), ends=x.shape)
            first, second = low * cos - high * sin, high * cos + low * sin
            return ops.matmul(first, second, transpose_b=True)
    """
    files = {
        "templates/scores.py": source,
        "manifests/scores.toml": """
            trace = "scores.py:scores"
            inputs.x = { type = "f32", shape = ["n", 8] }
            inputs.t = { type = "f32", shape = ["n", 1] }
        """,
        "templates/twice.wgsl.j2": """
            {% call main() %} doubled[global_idx] = 2 * x[global_idx]; {% endcall %}
        """,
        "manifests/twice.toml": """
            template = "twice.wgsl.j2"
            threads = "x.size"
            inputs.x = { type = "f32" }
            outputs.doubled = { type = "f32", shape = "x.shape" }
        """,
    }
    x, t = noise(5, 8), noise(5, 1)
    (low, high), cos, sin = np.hsplit(x[:, ::-1], 2), 2 * t, np.sin(t)
    made = gpu.load(bake(files)).scores(gpu.tensor(x), gpu.tensor(t))
    assert_close(made.numpy(), (low * cos - high * sin) @ (high * cos + low * sin).T)
