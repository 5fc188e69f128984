"""Evaluating the expressions that the builder stored.

A bundle is not trusted, so every new value is bounded, and whatever Python raises
becomes an `Error`. This runs for every call with a new shape, so the commonest
values and numbers of operands take the shortest path.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .forms import FORMS, MAX_INT, bounded
from .records import Expr
from .shapes import as_shape


@dataclass(frozen=True, slots=True)
class Operand:
    """What selection knows of a tensor. `slot` is its place in the call."""

    slot: int
    type: str
    itemsize: int
    shape: tuple[int, ...]
    # The number that stands for the tensor, before it is rounded to `type`.
    number: float | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __repr__(self) -> str:
        return f"a tensor of {self.type} {list(self.shape)}"


_FAULTS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class Scope:
    """Names for expressions: given values, and `let` entries worked out on demand."""

    def __init__(
        self,
        values: dict[str, Any],
        lets: Mapping[str, Expr] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self.values = values
        self.lets = lets or {}
        self.limits: Mapping[str, int] = limits or {}

    def child(self, lets: Mapping[str, Expr]) -> Scope:
        return Scope(dict(self.values), {**self.lets, **lets}, self.limits)

    def evaluate(self, expr: Expr, what: str) -> Any:
        """Return an expression's value. `what` names it in an error."""
        try:
            return self.value_of(expr)
        except _FAULTS as error:
            raise Error(f"cannot work out {what}: {error}") from None

    def shape(self, expr: Expr, what: str) -> tuple[int, ...]:
        try:
            return as_shape(self.evaluate(expr, what))
        except ValueError as error:
            raise Error(f"cannot work out {what}: {error}") from None

    def count(self, expr: Expr, what: str) -> int:
        value = self.evaluate(expr, what)
        if not isinstance(value, int) or value < 0:
            raise Error(f"{what} must be a whole number, 0 or more, but is {value!r}")
        return int(value)

    def value_of(self, expr: Expr) -> Any:
        """Return an expression's value, leaving Python's own errors as they are."""
        if type(expr) is str:
            values = self.values
            if expr not in values:
                values[expr] = self.value_of(self.lets[expr])
            return values[expr]
        if type(expr) is not list:
            return expr
        form = FORMS[expr[0]]
        if form.lazy:
            return form.apply(self, expr)
        if len(expr) == 3:
            value = form.apply(self.value_of(expr[1]), self.value_of(expr[2]))
        elif len(expr) == 2:
            value = form.apply(self.value_of(expr[1]))
        else:
            value = form.apply(*map(self.value_of, expr[1:]))
        if type(value) is bool or (type(value) is int and 0 <= value <= MAX_INT):
            return value
        return bounded(value)
