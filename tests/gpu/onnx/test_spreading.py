"""A value that is expanded or tiled, beside a reduction that it could fuse with."""

import pytest

from onnx_models import assert_agrees, bake_model, feeds_of, model_of


@pytest.mark.parametrize("shape", [(2, 3), (2, 4), (4, 4), (1, 8), (2, 2051), ("n", 4)])
def test_a_row_reduction_spread_over_a_fixed_size(gpu, tmp_path, shape):
    lines = f"""
        last = [-1]
        repeats = [1, {shape[1]}]
        s = Shape(x)
        peak = ReduceMax(x, last)
        y = Expand(peak, s)
        mean = ReduceMean(x, last)
        tiled = Tile(mean, repeats)
        y_tiled = Neg(tiled)
        y_again = ReduceSum(tiled, last)
        column = Expand(v, s)
        y_column = ReduceSum(column, last)
    """
    model = model_of("float[{0},{1}] x, float[{1}] v".format(*shape), lines)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    assert_agrees(gpu, kernel, model, feeds_of(model, n=3), atol=2e-4)
