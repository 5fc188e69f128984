"""`x[mask]`, whose length depends on data.

It is held as all of x beside the mask. That serves arithmetic, reductions,
indexing by it, and assignment under the same mask, none of which needs the length on
the host. Any other use takes it as a plain array, and so reads that length back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._array.values import INT64, Array, DType, same
from . import lenses
from .arrays import Protocols
from .elements import limit
from .operands import asarray, axes_of, is_known, leaves, mapped, provided, result
from .stand_ins import xp
from .tracing import Like, call

_ELEMENTWISE = (
    *("ufunc.__call__", "where", "clip", "round", "around", "fix", "nan_to_num"),
    *("copy", "real", "imag", "angle", "sinc", "isclose", "conj", "conjugate"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
)
# These look up each element of their first argument in the others.
_LOOKUPS = "interp", "digitize", "isin"
_MASKED = "sum", "prod", "mean", "var", "std", "any", "all"
_EXTREMES = "max", "min", "amax", "amin"


class NeedsLength(Exception):
    """This use of a selection cannot keep the whole shape. `dispatch` tries again."""


class Selection(Protocols):
    """The mask covers some axes of `whole`, from `first`. They count as one axis."""

    def __init__(self, whole: Any, mask: Array, first: int) -> None:
        self.whole, self.mask, self.first = whole, mask, first
        self.dtype, self.ndim = whole.dtype, whole.ndim - mask.rank + 1

    @property
    def is_selected(self) -> Any:
        """The mask, as it broadcasts with `whole`."""
        trailing = self.whole.ndim - self.first - self.mask.rank
        return result(self.mask, self.mask.dtype)[(..., *[None] * trailing)]

    @property
    def shape(self) -> tuple[Any, ...]:
        count = result(self.mask, self.mask.dtype).sum()
        count.is_weak = True
        sizes = self.whole.shape
        return *sizes[: self.first], count, *sizes[self.first + self.mask.rank :]

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def like(self, whole: Any) -> Selection:
        """Return the selection of a result that may have more leading axes."""
        return Selection(whole, self.mask, self.first + whole.ndim - self.whole.ndim)

    def spread(self, x: Like) -> Any:
        """Return an operand of this selection as one of `whole`."""
        if isinstance(x, Selection):
            if x.mask is not self.mask or x.ndim - x.first != self.ndim - self.first:
                raise NeedsLength
            # What is not selected must not fault, as a large integer could.
            is_whole = x.dtype.kind in "iu"
            return xp.where(x.is_selected, x.whole, 0) if is_whole else x.whole
        if not isinstance(x, Protocols | np.ndarray | list | tuple):
            return x
        x = asarray(x)
        if (place := x.ndim - self.ndim + self.first) < 0:
            return x
        if not same(x.shape[place], 1):
            raise NeedsLength
        return x.reshape(*x.shape[:place], *[1] * self.mask.rank, *x.shape[place + 1 :])

    def as_array(self) -> Any:
        """Return a view of just what is selected."""
        return self.whole.through(lenses.selection(self.mask, self.first))

    def __array__(self, *args: Any, **named: Any) -> Any:
        return self.as_array().__array__(*args, **named)

    def __bool__(self) -> bool:
        return bool(self.as_array())

    def __len__(self) -> int:
        return len(self.as_array())

    def __iter__(self) -> Iterator[Any]:
        yield from self.as_array()


def type_of(x: Like) -> DType:
    dtype: DType = (x if isinstance(x, Selection) else asarray(x)).dtype
    return dtype


def unmasked(*items: Like) -> tuple[list[Any], Any]:
    """Return arrays, and None. Or for selections all of each, flat, and their mask."""
    lead = next((x for x in items if isinstance(x, Selection)), None)
    if lead is None:
        return [None if x is None else asarray(x) for x in items], None

    def flat(x: Like) -> Any:
        return xp.broadcast_to(x, lead.whole.shape).flatten()

    arrays = [None if x is None else flat(lead.spread(x)) for x in items]
    return arrays, flat(lead.is_selected)


def apply(
    real: Any, name: str | None, args: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    found = (leaf for leaf in leaves((args, named)) if isinstance(leaf, Selection))
    lead, name = next(found), str(name).removeprefix("ndarray.")
    is_first = bool(args) and args[0] is lead
    if name == "operator.getitem":
        return _part(lead, args[1]) if is_first else _looked_up(lead, *args)
    if name == "copyto" and is_first:
        return _copy_into(*args, **named)
    if name in ("astype", "asarray", "array") and is_first:
        return _converted(real, *args, **named)
    if name in _ELEMENTWISE and not getattr(args[0], "signature", None):
        spread = {key: lead.spread(item) for key, item in named.items()}
        return mapped(lead.like, call(real, *map(lead.spread, args), **spread))
    if not is_first:
        raise NeedsLength
    if name in _LOOKUPS:
        return lead.like(call(real, lead.whole, *args[1:], **named))
    if name in ("builtins.len", "size", "shape", "ndim") and len(args) == 1:
        return lead.shape[0] if name == "builtins.len" else getattr(lead, name)
    if name in (*_MASKED, *_EXTREMES, "linalg.norm", "count_nonzero"):
        return _reduced(real, name, *args, **named)
    raise NeedsLength


def _converted(real: Any, x: Selection, dtype: Any = None, **named: Any) -> Selection:
    is_same = dtype is None or np.dtype(dtype) == x.dtype
    # What is not selected must not fault.
    whole = x.whole if is_same else xp.where(x.is_selected, x.whole, False)
    return x.like(call(real, whole, dtype, **named))


def _copy_into(
    dst: Selection, src: Like, casting: str = "same_kind", where: Like = True
) -> None:
    if isinstance(src, Selection) and src.ndim > dst.ndim:
        raise NeedsLength
    xp.copyto(dst.whole, dst.spread(src), casting, dst.is_selected & dst.spread(where))


def _part(x: Selection, key: Any) -> Selection:
    """Apply a basic index that takes all that is selected, as in `x[mask][:, 0]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    if not all(i is None or i is ... or isinstance(i, slice | int) for i in items):
        raise NeedsLength
    rest = x.ndim - sum(i is not None and i is not ... for i in items)
    dots = items.index(...) if ... in items else len(items)
    items[dots : dots + 1] = [slice(None)] * rest
    place = [n for n, item in enumerate(items) if item is not None][x.first]
    if not isinstance(cut := items[place], slice) or list(leaves(cut)) != [None] * 3:
        raise NeedsLength
    first = sum(not isinstance(item, int) for item in items[:place])
    items[place : place + 1] = [cut] * x.mask.rank
    return Selection(x.whole[tuple(items)], x.mask, first)


def _looked_up(lead: Selection, table: Like, key: Any) -> Selection:
    """Index an array by selections of integers, as in `image[y[mask], x[mask]]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    picks = [n for n, item in enumerate(items) if not isinstance(item, slice)]
    for item in (items[n] for n in picks):
        if item is None or item is ... or type_of(item).kind not in "iu":
            raise NeedsLength
    for n in picks:
        items[n] = lead.spread(items[n])
    added = max(asarray(items[n]).ndim for n in picks) - lead.whole.ndim
    before = picks[0] if picks[-1] - picks[0] < len(picks) else 0
    return Selection(
        asarray(table)[tuple(items)], lead.mask, before + added + lead.first
    )


