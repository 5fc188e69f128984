"""Terms: closures that work out an expression from one call's values.

Python's calls are what a term's time goes on, so the commonest cases have closures of
their own, which make fewer. `expressions.Scope` chooses among them.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .forms import MAX_INT, bounded
from .shapes import MAX_TENSOR_RANK

# One call's arguments and tensors by name, and the results of its lets by their terms.
Values = dict[Any, Any]
Term = Callable[[Values], Any]


class Known:
    """A term that is the same for every call."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, values: Values) -> Any:
        return self.value


def is_always_true(term: Term) -> bool:
    return type(term) is Known and bool(term.value)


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
    return lambda values: tuple([item(values) for item in items])


def noted(term: Term) -> Term:
    """Return a term that works another out at most once for a call."""

    def once(values: Values) -> Any:
        if term in values:
            return values[term]
        values[term] = value = term(values)
        return value

    return once


def choice(test: Term, then: Term, otherwise: Term) -> Term:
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
        case [a, Known(value=start), Known(value=stop), Known(value=step)]:
            return lambda values: apply(a(values), start, stop, step)
    return lambda values: apply(*[operand(values) for operand in operands])


def growing(apply: Callable[..., Any], *operands: Term) -> Term:
    """Like `applied`, for a form whose value must be bounded."""
    term = applied(apply, *operands)

    def checked(values: Values) -> Any:
        value = term(values)
        return value if type(value) is int and 0 <= value <= MAX_INT else bounded(value)

    return checked


def arithmetic(
    on_ints: Callable[[int, int], int], apply: Callable[..., Any], a: Term, b: Term
) -> Term:
    """Like `growing`, for an operator whose operands are mostly integers."""
    is_known = type(b) is Known
    known = b({}) if is_known else None

    def term(values: Values) -> Any:
        left, right = a(values), known if is_known else b(values)
        if type(left) is int is type(right):
            value = on_ints(left, right)
            return value if 0 <= value <= MAX_INT else bounded(value)
        return bounded(apply(left, right))

    return term


class TermStore:
    """The terms that a scope and its children have made."""

    def __init__(self) -> None:
        self._by_parts: dict[Hashable, Term] = {}
        # The terms that are one size of a tensor, and the items of tuples of those.
        self.sizes: set[Term] = set()
        self.items: dict[Term, Sequence[Term]] = {}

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
        self.items[shape] = sizes
        return shape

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
