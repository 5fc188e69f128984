"""A quantized product that merges the shares of the attention before it."""

import numpy as np
import pytest

import nbits_reference
from gpu.kernels.test_attention import attention, case

MANIFEST = """
    trace = "layer.py:layer"
    inputs.q = { type = "f32", shape = ["b", "s", "h", "d"] }
    inputs.k = { type = "f32", shape = ["b", "s", "kv", "d"] }
    inputs.v = { type = "f32", shape = ["b", "s", "kv", "d"] }
    inputs.keys = { type = "f32", shape = ["b", "kv", "c", "d"], access = "read_write" }
    inputs.held = { type = "f32", shape = ["b", "kv", "c", "d"], access = "read_write" }
    inputs.codes = { type = "u8", shape = ["n", "blocks", "bytes"] }
    inputs.scales = { type = "f32", shape = ["n", "blocks"] }
    inputs.past = { type = "u32", shape = ["b"] }
    params = { block = { type = "int" }, first = { type = "int" } }
"""
LAYER = """
def layer(ops, q, k, v, keys, held, codes, scales, past, *, block, first):
    b, s, h, d = q.shape
    mixed = ops.attention(q, k, v, keys, held, past=past).reshape(b, s, h * d)
    picked = ops.slice(mixed, starts=(0, first, 0), ends=(b, s, h * d))
    return ops.matmul_nbits(picked, codes, scales, block_size=block)
"""


@pytest.mark.parametrize("block", [16, 32])
def test_a_token_is_picked_or_not(gpu, bake, block):
    bundle = bake({"manifests/layer.toml": MANIFEST, "templates/layer.py": LAYER})
    layer, given = gpu.load(bundle).layer, case(1, 4, 2, 16, 9, batch=2)
    rng = np.random.default_rng(0)
    weights = nbits_reference.weights(rng, 20, 64, 4, block, "f4", 0)
    arrays = [given[name] for name in ("q", "k", "v", "key_cache", "value_cache")]
    arrays += weights["b"], weights["scales"], np.array([9, 9], "u4")
    tensors = [*map(gpu.tensor, arrays)]
    mixed = attention(**given)["out"].reshape(2, 1, 64)
    for first in 0, 1:
        found = layer(*tensors, block=block, first=first).numpy()
        expected = nbits_reference.matmul_nbits(mixed[:, first:], **weights)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert found.shape == (2, 1 - first, 20)
