"""Whole programs: modules, classes, params, loops, and the benchmark's jobs."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy import zeros
from scipy.ndimage import gaussian_filter

import wgpack
import wgpack_aot
from benchmarks.arrays.cases import CASES, outputs

MATRIX = {"type": "f32", "shape": ["h", "w"]}
TABLE = np.arange(256.0) ** 0.5


def baked(gpu, function, **keys):
    keys.setdefault("inputs", {"x": MATRIX})
    [kernel] = (library := gpu.load(wgpack_aot.bake(function, **keys)))
    return library[kernel]


def agree(gpu, function, calls=({},), **keys):
    kernel, rng = baked(gpu, function, **keys), np.random.default_rng(0)
    for shape in (5, 7), (8, 3):
        for named in calls:
            x = rng.random(shape, "f4")
            found, wanted = kernel(gpu.tensor(x), **named), function(x, **named)
            for got, want in zip(outputs(found), outputs(wanted), strict=True):
                assert got.shape == np.shape(want)
                np.testing.assert_allclose(got.numpy(), want, 1e-4, 1e-5)
    return kernel


MOST_DISPATCHES = {"jacobi": 7, "gray_scott": 5, "kmeans": 24, "smooth": 3, "edges": 1}
MOST_DISPATCHES |= {"despeckle": 1, "gravity": 2, "equalise": 5, "vignette": 1}
MOST_DISPATCHES["deconvolve"] = 118  # Its 38 columns have the prime factor 19.


@pytest.mark.parametrize("name", [n for n in CASES if not CASES[n].is_held_out])
def test_a_job_bakes_as_it_stands(gpu, name):
    case = CASES[name]
    kernel = gpu.load(case.baked())[name]
    tensors = [gpu.tensor(x, x.dtype) for x in case.arrays(100)]
    for got, want in zip(outputs(kernel(*tensors)), case.expected(100), strict=True):
        floor = 1e-4 * np.abs(want).max()
        np.testing.assert_allclose(case.sample(got.numpy()), want, 1e-3, floor)
    assert len(kernel.explain(*tensors).dispatches) <= MOST_DISPATCHES.get(name, 99)


@functools.cache
def ramp():
    return np.linspace(0, 1, 4)


@dataclasses.dataclass(frozen=True)
class Curve:
    table: np.ndarray

    def __call__(self, x):
        return self.table[self.level(x)] + np.ones(x.shape)

    @staticmethod
    def level(x):
        return np.uint8(x * 255)


class Pair(NamedTuple):
    low: np.ndarray
    high: np.ndarray


@pytest.mark.usefixtures("unchecked")
def test_what_a_function_reaches_is_baked_too_and_is_left_as_it_was(gpu):
    curve, kind = Curve(TABLE), np.float32

    def inner(x, depth):
        import numpy

        return inner(x + numpy.ones(x.shape, kind), depth - 1) if depth else x

    def function(x, fill=zeros):
        made = fill(x.shape) + curve(x) + ramp()[(x * 3).astype(int)]
        return Pair(inner(made, 2), x.__array_namespace__().eye(len(x)))

    before = vars(Curve).copy()
    agree(gpu, function)
    assert before.items() <= vars(Curve).items()
    assert type(ramp()) is type(curve.table) is np.ndarray


@pytest.mark.usefixtures("unchecked")
def test_params_and_uniforms_may_decide_sizes_and_weights(gpu):
    def function(x, sigma, border, gain, unused=3):
        """Blur, then frame."""
        made = np.pad(gaussian_filter(x, sigma), border)
        return made * math.exp(-gain) + gain**1.3 + (1j * gain * made).imag

    calls = [{"sigma": s, "border": b, "gain": 0.5} for s, b in ((0.0, 0), (2.5, 3))]
    params = {"sigma": {"type": "float"}, "border": {"type": "int"}}
    kernel = agree(
        gpu, function, calls, params=params, uniforms={"gain": {"type": "f32"}}
    )
    assert "Blur, then frame." in kernel.__doc__


@pytest.mark.usefixtures("unchecked")
def test_a_read_write_input_is_written(gpu):
    def function(x):
        x[1:] += x[:-1]
        x[x > 4] = 0

    inputs = {"x": MATRIX | {"access": "read_write"}}
    x = gpu.tensor(wanted := np.arange(6.0).reshape(3, 2))
    baked(gpu, function, inputs=inputs)(x)
    function(wanted)
    np.testing.assert_array_equal(x.numpy(), wanted)


@pytest.mark.usefixtures("unchecked")
def test_any_number_but_zero_is_true(gpu):
    inputs = {"m": {"type": "bool", "shape": ["n"]}}
    kernel = baked(gpu, lambda m: (m.sum(), m & True), inputs=inputs)
    count, same = kernel(gpu.tensor([0, 2, 7], "u32"))
    assert (count.item(), same.numpy().tolist()) == (2, [0, 1, 1])


def test_a_large_grid_of_fixed_sizes_is_not_shipped(bake):
    source = """
        import numpy as np
        def grid(x):
            rows, columns = np.mgrid[:2000, :2000]
            return x + np.zeros((2000, 2000)) + np.hypot(rows, columns)
    """
    manifest = """
        numpy = "grids.py:grid"
        inputs.x = { type = "f32", shape = [2000, 2000] }
    """
    path = bake({"templates/grids.py": source, "manifests/grid.toml": manifest})
    assert sum(file.stat().st_size for file in path.parent.glob("out.*")) < 100_000


# Loops.


def relaxed(x):
    def turn(i, u, change):
        new = u.copy()
        new[1:-1] = (u[2:] + u[:-2]) / 2
        return new, abs(new - u).max()

    return wgpack.loop(
        500, turn, x, np.float32(1), until=lambda u, change: change < 0.01
    )


def in_place(x):
    def turn(i, u):
        u[i] += u[i - 1]
        return u

    first = x.copy()
    return wgpack.loop(len(x), turn, first), first


def from_outside(x):
    sums, seen = np.zeros(3), np.zeros(x.shape)

    def outer(i):
        def inner(j):
            seen[i, j] = sums.sum()
            sums[j % 3] += x[i, j]

        wgpack.loop(x.shape[1], inner)

    wgpack.loop(len(x), outer)
    return sums, seen


def swapped(x):
    def turn(i, old, new):
        new[1:] = old[:-1] * 0.5 + i
        return new, old

    return wgpack.loop(len(x), turn, x.copy(), x * 2)


def escaped(x):
    c = x.T - 0.5 + 1j * x.T[::-1]

    def turn(i, z, count):
        is_near = abs(z) < 2
        return np.where(is_near, z * z + c, z), count + is_near

    return wgpack.loop(6, turn, np.zeros_like(c), np.zeros(c.shape, int))[1], c.real


@pytest.mark.parametrize(
    "function", [relaxed, in_place, from_outside, swapped, escaped]
)
@pytest.mark.usefixtures("unchecked")
def test_a_loop_is_its_own_oracle(gpu, function):
    agree(gpu, function)


# Manifests.


def test_a_trace_calls_a_function_of_a_package(gpu, bake):
    path = bake(
        {
            "src/optics/__init__.py": "",
            "src/optics/grids.py": """
                import numpy as np
                def ramp(shape):
                    return np.arange(shape[1])
            """,
            "src/optics/filters.py": """
                from . import grids
                def tilt(x, slope):
                    "Add a ramp to each row."
                    return x + slope * grids.ramp(x.shape)
            """,
            "manifests/tilt.toml": """
                numpy = "optics.filters:tilt"
                inputs.x = { type = "f32", shape = ["h", "w"] }
                uniforms.slope = { type = "f32", default = 1.0 }
            """,
            "templates/calls.py": """
                def twice(ops, x):
                    return ops.relu(ops.tilt(x, slope=-1.0)) * 2
            """,
            "manifests/twice.toml": """
                trace = "calls.py:twice"
                inputs.x = { type = "f32", shape = ["h", "w"] }
            """,
        }
    )
    mine, x = gpu.load(path), gpu.tensor(np.ones((1, 3)))
    assert mine.tilt(x).numpy().tolist() == [[1, 2, 3]]
    assert mine.twice(x).numpy().tolist() == [[2, 0, 0]]
    assert len(mine.twice.explain(x).dispatches) == 1
    assert "Add a ramp to each row." in next(path.parent.glob("*.pyi")).read_text()


@pytest.mark.parametrize(
    "line", ["state.calls += 1", "state.count()", "state.last = x"]
)
@pytest.mark.parametrize("where", ["", "    "])
def test_state_in_another_module_stops_the_build(bake, line, where):
    start = ["import state", "def f(x):"][:: -1 if where else 1]
    source = "\n".join(start).replace("import", f"{where}import")
    files = {
        "templates/state.py": "calls = 0\ndef count():\n  global calls; calls += 1",
        "templates/f.py": f"{source}\n    {line}\n    return x * state.calls",
        "manifests/f.toml": 'numpy = "f.py:f"\ninputs.x = {type = "f32", shape = [1]}',
    }
    with pytest.raises(wgpack_aot.BuildError, match="keeps a value for its next call"):
        bake(files)
