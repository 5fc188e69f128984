"""Finding which template line printed a given place in a shader.

Rendering keeps no such record, so a failed variant is rendered again from templates
that print marks, and the marked text is lined up with the shader.
"""

import difflib
import functools
import re
from collections.abc import Iterator

import jinja2.ext
from jinja2.lexer import Token, TokenStream

from .._expand.jobs import Fault, Job, Place
from .._read.templates import Templates
from .._wgsl.tokens import blank_comments, split_lines
from .jinja import Renderer
from .plain import locate_plain
from .prelude import Prelude

# Marks are in private-use characters, which filters such as `upper` leave alone.
_TEXT, _ENTER, _LEAVE = "\ue000\ue001\ue002"
_MARK = re.compile("([\ue000-\ue002])([\ue100-\ue1ff]*)\ue003")
# What `lengths` and `bools` leave in a line that they changed.
_REWRITTEN = re.compile(r"wp_(\w+_(size|length|words)|(words|bools)\d)")
# What `in_place` makes of "x[".
_READ = re.compile(r"wp_(\w+)_read\(u32\(")


def _mark(kind: str, file: str | None, line: int) -> str:
    data = f"{file}:{line}".encode(errors="surrogateescape")
    return f"{kind}{''.join(chr(0xE100 + byte) for byte in data)}\ue003"


def _place(payload: str) -> Place:
    data = bytes(ord(char) - 0xE100 for char in payload)
    file, _, line = data.decode(errors="surrogateescape").rpartition(":")
    return file, int(line)


class _Marks(jinja2.ext.Extension):
    """Marks each line of text, and both ends of each expression and include."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        file, entered = stream.filename, 0
        for token in stream:
            line = token.lineno
            include = token.type == "block_begin" and stream.current.test(
                "name:include"
            )
            if include or token.type == "variable_begin":
                entered = line
                yield Token(line, "data", _mark(_ENTER, file, line))
            elif token.type == "data":
                # A mark goes after the indent, and on no blank line, for `trim`.
                lines = [
                    re.sub(r"(?=\S)", _mark(_TEXT, file, number), text, count=1)
                    for number, text in enumerate(token.value.split("\n"), line)
                ]
                token = Token(line, "data", "\n".join(lines))
            yield token
            if entered and token.type in ("variable_end", "block_end"):
                yield Token(line, "data", _mark(_LEAVE, file, entered))
                entered = 0


class LineTracer(Renderer):
    """A renderer whose templates print marks."""

    def __init__(self, templates: Templates) -> None:
        super().__init__(templates)
        self.add_extension(_Marks)
        self._last: tuple[Job, list[str]] | None = None

    def locate(self, job: Job, fault: Fault) -> tuple[Place, ...]:
        """Return the line that printed a fault's place, then those that called it."""
        unknown = ((str(self.templates.find(job["template"])), 0),)
        if "plain" in job:
            return locate_plain(unknown[0][0], fault)
        final = fault.source.split("\n")
        if not 0 < fault.line <= len(final):
            return unknown
        try:
            lines = self._marked_lines(job)
        except Exception:  # The template computes with its own output, marks and all.
            return unknown
        index = _match(list(map(_bare, lines)), list(map(_bare, final)), fault.line - 1)
        if index is None:
            return unknown
        column = len(_bare(final[fault.line - 1][: max(fault.column - 1, 0)]))
        marks = _MARK.findall("".join(lines[:index])) + [
            mark.groups()
            for mark in _MARK.finditer(lines[index])
            if len(_bare(lines[index][: mark.start()])) <= column
        ]
        chain = [payload for _, payload in marks[-1:]] + _still_open(marks)
        return tuple(map(_place, dict.fromkeys(chain))) or unknown

    def _marked_lines(self, job: Job) -> list[str]:
        # A debug bake asks about each index in a job, one after another.
        if self._last is None or self._last[0] is not job:
            text = self.get_template(job["template"]).render(Prelude(job).context)
            self._last = job, split_lines(blank_comments(text))
        return self._last[1]


def _still_open(marks: list[tuple[str, str]]) -> list[str]:
    """Return the places that were entered and not left, innermost first."""
    entered: list[str] = []
    for kind, payload in marks:
        if kind == _ENTER:
            entered.insert(0, payload)
        elif kind == _LEAVE and payload in entered:
            # Those inside it go too: a comment may have swallowed their last marks.
            del entered[: entered.index(payload) + 1]
    return entered


@functools.lru_cache(maxsize=4096)
def _bare(line: str) -> str:
    """Return what a line has in common before and after the builder's rewriting."""
    bare = "".join(_MARK.sub("", _READ.sub(r"\1[", line)).split())
    return bare.replace("wp_plan.", "uniforms.").replace("]", "))")


def _most_alike(ours: list[str], final: list[str], index: int) -> list[int]:
    """Return the template's lines that are most like one which was rewritten."""
    gone = set(ours) - set(final)
    written = _REWRITTEN.sub("", final[index].replace("uniforms.wp_", "wp_"))
    nearest = difflib.get_close_matches(written, sorted(gone), 1, 0.5)
    return [i for i, line in enumerate(ours) if line in nearest]


def _match(ours: list[str], final: list[str], index: int) -> int | None:
    """Return which of the template's lines became the final line at `index`."""
    same = [i for i, line in enumerate(ours) if line == final[index]]
    if not same and _REWRITTEN.search(final[index]):
        same = _most_alike(ours, final, index)
    if not same:
        return None
    if len(same) == final.count(final[index]):
        return same[final[:index].count(final[index])]
    matcher = difflib.SequenceMatcher(None, ours, final, autojunk=False)
    for start, final_start, size in matcher.get_matching_blocks():
        if final_start <= index < final_start + size:
            return start + index - final_start
    return None
