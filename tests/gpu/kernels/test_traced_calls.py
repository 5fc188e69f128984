"""Stock kernels whose arguments or outputs are unusual, called from a trace."""

import math

import numpy as np
import pytest

from gpu.kernels.cases import noise

MANIFEST = """
    trace = "medley.py:medley"
    inputs.x = { type = "f32", shape = ["rows", 3, "n"] }
    uniforms.counter = { type = "u32", gpu = true, max = 99 }
"""
SOURCE = """
    def medley(ops, x, *, counter):
        values, indices = ops.topk(x, k=1)
        return {
            "joined": ops.concat(x, ops.sort(x), values, x, x, axis=-1),
            "indices": indices,
            "greatest": ops.max(x, axis=None),
            "sums": ops.sum(ops.clip(ops.floor(x), -1, 2), axis=(0, 2), keepdims=True),
            "least": ops.argmin(x, axis=None),
            "running": ops.cumsum(ops.round(x), axis=1),
            "drawn": ops.random_uniform(shape=x.shape, seed=4, counter=counter),
        }
"""


@pytest.fixture(scope="module")
def medley(gpu, bake):
    files = {"manifests/medley.toml": MANIFEST, "templates/medley.py": SOURCE}
    return gpu.load(bake(files)).medley


@pytest.mark.parametrize("shape", [(1, 3, 1), (2, 3, 2500)])
def test_medley(gpu, ops, medley, shape):
    x = noise(shape, "f4")
    expected = [
        np.concatenate([x, np.sort(x), x.max(-1, keepdims=True), x, x], -1),
        x.argmax(-1, keepdims=True),
        x.max(),
        np.floor(x).clip(-1, 2).sum((0, 2), keepdims=True),
        x.argmin(),
        x.round().cumsum(1),
        ops.random_uniform(shape=shape, seed=4, counter=7).numpy(),
    ]
    results = medley(gpu.tensor(x), counter=gpu.tensor([7], "u32"))
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_array_equal(result.numpy(), wanted)


def test_formulas_that_share_helpers_are_fused(gpu, bake):
    source = """
        def waves(ops, x):
            y = ops.sin(x) * ops.cos(x) + ops.erf(x) - ops.gelu(x) + ops.sign(x)
            keep = ops.logical_xor(x > 1, ops.logical_not(x > -1))
            whole = ops.cast(ops.ceil(x), to="i32") ** 3 / 2
            return ops.where(keep, ops.clip(y, max=0.5), ops.cast(whole, to="f32"))
    """
    manifest = 'trace = "waves.py:waves"\ninputs.x = { type = "f32", shape = ["n"] }'
    files = {"manifests/waves.toml": manifest, "templates/waves.py": source}
    waves, x = gpu.load(bake(files)).waves, np.linspace(-4, 4, 1000, dtype="f4")
    erf = np.vectorize(math.erf)
    y = np.sin(2 * x) / 2 + erf(x) - x * (1 + erf(x / 2**0.5)) / 2 + np.sign(x)
    wanted = np.where(abs(x) > 1, y.clip(max=0.5), np.trunc(np.ceil(x) ** 3 / 2))
    assert len(waves.explain(gpu.tensor(x)).dispatches) == 1
    np.testing.assert_allclose(waves(gpu.tensor(x)).numpy(), wanted, atol=1e-5)


def test_a_step_that_hangs_on_a_uniform_is_kept(gpu, bake):
    """Whether attention merges shares depends on its window, which is a uniform."""
    shifted = """
        inputs.x = { type = "f32" }
        outputs.y = { type = "f32", shape = "x.shape" }
        uniforms.shift = { type = "u32" }
        [[steps]]
        call = "add"
        args = { a = "x", b = "shift", out = "y" }
        when = "(shift if x.size > 1 else 0) > 0"
    """
    files = {
        "manifests/steps/shifted.toml": shifted,
        "manifests/inner.toml": """
            private = true
            inputs.x = { type = "f32" }
            outputs.y = { type = "f32", shape = "x.shape" }
            steps = [{ call = "steps/shifted", args = { x = "x", y = "y", shift = 2 } }]
        """,
        "manifests/outer.toml": """
            trace = "outer.py:outer"
            inputs.x = { type = "f32", shape = ["n"] }
        """,
        "templates/outer.py": "def outer(ops, x): return ops.inner(x)",
    }
    outer = gpu.load(bake(files)).outer
    assert outer(gpu.tensor([1.0, 2.0])).numpy().tolist() == [3, 4]
