"""Fourier transforms, under their names in NumPy and in SciPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._array import fourier
from ..._array.values import FLOAT, form, same
from ..elements import COMPLEX, Complex
from ..operands import (
    along,
    asarray,
    axes_of,
    axis_of,
    check_cast,
    choice,
    inexact,
    result,
    size_of,
    value_as,
)
from ..registry import F, implements
from ..stand_ins import xp
from ..tracing import Like, builder, require


def _in_both(name: str) -> Callable[[F], F]:
    return implements(f"fft.{name}", f"scipy.fft.{name}")


def _resized(x: Any, axis: int, length: Any) -> Any:
    if same(length, x.shape[axis]):
        return x
    extra = form("max", length - x.shape[axis], 0)
    ends = [(0, extra if own == axis else 0) for own in range(x.ndim)]
    made = xp.pad(x, ends)[along(axis, slice(length))]
    return made.reshape([length if own == axis else n for own, n in enumerate(x.shape)])


def _transform(name: str, a: Like, n: Like, axis: int) -> tuple[Any, Any]:
    """Return a transform that is not scaled, and its length."""
    g, x = builder(), asarray(a)
    size = x.shape[axis := axis_of(axis, x.ndim)]
    length = (
        size_of(n) if n is not None else 2 * (size - 1) if name == "irfft" else size
    )
    require(length > 0, "a transform's length must be at least 1, but is ", length)
    x = _resized(x, axis, length // 2 + 1 if name == "irfft" else length)
    dtype = np.promote_types(inexact(x.dtype), COMPLEX)
    if name == "rfft":
        check_cast(x.dtype, float, "same_kind")
        return result(
            Complex(*fourier.rfft(g, value_as(x, FLOAT), axis)), dtype
        ), length
    z: Any = value_as(x, dtype)
    if name == "irfft":
        made = fourier.irfft(g, (z.real, z.imag), axis, length)
        return result(made, np.finfo(dtype).dtype), length
    parts = fourier.fft(g, (z.real, z.imag), axis, name == "ifft")
    return result(Complex(*parts), dtype), length


def _transforms(steps: list[tuple[str, Like, int]], a: Like, norm: str | None) -> Any:
    choice("norm", norm, None, "backward", "ortho", "forward")
    x, count = asarray(a), 1
    for name, n, axis in steps:
        x, length = _transform(name, x, n, axis)
        count *= length
    is_inverse = any(name.startswith("i") for name, *_ in steps)
    if norm != "ortho" and is_inverse == (norm == "forward"):
        return x
    return x * (count**-0.5 if norm == "ortho" else 1 / count)


def _family(name: str) -> None:
    @_in_both(name)
    def one(a: Like, n: Like = None, axis: int = -1, norm: str | None = None) -> Any:
        return _transforms([(name, n, axis)], a, norm)

    @_in_both(f"{name}n")
    def many(a: Like, s: Like = None, axes: Any = None, norm: str | None = None) -> Any:
        if axes is None:
            axes = range(-(asarray(a).ndim if s is None else len(s)), 0)
        *others, last = (
            (asarray(a).shape[axis] if same(n, -1) else n, axis)
            for n, axis in zip(
                [None] * len(axes) if s is None else s, axes, strict=True
            )
        )
        steps = [(name.replace("r", ""), *pair) for pair in others]
        # The last axis has the real transform, which is first, or its inverse.
        steps.insert(len(steps) if name == "irfft" else 0, (name, *last))
        return _transforms(steps, a, norm)

    _in_both(f"{name}2")(
        lambda a, s=None, axes=(-2, -1), norm=None: many(a, s, axes, norm)
    )


for _name in ("fft", "ifft", "rfft", "irfft"):
    _family(_name)

_OPPOSITE = {"forward": "backward", "ortho": "ortho"}


@_in_both("hfft")
def hfft(a: Like, n: Like = None, axis: int = -1, norm: Any = None) -> Any:
    return xp.fft.irfft(xp.conj(a), n, axis, _OPPOSITE.get(norm, "forward"))


@_in_both("ihfft")
def ihfft(a: Like, n: Like = None, axis: int = -1, norm: Any = None) -> Any:
    return xp.fft.rfft(a, n, axis, _OPPOSITE.get(norm, "forward")).conj()


@_in_both("fftfreq")
def fftfreq(n: Like, d: Like = 1.0, *, dtype: Any = None) -> Any:
    places = xp.arange(n := size_of(n))
    turns = xp.where(places < (n + 1) // 2, places, places - n)
    return xp.asarray(turns * (1 / (n * d)), dtype)


@_in_both("rfftfreq")
def rfftfreq(n: Like, d: Like = 1.0, *, dtype: Any = None) -> Any:
    return xp.asarray(xp.arange(size_of(n) // 2 + 1) * (1 / (n * d)), dtype)


def _shifted(sign: int, x: Like, axes: Any = None) -> Any:
    x = asarray(x)
    own = axes_of(axes, x.ndim)
    return xp.roll(x, [sign * (x.shape[axis] // 2) for axis in own], own)


_in_both("fftshift")(functools.partial(_shifted, 1))
_in_both("ifftshift")(functools.partial(_shifted, -1))
