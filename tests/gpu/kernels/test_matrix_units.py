"""A ragged call of each kernel that has programs for the matrix units.

The kernels' own tests reach all of those, but take too long for a brief run on Dawn.
"""

import numpy as np
import pytest

from backends import only_on
from gpu.kernels import test_attention as attention
from gpu.kernels import test_conv as conv
from gpu.kernels import test_matmul as matmul
from gpu.kernels import test_nbits as nbits
from gpu.kernels import test_sdpa as sdpa
from gpu.kernels.cases import exact, usable_keys
from wgpack.testing import check_kernel

WINDOW = {"strides": (2, 1), "pads": (1, 0, 1, 2)}
PRODUCT = matmul.operands([(70, 40), (40, 104)], "f2")
CHECKS = {
    "matmul": (exact(matmul.product), [PRODUCT, matmul.transposed_with_bias(PRODUCT)]),
    "matmul_nbits": (
        nbits.reference.matmul_nbits,
        [nbits.product(np.random.default_rng(0), (70,), 96, 72, dtype="f2")],
    ),
    "attention": (attention.attention, [attention.case(70, 4, 2, 64, 9, dtype="f2")]),
    "sdpa": (sdpa.sdpa, [sdpa.case(70, 83, 2, 2, 36, "f2")]),
    "conv": (
        exact(conv.oracle("Conv")),
        conv.cases_of([((2, 16, 9, 7), (40, 16, 3, 3), WINDOW)], ["f2"]),
    ),
    "conv_transpose": (
        exact(conv.oracle("ConvTranspose")),
        conv.cases_of([((2, 16, 9, 7), (16, 40, 3, 3), WINDOW)], ["f2"], True),
    ),
}


@only_on("dawn")
@pytest.mark.parametrize("name", CHECKS)
def test_the_matrix_units_are_right(gpu, name):
    if not usable_keys(gpu, "matmul.units"):
        pytest.skip("the adapter has no matrix units")
    # So few tokens get another program first.
    every = name in ("attention", "sdpa")
    options = {"devices": ["normal"], "complete": False, "every_variant": every}
    keys = check_kernel(name, *CHECKS[name], **options)
    assert any("units" in key for key in keys), keys
