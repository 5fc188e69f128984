"""Functions that nothing was tuned on. Tune on one, and it must move to `jobs`."""

from typing import Any

import numpy as np
from scipy import ndimage, special


def option_prices(spot: Any, strike: Any, years: Any, rate: float = 0.03) -> Any:
    """The prices of European calls, by the formula of Black and Scholes."""
    spread = 0.25 * np.sqrt(years + 0.1)
    present = (strike + 0.5) * np.exp(-rate * (years + 0.1))
    d = np.log((spot + 0.5) / present) / spread + spread / 2
    above, paid = (0.5 + 0.5 * special.erf(x / 2**0.5) for x in (d, d - spread))
    return (spot + 0.5) * above - present * paid


def life(seeds: Any, steps: int = 8) -> Any:
    cells = (seeds > 150).astype(np.uint8)
    for _ in range(steps):
        rows = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
        around = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - cells
        cells = ((around == 3) | (cells == 1) & (around == 2)).astype(np.uint8)
    return cells


def similarity(a: Any, b: Any) -> Any:
    """The structural similarity of two images, in windows of 7 x 7."""
    ma, mb, aa, bb, ab = (
        ndimage.uniform_filter(x, 7) for x in (a, b, a * a, b * b, a * b)
    )
    light = (2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4)
    return light * (2 * (ab - ma * mb) + 9e-4) / (aa - ma**2 + bb - mb**2 + 9e-4)


def spectrogram(sound: Any, size: int = 512, hop: int = 128) -> Any:
    starts = np.arange(0, len(sound) - size + 1, hop)
    frames = sound[starts[:, None] + np.arange(size)]
    window = np.hanning(size).astype(np.float32)
    return 10 * np.log10(np.abs(np.fft.rfft(frames * window)) ** 2 + 1)


def rotate(image: Any, cos: float = 0.8, sin: float = 0.6) -> Any:
    """Turn an image about its centre, with bilinear sampling."""
    h, w = image.shape
    y = np.arange(h, dtype=np.float32)[:, None] - h / 2
    x = np.arange(w, dtype=np.float32) - w / 2
    u = np.clip(cos * x - sin * y + w / 2, 0, w - 2)
    v = np.clip(sin * x + cos * y + h / 2, 0, h - 2)
    i, j = v.astype(np.int32), u.astype(np.int32)
    across, down = u - np.floor(u), v - np.floor(v)
    top = image[i, j] * (1 - across) + image[i, j + 1] * across
    bottom = image[i + 1, j] * (1 - across) + image[i + 1, j + 1] * across
    return top * (1 - down) + bottom * down
