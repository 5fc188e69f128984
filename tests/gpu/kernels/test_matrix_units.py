"""The stock programs for matrix units, which only Dawn reaches."""

import numpy as np
import pytest

import wgpack
from backends import only_on
from gpu.kernels.test_nbits import check, product

pytestmark = only_on("dawn")


def test_every_source_agrees_with_numpy_on_ragged_shapes(gpu):
    stock, facts = wgpack.Bundle.open(), gpu._engine.facts
    usable = {
        key
        for key in stock.keys()  # noqa: SIM118
        if key.startswith("matmul_nbits.matrix_units")
        and not facts.lacks(stock._variant(key))
    }
    if not usable:
        pytest.skip("the adapter has no matrix units of a baked size")
    rng = np.random.default_rng(0)
    shapes = [
        (5, 32, 3, 32),
        (37, 224, 70, 64),
        (70, 160, 2100, 32),
        (2050, 96, 2050, 32),
    ]
    cases = [
        product(rng, (m,), k, n, bits, block, "f2", extras)
        for m, k, n, block in shapes
        for bits in (4, 8)
        for extras in (False, True)
    ]
    assert check(cases, every_variant=False) >= usable
