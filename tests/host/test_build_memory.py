"""Large constants are baked a piece at a time, and a build holds few copies of them."""

import tracemalloc

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from benchmarks.build_memory import MODELS, Writer
from wgpack._bundle.container import checksum
from wgpack_aot._graph.arrays import Arrays
from wgpack_aot._graph.model import Constant, Value

BASE = np.random.default_rng(0).standard_normal((3, 1100, 1000), "f4") * 30_000
VIEWS = {
    "whole": lambda x: x,
    "turned": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[::-1, 1:, ::3],
    "line": lambda x: x.reshape(-1),
    "spread": lambda x: np.broadcast_to(x[0, 0], (2000, 1000)),
}


@pytest.mark.parametrize(("dtype", "type"), [("f4", "f32"), ("f2", "f16")])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_baked_as_its_copy_would_be(view, dtype, type):
    arrays, given = Arrays(), view(BASE)
    data, element = arrays.keep(given, type, is_settled=True)
    constant = Constant(data, Value(type, element.itemsize, data.shape), ())
    with np.errstate(over="ignore"):
        wanted = given.astype(dtype).tobytes()
    baked = arrays.baked(constant)
    assert np.may_share_memory(data, BASE)
    assert b"".join(baked.pieces()) == constant.array.tobytes() == wanted
    assert (baked.size, baked.checksum) == (len(wanted), checksum(wanted).hex())


def test_an_array_that_may_change_is_copied():
    assert not np.may_share_memory(Arrays().keep(BASE[0])[0], BASE)


def peak_of(build):
    build()  # This one makes the imports and the shaders.
    tracemalloc.start()
    try:
        build()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", MODELS)
def test_a_build_holds_few_copies_of_a_models_weights(project, name):
    """Only what Python and NumPy allocate is seen. The benchmark sees the rest."""
    make, options = MODELS[name]
    file = project.root / "model.onnx"
    onnx.save(make(writer := Writer(**options), 48 << 20), file)
    peak = peak_of(lambda: wgpack_aot.build(file, project.output, f16=name == "tied"))
    assert writer.size <= peak < 2.5 * writer.size
    assert "model" in wgpack.Bundle.open(project.output).kernels()


def test_a_long_chain_of_folded_calls_holds_few_arrays(project):
    project.manifest('trace = "f.py:f"\ninputs.x.type = "f32"', "f")
    code = """
        import numpy as np, wgpack
        def f(ops, x):
            table = wgpack.constant(np.zeros((100, 10_000), "f4"), like=x).copy()
            for row in range(100):
                table[row] = np.full(10_000, row)
            return x + table
    """
    project.template(code, "f.py")
    assert peak_of(project.build) < 10 * 4_000_000
    [program] = wgpack.Bundle.open(project.output)._kernel("f")["programs"]
    assert len(program["steps"]) == 1
