"""Proving that some program's `when` holds, whatever the call.

The builder cannot evaluate a test such as `x.size > 64`, but it can see that this and
`x.size <= 64` leave no call out. Each test becomes a *term*: an unknown that is true or
false, and the answer that the test wants of it. Tests that are equal or opposite share
their unknown. A program's `when` is then a set of terms that must all hold: a *case*.

`covers` shows that the cases leave nothing out by trying both answers of one unknown
after another. It knows no arithmetic (not even that `n > 9` implies `n > 8`), and gives
up at a fixed depth, so True is a proof and False is only a doubt.
"""

from collections.abc import Iterable, Mapping

from wgpack._spec.forms import unpack
from wgpack._spec.keys import AxisValue
from wgpack._spec.records import Expr

from .._read.tree import map_operands, name_of
from .._support.cache import fingerprint

_MAX_SPLITS = 8

# The signature of an unknown, and the answer that is wanted.
Term = tuple[str, bool]


class Signer:
    """Gives equal expressions equal text, whatever their lets and axes are called."""

    def __init__(self, axes: Mapping[str, AxisValue], lets: Mapping[str, Expr]) -> None:
        self._lets = lets
        self._names = {name: repr(value) for name, value in axes.items()}

    def signature(self, expr: Expr) -> str:
        if isinstance(expr, str):
            if expr in self._lets and expr not in self._names:
                self._names[expr] = self.signature(self._lets[expr])
            return self._names.get(expr, expr)
        if name_of(expr) is None:
            return repr(expr)
        # Hashed, since lets that each use the last one twice would double the text.
        return fingerprint(repr(map_operands(self.signature, expr)))

    def term(self, test: Expr) -> Term:
        """Return a test's term. Its opposite's differs only in the answer."""
        match unpack(test):
            case "not", [inner]:
                unknown, wanted = self.term(inner)
                return unknown, not wanted
            case "!=", [a, b]:
                return self.signature(["==", a, b]), False
            case (">=", [a, b]) | ("<=", [b, a]):
                return self.signature(["<", a, b]), False
            case ">", [b, a]:
                return self.signature(["<", a, b]), True
        return self.signature(test), True


def covers(
    cases: set[frozenset[Term]], given: Iterable[Term], splits: int = _MAX_SPLITS
) -> bool:
    """Say whether, wherever `given` holds, all the terms of some case surely do."""
    for unknown, answer in given:
        possible = (case for case in cases if (unknown, not answer) not in case)
        cases = {case - {(unknown, answer)} for case in possible}
    if frozenset() in cases:  # One case has nothing left to ask.
        return True
    # An unknown that every case wants the same way can be answered against them all.
    terms = frozenset().union(*cases)
    disputed = [unknown for unknown, answer in terms if (unknown, not answer) in terms]
    if not disputed or splits == 0:
        return False
    unknown = min(disputed)
    return all(covers(cases, [(unknown, a)], splits - 1) for a in (True, False))
