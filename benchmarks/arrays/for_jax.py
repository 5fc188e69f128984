"""The jobs that JAX cannot take as they are: it writes in place by `at`, needs a
bincount's length by another name, and has no filters."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np


def jacobi(u: Any, f: Any, steps: int = 6) -> Any:
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u = u.at[1:-1, 1:-1].set(0.25 * (around - f[1:-1, 1:-1]))
    return u


def kmeans(points: Any, centres: Any, steps: int = 3) -> Any:
    for _ in range(steps):
        labels = ((points[:, None] - centres[None]) ** 2).sum(axis=2).argmin(axis=1)
        sums = jnp.zeros_like(centres).at[labels].add(points)
        counts = jnp.bincount(labels, length=len(centres))
        centres = sums / jnp.maximum(counts, 1)[:, None]
    return centres, labels


def _along_each_axis(x: Any, weights: Any) -> Any:
    for axis, size in enumerate(x.shape):
        ends = [(len(weights) // 2 * (own == axis),) * 2 for own in range(x.ndim)]
        wider, before = jnp.pad(x, ends, "symmetric"), (slice(None),) * axis
        shifted = (wider[(*before, slice(i, i + size))] for i in range(len(weights)))
        x = sum(float(w) * part for w, part in zip(weights, shifted, strict=True))
    return x


def gaussian_filter(x: Any, sigma: float) -> Any:
    radius = int(4 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return _along_each_axis(x, bell / bell.sum())


def uniform_filter(x: Any, size: int) -> Any:
    return _along_each_axis(x, [1 / size] * size)


def despeckle(volume: Any) -> Any:
    wider, (d, h, w) = jnp.pad(volume, 1, "symmetric"), volume.shape
    corners = itertools.product(range(3), repeat=3)
    shifted = [wider[i : i + d, j : j + h, k : k + w] for i, j, k in corners]
    return jnp.sort(jnp.stack(shifted, -1))[..., 13]


def sparse_product(values: Any, rows: Any, columns: Any, x: Any) -> Any:
    return jnp.bincount(rows, weights=values * x[columns], length=len(x))


def stretch(image: Any) -> Any:
    low, high = jnp.percentile(image, jnp.array([2, 98]))
    return jnp.clip((image - low) / (high - low), 0, 1)


def equalise(image: Any) -> Any:
    return (jnp.bincount(image.ravel(), length=256).cumsum() / image.size)[image]


def outliers(image: Any) -> Any:
    z = (image - image.mean()) / image.std()
    z = jnp.where(jnp.abs(z) < 1, 0, z)
    return z, (z != 0).sum(axis=0)
