"""A kernel's one namespace, and what each expression in it depends on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from wgpack._spec.forms import MAX_DEPTH, unpack
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.records import Condition, Expr
from wgpack._spec.textures import FORMATS

from .._support.errors import choices
from . import expressions, reserved
from .toml import Node
from .tree import GIVES, form_of, label_of, name_of, tuple_of, walk

MAX_TOTAL_DEPTH = 4 * MAX_DEPTH
# Stands for every device limit among the names that an expression uses.
LIMITS = "limits"
_TYPES = (*ITEMSIZE, "struct")
# These are declared at a shader's module scope, where they would hide a built-in.
_NOT_BUILTIN = (*expressions.TENSORS, "struct", "alias", "sampler")


@dataclass(frozen=True)
class Formula:
    """An expression and where it was written."""

    expr: Expr
    node: Node


@dataclass
class Names:
    """Each name's kind and place, and the values of the constants and lets."""

    kinds: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    lets: dict[str, Expr] = field(default_factory=dict)
    # The names that come from a plain shader, which no template's rules bind.
    reflected: dict[str, None] = field(default_factory=dict)
    # For each let: the names other than lets that it rests on, and its full depth.
    _reach: dict[str, tuple[frozenset[str], int]] = field(default_factory=dict)

    def child(self) -> Names:
        return Names(**{key: dict(table) for key, table in vars(self).items()})

    def declare(self, name: str, kind: str, node: Node, *, wgsl: bool = True) -> None:
        """Add a name. Without `wgsl`, shaders know it by another."""
        objection = reserved.python_objection(name) or reserved.prelude_objection(name)
        if not objection and wgsl:
            objection = reserved.wgsl_objection(name, builtins=kind in _NOT_BUILTIN)
            if objection and kind in expressions.TENSORS:
                objection += "; rename it, or give it a wgsl_name for templates"
        if objection and name not in self.reflected:
            raise node.error(f"the name {name!r} {objection}")
        if name in self.kinds:
            first = self.nodes[name].place()
            raise node.error(f"the name {name!r} is already taken, at {first}")
        self.kinds[name], self.nodes[name] = kind, node

    def define(self, lets: dict[str, Node]) -> None:
        """Parse named expressions, which may use each other in any order."""
        for name, node in lets.items():
            self.lets[name] = self._expr(node)
        for name in lets:
            self._follow(name, [])

    def parse(self, node: Node, role: str | None = None) -> Formula:
        """Parse an expression. One with a `role` may not rest on a GPU value."""
        formula = Formula(self._expr(node), node)
        if role:
            self.refuse_counts(formula, role)
        return formula

    def static(self, node: Node) -> Formula:
        """Parse an expression that the builder itself must be able to work out."""
        formula = self.parse(node)
        for name in sorted(self.uses(formula.expr)):
            if self.kinds.get(name) != "axis":
                raise node.error(f"may use only axes and constants, but uses {name}")
        return formula

    def message(self, node: Node) -> list[Expr]:
        try:
            parts = expressions.parse_message(node.text(), self.kinds, self.constants)
        except expressions.ExpressionError as error:
            raise node.error(str(error)) from None
        self.refuse_counts(Formula(tuple_of(*parts), node), "a check")
        return parts

    def uses(self, expr: Expr) -> frozenset[str]:
        """Return what an expression rests on, looking through lets."""
        return self._trace(expr, [])[0]

    def is_static(self, expr: Expr) -> bool:
        return all(self.kinds.get(name) == "axis" for name in self.uses(expr))

    def counts(self, expr: Expr) -> list[str]:
        """Return the gpu uniforms whose values an expression needs."""
        names = {name.removesuffix(".clamped") for name in self.uses(expr)}
        return sorted(name for name in names if self.kinds.get(name) == "count")

    def refuse_counts(self, formula: Formula, role: str) -> None:
        for name in self.counts(formula.expr):
            raise formula.node.error(
                f"{name} may be on the GPU, where the host cannot see it, so it "
                f"cannot feed {role}"
            )

    def refuse_unless_integer(self, formula: Formula, advice: str = "") -> None:
        """Refuse what is plainly no integer, which would fail every call."""
        expr = self.resolve(formula.expr)
        if isinstance(expr, float) or _gives(expr) == "float":
            what, advice = "a float", advice or "divide with // or ceil_div"
        elif _gives(expr) == "tuple":
            what, advice = "a tuple", advice or "list a grid's sides, or use prod(...)"
        elif isinstance(expr, str) and self.kinds.get(expr) in expressions.TENSORS:
            what, advice = "a tensor", f"did you mean {expr}.size?"
        elif self._is_type(expr):
            what, advice = "a type", advice or "a tensor's itemsize is a number"
        else:
            return
        raise formula.node.error(f"must be an integer, but is {what}; {advice}")

    def host_lets(self) -> dict[str, Expr]:
        return {name: e for name, e in self.lets.items() if not self.counts(name)}

    def resolve(self, expr: Expr) -> Expr:
        """Replace a let's bare name by its expression."""
        while isinstance(expr, str) and expr in self.lets:
            expr = self.lets[expr]
        return expr

    def _expr(self, node: Node) -> Expr:
        if isinstance(node.expect(str, int, float, bool, list), list):
            return tuple_of(*map(self._expr, node.items()))
        if not isinstance(node.value, str):
            return node.value
        try:
            expr = expressions.parse(node.value, self.kinds, self.constants)
        except expressions.ExpressionError as error:
            raise node.error(str(error)) from None
        for part, _ in walk(expr):
            match unpack(part):
                case None, _ if isinstance(part, str) and part.endswith(".each"):
                    count = part.removesuffix(".each")
                    if "each" not in self.nodes[count].table():
                        raise node.error(f"each({count}) needs the key each on {count}")
                case "==" | "!=", [left, right] if name_of(right) == "str":
                    text = label_of(right)
                    known = text in _TYPES or self.kinds.get(text) == "struct"
                    known = known or text in FORMATS
                    if self._is_type(left) and not known:
                        hint = choices(text, _TYPES)
                        raise node.error(f"unknown type {text!r}{hint}")
        return expr

    def _is_type(self, expr: Expr) -> bool:
        if isinstance(expr, str) and self.kinds.get(expr) == "axis":
            values = self.nodes[expr].plain()
            values = values.get("values") if isinstance(values, dict) else values
            return isinstance(values, list) and all(v in _TYPES for v in values)
        return _gives(expr) == "type"

    def _follow(self, name: str, trail: list[str]) -> tuple[frozenset[str], int]:
        if name not in self._reach:
            if name in trail:
                cycle = " -> ".join([*trail[trail.index(name) :], name])
                raise self.nodes[name].error(f"is defined by itself: {cycle}")
            reach = None
            if len(trail) < MAX_TOTAL_DEPTH:
                reach = self._trace(self.lets[name], [*trail, name])
            if reach is None or reach[1] > MAX_TOTAL_DEPTH:
                raise self.nodes[trail[0] if trail else name].error(
                    f"is nested more than {MAX_TOTAL_DEPTH} deep, counting the named "
                    "values that it uses"
                )
            self._reach[name] = reach
        return self._reach[name]

    def _trace(self, expr: Expr, trail: list[str]) -> tuple[frozenset[str], int]:
        names: set[str] = set()
        deepest = 0
        for part, depth in walk(expr):
            if isinstance(part, str) and part in self.lets:
                inner, below = self._follow(part, trail)
                names |= inner
                depth += below
            elif isinstance(part, str):
                names.add(part)
            elif name_of(part) == "limit":
                names.add(LIMITS)
            deepest = max(deepest, depth)
        return frozenset(names), deepest


def _gives(expr: Expr) -> str | None:
    form = form_of(expr)
    return GIVES.get(form.name) if form else None


def one_or_many(node: Node) -> list[Node]:
    return node.items() if isinstance(node.value, list) else [node]


def condition(formula: Formula) -> Condition:
    return {"text": " ".join(str(formula.node.plain()).split()), "test": formula.expr}
