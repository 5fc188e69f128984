"""The forms of expressions, on values that may hold a `Sym`.

`apply` gives the simplest value that it can find. A tuple of known length is followed
item by item, and whole numbers go to `sizes`. What no rule covers becomes a `Sym` of
the form itself, for the runtime to work out, so every form can be traced.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from wgpack._spec.forms import FORMS

from ..._read.tree import GIVES
from . import sizes
from .sizes import Kind, Shape, Size, Sym, at_most, bounds, is_whole, node, syms_in

# What a form raises for operands that it has no value for.
FAULTS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError

_TESTS = ("==", "!=", "<", "<=", "in", "not", "can_broadcast")
_SHAPES = ("broadcast", "slice_shape", "slice_starts", "strides")


def apply(op: str, *args: Any) -> Any:
    if op not in ("if", "and", "or") and not syms_in(args):
        return FORMS[op].apply(*args)
    result = _simplified(op, list(args))
    return _opaque(op, args) if result is NotImplemented else result


def size_of(shape: Shape) -> Size:
    size: Size = apply("prod", shape)
    return size


def conjunction(*tests: Any) -> Any:
    return functools.reduce(functools.partial(apply, "and"), tests, True)


def is_shape(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(is_whole(item) and bounds(item)[0] >= 0 for item in value)
    return isinstance(value, Sym) and value.kind == "shape"


def _is_number(value: Any) -> bool:
    kind = value.kind if isinstance(value, Sym) else type(value).__name__
    return kind in ("int", "bool", "float")


def _is_ints(value: Any) -> bool:
    """Say whether it is a tuple of integers, of which some may be negative."""
    if isinstance(value, tuple):
        return all(map(is_whole, value)) and not is_shape(value)
    if isinstance(value, Sym) and value.op in ("wrap_axes", "sorted"):
        return not is_shape(value)
    return isinstance(value, Sym) and value.kind == "ints"


def _is_test(value: Any) -> bool:
    return value.kind == "bool" if isinstance(value, Sym) else isinstance(value, bool)


def _opaque(op: str, args: tuple[Any, ...]) -> Sym:
    kind: Kind = "any"
    choices = args[1:] if op == "if" else args if op in ("and", "or") else None
    if op in _TESTS or (choices and all(map(_is_test, choices))):
        kind = "bool"
    elif choices and all(map(is_whole, choices)):
        lows, highs = zip(*map(bounds, choices), strict=True)
        return node(op, args, "int", (min(lows), max(highs)))
    elif op == "<<" and args[0] == 1 and is_whole(args[1]):
        return node(op, args, "int", (1, math.inf))
    elif op in ("index", "prod", "sum") and _is_ints(args[0]):
        return node(op, args, "int")
    elif op == "len" or (op in ("index", "prod", "sum") and is_shape(args[0])):
        return node(op, args, "int", (0, math.inf))
    elif (
        op in _SHAPES
        or ((op == "+" or choices) and all(map(is_shape, choices or args)))
        or (op in ("slice", "permute", "reversed") and is_shape(args[0]))
    ):
        kind = "shape"
    elif all(map(_is_number, choices or args)) and op != "range":
        keeps_whole = all(map(is_whole, args)) and not choices and op not in GIVES
        kind = "int" if keeps_whole or op in ("floor", "ceil") else "float"
        # The other forms keep numbers that are not negative that way.
        if op not in ("neg", "-") and all(bounds(a)[0] >= 0 for a in choices or args):
            return node(op, args, kind, (0, math.inf))
    return node(op, args, kind)


def _simplified(op: str, args: list[Any]) -> Any:
    if op in _ON_WHOLE and all(map(is_whole, args)):
        return _ON_WHOLE[op](*args)
    match op, args:
        case "if", [test, then, otherwise]:
            return _choice(test, then, otherwise)
        case "and" | "or", [left, right] if not isinstance(left, Sym):
            return left if bool(left) == (op == "or") else right
        case "and" | "or", [left, right] if left.kind == "bool" and _is_test(right):
            if right is left or right is (op == "and"):
                return left
            return NotImplemented if isinstance(right, Sym) else right
        case "not", [Sym(op="not", args=(inner,))] if _is_test(inner):
            return inner
        case "not", [Sym(op="<=", args=(a, b))] if is_whole(a) and is_whole(b):
            return _not_above(sizes.add(b, 1), a)
        case ">" | ">=", [a, b]:
            return apply(op.replace(">", "<"), b, a)
        case "==", [a, b]:
            return _equal(a, b)
        case "!=", [a, b]:
            return apply("not", apply("==", a, b))
        case "in", [item, tuple(items)]:
            tests = (apply("==", item, other) for other in items)
            return functools.reduce(functools.partial(apply, "or"), tests, False)
        case "min" | "max", [tuple(items)] if items:
            return apply(op, *items) if len(items) > 1 else items[0]
        case "broadcast", _:
            return _broadcast(args)
        case "can_broadcast", _:
            return _can_broadcast(args)
        case "len", [Sym(op="broadcast", args=shapes)]:
            return apply("max", *(apply("len", shape) for shape in shapes))
        case "prod", [Sym(op="+", kind="shape", args=parts)]:
            return sizes.multiply(*map(size_of, parts))
        case "+", [(), Sym() as other] | [Sym() as other, ()]:
            return other
    return _on_tuples(op, args)


def _on_tuples(op: str, args: list[Any]) -> Any:
    match op, args:
        case "tuple", _:
            return tuple(args)
        case "+", [tuple(), tuple()]:
            return args[0] + args[1]
        case "*", [tuple(), int()] | [int(), tuple()]:
            return FORMS[op].apply(*args)
        case "not" | "len" | "index" | "slice" | "reversed" | "permute", [
            tuple(),
            *rest,
        ]:
            if not syms_in(tuple(rest)):
                return FORMS[op].apply(*args)
        case "prod", [tuple(items)] if all(map(is_whole, items)):
            return sizes.multiply(*items)
        case "sum", [tuple(items)] if all(map(is_whole, items)):
            return sizes.add(*items)
        case "times", [tuple(a), tuple(b)]:
            return tuple(apply("*", x, y) for x, y in zip(a, b, strict=True))
        case "strides", [tuple(shape)]:
            return tuple(size_of(shape[i + 1 :]) for i in range(len(shape)))
        case "slice_shape", [tuple(shape), tuple(), tuple(), tuple(steps)]:
            if all(type(step) is int for step in steps):
                cuts = zip(*args[1:], strict=True)
                counts = [
                    cut(size, *c)[1] for size, c in zip(shape, cuts, strict=False)
                ]
                return (*counts, *shape[len(counts) :])
        case ("permute", [_, tuple(like)]) | (
            "wrap_axes" | "sorted",
            [tuple(like), *_],
        ):
            whole = _opaque(op, tuple(args))
            return tuple(apply("index", whole, i) for i in range(len(like)))
    return NotImplemented


def cut(size: Size, start: Any, stop: Any, step: int = 1) -> tuple[Size, Size]:
    """Return the first index and the length of `range(size)[start:stop:step]`."""
    low, high = (0, size) if step > 0 else (-1, sizes.subtract(size, 1))

    def clamped(index: Any, default: Size) -> Size:
        if index is None:
            return default
        # No tensor is this long, and exporters write "to the end" that way.
        if isinstance(index, int) and abs(index) >= 2**31 - 1:
            return high if index > 0 else low
        back = apply("max", apply("+", index, size), low)
        place: Size = apply("if", apply("<", index, 0), back, apply("min", index, high))
        return place

    first = clamped(start, low if step > 0 else high)
    last = clamped(stop, high if step > 0 else low)
    span = sizes.subtract(last, first) if step > 0 else sizes.subtract(first, last)
    # The inner call spells `n - max(n - 2, 0)` as `min(n, 2)`, whose bounds are plain.
    span = sizes.extreme("max", 0, sizes.extreme("min", span))
    # Each side by itself, so that `[0::2]` and `[1::2]` of 2 * n are both n long.
    sides = (apply("ceil_div", n, abs(step)) for n in sizes.flattened("max", [span]))
    return first, sizes.extreme("max", *sides)


def _choice(test: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(test, Sym) and test.kind == "int" and bounds(test)[0] > 0:
        test = True
    if not isinstance(test, Sym) or repr(then) == repr(otherwise):
        return then if test else otherwise
    if type(then) is tuple is type(otherwise) and len(then) == len(otherwise):
        return tuple(apply("if", test, *p) for p in zip(then, otherwise, strict=True))
    return NotImplemented


def _not_above(a: Size, b: Size) -> Any:
    if at_most(a, b) or at_most(sizes.add(b, 1), a):
        return at_most(a, b)
    return node("<=", (a, b), "bool")


def _equal(a: Any, b: Any) -> Any:
    if a is b:
        return NotImplemented if getattr(a, "kind", None) == "float" else True
    if is_whole(a) and is_whole(b):
        if isinstance(gap := sizes.subtract(a, b), int):
            return gap == 0
        if at_most(sizes.add(a, 1), b) or at_most(sizes.add(b, 1), a):
            return False
        return node("==", tuple(sorted((a, b), key=repr, reverse=True)), "bool")
    if isinstance(a, tuple) and isinstance(b, tuple):
        pairs = zip(a, b, strict=True)
        return len(a) == len(b) and conjunction(*(apply("==", *p) for p in pairs))
    # A `Sym` is never None: the function is traced with and without what is optional.
    if a is None or b is None:
        return False
    is_known = not any(isinstance(x, Sym) and x.kind == "any" for x in (a, b))
    return False if is_known and _is_number(a) != _is_number(b) else NotImplemented


def _columns(shapes: list[Any]) -> list[list[Size]]:
    """Return the sizes that meet in each dimension."""
    rank = max(map(len, shapes), default=0)
    return [[s[i] for s in shapes if len(s) >= -i] for i in range(-rank, 0)]


def _broadcast(shapes: list[Any]) -> Any:
    shapes = sizes.flattened("broadcast", shapes)
    ranked = [shape for shape in shapes if isinstance(shape, tuple)]
    joined = tuple(sizes.common(*column) for column in _columns(ranked))
    rest = [shape for shape in shapes if not isinstance(shape, tuple)]
    parts = (*rest, joined) if joined or not rest else tuple(rest)
    return parts[0] if len(parts) == 1 else node("broadcast", parts, "shape")


def _can_broadcast(shapes: list[Any]) -> Any:
    if not all(isinstance(shape, tuple) for shape in shapes):
        whole = _broadcast(shapes)
        # If one of them is the result, the check that made it has passed.
        test = whole in shapes or node("can_broadcast", tuple(shapes), "bool")
        ranked = [shape for shape in shapes if isinstance(shape, tuple)]
        return conjunction(test, _can_broadcast(ranked))
    tests = []
    for column in _columns(shapes):
        kept, pairs = sizes.rivals(column)
        tests += [apply("in", later, (earlier, 1)) for later, earlier in pairs]
        if len({size for size in kept if isinstance(size, int)}) > 1:
            return False
        made = (size for size in column if isinstance(size, Sym))
        if len(kept) > 1 and not any(s.args == tuple(kept) for s in made):
            tests.append(node("can_broadcast", tuple((s,) for s in kept), "bool"))
    return conjunction(*tests)


def _ceil_div(a: Size, b: Size) -> Any:
    if bounds(b)[0] < 1:
        exact = sizes.modulo(a, b) == 0
        return sizes.floor_divide(a, b) if exact else NotImplemented
    return sizes.floor_divide(sizes.add(a, b, -1), b)


_ON_WHOLE: dict[str, Callable[..., Any]] = {
    "+": sizes.add,
    "-": sizes.subtract,
    "*": sizes.multiply,
    "//": sizes.floor_divide,
    "%": sizes.modulo,
    "neg": lambda a: sizes.multiply(a, -1),
    "abs": lambda a: sizes.extreme("max", a, sizes.multiply(a, -1)),
    "min": functools.partial(sizes.extreme, "min"),
    "max": functools.partial(sizes.extreme, "max"),
    "floor": sizes.add,
    "ceil": sizes.add,
    "ceil_div": _ceil_div,
    "<=": _not_above,
    "<": lambda a, b: _not_above(sizes.add(a, 1), b),
}
