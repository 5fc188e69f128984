"""Long chains of layers, whose free sizes must not nest deeper with each one."""

import numpy as np
import pytest

import wgpack
from onnx_models import assert_agrees, bake_model, feeds_of, model_of

WEIGHTS = np.linspace(-0.05, 0.06, 9, dtype="f4").reshape(1, 1, 3, 3)
DOWN = "c@ = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x@, w)"
BLOCKS = {
    "doubled": ["r@ = Resize(c@, , twice)", "x# = Add(x@, r@)"],
    "odd": [
        "r@ = ConvTranspose<pads = [1, 1, 1, 1], strides = [2, 2]>(c@, w)",
        "x# = Add(r@, x@)",
    ],
    "cropped": [
        "r@ = Resize(c@, , twice)",
        "s@ = Shape(x@)",
        "k@ = Slice(r@, origin, s@)",
        "j@ = Concat<axis = 1>(k@, x@)",
        "x# = ReduceMean(j@, channels)",
    ],
}


def chain(block, count):
    lines = ["twice = [1.0, 1.0, 2.0, 2.0]", "origin = [0, 0, 0, 0]", "channels = [1]"]
    for i in range(count):
        for line in (DOWN, *BLOCKS[block]):
            lines.append(line.replace("@", str(i)).replace("#", str(i + 1)))
    lines.append(f"y = Identity(x{count})")
    return model_of("float[1, 1, h, v] x0", lines, w=WEIGHTS)


@pytest.mark.parametrize(
    ("block", "sizes", "unfit"),
    [
        ("doubled", [(4, 6), (1, 2)], (3, 4)),
        ("odd", [(5, 3), (1, 2)], (4, 3)),
        ("cropped", [(5, 4), (1, 1)], None),
    ],
)
def test_thirty_skip_connections(gpu, tmp_path, block, sizes, unfit):
    model = chain(block, 30)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for h, v in sizes:
        assert_agrees(gpu, kernel, model, feeds_of(model, h=h, v=v))
    if unfit:
        with pytest.raises(wgpack.Error, match="cannot broadcast"):
            kernel(gpu.zeros((1, 1, *unfit)))
