"""Views: the shape and strides under which a shader sees each tensor."""

import math
from collections.abc import Collection
from typing import Any

from .._bundle.verify import MAX_RANK
from .._errors import Error
from .._spec import shapes
from .._spec.expressions import Operand, Scope
from .._spec.fold import U32_MAX
from .._spec.layout import NARROW
from .._spec.records import Binding, ProgramRecord, TextureBinding, ViewRecord
from .._spec.shapes import Shape
from .._spec.tape import are_ints
from .._spec.textures import allows, feature_for
from .rejections import Misfit

# A shape in bound elements, padded to its rank, and strides unless they are row-major.
_Fitted = tuple[Shape, Shape | None]

_FLAT: ViewRecord = {"shape": None, "strides": None, "rank": 1}
_USES = {"write": "store to", "filtered": "filter"}


class Views:
    """A variant's views of one call's tensors. Making it may raise `Misfit`."""

    def __init__(
        self,
        bindings: list[Binding],
        program: ProgramRecord,
        scope: Scope,
        features: Collection[str],
    ) -> None:
        widths = {b["name"]: b["stride"] for b in bindings if b["stride"]}
        self.fitted: dict[str, _Fitted] = {}
        self._ranks: dict[str, int] = {}
        for name in {**widths, **program["views"]}:
            view, width = program["views"].get(name, _FLAT), widths.get(name)
            self._ranks[name] = rank = _rank(name, view, scope)
            if not width or scope.get(name) is not None:
                self.fitted[name] = _fit(name, view, rank, width, scope)
        for binding in bindings:
            if texture := binding.get("texture"):
                name, operand = binding["name"], scope.get(binding["name"])
                _check_use(name, operand.type, texture, features)
                self.fitted[name] = operand.shape, None

    def field(self, field: str) -> Any:
        """Return the value of a uniform such as "x.strides", if it is a view's."""
        name, _, part = field.rpartition(".")
        if part not in ("shape", "strides", "size"):
            return None
        if name not in self.fitted:  # The tensor is absent.
            return 0 if part == "size" else (0,) * self._ranks[name]
        shape, strides = self.fitted[name]
        if part != "strides":
            return shape if part == "shape" else math.prod(shape)
        strides = shapes.strides(shape) if strides is None else strides
        return tuple([s if 0 <= s <= U32_MAX else s % 2**32 for s in strides])


def _rank(name: str, view: ViewRecord, scope: Scope) -> int:
    rank = int(scope.count(view["rank"], f"the rank of the view {name}"))
    if not 1 <= rank <= MAX_RANK:
        raise Error(f"the view {name} has rank {rank}, but must have 1 to {MAX_RANK}")
    return rank


def _fit(
    name: str, view: ViewRecord, rank: int, width: int | None, scope: Scope
) -> _Fitted:
    """`width` is the bytes of a bound element, or None if the view is only a shape."""
    tensor, strides = scope.get(name) if width else None, None
    if tensor and view["shape"] is None:
        shape: Shape = (tensor.size,)
    else:
        shape = scope.shape(view["shape"], f"the view {name}") or (1,)
    if len(shape) > rank:
        text = f"the view {name} is {list(shape)}, over its rank of {rank}"
        raise Misfit(text, f"give the view {name} a rank of {len(shape)} or more")
    if view["strides"] is not None:
        strides = scope.evaluate(view["strides"], f"the strides of {name}") or (1,)
        is_whole = type(strides) is tuple and are_ints(strides)
        if not is_whole or len(strides) != len(shape):
            raise Error(f"the view {name} is {list(shape)}, but has strides {strides}")
    elif tensor and view["shape"] is not None and math.prod(shape) != tensor.size:
        raise Error(f"the view {name} is {list(shape)}, but {name} is {tensor}")
    if width and tensor and tensor.itemsize != width:
        shape, strides = _widened(name, shape, strides, tensor, width)
    if padding := rank - len(shape):
        if strides is not None:
            strides = (0,) * padding + strides
        elif 0 in shape:
            # A padded stride is a divisor, so it cannot be the row-major 0.
            strides = (1,) * padding + shapes.strides(shape)
        shape = (1,) * padding + shape
    return shape, strides


def _widened(
    name: str, shape: Shape, strides: Shape | None, tensor: Operand, width: int
) -> _Fitted:
    """Return a view in elements of `width` bytes, given one in the tensor's own."""
    size = tensor.itemsize
    row = shape[-1] * size
    # The last word of a flat, narrow tensor need not be full.
    if tensor.type in NARROW and width == 4 and len(shape) == 1:
        row += 3
    elif row % width:
        row = -1
    fits, wide = row >= 0, None
    if strides is not None:
        fits = fits and (strides[-1] == 1 or shape[-1] == 1)
        fits = fits and not any(step * size % width for step in strides[:-1])
        wide = (*[step * size // width for step in strides[:-1]], 1)
    if not fits:
        steps = list(strides or shapes.strides(shape))
        text = f"the view {name} is {list(shape)} with strides {steps}, which is not"
        edit = f"allow the view {name} a narrower vector"
        raise Misfit(f"{text} whole runs of {width} bytes", edit)
    return (*shape[:-1], row // width), wide


def _check_use(
    name: str, format: str, binding: TextureBinding, features: Collection[str]
) -> None:
    """A variant suits a texture if the device can bind it that way."""
    use = "filtered" if binding["filtered"] else binding["access"]
    if not allows(features, format, use):
        what, feature = (
            _USES.get(use, f"bind as {use} storage"),
            feature_for(format, use),
        )
        hint = f" without the feature {feature}" if feature else ""
        text = f"{name} is {format}, which the device cannot {what}{hint}"
        raise Misfit(text, cause="format")
