"""Weights that the build never lays out in memory, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from benchmarks.build_memory import MODELS, Writer
from onnx_models import bake_model, feeds_of, kernel_of, model_of, reference_of
from platforms import needs


@needs("shader-f16")
@pytest.mark.parametrize(
    ("name", "f16"),
    [(name, False) for name in MODELS] + [("tied", True), ("convolutions", True)],
)
def test_the_benchmarks_models(gpu, tmp_path, name, f16):
    make, options = MODELS[name]
    model = make(Writer(**options), 4_500_000)
    model.ir_version = 10
    model = onnx.shape_inference.infer_shapes(model)
    feeds = feeds_of(model, rows=3, height=2, width=3)
    [got] = kernel_of(gpu, model, tmp_path, f16=f16)(*feeds.values())
    [wanted] = reference_of(model).run(None, feeds)
    share = 4e-3 if f16 or "f16" in name else 1e-5
    np.testing.assert_allclose(got, wanted, 0, share * np.abs(wanted).max())


@needs("shader-f16")
def test_f16_weights_that_are_scaled_twice_are_rounded_once(gpu, tmp_path):
    rng = np.random.default_rng(0)
    w, a, b = (rng.uniform(1, 2, s).astype("f2") for s in [(16, 16), 16, 16])
    lines = "p = MatMul(x, w)\n q = Mul(p, a)\n y = Mul(q, b)"
    model = model_of("float16[n, 16] x", lines, w=w, a=a, b=b)
    got = gpu.load(bake_model(model, tmp_path)).model(gpu.tensor(np.eye(16), "f16"))
    wanted = (w.astype("f8") * a * b).astype("f2")
    np.testing.assert_array_equal(got.numpy(), wanted)
