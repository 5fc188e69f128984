"""Evaluating the expressions that the builder stored.

A `Scope` turns an expression into a term: a closure that takes one call's values and
returns the result. Whatever the scope already knows, such as types, ranks and axes, is
worked out on the way, so a term does only the part that depends on the call. A shape of
known rank is followed size by size, so `x.shape[:-1][0]` is one look-up, and the empty
`x.shape[2:]` is known. Equal parts become one term, and a `let` notes its result among
the call's values, so it is worked out once however many candidates ask for it.

A bundle is not trusted, so every new value is bounded, and whatever Python raises
becomes an `Error`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._errors import Error
from . import terms
from .forms import ATTRIBUTES, FORMS, Form, bounded, joined
from .records import Expr
from .shapes import MAX_TENSOR_RANK, as_shape
from .terms import Known, Term, TermStore, Values
from .textures import FORMATS

T = TypeVar("T")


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
    # All that does not depend on sizes: its type, its rank, and whether it is a number.
    kind: tuple[str, int, bool]

    def __init__(
        self,
        slot: int,
        type: str,
        itemsize: int,
        shape: tuple[int, ...],
        number: float | None = None,
    ) -> None:
        self.slot, self.type, self.itemsize = slot, type, itemsize
        self.shape, self.number = shape, number
        self.rank = rank = len(shape)
        self.size = size = math.prod(shape)
        self.nbytes, self.kind = size * itemsize, (type, rank, slot < 0)

    def reshaped(self, shape: tuple[int, ...]) -> Operand:
        return Operand(self.slot, self.type, self.itemsize, shape, self.number)

    def __repr__(self) -> str:
        if self.type in FORMATS:
            return f"a texture of {self.type} {list(self.shape)}"
        return f"a tensor of {self.type} {list(self.shape)}"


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

    `known` may also hold an attribute of a tensor, under a name such as "x.rank".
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
        self._made = TermStore()

    def child(self, known: Mapping[str, Any], lets: Mapping[str, Expr]) -> Scope:
        child = Scope({**self.known, **known}, {**self.lets, **lets}, self.limits)
        child._made = self._made
        return child

    def evaluate(self, expr: Expr, what: str) -> Any:
        """Return the value of an expression that needs no call."""
        return self.term(expr, what)({})

    def term(self, expr: Expr, what: str) -> Term:
        """Return an expression's term. `what` names it in an error."""
        term = self._bare(expr, what)
        if type(term) is Known:
            return term

        def guarded(values: Values) -> Any:
            try:
                return term(values)
            except _FAULTS as error:
                raise _failure(what, error) from None

        return guarded

    def several(
        self, exprs: Sequence[tuple[Expr | Term, str]]
    ) -> Callable[[Values], list[Any]]:
        """Return one term for a list of expressions, or of terms, with their names."""
        parts = [e if callable(e) else self._bare(e, what) for e, what in exprs]
        known = [part.value if type(part) is Known else None for part in parts]
        rest = [(i, part) for i, part in enumerate(parts) if type(part) is not Known]

        def several(values: Values) -> list[Any]:
            results = known.copy()
            try:
                for i, part in rest:
                    results[i] = part(values)
            except _FAULTS as error:
                raise _failure(exprs[i][1], error) from None
            return results

        return several

    def first_false(
        self, tests: Sequence[tuple[Expr, str, T]]
    ) -> Callable[[Values], T | None]:
        """Return a term for the label of the first test that fails, if one does."""
        rest, otherwise = [], None
        for expr, what, label in tests:
            if type(test := self._bare(expr, what)) is not Known:
                rest.append((test, what, label))
            elif not test.value:
                otherwise = label
                break

        def first_false(values: Values) -> T | None:
            for test, what, label in rest:
                try:
                    if not test(values):
                        return label
                except _FAULTS as error:
                    raise _failure(what, error) from None
            return otherwise

        return first_false

    def shape(self, expr: Expr, what: str) -> Callable[[Values], tuple[int, ...]]:
        term = self._bare(expr, what)
        if term in self._made.shapes and term in self._made.items:  # It cannot fail.
            return term
        # A shape's own bounds are tighter than a tuple's.
        term = self._made.unbounded.get(term, term)

        def shape(values: Values) -> tuple[int, ...]:
            try:
                return as_shape(term(values))
            except _FAULTS as error:
                raise _failure(what, error) from None

        return shape

    def count(self, expr: Expr, what: str) -> Callable[[Values], int]:
        term = self._bare(expr, what)

        def count(values: Values) -> int:
            try:
                value = term(values)
            except _FAULTS as error:
                raise _failure(what, error) from None
            if not isinstance(value, int) or value < 0:
                raise Error(
                    f"{what} must be a whole number, 0 or more, but is {value!r}"
                )
            return int(value)

        return count

    def _bare(self, expr: Expr, what: str) -> Term:
        """Return a term that leaves Python's own errors as they are."""
        try:
            return self._term(expr)
        except _FAULTS as error:
            raise _failure(what, error) from None

    def _term(self, expr: Expr) -> Term:
        if type(expr) is str:
            return self._name(expr)
        if type(expr) is not list:
            return Known(expr)
        match expr:
            case ["str", text]:
                return Known(text)
            case ["limit", name]:
                return self._apply(FORMS["index"], [Known(self.limits), Known(name)])
            case ["attr", tensor, name]:
                return self._attribute(tensor, name)
            case ["if", test, then, otherwise]:
                return self._if(self._term(test), then, otherwise)
            case ["and" | "or" as name, left, right]:
                return self._and_or(name, self._term(left), right)
            case ["tuple", *items] if any(map(_is_starred, items)):
                return self._starred(items)
        return self._apply(FORMS[expr[0]], list(map(self._term, expr[1:])))

    def _starred(self, items: list[Any]) -> Term:
        """Return the term of a tuple, without its stars if their lengths are known."""
        parts = [self._term(i[1] if _is_starred(i) else ["tuple", i]) for i in items]
        spread: list[Term] = []
        for part in parts:
            inner = self._made.items_of(part)
            if inner is None or len(spread) + len(inner) > MAX_TENSOR_RANK:
                return self._apply(_JOIN, parts)
            spread += inner
        return self._apply(FORMS["tuple"], spread)

    def _name(self, name: str) -> Term:
        made = self._made
        if name in self.known:
            return Known(self.known[name])
        if name not in self.lets:
            return made.term(terms.given, name)
        if name not in self._named:
            term = self._term(self.lets[name])
            is_quick = type(term) is Known or term in made.sizes or term in made.items
            self._named[name] = term if is_quick else made.term(terms.noted, term)
        return self._named[name]

    def _attribute(self, tensor: Expr, name: str) -> Term:
        if type(tensor) is str:
            if f"{tensor}.{name}" in self.known:
                return Known(self.known[f"{tensor}.{name}"])
            if name == "shape" and f"{tensor}.rank" in self.known:
                return self._made.shape_of(tensor, self.known[f"{tensor}.rank"])
        term = self._apply(ATTRIBUTES[name], [self._term(tensor)])
        if name == "shape" and type(term) is not Known:
            self._made.shapes.add(term)
        return term

    def _if(self, test: Term, then: Expr, otherwise: Expr) -> Term:
        if type(test) is Known:
            return self._term(then if test.value else otherwise)
        sides = self._term(then), self._term(otherwise)
        return self._made.term(terms.choice, test, *sides)

    def _and_or(self, name: str, left: Term, right: Expr) -> Term:
        if type(left) is Known:
            return left if bool(left.value) == (name == "or") else self._term(right)
        make = terms.either if name == "or" else terms.both
        return self._made.term(make, left, self._term(right))

    def _apply(self, form: Form, operands: list[Term]) -> Term:
        made, known = self._made, [t.value for t in operands if type(t) is Known]
        if len(known) == len(operands):
            try:
                value = form.apply(*known)
                return Known(bounded(value) if form.grows else value)
            except _FAULTS:
                pass  # It is an error only for a call that gets as far as this.
        elif followed := made.follow(form.name, operands):
            return followed
        if on_ints := _ARITHMETIC.get(form.name):
            return made.term(terms.arithmetic, on_ints, form.apply, *operands)
        if trusting := made.on_real_shapes(form.name, operands):
            return trusting
        if form.name == "ceil_div":
            return made.term(terms.ceiling, *operands)
        if form.name == "tuple":
            return made.any_tuple(operands)
        make = terms.growing if form.grows else terms.applied
        return made.term(make, form.apply, *operands)


_JOIN = Form("join", joined)
_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "%": operator.mod,
}


def _is_starred(item: Expr) -> bool:
    return type(item) is list and item[0] == "star"
