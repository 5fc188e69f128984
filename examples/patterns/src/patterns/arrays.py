"""Plain NumPy and SciPy. The wheel holds each function twice: as it is, and baked."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import wgpack

Array = NDArray[Any]
COLOURS = np.array([[18, 32, 66], [24, 118, 140], [240, 214, 150], [236, 110, 70]])


def laplacian(a: Array) -> Any:
    down = np.roll(a, 1, 0) + np.roll(a, -1, 0)
    return down + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def grow(seeds: Array, steps: int) -> Array:
    """Let two chemicals react and diffuse. The feed rises from left to right."""
    feed = np.linspace(0.028, 0.06, seeds.shape[1], dtype=np.float32)

    def step(_: int, u: Array, v: Array) -> tuple[Array, Array]:
        made = u * v**2
        return (
            u + 0.16 * laplacian(u) - made + feed * (1 - u),
            v + 0.08 * laplacian(v) + made - (feed + 0.062) * v,
        )

    start = seeds.astype(np.float32)
    field: Array = wgpack.loop(steps, step, 1 - start / 2, start / 4)[1]
    return field


def shade(field: Array) -> Array:
    """Draw a field as a relief that is lit from the top left, in RGB bytes."""
    low, high = np.percentile(field, [1, 99])
    height = ndimage.gaussian_filter((field - low) / (high - low + 1e-6), 0.7)
    down, across = np.gradient(height)
    stops = np.linspace(0, 1, len(COLOURS))
    colour = np.stack([np.interp(height, stops, channel) for channel in COLOURS.T], -1)
    picture: Array = np.clip(colour * (1 + 1.2 * (down + across))[..., None], 0, 255)
    return picture.astype(np.uint8)
