"""Rounding weights to the blocks that `matmul_nbits` and `gather_nbits` take.

Each block gets even steps, with its largest magnitude on the lowest code. There is one
more code below the zero point than above, so the scale takes whichever sign puts that
value there.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._support.errors import BuildError

_BITS = 2, 4, 8
_BLOCK_SIZES = 16, 32, 64, 128, 256, 512
# Rows are taken a few at a time, so that temporaries stay small beside a large matrix.
_CHUNK_ELEMENTS = 1 << 20


def quantize(
    weights: ArrayLike, bits: int = 4, block_size: int = 32
) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Return `b` and `scales` for weights of shape [N, K], with no zero points.

    `matmul_nbits(a, b, scales, bits=bits, block_size=block_size)` is then close to
    `a @ weights.T`. The scales are float16 if the weights are, and otherwise float32
    with no more digits than float16 holds, so that they serve calls of either type.
    """
    values = np.asarray(weights)
    for name, given, allowed in (
        ("bits", bits, _BITS),
        ("block_size", block_size, _BLOCK_SIZES),
    ):
        if not isinstance(given, int | np.integer) or given not in allowed:
            raise BuildError(f"quantize: {name} must be in {allowed}, but is {given!r}")
    if values.ndim != 2 or not np.can_cast(values.dtype, np.float32, "same_kind"):
        raise BuildError(
            "quantize: weights must be a matrix of real numbers, but are "
            f"{values.dtype} of shape {values.shape}"
        )
    bits, block_size = int(bits), int(block_size)
    rows, blocks = len(values), -(-values.shape[1] // block_size)
    b = np.empty((rows, blocks, block_size * bits // 8), np.uint8)
    scales = np.empty((rows, blocks), "f2" if values.dtype == "f2" else "f4")
    count = max(_CHUNK_ELEMENTS // max(blocks * block_size, 1), 1)
    for start in range(0, rows, count):
        chunk = slice(start, start + count)
        padded = np.zeros((len(values[chunk]), blocks * block_size), np.float32)
        with np.errstate(over="ignore"):
            padded[:, : values.shape[1]] = values[chunk]
        if not np.isfinite(padded).all():
            row, column = np.argwhere(~np.isfinite(padded))[0] + (start, 0)
            raise BuildError(
                f"quantize: weights[{row}, {column}] is {values[row, column]}, which "
                "is no finite float32"
            )
        cut = padded.reshape(len(padded), blocks, block_size)
        scales[chunk] = _scales(cut, bits)
        b[chunk] = _codes(cut, scales[chunk], bits)
    return b, scales


def _scales(blocks: NDArray[Any], bits: int) -> NDArray[Any]:
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
    # Only the fraction is rounded to float16, so that no scale is out of its range.
    fraction, exponent = np.frexp(largest[..., 0] / -(1 << bits - 1))
    return np.asarray(np.ldexp(fraction.astype("f2").astype("f4"), exponent))


def _codes(blocks: NDArray[Any], scales: NDArray[Any], bits: int) -> NDArray[Any]:
    steps = np.rint(blocks / np.where(scales == 0, 1, scales)[..., None])
    codes = np.clip(steps + (1 << bits - 1), 0, (1 << bits) - 1).astype(np.uint8)
    each = 8 // bits
    return np.asarray(sum(codes[..., i::each] << i * bits for i in range(each)))
