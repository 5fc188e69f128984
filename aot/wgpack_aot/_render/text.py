"""Searching and editing the code that a template printed, token by token."""

from collections.abc import Iterable, Iterator

from .._wgsl.parser import DIRECTIVES, directive_at
from .._wgsl.syntax import Directive
from .._wgsl.tokens import BLANKSPACE, is_name, split_lines, tokenize

# A start, an end, and the text to put in place of what lies between them.
Edit = tuple[int, int, str]

# The blankspace that str.split() does not know.
_MARKS = [char for char in BLANKSPACE if not char.isspace()]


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
