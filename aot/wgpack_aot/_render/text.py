"""Searching and editing the code that a template printed, token by token."""

from collections.abc import Iterable, Iterator

from .._wgsl.parser import DIRECTIVES, directive_at, pieces
from .._wgsl.syntax import Directive
from .._wgsl.tokens import (
    BLANKSPACE,
    blank_comments,
    is_name,
    spellings,
    split_lines,
    tokenize,
)

# A start, an end, and the text to put in place of what lies between them.
Edit = tuple[int, int, str]

# The blankspace that str.split() does not know.
_MARKS = [char for char in BLANKSPACE if not char.isspace()]
# How a declaration starts if it holds no state, so that a second copy adds nothing.
_STATELESS = ("@", "alias", "const", "fn", "override", "struct")


def tidy(code: str) -> str:
    """Indent by nesting and drop blank lines, so that spacing never splits sources.

    Spaces that WGSL lacks, such as a pasted no-break space, become plain ones.
    """
    for mark in _MARKS:
        code = code.replace(mark, " ")
    lines, depth = [], 0
    for raw in split_lines(code):
        if line := " ".join(raw.split()):
            lines.append("  " * (depth - (line[0] in "})")) + line)
            opened = line.count("{") + line.count("(")
            depth = max(depth + opened - line.count("}") - line.count(")"), 0)
    return "\n".join(lines)


def edit(code: str, edits: Iterable[Edit]) -> str:
    """Apply edits that are in order and do not overlap."""
    parts, done = [], 0
    for start, end, text in edits:
        parts += [code[done:start], text]
        done = end
    return "".join(parts) + code[done:]


def edit_within_lines(code: str, edits: Iterable[Edit]) -> str:
    """Apply edits, keeping the line breaks that they cover.

    Insertions at one position stay in the order in which they are given.
    """
    kept = [(a, b, new + "\n" * code.count("\n", a, b)) for a, b, new in edits]
    return edit(code, sorted(kept, key=lambda edit: edit[:2]))


def find(code: str, *run: str) -> int | None:
    """Return the position of the first run of tokens with these spellings."""
    tokens = tokenize(code)
    for i, token in enumerate(tokens):
        if tuple(t.text for t in tokens[i : i + len(run)]) == run:
            return token.start
    return None


def directives(code: str) -> Iterator[Directive]:
    """Yield the directives in every scope, since a macro may print one anywhere."""
    before = ""
    for token in tokenize(code):
        possible = token.text in DIRECTIVES and before != "@"
        if possible and (directive := directive_at(code, token.start)):
            yield directive
        before = token.text


def drop_repeats(code: str, printings: list[list[str]]) -> str:
    """Keep only the first of module-scope declarations that are word for word alike.

    Two files may each mean a `var` as their own, so that is dropped only if one file
    printed it twice. `printings` has, for each file, the text of each time it was run.
    """
    seen: set[str] = set()
    edits = []
    for start, _, end in pieces(code):
        piece = code[start:end].strip()
        if piece and piece in seen:
            words = tuple(spellings(piece))
            shared = words[0] == "var" and any(_repeats(words, p) for p in printings)
            if shared or words[0] in _STATELESS:
                edits.append((start, end, "\n"))
        seen.add(piece)
    return tidy(edit(code, edits)) if edits else code


def _repeats(declaration: tuple[str, ...], printings: list[str]) -> bool:
    """Say whether a declaration is in more than one of a file's printings."""
    count = 0
    for printed in printings:
        code = tidy(blank_comments(printed))
        found = (tuple(spellings(code[start:end])) for start, _, end in pieces(code))
        count += declaration in found
    return count > 1


def members(words: list[str], variable: str) -> dict[int, str]:
    """Return the member in each `variable.member`, by the index of its variable."""
    return {
        i: words[i + 2]
        for i, word in enumerate(words[:-2])
        if word == variable
        and words[i + 1] == "."
        and is_name(words[i + 2])
        and words[i - 1 : i] != ["."]
    }


def move_members(code: str, names: Iterable[str], old: str, new: str) -> str:
    """Rewrite `old.name` as `new.name`, for each of `names`."""
    tokens, moved = tokenize(code), set(names)
    edits = [
        (tokens[i].start, tokens[i + 2].end, f"{new}.{name}")
        for i, name in members([token.text for token in tokens], old).items()
        if name in moved
    ]
    return edit(code, edits)
