"""Finding what a mistyped name was meant to be."""

from collections.abc import Iterable


def nearest(word: str, known: Iterable[str], most: int = 1) -> list[str]:
    """Return the known words that are spelled much like `word`, the closest first."""
    import difflib  # Only errors need it, and opening a bundle must be quick.

    folded = {name.lower(): name for name in sorted(known)}
    return [folded[n] for n in difflib.get_close_matches(word.lower(), folded, most)]
