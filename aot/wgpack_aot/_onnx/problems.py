"""Wording all that keeps a model from being baked, in a message that can be read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from .._support.errors import plural

_MOST_CAUSES, _MOST_PLACES, _MOST_LETTERS = 12, 3, 300
# Reasons that differ only in names, shapes or numbers have one cause.
_DETAIL = re.compile(r"'[^']*'|\[[^\]]*\]|\d+")


def report(problems: Mapping[tuple[str, str], list[str]]) -> Iterator[str]:
    """`problems` has the places of each operator and reason. Yield a line a cause."""
    causes: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for (op, reason), places in problems.items():
        causes[op, _DETAIL.sub("", reason)][reason] = places
    every = list(causes.items())
    for (op, _), reasons in every[:_MOST_CAUSES]:
        (reason, places), *others = reasons.items()
        if len(reason) > _MOST_LETTERS:
            reason = f"{reason[:_MOST_LETTERS]} ..."
        alike = [place for _, more in others for place in more]
        rest = f"; likewise {_listed(alike)}" if alike else ""
        if op in ("input", "output"):
            yield f"{op} {_listed(places)}: {reason}{rest}"
        else:
            yield f"{op}: {reason}; at {_listed(places)}{rest}"
    if left := every[_MOST_CAUSES:]:
        operators = ", ".join(dict.fromkeys(op for (op, _), _ in left))
        yield f"and {plural(len(left), 'more cause')}, in {operators}"


def _listed(places: list[str]) -> str:
    names = list(dict.fromkeys(places))
    more = len(names) - _MOST_PLACES
    return ", ".join(map(repr, names[:_MOST_PLACES])) + f" and {more:,} more" * (
        more > 0
    )
