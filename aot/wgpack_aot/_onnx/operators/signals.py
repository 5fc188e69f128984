"""Fourier transforms. A signal's last axis has its real part, or both of its parts."""

from typing import Any

from ..._array import fourier
from ..._array.indexing import indexed
from ..._array.layout import broadcast_to
from ..._array.moves import FAR, joined, padded, sliced, windows
from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue, Size, form


def _parts(g: Builder, x: ModelValue) -> list[ModelValue]:
    count = x.shape[-1]
    is_known = isinstance(count, int) and count in (1, 2)
    g.require(is_known, "the last size must be fixed, and 1 or 2, in ", x.shape)
    return [indexed(g, x, (..., part)) for part in range(count)]


def _as_pair(g: Builder, parts: list[ModelValue]) -> fourier.Pair:
    real, *rest = parts
    zero = HostValue.of(0, real.dtype)
    return real, rest[0] if rest else broadcast_to(g, zero, real.shape)


def _forward(
    g: Builder, parts: list[ModelValue], axis: int, onesided: int
) -> fourier.Pair:
    if onesided and len(parts) == 1:
        return fourier.rfft(g, parts[0], axis)
    real, imaginary = fourier.fft(g, _as_pair(g, parts), axis)
    cuts = {axis: (0, real.shape[axis] // 2 + 1, 1)} if onesided else {}
    return sliced(g, real, cuts), sliced(g, imaginary, cuts)


def _signal(g: Builder, like: ModelValue, *parts: ModelValue) -> ModelValue:
    typed = (g.map(lambda part: part, part, dtype=like.dtype) for part in parts)
    return joined(g, [indexed(g, part, (..., None)) for part in typed], parts[0].rank)


@operator("DFT")
def dft(
    g: Builder,
    x: ModelValue,
    dft_length: ModelValue | None = None,
    axis: ModelValue | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    g.precision.keep()
    along = x.axis(axis.fixed()[0] if axis else -2)
    g.require(along < x.rank - 1, "the last axis holds the parts, and has no transform")
    given, gives_real = x.shape[along], inverse and onesided
    usual = 2 * (given - 1) if gives_real else given
    length: Size = dft_length.items()[0] if dft_length else usual
    g.require(length > 0, "the length must be 1 or more, but is ", length)
    taken = length // 2 + 1 if gives_real else length
    parts = [padded(g, part, {along: (0, taken - given)}) for part in _parts(g, x)]
    if not inverse:
        return _signal(g, x, *_forward(g, parts, along, onesided))
    z = _as_pair(g, parts)
    if gives_real:
        made = [fourier.irfft(g, z, along, length)]
    else:
        made = [*fourier.fft(g, z, along, is_inverse=True)]
    return _signal(g, x, *(g.map(lambda part: part / length, part) for part in made))


@operator("STFT")
def stft(
    g: Builder,
    x: ModelValue,
    frame_step: ModelValue,
    window: ModelValue | None = None,
    frame_length: ModelValue | None = None,
    *,
    onesided: int = 1,
) -> Any:
    g.precision.keep()
    usual = window.shape[0] if window else x.shape[1]
    length = frame_length.items()[0] if frame_length else usual
    (step,) = frame_step.fixed()
    g.require(step > 0, f"the step must be 1 or more, but is {step}")
    parts = _parts(g, x) if x.rank == 3 else [x]
    parts = [sliced(g, windows(g, p, 1, length), {1: (0, FAR, step)}) for p in parts]
    if window:
        problem = "a window of ", window.shape, " does not suit frames of ", length
        g.require(form("==", window.shape, (length,)), *problem)
        parts = [g.map(lambda a, b: a * b, part, window) for part in parts]
    return _signal(g, x, *_forward(g, parts, 2, onesided))
