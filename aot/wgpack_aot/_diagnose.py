"""Reporting failed variants: once per cause, at the template's own file and line."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2.ext
from jinja2.lexer import Token, TokenStream

from wgpack._keys import spell

from . import _wgsl
from ._errors import BuildError
from ._files import read_text
from ._jobs import Fault, Job, Variant
from ._prelude import Prelude
from ._render import Renderer
from ._templates import Templates

MAX_CAUSES = 10
# Marks are in a private-use script, which filters such as `upper` leave alone.
_MARK = re.compile("\ue000([\ue100-\ue1ff]*)\ue001([0-9]+)\ue002")

Place = tuple[str, int]


def explain(
    faults: dict[str, tuple[str, Fault]], variants: list[Variant], templates: Templates
) -> BuildError:
    """Return the error for `faults`, which maps a key to who refused it and why."""
    causes: dict[tuple[Place, str], tuple[Fault, list[Variant]]] = {}
    tracer = _Tracer(templates)
    for variant in variants:
        if variant.key in faults:
            compiler, fault = faults[variant.key]
            place = (fault.file, fault.line)
            if not fault.file:
                place = tracer.locate(variant.job, fault) if variant.job else ("", 0)
            # One mistake is often worded differently for each type or size.
            gist = re.sub(r"'[^']*'|`[^`]*`|\(.*\)|\d+", "", fault.message)
            if compiler:
                fault = Fault(
                    **{**vars(fault), "message": f"{fault.message} ({compiler})"}
                )
            causes.setdefault((place, gist), (fault, []))[1].append(variant)
    reports = []
    for ((file, line), _), (fault, failed) in list(causes.items())[:MAX_CAUSES]:
        where = f"{file}:{line}" if line else file or failed[0].key
        lines = [f"{where}: {fault.message}", *_excerpt(file, line)]
        if fault.line and not fault.file:
            text = "".join(
                fault.source.split("\n")[fault.line - 1 : fault.line]
            ).strip()
            if not any(text in " ".join(shown.split()) for shown in lines[1:]):
                lines.append(f"  {'rendered' if line else 'generated'}: {text}")
        reports.append("\n".join([*lines, f"  {_tally(failed, variants)}"]))
    if len(causes) > MAX_CAUSES:
        reports.append(f"and {len(causes) - MAX_CAUSES} more causes")
    return BuildError("\n\n".join(reports))


def _excerpt(file: str, line: int) -> list[str]:
    lines = read_text(Path(file)).rstrip("\n").split("\n") if line else []
    return [
        f"  {'>' if n == line else ' '} {n:3} | {lines[n - 1].expandtabs(4)}".rstrip()
        for n in range(max(line - 1, 1), min(line + 1, len(lines)) + 1)
    ]


def _tally(failed: list[Variant], variants: list[Variant]) -> str:
    programs = dict.fromkeys(variant.program for variant in failed)
    peers = [v for v in variants if v.program in programs and v.job]
    names = ", ".join(list(programs)[:4]) + (", ..." if len(programs) > 4 else "")
    if len(peers) <= 1:
        return f"in {failed[0].key}"
    common = [
        f"{name}={spell(value)}"
        for name, value in failed[0].axes.items()
        if all(v.axes.get(name) == value for v in failed)
        and any(v.axes.get(name) != value for v in peers)
    ]
    if len(failed) == 1:
        return f"{names}: 1 of {len(peers)} variants fails: {failed[0].key}"
    shared = f", all with {', '.join(common)}" if common else ""
    return (
        f"{names}: {len(failed)} of {len(peers)} variants fail{shared}; "
        f"the first is {failed[0].key}"
    )


class _Marks(jinja2.ext.Extension):
    """Makes a template print, before each piece of output, where that piece stands."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        path = (stream.filename or "").encode(errors="surrogateescape")
        name = "".join(chr(0xE100 + byte) for byte in path)
        for token in stream:
            if token.type == "variable_begin":
                yield Token(
                    token.lineno, "data", f"\ue000{name}\ue001{token.lineno}\ue002"
                )
            elif token.type == "data":
                # The mark goes after the indent, and not on blank lines, for `trim`.
                lines = [
                    re.sub(
                        r"(?=\S)", f"\ue000{name}\ue001{number}\ue002", line, count=1
                    )
                    for number, line in enumerate(token.value.split("\n"), token.lineno)
                ]
                token = Token(token.lineno, "data", "\n".join(lines))
            yield token


class _Tracer(Renderer):
    """Renders a failed variant again, with marks, to see where each line came from."""

    def __init__(self, templates: Templates) -> None:
        super().__init__(templates)
        self.add_extension(_Marks)

    def locate(self, job: Job, fault: Fault) -> Place:
        whole = (str(self.templates.find(job["template"])), 0)
        final = fault.source.split("\n")
        if not 0 < fault.line <= len(final):
            return whole
        try:
            text = self.get_template(job["template"]).render(Prelude(job).context)
        except Exception:  # The template computes with its own output, marks and all.
            return whole
        marked = [
            line for line in _wgsl.strip_comments(text).split("\n") if _bare(line)
        ]
        index = _match(
            list(map(_bare, marked)), list(map(_bare, final)), fault.line - 1
        )
        if index is None:
            return whole
        column = len(_bare(final[fault.line - 1][: max(fault.column - 1, 0)]))
        # A line with no mark of its own was printed by an expression above it.
        marks = _MARK.findall("".join(marked[:index]))[-1:] + [
            mark.groups()
            for mark in _MARK.finditer(marked[index])
            if len(_bare(marked[index][: mark.start()])) <= column
        ]
        if not marks:
            return whole
        name, line = marks[-1]
        path = bytes(ord(char) - 0xE100 for char in name)
        return path.decode(errors="surrogateescape"), int(line)


def _bare(line: str) -> str:
    """Return what a line has in common before and after the builder's rewriting."""
    return "".join(_MARK.sub("", line).split()).replace("wp_plan.", "uniforms.")


def _match(ours: list[str], final: list[str], index: int) -> int | None:
    """Return which of the template's lines became the final line at `index`."""
    if ours.count(final[index]) == final.count(final[index]):
        same = [i for i, line in enumerate(ours) if line == final[index]]
        return same[final[:index].count(final[index])]
    matcher = difflib.SequenceMatcher(None, ours, final, autojunk=False)
    for start, final_start, size in matcher.get_matching_blocks():
        if final_start <= index < final_start + size:
            return start + index - final_start
    return None
