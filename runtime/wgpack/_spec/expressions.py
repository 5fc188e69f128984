"""Evaluating the expressions that the builder stored.

A `Scope` turns an expression into a *term*: a closure that takes one call's values and
returns the result. Whatever the scope already knows, such as types and axes, is worked
out on the way, so a term does only the part that depends on the call. Equal parts
become one term, and a `let` notes its result among the call's values, so it is worked
out once however many candidates ask for it.

A bundle is not trusted, so every new value is bounded, and whatever Python raises
becomes an `Error`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .forms import ATTRIBUTES, FORMS, MAX_INT, Form, bounded, joined
from .records import Expr
from .shapes import as_shape

# One call's arguments and tensors by name, and the results of its lets by their terms.
Values = dict[Any, Any]
Term = Callable[[Values], Any]


@dataclass(slots=True, init=False, unsafe_hash=True)
class Operand:
    """What selection knows of a tensor. `slot` is its place in the call."""

    slot: int
    type: str
    itemsize: int
    shape: tuple[int, ...]
    # The number that stands for the tensor, before it is rounded to `type`.
    number: float | None
    size: int
    rank: int
    nbytes: int

    def __init__(
        self,
        slot: int,
        type: str,
        itemsize: int,
        shape: tuple[int, ...],
        number: float | None = None,
    ) -> None:
        self.slot, self.type, self.itemsize = slot, type, itemsize
        self.shape, self.rank, self.number = shape, len(shape), number
        self.size = size = math.prod(shape)
        self.nbytes = size * itemsize

    def reshaped(self, shape: tuple[int, ...]) -> Operand:
        return Operand(self.slot, self.type, self.itemsize, shape, self.number)

    def __repr__(self) -> str:
        return f"a tensor of {self.type} {list(self.shape)}"


class Known:
    """A term that is the same for every call."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, values: Values) -> Any:
        return self.value


_FAULTS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def _failure(what: str, error: Exception) -> Error:
    return Error(f"cannot work out {what}: {error}")


class Scope:
    """Names for expressions: known values, and lets. Any other name is the call's.

    `known` may also hold an attribute of a tensor, under a name such as "x.type".
    """

    def __init__(
        self,
        known: dict[str, Any],
        lets: Mapping[str, Expr] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self.known = known
        self.lets = lets or {}
        self.limits: Mapping[str, int] = limits or {}
        self._named: dict[str, Term] = {}
        # The terms made so far, by what they are made of. Children add to it.
        self._made: dict[Hashable, Term] = {}

    def child(self, known: Mapping[str, Any], lets: Mapping[str, Expr]) -> Scope:
        child = Scope({**self.known, **known}, {**self.lets, **lets}, self.limits)
        child._made = self._made
        return child

    def evaluate(self, expr: Expr, what: str) -> Any:
        """Return the value of an expression that needs no call."""
        return self.term(expr, what)({})

    def term(self, expr: Expr, what: str) -> Term:
        """Return an expression's term. `what` names it in an error."""
        try:
            term = self._term(expr)
        except _FAULTS as error:
            raise _failure(what, error) from None
        if type(term) is Known:
            return term

        def guarded(values: Values) -> Any:
            try:
                return term(values)
            except _FAULTS as error:
                raise _failure(what, error) from None

        return guarded

    def shape(self, expr: Expr, what: str) -> Callable[[Values], tuple[int, ...]]:
        term = self.term(expr, what)

        def shape(values: Values) -> tuple[int, ...]:
            try:
                return as_shape(term(values))
            except ValueError as error:
                raise _failure(what, error) from None

        return shape

    def count(self, expr: Expr, what: str) -> Callable[[Values], int]:
        term = self.term(expr, what)

        def count(values: Values) -> int:
            value = term(values)
            if not isinstance(value, int) or value < 0:
                raise Error(
                    f"{what} must be a whole number, 0 or more, but is {value!r}"
                )
            return int(value)

        return count

    def _term(self, expr: Expr) -> Term:
        if type(expr) is str:
            return self._name(expr)
        if type(expr) is not list:
            return Known(expr)
        match expr:
            case ["str", text]:
                return Known(text)
            case ["limit", name]:
                return Known(self.limits[name]) if name in self.limits else _given(name)
            case ["attr", str(tensor), name] if f"{tensor}.{name}" in self.known:
                return Known(self.known[f"{tensor}.{name}"])
            case ["attr", tensor, name]:
                return self._apply(ATTRIBUTES[name], [self._term(tensor)])
            case ["if", test, then, otherwise]:
                return self._if(self._term(test), then, otherwise)
            case ["and" | "or" as name, left, right]:
                return self._and_or(name, self._term(left), right)
            case ["tuple", *items] if any(map(_is_starred, items)):
                parts = [i[1] if _is_starred(i) else ["tuple", i] for i in items]
                return self._apply(_JOIN, list(map(self._term, parts)))
        return self._apply(FORMS[expr[0]], list(map(self._term, expr[1:])))

    def _name(self, name: str) -> Term:
        if name in self.known:
            return Known(self.known[name])
        if name not in self.lets:
            return self._share(_given, name)
        if name not in self._named:
            term = self._term(self.lets[name])
            self._named[name] = (
                term if type(term) is Known else self._share(_noted, term)
            )
        return self._named[name]

    def _if(self, test: Term, then: Expr, otherwise: Expr) -> Term:
        if type(test) is Known:
            return self._term(then if test.value else otherwise)
        return self._share(_if, test, self._term(then), self._term(otherwise))

    def _and_or(self, name: str, left: Term, right: Expr) -> Term:
        if type(left) is Known:
            return left if bool(left.value) == (name == "or") else self._term(right)
        return self._share(_or if name == "or" else _and, left, self._term(right))

    def _apply(self, form: Form, operands: list[Term]) -> Term:
        known = [term.value for term in operands if type(term) is Known]
        if len(known) == len(operands):
            try:
                value = form.apply(*known)
                return Known(bounded(value) if form.grows else value)
            except _FAULTS:
                pass  # It is an error only for a call that gets as far as this.
        return self._share(_growing if form.grows else _applied, form.apply, *operands)

    def _share(self, make: Callable[..., Term], *parts: Any) -> Term:
        """Return `make(*parts)`, or the term that an equal request got before."""
        # By repr, so that 1, 1.0 and True differ.
        key = make, *[repr(p.value) if type(p) is Known else p for p in parts]
        return self._made.get(key) or self._made.setdefault(key, make(*parts))


_JOIN = Form("join", joined)


def _is_starred(item: Expr) -> bool:
    return type(item) is list and item[0] == "star"


def _given(name: str) -> Term:
    return operator.itemgetter(name)


def _noted(term: Term) -> Term:
    def noted(values: Values) -> Any:
        if term not in values:
            values[term] = term(values)
        return values[term]

    return noted


def _if(test: Term, then: Term, otherwise: Term) -> Term:
    return lambda values: then(values) if test(values) else otherwise(values)


def _and(left: Term, right: Term) -> Term:
    return lambda values: left(values) and right(values)


def _or(left: Term, right: Term) -> Term:
    return lambda values: left(values) or right(values)


def _applied(apply: Callable[..., Any], *operands: Term) -> Term:
    """Calls are what a term's time goes on, so the common cases make the fewest."""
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


def _growing(apply: Callable[..., Any], *operands: Term) -> Term:
    term = _applied(apply, *operands)

    def checked(values: Values) -> Any:
        value = term(values)
        return value if type(value) is int and 0 <= value <= MAX_INT else bounded(value)

    return checked
