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


FOLDED = """
import numpy as np

def folded(ops, x):
    a = np.array([[-2.5, 0, 0.5], [1, 3, np.nan]], "f4")
    whole = np.array([[-7, 0, 2**30], [1, 3, 2**30]], "i4")
    mask = np.array([0, 1, 5], "u4")
    a, whole, mask = (x(array) if callable(x) else array for array in (a, whole, mask))
    ones = "abs ceil cos exp floor log neg relu round sigmoid sign sin sqrt tanh"
    twos = "add sub mul div pow maximum minimum equal less less_equal greater"
    return [
        *(ops[name](a) for name in ones.split()),
        *(ops[name](a, 3) for name in [*twos.split(), "greater_equal"]),
        *(ops[f"logical_{name}"](mask, 1) for name in ("and", "or", "xor")),
        *(ops[name](a, axis=0) for name in ("sum", "mean", "max", "min")),
        ops.sum(whole, axis=None, keepdims=True),
        ops.mul(whole, 4),
        ops.logical_not(mask),
        ops.less(ops.cast(ops.div(a, 5)), 0.1),
        ops.cast(whole, to="u32"),
        ops.where(mask, a, 2),
        ops.transpose(a),
        ops.slice(a, starts=(0, -1), ends=(1, -9), steps=(1, -2)),
        ops.gather(a, ops.cast(ops.minimum(mask, 2), to="i32"), axis=1),
    ]
"""


def test_folded_calls_agree_with_shaders(gpu, ops, bake):
    manifest = 'trace = "f.py:folded"\ninputs.x.type = "f32"'
    path = bake({"manifests/folded.toml": manifest, "templates/f.py": FOLDED})
    kernel, x, scope = gpu.load(path).folded, gpu.empty((1,)), {}
    exec(FOLDED, scope)
    eager = scope["folded"](ops, lambda array: gpu.tensor(array, array.dtype))
    for number, (got, wanted) in enumerate(zip(kernel(x), eager, strict=True)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(
            got.numpy(), wanted.numpy(), 1e-5, 1e-6, err_msg=str(number)
        )
    assert {d.kernel for d in kernel.explain(x).dispatches} == {"stock:take_part"}
