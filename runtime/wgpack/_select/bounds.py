"""Proving that a planner's u32 arithmetic is exact for every count it may get.

This is interval arithmetic: each name has a range, and each form a rule that gives its
result's range from its operands'. A range that leaves u32, or a divisor that may be 0,
is only a suspicion, since ranges lose the link between two uses of a count, as in
`n - n // 2`. So the widest range is halved and both pieces are tried, until all pieces
are safe or one is a single value that really fails.
"""

import functools
from collections.abc import Callable, Mapping

from .._errors import Error
from .._spec.fold import U32_MAX, ceil_div
from .._spec.forms import unpack
from .._spec.records import Expr

Range = tuple[int, int]

# This many pieces decide most expressions.
_MAX_PIECES = 2048


class _Unsafe(Exception):
    pass


def _decided(always: bool, never: bool) -> Range:
    return (1, 1) if always else (0, 0) if never else (0, 1)


def _equal(a: Range, b: Range) -> Range:
    return _decided(a[0] == a[1] == b[0] == b[1], a[1] < b[0] or b[1] < a[0])


def _not(a: Range) -> Range:
    return _decided(a[1] == 0, a[0] > 0)


def _remainder(a: Range, b: Range) -> Range:
    if b[0] == b[1] and a[0] // b[0] == a[1] // b[0]:
        return a[0] % b[0], a[1] % b[0]
    return 0, min(a[1], b[1] - 1)


_RULES: dict[str, Callable[[Range, Range], Range]] = {
    "+": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "-": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "*": lambda a, b: (a[0] * b[0], a[1] * b[1]),
    "//": lambda a, b: (a[0] // b[1], a[1] // b[0]),
    "%": _remainder,
    "ceil_div": lambda a, b: (ceil_div(a[0], b[1]), ceil_div(a[1], b[0])),
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "<": lambda a, b: _decided(a[1] < b[0], a[0] >= b[1]),
    "<=": lambda a, b: _decided(a[1] <= b[0], a[0] > b[1]),
    ">": lambda a, b: _decided(a[0] > b[1], a[1] <= b[0]),
    ">=": lambda a, b: _decided(a[0] >= b[1], a[1] < b[0]),
    "==": _equal,
    "!=": lambda a, b: _not(_equal(a, b)),
}


def _range(expr: Expr, names: Mapping[str, Range]) -> Range:
    match unpack(expr):
        case "not", [operand]:
            return _not(_range(operand, names))
        case "and", [left, right]:
            return _choice(left, right, 0, names)
        case "if", [test, then, otherwise]:
            return _choice(test, then, otherwise, names)
        case "or", [left, right]:
            return _either(left, right, names)
        case str(name), operands:
            args = [_range(operand, names) for operand in operands]
            if name in ("//", "%", "ceil_div") and args[1][0] == 0:
                raise _Unsafe("divide by zero")
            result = functools.reduce(_RULES[name], args)
        case _:
            result = names[expr] if isinstance(expr, str) else (int(expr), int(expr))
    if result[0] < 0:
        raise _Unsafe(f"go below zero (to {result[0]})")
    if result[1] > U32_MAX:
        raise _Unsafe(f"overflow u32 (reaching {result[1]})")
    return result


def _choice(
    test: Expr, then: Expr, otherwise: Expr, names: Mapping[str, Range]
) -> Range:
    """A side that is never taken may be unsafe, since the planner discards it."""
    low, high = _range(test, names)
    taken = [then] * (high > 0) + [otherwise] * (low == 0)
    sides = [_range(side, names) for side in taken]
    return min(side[0] for side in sides), max(side[1] for side in sides)


def _either(left: Expr, right: Expr, names: Mapping[str, Range]) -> Range:
    low, high = _range(left, names)
    if low > 0:
        return low, high
    other = _range(right, names)
    # Where the left side is the result, it is 1 or more.
    return other if high == 0 else (min(1, other[0]), max(high, other[1]))


def upper_bound(expr: Expr, names: Mapping[str, Range], what: str) -> int:
    """Return a value that `expr` never exceeds, or refuse unsafe arithmetic."""
    pieces, most = [dict(names)], 0
    for _ in range(_MAX_PIECES):
        piece = pieces.pop()
        try:
            most = max(most, _range(expr, piece)[1])
        except _Unsafe as unsafe:
            fault = f"could {unsafe} on the GPU"
            name = max(piece, key=lambda name: piece[name][1] - piece[name][0])
            low, high = piece[name]
            if low == high:
                break
            middle = (low + high) // 2
            pieces += [
                piece | {name: (low, middle)},
                piece | {name: (middle + 1, high)},
            ]
        if not pieces:
            return most
    else:
        fault = "is too intricate to be proved safe on the GPU"
    counts = ", ".join(
        f"{name} from {low} to {high}"
        for name, (low, high) in names.items()
        if "." not in name
    )
    raise Error(f"{what} {fault}, with {counts}")
