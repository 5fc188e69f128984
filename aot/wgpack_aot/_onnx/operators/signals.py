"""Fourier transforms, as products with a basis that is baked."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..._array import orders
from ..._array.layout import reshaped
from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue, Size
from .elementwise import as_float

# The basis of a complex transform of this length takes 64 MiB.
_LONGEST = 2048
_LIMITS = f"the transform's length is fixed, and at most {_LONGEST:,}"


def _basis(
    g: Builder, x: ModelValue, count: Size, length: Size, onesided: int
) -> NDArray[Any]:
    """Return the transform of each part of each of `count` unit signals.

    Its axes are the signal, its part, the result's element, and that one's part.
    """
    g.precision.keep()  # A basis is numbers, and no weight.
    parts = x.shape[-1]
    is_fixed = all(isinstance(size, int) for size in (count, length, parts))
    g.require(is_fixed, "the sizes that it transforms must be fixed, in ", x.shape)
    g.require(parts in (1, 2), "the last size must be 1 or 2 in ", x.shape)
    g.require(0 < length <= _LONGEST, f"a length of {length} is not supported")
    units = np.eye(count, length)[:, None] * np.array([[1], [1j]])[:parts]
    whole = np.fft.fft(units)[..., : length // 2 + 1 if onesided else length]
    made = np.stack([whole.real, whole.imag], -1)
    return np.where(abs(made) < 1e-12, 0, made).astype("f4")


@operator("DFT", limits=_LIMITS)
def dft(
    g: Builder,
    x: ModelValue,
    dft_length: ModelValue | None = None,
    axis: ModelValue | None = None,
    *,
    inverse: Literal[0] = 0,
    onesided: int = 0,
) -> Any:
    along = x.axis(axis.fixed()[0] if axis else -2)
    count = x.shape[along]
    length = dft_length.fixed()[0] if dft_length else count
    basis = _basis(g, x, count, length, onesided)
    order = (*(a for a in range(x.rank - 1) if a != along), along, x.rank - 1)
    turned = g.op("Transpose", x, perm=order)
    outer, depth = turned.shape[:-2], count * x.shape[-1]
    rows = reshaped(g, turned, (*outer, depth))
    made = g.op("MatMul", rows, HostValue(basis.reshape(depth, -1)))
    made = reshaped(g, made, (*outer, *basis.shape[2:]))
    return g.op("Transpose", made, perm=orders.inverse(order))


@operator("STFT", limits=_LIMITS)
def stft(
    g: Builder,
    x: ModelValue,
    frame_step: ModelValue,
    window: ModelValue | None = None,
    frame_length: ModelValue | None = None,
    *,
    onesided: int = 1,
) -> Any:
    """A convolution, whose channels are the parts of the frequencies."""
    x = x if x.rank == 3 else g.op("Unsqueeze", x, (2,))
    usual = window.shape[0] if window else x.shape[1]
    length = frame_length.fixed()[0] if frame_length else usual
    basis = _basis(g, x, length, length, onesided)
    weights = HostValue(basis.reshape(length, x.shape[2], -1).transpose(2, 1, 0))
    weights = g.op("Mul", weights, as_float(g, window)) if window else weights
    lines = g.op("Transpose", x, perm=(0, 2, 1))
    made = g.op("Conv", lines, weights, strides=frame_step.fixed())
    made = g.op("Transpose", made, perm=(0, 2, 1))
    return reshaped(g, made, (*made.shape[:2], *basis.shape[2:]))
