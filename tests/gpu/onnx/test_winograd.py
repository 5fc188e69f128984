"""Models whose convolutions are large enough for Winograd's algorithm."""

import numpy as np
import pytest

import wgpack
from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of
from wgpack._spec.expressions import Scope

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.normal(0, 0.06, (28, 32, 3, 3)).astype("f4"), "bias": (28,)}
# Channels-last at both ends, so that the residual and the activation are the epilogue.
BLOCK = """
    image = Transpose<perm = [0, 3, 1, 2]>(x)
    made = Conv<pads = [1, 2, 1, 0]>(image, w, bias)
    turned = Transpose<perm = [0, 2, 3, 1]>(made)
    sum = Add(turned, rest)
    y = Relu(sum)
"""
AT_BUILD = {"fused_conv_winograd_add_relu": 1}
IN_EACH_CALL = AT_BUILD | {"winograd_weights": 1}


def block(sizes, more=""):
    inputs = f"float[{sizes}, 32] x, float[{sizes}, 28] rest"
    return model_of(inputs, BLOCK.rstrip() + more, **WEIGHTS)


def stored_shapes(path):
    """Those of the baked arrays, other than the bias."""
    (program,) = wgpack.Bundle.open(path)._kernel("model")["programs"]
    arrays = {t["array"]: t["shape"] for t in program["scratch"] if "array" in t}
    shapes = [Scope({}, {}).evaluate(shape, "") for shape in arrays.values()]
    return [shape for shape in shapes if shape != (28,)]


def test_weights_are_transformed_by_the_build_where_sizes_are_fixed(gpu, tmp_path):
    model = block("2, 119, 127")
    path = bake_model(model, tmp_path)
    kernel, feeds = gpu.load(path).model, feeds_of(model)
    assert shaders_of(gpu, kernel, feeds) == AT_BUILD
    assert_agrees(gpu, kernel, model, feeds)
    assert stored_shapes(path) == [(1, 8, 4, 4, 6, 32)]


def test_free_sizes_choose_for_each_call(gpu, tmp_path):
    model = block("n, high, wide")
    path = bake_model(model, tmp_path)
    kernel = gpu.load(path).model
    for sizes, shaders in [
        ({"n": 2, "high": 119, "wide": 127}, IN_EACH_CALL),
        ({"n": 1, "high": 5, "wide": 3}, {"fused_conv_last_add_relu": 1}),
    ]:
        feeds = feeds_of(model, **sizes)
        assert shaders_of(gpu, kernel, feeds) == shaders
        assert_agrees(gpu, kernel, model, feeds)
    assert stored_shapes(path) == [(3, 3, 32, 28)]


@pytest.mark.parametrize(
    ("more", "options"),
    [("\ny_too = Conv<strides = [9, 9]>(image, w)", {}), ("", {"weights": "f16"})],
    ids=["read by another layer", "in fewer bits"],
)
def test_weights_that_must_stay_as_they_are(gpu, tmp_path, more, options):
    model = block("2, 119, 127", more)
    path = bake_model(model, tmp_path, **options)
    shaders = shaders_of(gpu, gpu.load(path).model, feeds_of(model))
    assert shaders.items() >= IN_EACH_CALL.items()
    assert stored_shapes(path) == [(3, 3, 32, 28)]


def test_weights_stay_as_they_are_where_some_devices_take_tiles(gpu, tmp_path):
    """Old Mesa would refuse the loops of Winograd's shader over so many channels."""
    weights = {"w": (32, 832, 3, 3)}
    model = model_of("float[1, 832, 170, 170] x", "y = Conv(x, w)", **weights)
    path = bake_model(model, tmp_path)
    assert stored_shapes(path) == [(3, 3, 832, 32)]
    assert gpu.load(path).model.explain(gpu.empty((1, 832, 170, 170))).keys


def test_an_epilogue_that_may_not_line_up_with_vectors(gpu, tmp_path):
    model = model_of("float[2, 119, 127, 32] x, float[c] rest", BLOCK, **WEIGHTS)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for c in (28, 1):
        feeds = feeds_of(model, c=c)
        assert shaders_of(gpu, kernel, feeds) == AT_BUILD
        assert_agrees(gpu, kernel, model, feeds)
