"""Functions of an element and its neighbours along an axis."""

import math
from typing import Any

from ..._array.values import BOOL, form
from ..operands import (
    along,
    asarray,
    axes_of,
    axis_of,
    choice,
    inexact,
    is_known,
    promoted,
)
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, require


def _neighbours(x: Any, axis: int) -> tuple[Any, Any]:
    """Return each element but the last, and the one after it."""
    return x[along(axis, slice(-1))], x[along(axis, slice(1, None))]


@implements()
def diff(
    a: Like, n: int = 1, axis: int = -1, prepend: Like = None, append: Like = None
) -> Any:
    x = asarray(a)
    axis = axis_of(axis, x.ndim)
    require(n >= 0, f"the order cannot be {n}")
    line = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = (asarray(part) for part in (prepend, x, append) if part is not None)
    if n:
        x = xp.concatenate(
            [p if p.ndim else xp.broadcast_to(p, line) for p in parts], axis
        )
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@implements()
def gradient(f: Like, *varargs: Like, axis: Any = None, edge_order: int = 1) -> Any:
    choice("edge_order", edge_order, 1, 2)
    x = xp.asarray(f, inexact(asarray(f).dtype))
    axes = axes_of(axis, x.ndim)
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or [1] * len(axes)
    require(len(spacings) == len(axes), f"it needs one spacing, or {len(axes)}")
    made = []
    for own, spacing in zip(axes, spacings, strict=True):
        lines = xp.moveaxis(x, own, -1)
        problem = "a gradient needs ", edge_order + 1, " elements along each axis of "
        require(lines.shape[-1] > edge_order, *problem, x.shape)
        is_plain = edge_order == 1 and not asarray(spacing).ndim
        slopes = (
            _central(lines) / spacing
            if is_plain
            else _slopes(lines, spacing, edge_order)
        )
        made.append(xp.moveaxis(slopes, -1, own).astype(x.dtype))
    return tuple(made) if len(made) > 1 else made[0]


def _central(x: Any) -> Any:
    """With its edge repeated, the one-sided difference is a central one, doubled."""
    wider = xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 1)], "edge")
    places = xp.arange(size := x.shape[-1])
    scale = xp.where((places == 0) | (places == size - 1), 1.0, 0.5)
    return (wider[..., 2:] - wider[..., :-2]) * scale


def _slopes(x: Any, spacing: Like, edge_order: int) -> Any:
    """Return the slopes of the parabolas through each three neighbours."""
    size, spacing = x.shape[-1], asarray(spacing)
    if spacing.ndim:
        require(
            spacing.size == size, "the places ", spacing.shape, " do not fit ", x.shape
        )
    runs = xp.diff(spacing * 1.0) if spacing.ndim else xp.full(size - 1, spacing * 1.0)
    chords = xp.diff(x) / runs
    bends = xp.diff(chords) / (runs[1:] + runs[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = (
            first - bends[..., :1] * runs[0],
            last + bends[..., -1:] * runs[-1],
        )
    return xp.concatenate([first, chords[..., :-1] + bends * runs[:-1], last], -1)


@implements()
def trapezoid(y: Like, x: Like = None, dx: Like = 1.0, axis: int = -1) -> Any:
    y = asarray(y)
    axis = axis_of(axis, y.ndim)
    if x is not None and asarray(x).ndim == 1:
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - axis))]
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = _neighbours(y, axis)
    return (dx * (earlier + later) / 2.0).sum(axis)


@implements()
def unwrap(
    p: Like, discont: Like = None, axis: int = -1, *, period: Like = 2 * math.pi
) -> Any:
    x = xp.asarray(p, promoted(p, period))
    require(x.dtype.kind == "f", "unwrap can be baked only for floats")
    steps, half = diff(x, axis=axis), period / 2
    short = (steps + half) % period - half
    short = xp.where((short == -half) & (steps > 0), half, short)
    is_small = abs(steps) < (half if discont is None else discont)
    jumps = xp.where(is_small, 0, short - steps)
    totals = xp.cumulative_sum(jumps, axis=axis, include_initial=True)
    return x + totals


def _by_length(x: Any, y: Any) -> tuple[Any, Any]:
    """Put the shorter of two vectors last, or else the one of a fixed size."""
    n, m = x.size, y.size
    if isinstance(n, int) and isinstance(m, int):
        return (x, y) if n >= m else (y, x)
    if isinstance(n, int) or isinstance(m, int):
        return (y, x) if isinstance(n, int) else (x, y)
    both = xp.roll(xp.concatenate([x, y]), form("if", n < m, m, 0))
    sizes = form("max", n, m), form("min", n, m)
    return both[: sizes[0]].reshape(sizes[0]), both[sizes[0] :].reshape(sizes[1])


def _slid(a: Like, v: Like, mode: str, is_convolution: bool) -> Any:
    choice("mode", mode, "full", "same", "valid")
    x, weights = xp.atleast_1d(a), xp.atleast_1d(v)
    for one in x, weights:
        problem = "it takes vectors with elements, not ", one.shape
        require(one.ndim == 1 and one.size > 0, *problem)
    n, m = x.size, weights.size
    short, long = form("min", n, m), form("max", n, m)
    # Where the result starts and how long it is, within the full one.
    start, length = (0, n + m - 1) if mode == "full" else (short - 1, long - short + 1)
    if mode == "same":
        earlier = 1 if is_convolution else form("if", m > n, 0, 1)
        start, length = (short - earlier) // 2, long
    x, weights = _by_length(x, weights if is_convolution else weights[::-1].conj())
    n, m, before = x.size, weights.size, weights.size - 1 - start
    wider = xp.pad(x, (before, start + length - n))
    terms = xp.lib.stride_tricks.sliding_window_view(wider, m) * weights[::-1]
    if not (is_known(weights) and xp.isfinite(weights).all()):  # 0 * inf is no 0.
        places = xp.arange(terms.shape[0])[:, None] + xp.arange(m) - before
        terms = xp.where((places >= 0) & (places < n), terms, False)
    return terms.sum(-1, terms.dtype)


implements("convolve")(lambda a, v, mode="full": _slid(a, v, mode, True))
implements("correlate")(lambda a, v, mode="valid": _slid(a, v, mode, False))
