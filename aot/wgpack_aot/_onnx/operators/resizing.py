"""Resize. Scales are kept as ratios of whole numbers, which free sizes can enter."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..._array.orders import Order
from ..._graph.tracing.tensors import TracedTensor
from ..arithmetic import floor, held, ratio
from ..builder import Builder
from ..precision import F16_MAX, peak_of
from ..registry import operator
from ..values import FLOAT, HALF, HostValue, ModelValue, Size, Unsupported, form, same
from .planes import in_passes, named_axes

Ratio = tuple[Size, Size]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]


@dataclass(frozen=True)
class _AxisChange:
    """What happens along one axis. `crop` is a region's ends, from 0 to 1."""

    old: Size = 1
    new: Size = 1
    scale: Ratio = (1, 1)
    crop: tuple[Ratio, Ratio] = ((0, 1), (1, 1))

    def is_kept(self) -> bool:
        return same(
            (self.old, self.scale[0], self.crop),
            (self.new, self.scale[1], _AxisChange.crop),
        )

    def line(self, coordinates: Coordinates) -> tuple[Size, Size, Size]:
        """Return a, b and c such that the index i lies at (a * i + b) / c."""
        (p, q), last = self.scale, self.new - 1
        match coordinates:
            case "half_pixel":
                return 2 * q, q - p, 2 * p
            case "half_pixel_symmetric":
                return 2 * q, q - p + self.old * p - self.new * q, 2 * p
            case "pytorch_half_pixel":
                return 2 * q, form("if", last > 0, q - p, 0), 2 * p
            case "tf_half_pixel_for_nn":
                return 2 * q, q, 2 * p
            case "asymmetric":
                return q, 0, p
            case "align_corners":
                return self.old - 1, 0, form("max", last, 1)
        (low, below), (high, under) = self.crop
        start, end = low * under * (self.old - 1), high * below * (self.old - 1)
        spread = end - start, start * last, below * under * last
        middle = 0, start + end, 2 * below * under
        line: tuple[Size, Size, Size] = form("if", last > 0, spread, middle)
        return line


def _ratio(number: Any, name: str) -> Ratio:
    if (parts := ratio(number)) is None:
        raise Unsupported(f"{name} holds {number}, which is no ratio of whole numbers")
    return parts


def _by_scales(
    g: Builder, olds: list[Size], scales: Sequence[Any]
) -> list[_AxisChange]:
    sides = []
    for old, scale in zip(olds, scales, strict=True):
        p, q = _ratio(scale, "scales")
        g.require(p * q > 0, "a scale must be above 0, but is ", scale)
        new = floor(held(old * scale, FLOAT))
        sides.append(_AxisChange(old, new, (abs(p), abs(q))))
    return sides


def _by_sizes(
    olds: list[Size], sizes: Sequence[Size], policy: str
) -> list[_AxisChange]:
    scales = list(zip(sizes, olds, strict=True))
    if policy == "stretch":
        return [_AxisChange(old, new, (new, old)) for new, old in scales]

    def pick(one: Ratio, other: Ratio) -> Any:
        is_less = one[0] * other[1] < other[0] * one[1]
        choices = (one, other) if policy == "not_larger" else (other, one)
        return form("if", is_less, *choices)

    p, q = functools.reduce(pick, scales)
    return [_AxisChange(old, (2 * old * p + q) // (2 * q), (p, q)) for old in olds]


def _items(value: ModelValue | None, count: int, name: str) -> tuple[Any, ...]:
    """Return a list that may be left out, as None or as an empty tensor."""
    if value is None or same(value.shape, (0,)):
        return ()
    if len(items := value.items()) != count:
        raise Unsupported(f"{name} must have {count} items, but is {items}")
    return items


@operator("Resize", limits="integers only in the mode nearest, with no crop")
def resize(
    g: Builder,
    x: ModelValue,
    roi: ModelValue | None = None,
    scales: ModelValue | None = None,
    sizes: ModelValue | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal[
        "stretch", "not_larger", "not_smaller"
    ] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> ModelValue:
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    if x.dtype.kind != "f" and (crops or mode != "nearest"):
        raise Unsupported(f"{x.dtype.name} takes only the mode nearest, with no crop")
    chosen = named_axes(x, axes)
    count, olds = len(chosen), [x.shape[axis] for axis in chosen]
    factors, wanted = _items(scales, count, "scales"), _items(sizes, count, "sizes")
    if bool(factors) == bool(wanted):
        raise Unsupported("it needs either scales or sizes")
    if factors:
        listed = _by_scales(g, olds, factors)
    else:
        listed = _by_sizes(olds, wanted, keep_aspect_ratio_policy)
    if crops and (region := _items(roi, 2 * count, "roi")):
        ends = [_ratio(end, "roi") for end in region]
        listed = [
            replace(s, crop=(ends[i], ends[count + i])) for i, s in enumerate(listed)
        ]
    sides = {a: s for a, s in zip(chosen, listed, strict=True) if not s.is_kept()}
    if not sides:
        return x

    def run(image: TracedTensor, taken: Order) -> TracedTensor:
        rows, columns = (*(sides[axis] for axis in taken), _AxisChange())[:2]
        scale = [s.scale[0] / s.scale[1] if antialias else 1.0 for s in (rows, columns)]
        resized: TracedTensor = g.ops["steps/resample"](
            image,
            sizes=(rows.new, columns.new),
            rows=rows.line(coordinate_transformation_mode),
            columns=columns.line(coordinate_transformation_mode),
            row_scale=scale[0],
            column_scale=scale[1],
            outside=extrapolation_value if crops else None,
            mode=mode,
            nearest_mode=nearest_mode,
            cubic_coeff_a=cubic_coeff_a,
            exclude_outside=bool(exclude_outside),
        )
        return resized

    # A cubic overshoots, so its result may be too large for f16, as a crop's fill may.
    outside = HostValue.of(extrapolation_value * crops, FLOAT)
    g.precision.note_constant(outside)
    is_bounded = x.dtype == HALF or (mode != "cubic" and peak_of(outside) <= F16_MAX)
    data, order = g.as_it_lies(x, None if is_bounded else "f32")
    return g.result(in_passes(g, g.widened(data), order, sides, run), x.dtype, order)
