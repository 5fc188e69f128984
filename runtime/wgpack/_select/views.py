"""Views: the shape and strides under which a shader sees each tensor."""

import math
from typing import NamedTuple

from .._bundle.verify import MAX_RANK
from .._errors import Error
from .._spec import shapes
from .._spec.expressions import Operand, Scope
from .._spec.fold import ceil_div
from .._spec.records import Binding, ProgramRecord, ViewRecord
from .rejections import Misfit, RankTooLow, VectorTooWide

_FLAT: ViewRecord = {"shape": None, "strides": None, "rank": 1}


class FittedViews(NamedTuple):
    # The tensor, or None, for each storage binding.
    operands: dict[str, Operand | None]
    # Each view's shape and strides.
    views: dict[str, tuple[tuple[int, ...], tuple[int, ...]]]


def fit_views(
    bindings: list[Binding], program: ProgramRecord, scope: Scope
) -> FittedViews:
    """Work out a variant's views, or raise `Misfit`."""
    widths = {b["name"]: b["stride"] for b in bindings if b["stride"]}
    operands = {name: scope.evaluate(name, name) for name in widths}
    declared = program["views"]
    views = {
        name: _view(name, declared.get(name, _FLAT), operands, widths, scope)
        for name in {**widths, **declared}
    }
    return FittedViews(operands, views)


def _view(
    name: str,
    view: ViewRecord,
    operands: dict[str, Operand | None],
    widths: dict[str, int],
    scope: Scope,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return a view's shape and strides in bound elements, padded to its rank."""
    rank = scope.count(view["rank"], f"the rank of the view {name}")
    if not 1 <= rank <= MAX_RANK:
        raise Error(f"the view {name} has rank {rank}, but must have 1 to {MAX_RANK}")
    tensor = operands.get(name)
    if name in operands and tensor is None:
        return (0,) * rank, (0,) * rank
    if view["shape"] is None and tensor is not None:
        shape: tuple[int, ...] = (tensor.size,)
    else:
        shape = scope.shape(view["shape"], f"the view {name}") or (1,)
    if len(shape) > rank:
        raise Misfit(RankTooLow(name, shape, rank))
    if view["strides"] is None:
        if tensor is not None and math.prod(shape) != tensor.size:
            raise Error(f"the view {name} is {list(shape)}, but {name} is {tensor}")
        strides = shapes.strides(shape)
    else:
        strides = scope.evaluate(view["strides"], f"the strides of {name}") or (1,)
        whole = type(strides) is tuple and all(type(s) is int for s in strides)
        if not whole or len(strides) != len(shape):
            raise Error(f"the view {name} is {list(shape)}, but has strides {strides}")
    if tensor is not None and tensor.itemsize != widths[name]:
        size, width = tensor.itemsize, widths[name]
        rounds = size == 1 and width == 4 and len(shape) == 1
        spans = [shape[-1], *strides[:-1]]
        fits = rounds or not any(span * size % width for span in spans)
        if not fits or (strides[-1] != 1 and shape[-1] != 1):
            raise Misfit(VectorTooWide(name, shape, strides, width))
        shape = (*shape[:-1], ceil_div(shape[-1] * size, width))
        strides = (*(step * size // width for step in strides[:-1]), 1)
    padding = rank - len(shape)
    # A padded stride must divide a flat index to zero.
    outer = max(math.prod(shape), 1) if view["strides"] is None else 0
    return (1,) * padding + shape, (outer,) * padding + strides
