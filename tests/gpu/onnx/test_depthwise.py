"""A model's depthwise and pointwise convolutions, which have shaders of their own."""

import pytest

from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of


@pytest.mark.parametrize(
    ("channels", "side", "step"), [(8, 3, 1), (6, 3, 2), (4, 5, 2), (4, 7, 1)]
)
def test_a_square_window_takes_a_residual(gpu, tmp_path, channels, side, step):
    options = f"group = {channels}, strides = [{step}, {step}], pads = [3, 1, 2, 4]"
    body = f"""
        image = Transpose<perm = [0, 3, 1, 2]>(x)
        made = Conv<{options}>(image, w, bias)
        turned = Transpose<perm = [0, 2, 3, 1]>(made)
        y = Add(turned, rest)
    """
    inputs = f"float[n, high, wide, {channels}] x, float[n, 1, 1, {channels}] rest"
    model = model_of(inputs, body, w=(channels, 1, side, side), bias=(channels,))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for n, high, wide in (2, 9, 18), (1, 2, 2):
        feeds = feeds_of(model, n=n, high=high, wide=wide)
        assert shaders_of(gpu, kernel, feeds) == {"fused_conv_window_add": 1}
        assert_agrees(gpu, kernel, model, feeds)


def test_a_window_of_one_pixel_is_a_product(gpu, tmp_path):
    """The residual is fetched for tiles that reach past its rows and columns too."""
    body = """
        image = Transpose<perm = [0, 3, 1, 2]>(x)
        made = Conv(image, w, bias)
        turned = Transpose<perm = [0, 2, 3, 1]>(made)
        y = Add(turned, rest)
    """
    inputs = "float[1, 5, 9, 8] x, float[1, 5, 9, 72] rest"
    model = model_of(inputs, body, w=(72, 8, 1, 1), bias=(72,))
    kernel, feeds = gpu.load(bake_model(model, tmp_path)).model, feeds_of(model)
    assert shaders_of(gpu, kernel, feeds) == {"fused_matmul_add": 1}
    assert_agrees(gpu, kernel, model, feeds)


@pytest.mark.parametrize(("sides", "is_product"), [("9, 8", True), ("h, w", False)])
def test_a_pointwise_layer_is_a_product_only_on_fixed_sides(
    gpu, tmp_path, sides, is_product
):
    """A product's tile changes with its rows, and each change is a new plan."""
    model = model_of(f"float[n, 8, {sides}] x", "y = Conv(x, k)", k=(40, 8, 1, 1))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    keys = kernel.explain(gpu.zeros((2, 8, 9, 8))).keys
    assert any("matmul" in key for key in keys) == is_product
