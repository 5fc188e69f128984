"""What a fused shader computes: terms for single elements, and the nest around them.

A *nest* is a loop over some axes, which works out a term for each of its stores. A
reduction runs along one further axis, the *line*. Equal terms are one object, so what
two neighbouring elements both need is worked out once, with no pass that looks for it.

A nest names its tensors and numbers by their order. So the equal layers of a model give
equal nests, and share one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from wgpack._spec.layout import NARROW

from ..symbols.sizes import Size
from . import indices
from .indices import NEVER, Guard, Index, Term, along, both, term


def wide(type: str) -> str:
    """Return the type that values of this one are computed in."""
    return "f32" if type == "f16" else NARROW.get(type, type)


class Function(NamedTuple):
    """A formula in WGSL. It takes its inputs, then `uniforms`: names and types."""

    name: str
    declarations: tuple[str, ...]
    uniforms: tuple[tuple[str, str], ...]
    passes_on: bool  # Whether it gives its operand as it is, or converted.
    may_fault: bool


class Tensor(NamedTuple):
    name: str
    type: str
    size: Size  # In bound elements, each of which has `width` of its own.
    width: int = 1


class Store(NamedTuple):
    tensor: Tensor
    place: Index
    value: Term
    guard: Guard = ()


class Nest(NamedTuple):
    axes: tuple[Term, ...]
    line: Term | None
    stores: tuple[Store, ...]
    # The tensors that keep their other elements. All others are written whole.
    updated: frozenset[Tensor] = frozenset()

    def terms(self) -> list[Term]:
        roots = (t for s in self.stores for t in (s.value, *s.place.parts, *s.guard))
        return walk(roots)

    def loads(self) -> list[Term]:
        return [t for t in self.terms() if t.op == "load"]

    def accesses(self) -> list[tuple[Tensor, Index]]:
        loads = [(load.args[0], load.args[1]) for load in self.loads()]
        return loads + [(store.tensor, store.place) for store in self.stores]

    @property
    def may_fault(self) -> bool:
        return any(t.op == "call" and t.args[0].may_fault for t in self.terms())


def extent_of(axis: Term) -> Size:
    size: Size = axis.args[1]
    return size


def walk(roots: Iterable[Term], known: Container[Term] = ()) -> list[Term]:
    """Return these terms and all that they are made of, each after its parts."""
    found: dict[Term, None] = {}

    def visit(one: Term) -> None:
        if one not in found and one not in known:
            for inner in one.inner():
                visit(inner)
            found[one] = None

    for root in roots:
        visit(root)
    return list(found)


# Values. Those of f16 and of narrow types are held wide.


def zero(type: str) -> Term:
    return term("given", f"{wide(type)}()", type=wide(type))


def load(tensor: Tensor, index: Index, guard: Guard) -> Term:
    """Outside its guard, a load touches no memory and gives 0."""
    if NEVER in guard:
        return zero(tensor.type)
    return term("load", tensor, index, guard, type=wide(tensor.type))


def call(
    function: Function, line: int, guard: Guard, type: str, *operands: Term
) -> Term:
    """Only a call that may fault has a guard, and a line for its message."""
    if not function.may_fault:
        line, guard = 0, ()
    return term("call", function, line, guard, *operands, type=wide(type))


def wgsl(text: str, type: str, *operands: Term | Index) -> Term:
    """`text` has a `{}` for each operand. An index is seen as a u32."""
    return term("wgsl", text, *operands, type=type)


def select(guard: Guard, then: Term, otherwise: Term) -> Term:
    if not guard or then is otherwise:
        return then
    if NEVER in guard:
        return otherwise
    if then.op == "load" and then.args[2] == guard and otherwise is zero(then.type):
        return then
    return term("select", guard, then, otherwise, type=then.type)


# What joins two partial results of each kind of reduction. Zero changes none.
JOINS = {"sum": "{} + {}", "max": "max({}, {})", "best": "wp_best({}, {})"}


def joined(kind: str, parts: Sequence[Term]) -> Term:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    halves = joined(kind, parts[:half]), joined(kind, parts[half:])
    return wgsl(JOINS[kind], parts[0].type, *halves)


def reduce(kind: str, body: Term, line: Term) -> Term:
    return term("reduce", kind, body, line, type=body.type)


class Rewriter:
    """Makes terms again with other axes. A subclass changes more."""

    def __init__(self, axes: Mapping[Term, Index]) -> None:
        self._atoms: dict[Term, Index] = dict(axes)
        self._terms: dict[Term, Term] = {}
        self._indices: dict[Index, Index] = {}

    def store(self, store: Store) -> Store:
        index, value = self.index(store.place), self.term(store.value)
        return Store(store.tensor, index, value, self.guard(store.guard))

    def nest(self, nest: Nest) -> Nest:
        return nest._replace(stores=tuple(map(self.store, nest.stores)))

    def size(self, size: Size) -> Size:
        return size

    def index(self, index: Index) -> Index:
        if index not in self._indices:
            total = Index((), self.size(index.start))
            for atom, step in index.parts.items():
                if atom not in self._atoms:
                    self._atoms[atom] = self.atom(atom)
                total += self._atoms[atom] * self.size(step)
            self._indices[index] = indices.rejoined(total)
        return self._indices[index]

    def guard(self, guard: Guard) -> Guard:
        return guard and both((), *map(self.term, guard))

    def term(self, one: Term) -> Term:
        if one not in self._terms:
            self._terms[one] = self.remade(one)
        return self._terms[one]

    def atom(self, atom: Term) -> Index:
        match atom.op, atom.args:
            case "axis", _:
                return along(atom)
            case "div" | "mod", (index, size):
                return self.divided(self.index(index), size)[atom.op == "mod"]
            case "fold", (index, size, mode):
                return self.folded(self.index(index), size, mode)
        return along(self.remade(atom))

    def remade(self, one: Term) -> Term:
        match one.op, one.args:
            case "inside", (index, size):
                return self.inside(self.index(index), size)
            case "load", (tensor, index, guard):
                return self.load(tensor, self.index(index), self.guard(guard))
            case "select", (guard, then, otherwise):
                return select(self.guard(guard), self.term(then), self.term(otherwise))
            case "call", (function, line, guard, *operands):
                given = map(self.term, operands)
                return call(function, line, self.faulting(guard), one.type, *given)
            case "reduce", (kind, body, line):
                return reduce(kind, self.term(body), line)
        return term(one.op, *map(self._argument, one.args), type=one.type)

    def _argument(self, arg: Any) -> Any:
        if isinstance(arg, Index):
            return self.index(arg)
        return self.term(arg) if isinstance(arg, Term) else arg

    def faulting(self, guard: Guard) -> Guard:
        """Return the guard of a call that may fault."""
        return self.guard(guard)

    def load(self, tensor: Tensor, index: Index, guard: Guard) -> Term:
        return load(tensor, index, guard)

    def inside(self, index: Index, size: Size) -> Term:
        return indices.inside(index, size)

    def divided(self, index: Index, size: Size) -> tuple[Index, Index]:
        return indices.divided(index, size)

    def folded(self, index: Index, size: Size, mode: str) -> Index:
        return indices.folded(index, size, mode)


class Replacer(Rewriter):
    """Puts what a function returns, unless that is None, in place of each term."""

    def __init__(
        self,
        replace: Callable[[Term], Term | None],
        axes: Mapping[Term, Index] | None = None,
    ) -> None:
        super().__init__(axes or {})
        self._replace = replace

    def remade(self, one: Term) -> Term:
        return self._replace(one) or super().remade(one)
