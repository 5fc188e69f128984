"""Evaluating the expressions that the builder stored.

Numbers may be `Moving`, and then a tape keeps what is done to them. A bundle is not
trusted, so every new value is bounded, and whatever Python raises becomes an `Error`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .forms import ATTRIBUTES, FORMS, bounded, joined
from .records import Expr
from .shapes import Shape, as_shape
from .tape import call
from .textures import FORMATS
from .trail import FAULTS


@dataclass(slots=True)
class Operand:
    """What selection knows of a tensor. `slot` is its place in the call."""

    slot: int
    type: str
    itemsize: int
    shape: Shape
    # For a number that stands for a tensor, and has no slot: itself, and its bytes.
    number: float | None = None
    data: bytes | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def reshaped(self, shape: Shape) -> Operand:
        number, data = self.number, self.data
        return Operand(self.slot, self.type, self.itemsize, shape, number, data)

    def __repr__(self) -> str:
        if self.type in FORMATS:
            return f"a texture of {self.type} {list(self.shape)}"
        return f"a tensor of {self.type} {list(self.shape)}"


class Scope:
    """Names for expressions: values, and lets, which are worked out when first used.

    A child adds names of its own. A let's value is kept in the outermost scope that has
    all the names which it read, so the candidates of a call share what they can.
    """

    def __init__(
        self,
        values: dict[str, Any],
        lets: Mapping[str, Expr] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self.values, self.limits = values, limits or {}
        # A depth, values and lets: its own, and then those of each scope around it.
        self._levels = [(0, values, lets or {})]
        self._deepest = 0

    def child(self, values: dict[str, Any], lets: Mapping[str, Expr]) -> Scope:
        child = Scope(values, None, self.limits)
        child._levels = [(len(self._levels), values, lets), *self._levels]
        return child

    def evaluate(self, expr: Expr, what: str) -> Any:
        """Return an expression's value. `what` names it in an error."""
        try:
            return self._value(expr)
        except FAULTS as error:
            raise Error(f"cannot work out {what}: {error}") from None

    def shape(self, expr: Expr, what: str) -> Shape:
        value = self.evaluate(expr, what)
        try:
            return as_shape(value)
        except ValueError as error:
            raise Error(f"cannot work out {what}: {error}") from None

    def count(self, expr: Expr, what: str) -> int:
        value = self.evaluate(expr, what)
        if not isinstance(value, int) or value < 0:
            raise Error(f"{what} must be a whole number, 0 or more, but is {value!r}")
        return value + 0  # True becomes 1.

    def get(self, name: str) -> Any:
        """Return a name's value, or None if it has none or is a let not yet used."""
        return next((v[name] for _, v, _ in self._levels if name in v), None)

    def needed_by(self, records: Any) -> tuple[dict[str, Any], dict[str, Expr]]:
        """Return the values that some records may read, and the lets that fail now."""
        values: dict[str, Any] = {}
        failing: dict[str, Expr] = {}
        names = list(dict.fromkeys(strings_in(records)))
        for name in names:
            try:
                values[name] = self._name(name)
            except (Error, *FAULTS):  # It is no name, or a let that may never be used.
                for _, _, lets in self._levels:
                    if name in lets and name not in failing:
                        failing[name] = lets[name]
                        names += strings_in(lets[name])
        return values, failing

    def _name(self, name: str) -> Any:
        for depth, values, lets in self._levels:
            if name in values:
                if depth > self._deepest:
                    self._deepest = depth
                return values[name]
            if name in lets:
                before, self._deepest = self._deepest, depth
                value = self._value(lets[name])
                self._levels[-1 - self._deepest][1][name] = value
                self._deepest = max(before, self._deepest)
                return value
        raise KeyError(name)

    def _value(self, expr: Expr) -> Any:
        if type(expr) is not list:
            return self._name(expr) if type(expr) is str else expr
        value, name = self._value, expr[0]
        if name == "attr":
            return ATTRIBUTES[expr[2]].apply(value(expr[1]))
        if name in _NOT_FUNCTIONS:
            match expr:
                case ["and", left, right]:
                    return value(left) and value(right)
                case ["or", left, right]:
                    return value(left) or value(right)
                case ["if", test, then, otherwise]:
                    return value(then if value(test) else otherwise)
                case ["str", text]:
                    return text
                case ["limit", limit]:
                    return self.limits[limit]
                case ["tuple", *items] if any(map(_is_starred, items)):
                    parts = [i[1] if _is_starred(i) else ["tuple", i] for i in items]
                    return bounded(joined(*map(value, parts)))
        form, operands = FORMS[name], map(value, expr[1:])
        result = call(form.apply, *operands) if form.taped else form.apply(*operands)
        return bounded(result) if form.grows else result


_NOT_FUNCTIONS = frozenset(["and", "or", "if", "str", "limit", "tuple"])


def strings_in(record: Any) -> Iterator[str]:
    """Yield every string in some records, and so every name that they read."""
    if type(record) is str:
        yield record
    elif type(record) in (list, dict):
        for item in record.values() if type(record) is dict else record:
            yield from strings_in(item)


def _is_starred(item: Expr) -> bool:
    return type(item) is list and item[0] == "star"
