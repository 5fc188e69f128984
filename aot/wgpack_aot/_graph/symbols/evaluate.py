"""A manifest's expressions, worked out as far as a trace knows their names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from wgpack._spec.forms import unpack
from wgpack._spec.records import Expr

from ..._read.tree import label_of, name_of
from ..model import Value
from .sizes import Sym, node
from .symbolic import FAULTS, apply, size_of


@dataclass(eq=False, slots=True)
class NumberInput(Value):
    """A number that was given in place of a tensor."""

    number: Any = None


class _OpenNameError(LookupError):
    """A name that has a value in a call, such as a uniform's, but none here."""


class Evaluator:
    """Like the runtime's `Scope`. A tensor's name stands for a `Value`."""

    def __init__(self, known: dict[str, Any], lets: Mapping[str, Expr]) -> None:
        self.known, self.lets = known, lets

    def __call__(self, expr: Expr) -> Any:
        if isinstance(expr, str):
            if expr not in self.known:
                if expr not in self.lets:
                    raise _OpenNameError(expr)
                self.known[expr] = self(self.lets[expr])
            return self.known[expr]
        match unpack(expr):
            case None, _:
                return expr
            case "str", _:
                return label_of(expr)
            case "limit", _:
                return node("limit", (label_of(expr),), "int", (0, 2**64))
            case "attr", [tensor]:
                return _attribute(self(tensor), label_of(expr))
            case "reshape", [tensor, shape]:
                return replace(self(tensor), shape=self(shape))
            case "if", [test, then, otherwise]:
                return self._choose(self(test), then, otherwise)
            case ("and" | "or") as op, [left, right]:
                return self._and_or(op, self(left), right)
            case "tuple", items:
                joined: Any = ()
                for item in items:
                    is_starred = name_of(item) == "star"
                    part = self(unpack(item)[1][0]) if is_starred else (self(item),)
                    joined = apply("+", joined, part)
                return joined
            case op, operands:
                return apply(str(op), *map(self, operands))

    def _choose(self, test: Any, then: Expr, otherwise: Expr) -> Any:
        if not isinstance(test, Sym):
            return self(then if test else otherwise)
        # A call that takes a side with no value fails in the callee, whatever is here.
        try:
            first = self(then)
        except _OpenNameError:
            raise
        except FAULTS:
            return self(otherwise)
        try:
            return apply("if", test, first, self(otherwise))
        except _OpenNameError:
            raise
        except FAULTS:
            return first

    def _and_or(self, op: str, left: Any, right: Expr) -> Any:
        if not isinstance(left, Sym):
            return left if bool(left) == (op == "or") else self(right)
        try:
            return apply(op, left, self(right))
        except _OpenNameError:
            raise
        except FAULTS:
            return left


def _attribute(tensor: Value, name: str) -> Any:
    match name:
        case "size":
            return size_of(tensor.shape)
        case "rank":
            return apply("len", tensor.shape)
        case "number" if type(tensor) is Value:
            return None
    return getattr(tensor, name)
