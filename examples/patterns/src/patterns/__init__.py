"""Patterns of reaction and diffusion, on any GPU, or with NumPy where there is none."""

import functools
from importlib.resources import files

import numpy as np

import wgpack

from . import arrays


@functools.cache
def _on_gpu() -> tuple[wgpack.Runtime, wgpack.Library] | None:
    try:
        gpu = wgpack.Runtime()
    except wgpack.Error:
        return None
    return gpu, gpu.load(files(__name__) / "kernels.wgpack")


def draw(seeds: arrays.Array, steps: int) -> arrays.Array:
    """Grow a pattern from a matrix of bools, and return its picture."""
    if (found := _on_gpu()) is None:
        return arrays.shade(arrays.grow(seeds, steps))
    gpu, kernels = found
    return np.asarray(kernels.shade(kernels.grow(gpu.tensor(seeds), steps=steps)))
