"""A typical value for each free size, where fusion must guess.

It decides only speed: what is worth storing, and which alignment the fastest variant
counts on. That variant still tests each call for it.
"""

import itertools
import math
import weakref
from typing import Any

from wgpack import Error
from wgpack._spec.forms import FORMS

from ..symbols.sizes import Shape, Size, Sym, bounds
from ..symbols.symbolic import FAULTS, size_of

# Large, and a multiple of every vector's width even after several halvings.
_FREE = 768

_known: weakref.WeakKeyDictionary[Sym, Any] = weakref.WeakKeyDictionary()


def typical(size: Size) -> int:
    return int(_value(size))


def typical_count(shape: Shape) -> int:
    """Return a shape's typical number of elements, and at least 1."""
    return max(typical(size_of(shape)), 1)


def _value(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_value, value))
    if not isinstance(value, Sym):
        return value
    if value not in _known:
        try:
            _known[value] = _worked_out(value)
        except (*FAULTS, Error):
            low, high = bounds(value)
            is_number = value.kind in ("int", "bool", "float")
            _known[value] = min(max(_FREE, low), high) if is_number else None
    return _known[value]


def _worked_out(sym: Sym) -> Any:
    args = _value(sym.args)
    match sym.op:
        case "broadcast":  # A fixed size wins, as the free ones must fit it.
            columns = itertools.zip_longest(*map(reversed, args), fillvalue=1)
            return tuple(_common(column) for column in columns)[::-1]
        case "broadcast_strides":
            own, whole = args
            pairs = zip(own[::-1], whole[::-1], strict=False)
            args = tuple(n if n == 1 else to for n, to in pairs)[::-1], whole
        case "name" if sym.key.startswith("wp_turn"):
            return 1
        case "terms":
            return sum(times * math.prod(factors) for factors, times in args)
        case "attr" if sym.kind == "shape":
            return _FREE, _FREE
        case "common":
            return _common(args)
        case "if":
            return args[1] if args[0] else args[2]
    return FORMS[sym.op].apply(*args)


def _common(sizes: tuple[int, ...]) -> int:
    return min((size for size in sizes if size != 1), key=_FREE.__eq__, default=1)
