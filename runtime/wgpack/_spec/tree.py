"""Taking expressions apart, for every pass that is not evaluation.

An expression is a number, a boolean, None, a name (a string) or a form. A form is
stored as the list `[name, *operands]`, with a label at the end if its row in `forms`
says so. Passes use the functions here and in the builder's `_read.tree`, and need not
know that layout.
"""

from collections.abc import Iterator
from typing import Any

from .forms import ATTRIBUTES, FORMS
from .records import Expr

MAX_DEPTH = 64
# A manifest can wrap an expression of full depth in TOML lists.
_MAX_STORED_DEPTH = 2 * MAX_DEPTH
LEAF_TYPES = frozenset([int, float, bool, str, type(None)])


def unpack(expr: Expr) -> tuple[str | None, list[Expr]]:
    """Return a form's name and operands, or None and no operands for a leaf."""
    if type(expr) is not list:
        return None, []
    return expr[0], expr[1:-1] if FORMS[expr[0]].labelled else expr[1:]


def walk(expr: Expr) -> Iterator[tuple[Expr, int]]:
    """Yield every part and its depth. A form comes before it is looked into."""
    stack = [(expr, 1)]
    while stack:
        part, depth = stack.pop()
        yield part, depth
        stack += [(operand, depth + 1) for operand in reversed(unpack(part)[1])]


def is_expression(data: Any) -> bool:
    """Say whether decoded data is safe to hand to the evaluator and the passes."""
    return all(
        depth <= _MAX_STORED_DEPTH and (type(part) in LEAF_TYPES or _is_form(part))
        for part, depth in walk(data)
    )


def _is_form(data: Any) -> bool:
    name = data[0] if type(data) is list and data else None
    if type(name) is not str or name not in FORMS:
        return False
    form = FORMS[name]
    if form.labelled and type(data[-1]) is not str:
        return False
    return form.takes(len(data) - 1 - form.labelled) and (
        name != "attr" or data[-1] in ATTRIBUTES
    )
