"""A decoder's layer fuses where its sizes are free and its weights are inputs."""

import numpy as np
import pytest

import wgpack
from gpu.fusion.test_products import assert_close, noise
from gpu.kernels.test_attention import attention

SOURCE = """
    END = 2**31 - 1

    def columns(ops, x, start, end=END, step=1):
        before = x.ndim - 1
        return ops.slice(
            x,
            starts=(*[0] * before, start),
            ends=(*[END] * before, end),
            steps=(*[1] * before, step),
        )

    def attend(ops, q, k, v, keys, values, past):
        heads = (t.reshape(*t.shape[:2], -1, keys.shape[3]) for t in (q, k, v))
        return ops.attention(*heads, keys, values, past=past)

    def parts(ops, x, keys, values, *, past):
        k, v, q = (columns(ops, x, *ends) for ends in [(0, 8), (8, 16), (16, 48)])
        return attend(ops, q, k, v, keys, values, past)

    def again(ops, x, keys, values, *, past):
        first = ops.slice(keys, starts=(0, 0, 0), ends=(END, END, 1))
        q, v = columns(ops, x, 0, 32), columns(ops, x, 32, 40)
        return attend(ops, q, first.reshape(-1, 1, 8), v, keys, values, past)

    def rotated(ops, x, w, turns, keys, values, past):
        size = keys.shape[3]
        joint = ops.matmul(x, w)
        pairs = columns(ops, joint, 0, 3 * size).reshape(1, -1, 3, size // 2, 2)
        own = ops.gather(turns, past).reshape(size // 2, 2)
        a, b, c, s = (columns(ops, t, i, i + 1) for t in (pairs, own) for i in (0, 1))
        qk = ops.concat(a * c - b * s, a * s + b * c, axis=-1).reshape(1, -1, 3 * size)
        q, k = columns(ops, qk, 0, 2 * size), columns(ops, qk, 2 * size)
        return attend(ops, q, k, columns(ops, joint, 3 * size), keys, values, past)

    def gated(ops, x, w):
        both = ops.matmul(x, w)
        return ops.relu(columns(ops, both, 0, step=2)) * columns(ops, both, 1, step=2)

    def paired(ops, x, gain):
        sums = ops.sum(x.reshape(-1, 2))
        return sums if gain is None else sums * gain
"""
ROWS = """
    inputs.x = { type = "f32", shape = ["b", TOKENS, 48] }
    inputs.keys = { type = "f32", shape = ["b", 1, 9, 8], access = "read_write" }
    inputs.values = { type = "f32", shape = ["b", 1, 9, 8], access = "read_write" }
    uniforms.past = { type = "u32", gpu = true, max = 4 }
"""
MANIFESTS = {
    "parts": ROWS.replace("TOKENS", '"s"'),
    "again": ROWS.replace("TOKENS", "1"),
    "rotated": """
        inputs.x = { type = "f32", shape = [1, 1, "4 * k"] }
        inputs.w = { type = "f32", shape = ["4 * k", "32 * n"] }
        inputs.turns = { type = "f32", shape = [9, "8 * n"] }
        inputs.keys = { type = "f32", shape = [1, 1, 9, "8 * n"], access = "read_write" }
        inputs.values = { type = "f32", shape = [1, 1, 9, "8 * n"], access = "read_write" }
        inputs.past = { type = "u32", shape = [1] }
    """,  # noqa: E501
    "gated": """
        inputs.x = { type = "f32", shape = [1, "4 * k"] }
        inputs.w = { type = "f32", shape = ["4 * k", "8 * n"] }
    """,
    "paired": """
        inputs.x = { type = "f32", shape = ["2 * n"] }
        inputs.gain = { type = "f32", shape = ["n"], optional = true }
    """,
}


@pytest.fixture(scope="module")
def mine(gpu, bake):
    files = {
        f"manifests/{name}.toml": f'trace = "layers.py:{name}"\n{text}'
        for name, text in MANIFESTS.items()
    }
    return gpu.load(bake(files | {"templates/layers.py": SOURCE}))


