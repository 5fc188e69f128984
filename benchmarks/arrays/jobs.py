"""Everyday NumPy and SciPy, written with no GPU in mind."""

from typing import Any

import numpy as np
from scipy import ndimage


def jacobi(u: Any, f: Any, steps: int = 6) -> Any:
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - f[1:-1, 1:-1]
        )
    return u


def laplacian(a: Any) -> Any:
    return (
        np.roll(a, 1, 0)
        + np.roll(a, -1, 0)
        + np.roll(a, 1, 1)
        + np.roll(a, -1, 1)
        - 4 * a
    )


def gray_scott(
    u: Any, v: Any, steps: int = 5, feed: float = 0.035, kill: float = 0.06
) -> Any:
    for _ in range(steps):
        uvv = u * v**2
        u, v = (
            u + 0.16 * laplacian(u) - uvv + feed * (1 - u),
            v + 0.08 * laplacian(v) + uvv - (feed + kill) * v,
        )
    return u, v


def kmeans(points: Any, centres: Any, steps: int = 3) -> Any:
    for _ in range(steps):
        labels = (
            ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        )
        sums = np.zeros_like(centres)
        np.add.at(sums, labels, points)
        counts = np.bincount(labels, minlength=len(centres))
        centres = (sums / np.maximum(counts, 1)[:, None]).astype(points.dtype)
    return centres, labels


def deconvolve(image: Any, psf: Any, steps: int = 3) -> Any:
    transfer = np.fft.rfft2(np.fft.ifftshift(psf))
    estimate = np.full_like(image, image.mean())
    for _ in range(steps):
        blurred = np.fft.irfft2(np.fft.rfft2(estimate) * transfer, s=image.shape)
        ratio = image / np.maximum(blurred, 1e-6)
        estimate = estimate * np.fft.irfft2(
            np.fft.rfft2(ratio) * transfer.conj(), s=image.shape
        )
    return estimate


def smooth(volume: Any) -> Any:
    return ndimage.gaussian_filter(volume, 1.0)


def despeckle(volume: Any) -> Any:
    return ndimage.median_filter(volume, size=3)


def sparse_product(values: Any, rows: Any, columns: Any, x: Any) -> Any:
    return np.bincount(rows, weights=values * x[columns], minlength=len(x))


def gravity(places: Any, masses: Any, softening: float = 0.1) -> Any:
    d = places[None, :, :] - places[:, None, :]
    inverse_cubes = ((d**2).sum(axis=-1) + softening**2) ** -1.5
    return np.einsum("ijk,ij,j->ik", d, inverse_cubes, masses)


def stretch(image: Any) -> Any:
    low, high = np.percentile(image, [2, 98])
    return np.clip((image - low) / (high - low), 0, 1)


def equalise(image: Any) -> Any:
    counts = np.bincount(image.ravel(), minlength=256)
    return (counts.cumsum() / image.size)[image]


def outliers(image: Any) -> Any:
    z = (image - image.mean()) / image.std()
    z[np.abs(z) < 1] = 0
    return z, (z != 0).sum(axis=0)


def edges(image: Any) -> Any:
    gy, gx = np.gradient(image)
    return np.hypot(gx, gy), np.arctan2(gy, gx)


def vignette(image: Any) -> Any:
    h, w = image.shape[:2]
    y, x = np.meshgrid(np.linspace(-1, 1, h), np.linspace(-1, 1, w), indexing="ij")
    return (image[:, ::-1] / 255 * np.exp(-(x**2) - y**2)[..., None]).transpose(2, 0, 1)
