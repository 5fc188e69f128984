"""The filters of scipy.ndimage. Each pads its input, and reduces sliding windows."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._array import ranks
from ..._array.values import BOOL, INT64, Unsupported
from ..arrays import TracedArray
from ..elements import limit
from ..operands import (
    Axes,
    asarray,
    axes_of,
    axis_of,
    choice,
    is_known,
    plain,
    result,
    shape_of,
    size_of,
    widened,
)
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require

# As np.pad calls them.
_MODES = {
    **{"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect"},
    **{"nearest": "edge", "wrap": "wrap", "grid-wrap": "wrap"},
    **{"constant": "constant", "grid-constant": "constant"},
}


def _filter(*names: str, limits: str = "") -> Callable[[Any], Any]:
    """Register a filter. It is given `output` as a type, and returns a new array."""

    def register(function: Any) -> Any:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def into(*args: Any, **named: Any) -> Any:
            given = signature.bind(*args, **named).arguments
            x, output = asarray(given["input"]), given.pop("output", None)
            require(x.size > 0, "a filter needs elements, but is given ", x.shape)
            if given.get("axes") is not None and given.keys() & {
                "weights",
                "footprint",
            }:
                axes = axes_of(given["axes"], x.ndim)
                require(list(axes) == sorted(axes), "give the axes in rising order")
            is_array = isinstance(output, TracedArray | np.ndarray)
            dtype = asarray(output).dtype if is_array else np.dtype(output or x.dtype)
            made = function(**given | {"input": x, "output": dtype}).astype(dtype)
            if is_array:
                asarray(output)[...] = made
            return output if is_array else made

        own = names or [function.__name__]
        return implements(*(f"scipy.ndimage.{n}" for n in own), limits=limits)(into)

    return register


def _for_each(given: Any, axes: Axes) -> list[Any]:
    is_one = isinstance(given, str) or given is None
    is_one = is_one or not (isinstance(given, list | tuple) or asarray(given).ndim)
    items = [given] * len(axes) if is_one else list(given)
    require(
        len(items) == len(axes),
        f"{given} is not one value for each of {len(axes)} axes",
    )
    return items


def _windows(
    x: Any, axes: Axes, sizes: Sequence[Any], origins: Any, mode: Any, cval: Like
) -> Any:
    """Return each element's window, along new last axes."""
    each = zip(
        axes, sizes, _for_each(origins, axes), _for_each(mode, axes), strict=True
    )
    for axis, size, origin, own in each:
        choice("mode", own, *_MODES)
        before = size // 2 + size_of(origin)
        for fits in before >= 0, before < size:
            require(fits, "the origin ", origin, " is outside a window of ", size)
        ends = [
            (before, size - 1 - before) if a == axis else (0, 0) for a in range(x.ndim)
        ]
        x = xp.pad(
            x, ends, _MODES[own], constant_values=xp.asarray(cval).astype(x.dtype)
        )
    return xp.lib.stride_tricks.sliding_window_view(x, sizes, axes)


def _last(count: int) -> Axes:
    return tuple(range(-count, 0))


def _mirrored(sizes: Sequence[Any], origins: Any, axes: Axes) -> list[Any]:
    """Return the origins of windows that have been flipped."""
    pairs = zip(sizes, _for_each(origins, axes), strict=True)
    return [-origin - 1 + size % 2 for size, origin in pairs]


# Weighted sums.


@_filter()
def correlate(
    input: Any,
    weights: Like,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
    *,
    axes: Any = None,
) -> Any:
    own, w = axes_of(axes, input.ndim), asarray(weights)
    require(
        w.ndim == len(own), "the weights ", w.shape, f" do not have {len(own)} axes"
    )
    require(w.dtype.kind != "c", "complex weights cannot be baked; filter by each part")
    terms = _windows(widened(input), own, w.shape, origin, mode, cval) * w
    if (
        is_known(w) and not w.all() and w.ndim > 1
    ):  # SciPy skips those, with their NaNs.
        terms = xp.where(w != 0, terms, 0)
    return terms.sum(_last(len(own)))


@_filter()
def convolve(
    input: Any,
    weights: Like,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
    *,
    axes: Any = None,
) -> Any:
    origins = _mirrored(xp.shape(weights), origin, axes_of(axes, input.ndim))
    return correlate(input, xp.flip(weights), output, mode, cval, origins, axes=axes)


def _along_one(name: str, function: Any) -> None:
    @_filter(f"{name}1d")
    def along_one(
        input: Any,
        weights: Like,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Like = 0.0,
        origin: Like = 0,
    ) -> Any:
        return function(input, weights, output, mode, cval, origin, axes=(axis,))


_along_one("correlate", correlate)
_along_one("convolve", convolve)


