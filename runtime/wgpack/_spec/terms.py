"""Terms: closures that work out an expression from one call's values.

Python's calls are what a term's time goes on, so the commonest cases have closures of
their own, which make fewer. `expressions.Scope` chooses among them.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from . import shapes
from .forms import MAX_INT, bounded
from .shapes import MAX_TENSOR_RANK

# One call's arguments and tensors by name, and the results of its lets by their terms.
Values = dict[Any, Any]
Term = Callable[[Values], Any]
_STRIDE_FORMS = {
    "strides": shapes.strides,
    "broadcast_strides": shapes.broadcast_strides,
}


class Known:
    """A term that is the same for every call."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, values: Values) -> Any:
        return self.value


def given(name: str) -> Term:
    return operator.itemgetter(name)


def shape_of(tensor: str) -> Term:
    return lambda values: values[tensor].shape


def size_along(tensor: str, axis: int) -> Term:
    return lambda values: values[tensor].shape[axis]


def tuple_of(*items: Term) -> Term:
    match items:
        case [a]:
            return lambda values: (a(values),)
        case [a, b]:
            return lambda values: (a(values), b(values))
        case [a, b, c]:
            return lambda values: (a(values), b(values), c(values))
        case [a, b, c, d]:
            return lambda values: (a(values), b(values), c(values), d(values))
    return lambda values: tuple([item(values) for item in items])


def product(sizes: Term) -> Term:
    return lambda values: math.prod(sizes(values))