def scatter(x: Any, key: Any, new: Like, update: Callable[..., None]) -> None:
    """Apply `update(table, rows, new)` for an index of selections of integers.

    What is not selected goes to a spare row.
    """
    items = key if isinstance(key, tuple) else (key,)
    lead = next(leaf for leaf in leaves(items) if isinstance(leaf, Selection))
    if any(
        i is None or i is ... or isinstance(i, slice) or type_of(i).kind not in "iu"
        for i in items
    ):
        raise NeedsLength
    sizes, rest = x.shape[: len(items)], x.shape[len(items) :]
    indices = (xp.asarray(lead.spread(item), INT64) for item in items)
    wrapped = [xp.where(i < 0, i + n, i) for i, n in zip(indices, sizes, strict=True)]
    count = math.prod(sizes)
    rows = xp.where(lead.is_selected, xp.ravel_multi_index(wrapped, sizes), count)
    table = xp.pad(x.copy().reshape(count, *rest), [(0, 1)] + [(0, 0)] * len(rest))
    target = Selection(
        rows[(..., *[None] * len(rest))], lead.mask, lead.like(rows).first
    )
    new = target.spread(new)
    if x.dtype.kind in "iu" and not is_known(new):  # The rest must not fault.
        new = xp.where(target.is_selected, new, False)
    update(table, rows, new)
    x[...] = table[:-1].reshape(x.shape)


def _reduced(real: Any, name: str, x: Selection, *args: Any, **named: Any) -> Any:
    if args and name == "linalg.norm":
        named["ord"], *args = args  # type: ignore[assignment]
    if len(args) > 1 or "where" in named:
        raise NeedsLength
    axes = axes_of(args[0] if args else named.pop("axis", None), x.ndim)
    extra = x.mask.rank - 1
    own = tuple(axis + extra * (axis >= x.first) for axis in axes)
    if x.first not in axes:
        dropped = 0 if named.get("keepdims") else sum(axis < x.first for axis in axes)
        made = call(real, x.spread(x), axis=own, **named)
        return Selection(made, x.mask, x.first - dropped)
    if name == "count_nonzero":
        return (x != 0).sum(axes, **named)
    if name == "linalg.norm" and named.pop("ord", None) is None:
        return xp.sqrt((abs(x * 1.0) ** 2).sum(axes, **named))
    if name == "linalg.norm" or named.pop("keepdims", False):
        raise NeedsLength
    own = (*range(x.first, x.first + extra), *own)
    if name in _MASKED or "initial" in named:
        return call(real, x.spread(x), own, where=x.is_selected, **named)
    bound = limit(x.dtype, is_high=name.endswith("min"))
    made = call(real, x.whole, own, where=x.is_selected, initial=bound, **named)
    return provided(x.is_selected.any(), "selection", made)