def _gaussian(sigma: Like, order: int, radius: Any) -> Any:
    places = xp.arange(-radius, radius + 1) / sigma
    bell = xp.exp(-0.5 * places**2)
    # Each derivative multiplies it by the next of Hermite's polynomials.
    earlier, now = 0, 1
    for n in range(order):
        earlier, now = now, places * now - n * earlier
    return bell / bell.sum() * now / sigma**order


@_filter()
def gaussian_filter(
    input: Any,
    sigma: Like,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    truncate: Like = 4.0,
    *,
    radius: Like = None,
    axes: Any = None,
) -> Any:
    x, own = input, axes_of(axes, input.ndim)
    each = (_for_each(given, own) for given in (sigma, order, mode, radius))
    for axis, width, derivative, border, reach in zip(own, *each, strict=True):
        require(derivative >= 0, "an order cannot be negative")
        if is_known(width) and width <= 1e-15:
            continue
        if not is_known(width):  # As 0, it leaves the input as it is.
            width = xp.maximum(width, 1e-15)
        reach = (
            xp.floor(truncate * width + 0.5).astype(INT64) if reach is None else reach
        )
        weights = _gaussian(width, derivative, size_of(reach))
        x = correlate(x, weights, output, border, cval, axes=(axis,))
    return x


@_filter()
def gaussian_filter1d(
    input: Any,
    sigma: Like,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    truncate: Like = 4.0,
    *,
    radius: Like = None,
) -> Any:
    return gaussian_filter(
        input, sigma, order, output, mode, cval, truncate, radius=radius, axes=(axis,)
    )


def _derivatives(
    x: Any, sigma: Like, order: int, *args: Any, **named: Any
) -> list[Any]:
    orders = ([order * (a == axis) for a in range(x.ndim)] for axis in range(x.ndim))
    return [gaussian_filter(x, sigma, each, *args, **named) for each in orders]


@_filter()
def gaussian_laplace(
    input: Any,
    sigma: Like,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    *,
    truncate: Like = 4.0,
) -> Any:
    return sum(_derivatives(input, sigma, 2, output, mode, cval, truncate))


@_filter()
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Like,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    *,
    truncate: Like = 4.0,
) -> Any:
    return xp.sqrt(
        sum(d * d for d in _derivatives(input, sigma, 1, output, mode, cval, truncate))
    )


@_filter()
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Like = 0.0
) -> Any:
    modes = enumerate(_for_each(mode, axes_of(None, input.ndim)))
    return sum(
        correlate(input, [1, -2, 1], output, m, cval, axes=(a,)) for a, m in modes
    )


def _edge_filter(name: str, smoothing: list[int]) -> None:
    @_filter(name)
    def edges(
        input: Any,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Like = 0.0,
    ) -> Any:
        x, first = input, axis_of(axis, input.ndim)
        modes = _for_each(mode, axes_of(None, x.ndim))
        for own in sorted(range(x.ndim), key=first.__ne__):
            weights = [-1, 0, 1] if own == first else smoothing
            x = correlate(x, weights, output, modes[own], cval, axes=(own,))
        return x


_edge_filter("sobel", [1, 2, 1])
_edge_filter("prewitt", [1, 1, 1])


# Boxes, which are filtered along one axis at a time.


def _box(
    x: Any, reduce: Any, size: Like, mode: Any, cval: Like, origin: Like, axes: Any
) -> Any:
    own = axes_of(axes, x.ndim)
    each = (_for_each(given, own) for given in (size, origin, mode))
    for axis, length, shift, border in zip(own, *each, strict=True):
        if not is_known(length) or length > 1:
            x = reduce(_windows(x, (axis,), shape_of(length), shift, border, cval))
    return x


@_filter()
def uniform_filter(
    input: Any,
    size: Like = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
    *,
    axes: Any = None,
) -> Any:
    def mean(windows: Any) -> Any:
        return widened((windows.sum(-1) / windows.shape[-1]).astype(output))

    return _box(widened(input), mean, size, mode, cval, origin, axes)


@_filter()
def uniform_filter1d(
    input: Any,
    size: Like,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
) -> Any:
    return uniform_filter(input, size, output, mode, cval, origin, axes=(axis,))


# Extremes and ranks.


