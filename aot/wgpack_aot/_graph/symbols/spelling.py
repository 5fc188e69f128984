"""A `Sym` as text for people, and as an expression for a bundle."""

import functools
from typing import Any

from wgpack._spec.records import Expr

from ..._read.names import Names
from ..._read.toml import Node
from ..._read.tree import tuple_of
from .sizes import Sym

_MOST_SHOWN = 6
_INFIX = ("in", "and", "or")


def show(value: Any, depth: int = _MOST_SHOWN) -> str:
    """Spell a value much as the function would have."""

    def inner(item: Any) -> str:
        text = show(item, depth - 1)
        is_bare = not isinstance(item, Sym) or text.endswith(("]", ")"))
        return text if is_bare or " " not in text else f"({text})"

    if isinstance(value, tuple):
        items = ", ".join(show(item, depth) for item in value)
        return f"({items}{',' * (len(value) == 1)})"
    if not isinstance(value, Sym):
        return str(value)
    match value.op, value.args:
        case "name" | "limit", (name,):
            return str(name).replace("wp_turn0", "turn").removeprefix("wp_")
        case _ if not depth:
            return "..."
        case "attr", (tensor, name):
            return f"{show(tensor)}.{name}"
        case "index", (items, index):
            return f"{inner(items)}[{show(index, depth - 1)}]"
        case "slice", (items, start, stop, None):
            ends = (
                "" if end is None else show(end, depth - 1) for end in (start, stop)
            )
            return f"{inner(items)}[{':'.join(ends)}]"
        case "terms", terms:
            products = (
                " * ".join([str(c)] * (c != 1 or not f) + [*map(inner, f)])
                for f, c in sorted(terms, key=lambda term: not term[0])
            )
            return " + ".join(products).replace("+ -1 * ", "- ").replace("+ -", "- ")
        case op, (a, b) if not op.isidentifier() or op in _INFIX:
            return f"{inner(a)} {op} {inner(b)}"
    op = "broadcast" if value.op == "common" else value.op
    return f"{op}({', '.join(show(arg, depth - 1) for arg in value.args)})"


class ExpressionWriter:
    """Writes a kernel's expressions. Each larger `Sym` becomes a let, once."""

    def __init__(self, names: Names, place: Node) -> None:
        self._names, self._place = names, place
        self._written: dict[Sym, Expr] = {}

    def __call__(self, value: Any) -> Expr:
        if isinstance(value, tuple):
            return tuple_of(*map(self, value))
        if isinstance(value, str):
            return ["str", value]
        if not isinstance(value, Sym):
            return value
        if value not in self._written:
            expr = self._form(value)
            self._written[value] = expr if value.depth < 3 else self._let(expr)
        return self._written[value]

    def _let(self, expr: Expr) -> str:
        names = self._names
        name = f"wp_{len(names.lets)}"
        names.kinds[name], names.nodes[name], names.lets[name] = (
            "let",
            self._place,
            expr,
        )
        return name

    def _form(self, sym: Sym) -> Expr:
        match sym.op, sym.args:
            case "name", (name,):
                return name
            case "limit", _:
                return ["limit", *sym.args]
            case "attr", (tensor, name):
                return ["attr", self(tensor), name]
            case "common", sizes:
                return ["index", ["broadcast", *(self((size,)) for size in sizes)], 0]
            case "terms", [([test], 1)]:  # A bool, taken as a number.
                return ["*", self(test), 1]
            case "terms", terms:
                products = [
                    _chain("*", [*map(self, f)] + [c] * (c != 1 or not f))
                    for f, c in terms
                ]
                return _chain("+", products)
        return [sym.op, *map(self, sym.args)]


def _chain(op: str, items: list[Expr]) -> Expr:
    if len(items) > 4:
        return ["sum" if op == "+" else "prod", tuple_of(*items)]
    return functools.reduce(lambda a, b: [op, a, b], items)
