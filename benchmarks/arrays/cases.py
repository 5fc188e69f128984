"""Each job's inputs at a real size, and NumPy's own result for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import wgpack
import wgpack_aot

from . import held_out, jobs

Array = NDArray[Any]
IMAGE, VOLUME = ("f32", "h", "w"), ("f32", "d", "d2", "d3")
SIZES = {"h": 2160, "w": 3840, "d": 256, "d2": 256, "d3": 256, "samples": 5_000_000}
SIZES |= {"n": 1_000_000, "k": 64, "bodies": 30_000, "entries": 10_000_000}
# NumPy takes gravity on every so many bodies, since it would hold all pairs.
_EVERY = 101


class Case(NamedTuple):
    function: Callable[..., Any]
    inputs: dict[str, tuple[Any, ...]]  # A type and a shape for each.
    is_held_out: bool = False

    def baked(self) -> wgpack.Bundle:
        pairs = self.inputs.items()
        inputs = {
            name: {"type": kind, "shape": shape} for name, (kind, *shape) in pairs
        }
        return wgpack_aot.bake(self.function, inputs=inputs)

    def arrays(self, shrink: int) -> list[Array]:
        rng = np.random.default_rng(0)
        sizes = {name: max(size // shrink, 4) for name, size in SIZES.items()}
        sizes |= {
            name: sizes[name] // shrink + 4 for name in ("n", "entries") if shrink > 1
        }

        def draw(kind: str, *names: Any) -> Array:
            shape = [sizes.get(name, name) for name in names]
            if kind == "f32":
                return rng.random(shape, "f4")
            if kind == "u8":
                return rng.normal(128, 40, shape).clip(0, 255).astype("u1")
            return rng.integers(0, sizes["n"], shape, "i4")

        return [draw(*how) for how in self.inputs.values()]

    def expected(self, shrink: int) -> tuple[Array, ...]:
        """Return what NumPy gives, as far as `sample` keeps it."""
        arrays = self.arrays(shrink)
        if self.function is not jobs.gravity:
            return outputs(self.function(*arrays))
        places, masses = (x.astype("f8") for x in arrays)
        d = places - places[::_EVERY, None]
        return ((d * (masses / ((d * d).sum(-1) + 0.01) ** 1.5)[..., None]).sum(1),)

    def sample(self, result: Array) -> Array:
        return result[::_EVERY] if self.function is jobs.gravity else result


def outputs(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


_ENTRIES = {name: ("i32", "entries") for name in ("rows", "columns")}
_LONG = "f32", "entries"
_ALL = (
    Case(jobs.jacobi, {"u": IMAGE, "f": IMAGE}),
    Case(jobs.gray_scott, {"u": IMAGE, "v": IMAGE}),
    Case(jobs.kmeans, {"points": ("f32", "n", 3), "centres": ("f32", "k", 3)}),
    Case(jobs.deconvolve, {"image": IMAGE, "psf": IMAGE}),
    Case(jobs.smooth, {"volume": VOLUME}),
    Case(jobs.despeckle, {"volume": VOLUME}),
    Case(
        jobs.sparse_product,
        {"values": ("f32", "entries"), **_ENTRIES, "x": ("f32", "n")},
    ),
    Case(jobs.gravity, {"places": ("f32", "bodies", 3), "masses": ("f32", "bodies")}),
    Case(jobs.stretch, {"image": IMAGE}),
    Case(jobs.equalise, {"image": ("u8", "h", "w")}),
    Case(jobs.outliers, {"image": IMAGE}),
    Case(jobs.edges, {"image": IMAGE}),
    Case(jobs.vignette, {"image": ("u8", "h", "w", 3)}),
    Case(
        held_out.option_prices, dict.fromkeys(("spot", "strike", "years"), _LONG), True
    ),
    Case(held_out.life, {"seeds": ("u8", "h", "w")}, True),
    Case(held_out.similarity, {"a": IMAGE, "b": IMAGE}, True),
    Case(held_out.spectrogram, {"sound": ("f32", "samples")}, True),
    Case(held_out.rotate, {"image": IMAGE}, True),
)
CASES = {case.function.__name__: case for case in _ALL}