def _extremes(name: str, how: str, morphology: str) -> Any:
    @_filter(f"{name}_filter")
    def extreme(
        input: Any,
        size: Like = None,
        footprint: Like = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Like = 0.0,
        origin: Like = 0,
        *,
        axes: Any = None,
    ) -> Any:
        if footprint is None:
            require(size is not None, "it needs a size or a footprint")
            return _box(
                input, lambda w: getattr(w, how)(-1), size, mode, cval, origin, axes
            )
        own, mask = axes_of(axes, input.ndim), xp.asarray(footprint, BOOL)
        require(
            mask.ndim == len(own),
            "the footprint ",
            mask.shape,
            f" needs {len(own)} axes",
        )
        windows = _windows(input, own, mask.shape, origin, mode, cval)
        chosen = xp.where(mask, windows, limit(input.dtype, how == "min"))
        return getattr(chosen, how)(_last(len(own)))

    @_filter(f"{name}_filter1d")
    def along_one(
        input: Any,
        size: Like,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Like = 0.0,
        origin: Like = 0,
    ) -> Any:
        return extreme(input, size, None, output, mode, cval, origin, axes=(axis,))

    @_filter(morphology, limits="no `structure`")
    def flat(
        input: Any,
        size: Like = None,
        footprint: Like = None,
        *,
        output: Any = None,
        mode: Any = "reflect",
        cval: Like = 0.0,
        origin: Like = 0,
    ) -> Any:
        if how == "max":
            axes = axes_of(None, input.ndim)
            sizes = _for_each(size, axes) if footprint is None else xp.shape(footprint)
            origin = _mirrored(sizes, origin, axes)
            footprint = None if footprint is None else xp.flip(footprint)
        return extreme(input, size, footprint, output, mode, cval, origin)

    return flat


_erode = _extremes("minimum", "min", "grey_erosion")
_dilate = _extremes("maximum", "max", "grey_dilation")


def _ranked(
    x: Any,
    rank_of: Callable[[int], int],
    size: Like,
    footprint: Like,
    mode: Any,
    cval: Like,
    origin: Like,
    axes: Any,
) -> Any:
    own = axes_of(axes, x.ndim)
    require(size is not None or footprint is not None, "it needs a size or a footprint")
    if not is_known((size, footprint)):
        raise Unsupported("a rank filter's window must be fixed; give its size an axis")
    mask = (
        np.ones(plain(_for_each(size, own)), bool)
        if footprint is None
        else np.asarray(plain(footprint), bool)
    )
    require(mask.ndim == len(own), f"the footprint {mask.shape} needs {len(own)} axes")
    count = int(mask.sum())
    rank = rank_of(count)
    require(-count <= rank < count, f"a window of {count} has no rank {rank}")
    windows, last = _windows(x, own, mask.shape, origin, mode, cval), _last(len(own))
    if not mask.all():
        windows, last = (
            xp.stack([windows[(..., *at)] for at in np.argwhere(mask)], -1),
            (-1,),
        )
    inner = axes_of(last, windows.ndim)
    made = ranks.ranked_short(builder(), windows.value(), inner, rank % count)
    return result(made, x.dtype).reshape(x.shape)


_SMALL = "the window is fixed"


@_filter(limits=_SMALL)
def rank_filter(
    input: Any,
    rank: int,
    size: Like = None,
    footprint: Like = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
    *,
    axes: Any = None,
) -> Any:
    return _ranked(
        input, lambda _: int(rank), size, footprint, mode, cval, origin, axes
    )


@_filter(limits=_SMALL)
def percentile_filter(
    input: Any,
    percentile: float,
    size: Like = None,
    footprint: Like = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
    *,
    axes: Any = None,
) -> Any:
    share = float(percentile) + 100 * (percentile < 0)
    require(0 <= share <= 100, f"{percentile} is not a percentile")
    return _ranked(
        input,
        lambda n: min(int(n * share / 100), n - 1),
        size,
        footprint,
        mode,
        cval,
        origin,
        axes,
    )


@_filter(limits=_SMALL)
def median_filter(
    input: Any,
    size: Like = None,
    footprint: Like = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Like = 0.0,
    origin: Like = 0,
    *,
    axes: Any = None,
) -> Any:
    return _ranked(input, lambda n: n // 2, size, footprint, mode, cval, origin, axes)


# Shapes in masks.


def _morphology(name: str, *steps: Any) -> None:
    @implements(
        f"scipy.ndimage.binary_{name}", limits="`iterations` is fixed, and not 0"
    )
    def binary(
        input: Like,
        structure: Like = None,
        iterations: int = 1,
        *,
        border_value: int = 0,
    ) -> Any:
        x = xp.asarray(input, BOOL)
        require(iterations > 0, "to repeat until nothing changes, use wgpack.loop")
        if structure is None:  # An element, and its neighbours along each axis.
            structure = abs(np.indices((3,) * x.ndim) - 1).sum(0) < 2
        for step in steps:
            for _ in range(iterations):
                x = step(x, None, structure, mode="constant", cval=bool(border_value))
        return x


_morphology("erosion", _erode)
_morphology("dilation", _dilate)
_morphology("opening", _erode, _dilate)
_morphology("closing", _dilate, _erode)
