"""The builder's exception, and helpers for wording it."""

import difflib
from collections.abc import Iterable

from wgpack import Error


class BuildError(Error):
    """A project cannot be baked. The previous bundle is left as it was."""

    __module__ = "wgpack_aot"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" if a known word is spelled much like this one."""
    folded = {name.lower(): name for name in sorted(known)}
    near = difflib.get_close_matches(word.lower(), folded, 1)
    return f"; did you mean {folded[near[0]]!r}?" if near else ""


def choices(word: str, known: Iterable[str]) -> str:
    """Return the near spelling or, failing that, everything that would do."""
    names = list(known)
    return suggest(word, names) or f"; expected one of {', '.join(names)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