def check(gpu, kernel, arrays, past, q, k, v):
    """The last two arrays are the caches. Return the keys of what is not attention."""
    tensors = [gpu.tensor(x) for x in arrays]
    given = gpu.tensor([past], "u32")
    got = kernel(*tensors, past=given)
    heads = (t.reshape(*t.shape[:2], -1, arrays[-1].shape[3]) for t in (q, k, v))
    wanted = attention(*heads, *(x.copy() for x in arrays[-2:]), past)
    for tensor, array in zip([got, *tensors[-2:]], wanted.values(), strict=True):
        assert_close(tensor.numpy(), array)
    keys = kernel.explain(*tensors, past=given).keys
    return [key for key in keys if not key.startswith("stock:atten")]


def caches(batch, size=8):
    return noise(batch, 1, 9, size), noise(batch, 1, 9, size, seed=1)


@pytest.mark.parametrize("tokens", [1, 5])
def test_attention_with_caches_reads_columns_in_place(gpu, mine, tokens):
    x = noise(2, tokens, 48)
    k, v, q = np.split(x, [8, 16], -1)
    assert check(gpu, mine.parts, [x, *caches(2)], 3, q, k, v) == []


def test_new_keys_that_come_of_the_cache_itself(gpu, mine):
    x, (keys, values) = noise(2, 1, 48), caches(2)
    q, v, _ = np.split(x, [32, 40], -1)
    check(gpu, mine.again, [x, keys, values], 3, q, keys[:, 0, :1], v)


@pytest.mark.parametrize(("depth", "size"), [(4, 8), (20, 24)])
def test_a_rotation_of_q_and_k_as_one_is_an_epilogue(gpu, mine, depth, size):
    x, w, turns = noise(1, 1, depth), noise(depth, 4 * size), noise(9, size)
    qk, v = np.split(x @ w, [3 * size], -1)
    qk = (qk.copy().view("c8") * np.tile(turns[2].view("c8"), 3)).view("f4")
    q, k = np.split(qk, [2 * size], -1)
    arrays = [x, w, turns, *caches(1, size)]
    assert len(check(gpu, mine.rotated, arrays, 2, q, k, v)) == 1


@pytest.mark.parametrize(("depth", "width"), [(4, 8), (20, 40), (4, 0)])
def test_a_gate_of_alternate_columns_is_an_epilogue(gpu, mine, depth, width):
    x, w = noise(1, depth), noise(depth, width)
    tensors, both = (gpu.tensor(x), gpu.tensor(w)), x @ w
    assert_close(mine.gated(*tensors).numpy(), both[:, ::2].clip(0) * both[:, 1::2])
    assert len(mine.gated.explain(*tensors).keys) == 1


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        ((1, 6), (6, 8), "dimension 1 of x must be a multiple of 4, but x has shape"),
        ((1, 4), (4, 12), "dimension 1 of w must be a multiple of 8, but w has shape"),
        ((1, 4), (8, 8), r"dimension 0 of w must be 4 \* k = 4, but w has shape"),
    ],
)
def test_a_size_that_is_not_its_declared_multiple(gpu, mine, x, w, message):
    with pytest.raises(wgpack.Error, match=message):
        mine.gated(gpu.zeros(x), gpu.zeros(w))


def test_a_multiple_gives_the_size_of_an_input_that_may_be_absent(gpu, mine):
    x = gpu.tensor([1.0, 2.0, 3.0, 4.0])
    assert mine.paired(x).numpy().tolist() == [3, 7]
    assert mine.paired(x, gpu.tensor([2.0, 3.0])).numpy().tolist() == [6, 21]
    with pytest.raises(wgpack.Error, match="dimension 0 of gain must be n = 2, but"):
        mine.paired(x, gpu.zeros(3))
