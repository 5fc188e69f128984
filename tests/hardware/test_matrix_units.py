"""The one stock program that no software adapter runs: `pytest tests/hardware`.

It needs wgpudawn, and a GPU with 16 x 16 subgroup matrices and subgroups of 32.
"""

import numpy as np

import wgpack
from benchmarks.common.dawn import matrix_device
from gpu.kernels.test_nbits import check, product
from wgpack import testing


def test_every_source_agrees_with_numpy_on_ragged_shapes(monkeypatch, request):
    monkeypatch.setattr(testing, "request_device", matrix_device)
    testing._runtime.cache_clear()
    request.addfinalizer(testing._runtime.cache_clear)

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
    reached = check(cases, every_variant=False)
    baked = {key for key in wgpack.Bundle.open().keys() if "matrix_units" in key}  # noqa: SIM118
    assert len(baked) == 6
    assert reached >= baked
