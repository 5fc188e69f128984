"""`x[mask]`, whose length depends on data.

It is held as all of x beside the mask. That serves arithmetic, reductions, and
assignment under the same mask, none of which needs the length on the host.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from .._array.values import INT64, Array, Unsupported, same
from .advice import DEPENDS, KEEP_SHAPE
from .arrays import Protocols
from .elements import checked, limit
from .operands import asarray, axes_of, leaves, mapped, result
from .stand_ins import xp
from .tracing import Like, call

_ELEMENTWISE = (
    *("ufunc.__call__", "where", "clip", "ndarray.clip", "round", "astype", "copy"),
    *("ndarray.astype", "ndarray.copy", "nan_to_num"),
)
# These are given a selection as it is.
TAKING_ONE = "operator.setitem", "builtins.isinstance"
_REDUCTIONS = "sum", "prod", "mean", "var", "std", "any", "all", "max", "min"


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

    def spread(self, x: Like) -> Any:
        """Return an operand of this selection as one of `whole`."""
        if isinstance(x, Selection):
            if x.mask is not self.mask or (x.first, x.ndim) != (self.first, self.ndim):
                raise Unsupported(
                    "two selections meet whose masks may differ; give the mask a "
                    "name, and use that for both"
                )
            # What is not selected must not fault, as a large integer could.
            is_whole = x.dtype.kind in "iu"
            return xp.where(x.is_selected, x.whole, 0) if is_whole else x.whole
        if not isinstance(x, Protocols | np.ndarray | list):
            return x
        x = asarray(x)
        if (place := x.ndim - self.ndim + self.first) < 0:
            return x
        if not same(x.shape[place], 1):
            self.__array__()
        return x.reshape(*x.shape[:place], *[1] * self.mask.rank, *x.shape[place + 1 :])

    def __array__(self, *args: Any, **named: Any) -> NoReturn:
        raise Unsupported(
            f"this use of x[mask] cannot be baked: {DEPENDS}; {KEEP_SHAPE}"
        )

    __bool__ = __len__ = __iter__ = __array__


def apply(
    real: Any, name: str | None, args: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    found = (leaf for leaf in leaves((args, named)) if isinstance(leaf, Selection))
    lead = next(found)
    if name in _REDUCTIONS and args[0] is lead:
        return _reduced(real, name, *args, **named)
    is_lookup = name == "operator.getitem" and args[1] is lead and args[0] is not lead
    if is_lookup and lead.dtype.kind in "iu":
        made = args[0][lead.spread(lead)]
    elif name in _ELEMENTWISE and not getattr(args[0], "signature", None):
        if name.endswith("astype"):
            lead = Selection(
                xp.where(lead.is_selected, lead.whole, False), lead.mask, lead.first
            )
            args = lead, *args[1:]
        spread = {key: lead.spread(item) for key, item in named.items()}
        made = call(real, *map(lead.spread, args), **spread)
    else:
        lead.__array__()
    return mapped(lambda whole: Selection(whole, lead.mask, lead.first), made)


def _reduced(real: Any, name: str, x: Selection, axis: Any = None, **named: Any) -> Any:
    axes, extra = axes_of(axis, x.ndim), x.mask.rank - 1
    if x.first not in axes or named.pop("keepdims", False):
        x.__array__()
    axes = (
        *range(x.first, x.first + extra),
        *(a + extra * (a >= x.first) for a in axes),
    )
    if name not in ("max", "min") or "initial" in named:
        return call(real, x.whole, axes, where=x.is_selected, **named)
    bound = limit(x.dtype, is_high=name == "min")
    made = call(real, xp.where(x.is_selected, x.whole, bound), axes)
    spare = (x.is_selected.any().astype(INT64) - 1).value()
    is_found = result(checked(spare, spare, "selection"), INT64) == 0
    return xp.where(is_found, made, bound)[()]