def ceiling(a: Term, b: Term) -> Term:
    """Return the term of `ceil_div`."""
    if type(b) is Known:
        divisor = b.value
        return lambda values: -(-a(values) // divisor)
    return lambda values: -(-a(values) // b(values))


def noted(term: Term) -> Term:
    """Return a term that works another out at most once for a call."""

    def once(values: Values) -> Any:
        if term in values:
            return values[term]
        values[term] = value = term(values)
        return value

    return once


def choice(test: Term, then: Term, otherwise: Term) -> Term:
    if type(then) is Known and type(otherwise) is Known:
        yes, no = then.value, otherwise.value
        return lambda values: yes if test(values) else no
    return lambda values: then(values) if test(values) else otherwise(values)


def both(left: Term, right: Term) -> Term:
    return lambda values: left(values) and right(values)


def either(left: Term, right: Term) -> Term:
    return lambda values: left(values) or right(values)


def applied(apply: Callable[..., Any], *operands: Term) -> Term:
    match operands:
        case [a]:
            return lambda values: apply(a(values))
        case [a, Known(value=right)]:
            return lambda values: apply(a(values), right)
        case [Known(value=left), b]:
            return lambda values: apply(left, b(values))
        case [a, b]:
            return lambda values: apply(a(values), b(values))
        case [a, b, c]:
            return lambda values: apply(a(values), b(values), c(values))
        case [a, Known(value=start), Known(value=stop), Known(value=step)]:
            return lambda values: apply(a(values), start, stop, step)
    return lambda values: apply(*[operand(values) for operand in operands])


def growing(apply: Callable[..., Any], *operands: Term) -> Term:
    """Like `applied`, for a form whose value must be bounded."""
    return _bounding(applied(apply, *operands))


def _bounding(term: Term) -> Term:
    def checked(values: Values) -> Any:
        value = term(values)
        return value if type(value) is int and 0 <= value <= MAX_INT else bounded(value)

    return checked


def arithmetic(
    on_ints: Callable[[int, int], int], apply: Callable[..., Any], a: Term, b: Term
) -> Term:
    """Like `growing`, for an operator whose operands are mostly integers."""
    if type(a) is Known and type(a.value) is int and on_ints is operator.mul:
        a, b = b, a
    known: Any = b.value if type(b) is Known else None

    def with_known(values: Values) -> Any:
        if type(left := a(values)) is not int:
            return bounded(apply(left, known))
        value = on_ints(left, known)
        return value if abs(value) <= MAX_INT else bounded(value)

    def term(values: Values) -> Any:
        left, right = a(values), b(values)
        if type(left) is not int or type(right) is not int:
            return bounded(apply(left, right))
        value = on_ints(left, right)
        return value if abs(value) <= MAX_INT else bounded(value)

    return with_known if type(known) is int else term


class TermStore:
    """The terms that a scope and its children have made."""

    def __init__(self) -> None:
        self._by_parts: dict[Hashable, Term] = {}
        # The terms that are a tensor's shape or one size of it.
        self.shapes: set[Term] = set()
        self.sizes: set[Term] = set()
        self._strides: set[Term] = set()
        # The items of tuples of sizes and whole numbers.
        self.items: dict[Term, Sequence[Term]] = {}
        # For any other tuple that is written out: its items, and itself with no bound.
        self._loose_items: dict[Term, Sequence[Term]] = {}
        self.unbounded: dict[Term, Term] = {}

    def term(self, make: Callable[..., Term], *parts: Any) -> Term:
        """Return `make(*parts)`, or the term that an equal request got before."""
        # By repr, so that 1, 1.0 and True differ.
        key = make, *[repr(p.value) if type(p) is Known else p for p in parts]
        return self._by_parts.get(key) or self._by_parts.setdefault(key, make(*parts))

    def shape_of(self, tensor: str, rank: int) -> Term:
        if rank == 0:
            return Known(())
        sizes = [self.term(size_along, tensor, axis) for axis in range(rank)]
        self.sizes.update(sizes)
        shape = self.term(shape_of, tensor)
        self.shapes.add(shape)
        self.items[shape] = sizes
        return shape

    def any_tuple(self, items: Sequence[Term]) -> Term:
        bare = self.term(tuple_of, *items)
        term = self.term(_bounding, bare)
        self.unbounded[term], self._loose_items[term] = bare, items
        return term

    def on_real_shapes(self, name: str, operands: list[Term]) -> Term | None:
        """Apply a form with no checks, if it has only tensors' shapes and strides."""
        if not operands or operands[0] not in self.shapes:
            return None
        if name == "merge" and len(operands) <= 8:
            if self._strides.issuperset(operands[1:]):
                return self.term(applied, shapes.merge, *operands)
        elif name in _STRIDE_FORMS and self.shapes.issuperset(operands):
            term = self.term(applied, _STRIDE_FORMS[name], *operands)
            self._strides.add(term)
            return term
        return None

    def items_of(self, term: Term) -> Sequence[Term] | None:
        """Return a term for each item, if this is a tuple of known length."""
        return self._loose_items.get(term) or self._items_of(term)

    def follow(self, name: str, operands: list[Term]) -> Term | None:
        """Apply a form to a tuple of sizes item by item, if that can be done."""
        if name == "tuple":
            return self._tuple(operands)
        if (items := self._items_of(operands[0])) is None:
            return None
        match name, operands[1:]:
            case "len", []:
                return Known(len(items))
            case "prod", [] if len(items) == 1:
                return items[0]
            case "prod", [] if type(operands[0]) is not Known:
                return self.term(_bounding, self.term(product, operands[0]))
            case "index", [Known(value=int(i))] if -len(items) <= i < len(items):
                return items[i]
            case "slice", [
                Known(value=int() | None as start),
                Known(value=int() | None as stop),
                Known(value=None),
            ]:
                return self._tuple(items[start:stop])
            case "+", [other] if (more := self._items_of(other)) is not None:
                return self._tuple([*items, *more])
        return None

    def _items_of(self, term: Term) -> Sequence[Term] | None:
        if type(term) is Known and type(term.value) is tuple:
            return list(map(Known, term.value))
        return self.items.get(term)

    def _tuple(self, items: Sequence[Term]) -> Term | None:
        known = [item.value for item in items if type(item) is Known]
        sizes = sum(item in self.sizes for item in items)
        whole = sizes + sum(type(value) is int for value in known)
        if whole < len(items) or len(items) > MAX_TENSOR_RANK:
            return None
        if not sizes:
            return Known(tuple(known))
        term = self.term(tuple_of, *items)
        self.items[term] = items
        return term
