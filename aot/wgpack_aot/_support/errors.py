"""The builder's exception, and helpers for wording it."""

from collections.abc import Iterable

from wgpack import Error
from wgpack._spec.spelling import nearest


class BuildError(Error):
    """A project cannot be baked. The previous bundle is left as it was."""

    __module__ = "wgpack_aot"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" if a known word is spelled much like this one."""
    near = nearest(word, known)
    return f"; did you mean {near[0]!r}?" if near else ""


def choices(word: str, known: Iterable[str]) -> str:
    """Return the near spelling or, failing that, everything that would do."""
    names = list(known)
    return suggest(word, names) or f"; expected one of {', '.join(names)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
