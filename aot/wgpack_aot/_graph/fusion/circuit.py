"""A circuit: what a fused shader computes, apart from the calls that it came from.

Equal circuits are one kernel, so a circuit holds no sizes and no numbers: those are the
kernel's arguments. Values are numbered, the leaves first and then the terms.
"""

from typing import Literal, NamedTuple

from ..._support.cache import fingerprint
from .formulas import Function

# Every name that fusion adds to a manifest starts with this.
PREFIX = "fused_"
_NAMED_TERMS = 6

Kind = Literal[
    "whole",  # a tensor with an element for each of the result's
    "spread",  # one that is broadcast to the result
    "row",  # in a shader over rows, one with an element for each row
    "column",  # likewise, for each column
    "one",  # a tensor of one element
    "number",  # a uniform
    "carried",  # what a hook is given
]


class Leaf(NamedTuple):
    kind: Kind
    type: str
    # Of a spread leaf: the most dimensions that it can have once neighbours are merged,
    # and its stride along the last, which is 1 or 0 wherever vectors are used.
    rank: int = 0
    step: int = 0

    @property
    def is_bound(self) -> bool:
        return self.kind not in ("number", "carried")

    @property
    def has_vectors(self) -> bool:
        return self.kind in ("whole", "column", "carried") or self.step == 1


class Term(NamedTuple):
    kernel: str
    operation: Function | str  # or a reduction
    operands: tuple[int, ...]
    type: str
    # If it may fault, its line among the fused call's, counted from the last as 1.
    line: int = 0


def may_fault(operation: Function | str) -> bool:
    return isinstance(operation, Function) and operation.may_fault


def passes_on(operation: Function | str) -> bool:
    return isinstance(operation, Function) and operation.passes_on


class Circuit(NamedTuple):
    leaves: tuple[Leaf, ...]
    terms: tuple[Term, ...]
    results: tuple[int, ...]

    def type_of(self, value: int) -> str:
        count = len(self.leaves)
        return (self.leaves[value] if value < count else self.terms[value - count]).type

    def is_rounded(self, value: int) -> bool:
        """Say whether a value is stored as f16, and read inside the shader too."""
        is_read = any(value in term.operands for term in self.terms)
        return value in self.results and self.type_of(value) == "f16" and is_read

    @property
    def may_fault(self) -> bool:
        return any(may_fault(term.operation) for term in self.terms)

    def kernel_name(self, before: str = "", after: str = "", salt: object = "") -> str:
        """Say what was fused, as far as there is room, since `explain` shows it."""
        working = [term for term in self.terms if not passes_on(term.operation)]
        words = [before, *(term.kernel for term in working or self.terms), after]
        words = list(filter(None, words))
        if len(words) > _NAMED_TERMS:
            more = len(words) - _NAMED_TERMS + 1
            words[_NAMED_TERMS - 1 :] = [f"and_{more}_more"]
        return f"{PREFIX}{'_'.join(words)}_{fingerprint(f'{self}{salt}')[:10]}"


def leaf_name(index: int) -> str:
    return f"{PREFIX}{index}"


def result_name(index: int) -> str:
    return f"{PREFIX}out_{index}"
