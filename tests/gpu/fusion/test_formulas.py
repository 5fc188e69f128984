"""Each stock kernel's formula gives what its own shaders give, in each type."""

import numpy as np
import pytest

from conftest import ROOT
from wgpack_aot._read.project import Catalog

KERNELS = {
    name: kernel
    for name, kernel in Catalog(ROOT).kernels.items()
    if kernel.fusion.formula and name not in ("cast", "where")
}
FLOATS = [-np.inf, -30, -2.5, -1, -0.0, 0, 0.1, 0.5, 1, 2, 3, 20, np.inf, np.nan]
VALUES = {"f32": FLOATS, "i32": [-7, -2, -1, 0, 1, 2, 3, 9], "u32": [0, 1, 2, 3, 9]}
# The last call reads all the others, so every one is fused, and picks one's result.
SOURCE = """
def every(ops, a, b, pick):
    result = ops.cast(a, to="f32")
    for number, (name, count) in enumerate({calls}):
        value = ops.cast(ops[name](*[a, b, a][:count]), to="f32")
        result = ops.where(ops.equal(pick, number), value, result)
    return result
"""


@pytest.mark.parametrize("type", VALUES)
def test_formulas_agree_with_shaders(gpu, ops, bake, type):
    calls = [
        (name, len(kernel.inputs))
        for name, kernel in KERNELS.items()
        if type in next(axis.values for axis in kernel.axes if axis.name == "T")
    ]
    manifest = f"""
        trace = "every.py:every"
        inputs.a = {{ type = "{type}", shape = ["n"] }}
        inputs.b = {{ type = "{type}", shape = ["n"] }}
        inputs.pick = {{ type = "i32", shape = ["n"] }}
    """
    source = SOURCE.format(calls=calls)
    bundle = bake({"manifests/every.toml": manifest, "templates/every.py": source})
    every = gpu.load(bundle).every
    pairs = (side.ravel()[1:] for side in np.meshgrid(VALUES[type], VALUES[type]))
    a, b = (gpu.tensor(side, type) for side in pairs)
    for number, (name, count) in enumerate(calls):
        pick = gpu.tensor(np.full(a.shape, number, "i4"))
        wanted = ops[name](*[a, b, a][:count]).numpy().astype("f4")
        np.testing.assert_allclose(
            every(a, b, pick).numpy(), wanted, 1e-6, err_msg=name
        )
    assert all(key.startswith("fused_") for key in every.explain(a, b, pick).keys)
