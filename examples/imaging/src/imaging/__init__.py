"""Filters for 8- and 16-bit grey images, on any GPU."""

import functools
from importlib.resources import files

import numpy as np

import wgpack

MAX_RADIUS = 16
_FORMATS = {"uint8": "r8uint", "uint16": "r16uint"}


@functools.lru_cache
def _gaussian(sigma: float) -> tuple[int, tuple[float, ...]]:
    """Return a radius, and the weights from the centre out to `MAX_RADIUS`."""
    radius = int(4 * sigma + 0.5)
    weights = np.zeros(MAX_RADIUS + 1)
    weights[: radius + 1] = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    return radius, tuple((weights / (2 * weights.sum() - weights[0])).tolist())


class Filters:
    """This package's kernels on a runtime. An image is a u8 or u16 [height, width]."""

    def __init__(self, gpu: wgpack.Runtime) -> None:
        self._gpu, self._kernels = gpu, gpu.load(files(__name__) / "kernels.wgpack")

    def blur(
        self, image: wgpack.Tensor, sigma: float, out: wgpack.Tensor | None = None
    ) -> wgpack.Tensor:
        """As SciPy's `gaussian_filter`, rounded once, to the nearest level."""
        if not 0 < sigma <= MAX_RADIUS / 4:
            raise ValueError(f"sigma must be over 0 and at most 4, but is {sigma}")
        radius, weights = _gaussian(float(sigma))
        blurred: wgpack.Tensor = self._kernels.blur(
            image, radius=radius, weights=weights, out=out
        )
        return blurred

    def edges(self, image: wgpack.Tensor) -> wgpack.Tensor:
        """Return the length of Sobel's gradient: 1 for a step from black to white."""
        strength: wgpack.Tensor = self._kernels.edges(image)
        return strength

    def histogram(self, image: wgpack.Tensor) -> wgpack.Tensor:
        """Count the pixels in each of 256 equal ranges of level."""
        counts: wgpack.Tensor = self._kernels.histogram(image)
        return counts

    def draw(
        self,
        image: wgpack.Tensor,
        out: wgpack.Texture | None = None,
        edge_gain: float = 12.0,
    ) -> wgpack.Texture:
        """Draw an image with its edges and histogram, into an rgba8unorm texture."""
        strength, counts = self.edges(image), self.histogram(image)
        grey = self._gpu.texture(image, _FORMATS[image.dtype.name])
        picture: wgpack.Texture = self._kernels.compose(
            grey, strength, counts, edge_gain=edge_gain, picture=out
        )
        return picture
