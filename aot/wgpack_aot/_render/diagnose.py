"""Reporting failed variants: once per cause, at the template's own file and line."""

import re
from dataclasses import replace
from pathlib import Path

from wgpack._spec.keys import spell

from .._expand.jobs import Fault, Place, Variant
from .._read.project import Project
from .._support.errors import BuildError
from .._support.files import read_text
from .lines import LineTracer

MAX_CAUSES = 10


def explain(
    faults: dict[str, tuple[str, Fault]], variants: list[Variant], project: Project
) -> BuildError:
    """Return the error for `faults`, which maps a key to who refused it and why."""
    causes: dict[tuple[Place, str], tuple[list[str], list[Variant]]] = {}
    tracer = LineTracer(project.templates)
    for variant in variants:
        if variant.key not in faults:
            continue
        compiler, fault = faults[variant.key]
        if variant.rendered and (source := variant.rendered.get("without_checks")):
            # Its lines are the same, but a directive may come before them.
            shift = fault.source.startswith("enable subgroups;")
            fault = replace(fault, source=source, line=fault.line - shift)
        places = fault.places or ((variant.key, 0),)
        if variant.job and not fault.places:
            places = _in_formula(fault, project) or tracer.locate(variant.job, fault)
        # One mistake is often worded differently for each type or size.
        cause = places[0], re.sub(r"'[^']*'|`[^`]*`|\(.*\)|\d+", "", fault.message)
        if cause not in causes:
            causes[cause] = _describe(compiler, fault, places), []
        causes[cause][1].append(variant)
    reports = [
        "\n".join([*lines, f"  {_tally(failed, variants)}"])
        for lines, failed in list(causes.values())[:MAX_CAUSES]
    ]
    if len(causes) > MAX_CAUSES:
        reports.append(f"and {len(causes) - MAX_CAUSES} more causes")
    return BuildError("\n\n".join(reports))


def _in_formula(fault: Fault, project: Project) -> tuple[Place, ...]:
    """Return the place of a kernel's `formula`, if the fault is in its function."""
    before = "\n".join(fault.source.split("\n")[: fault.line])
    found = re.match(r"wp_(\w+)_[0-9a-f]{8}\(", before.rpartition("\nfn ")[2])
    kernel = project.kernels.get(found[1]) if found else None
    formula = kernel.fusion.formula if kernel else None
    return ((str(formula.file), formula.key_line()),) if formula else ()


def _describe(compiler: str, fault: Fault, places: tuple[Place, ...]) -> list[str]:
    (file, line), *callers = places
    head = f"{fault.message} ({compiler})" if compiler else fault.message
    head = f"{file}:{line}: {head}" if line else f"{file}: {head}"
    lines = _excerpt(file, line)
    text = "".join(fault.source.split("\n")[fault.line - 1 : fault.line]).strip()
    if text and not any(text in " ".join(shown.split()) for shown in lines):
        lines.append(f"  {'rendered' if line else 'generated'}: {text}")
    return [head, *lines, *(f"  from {file}:{line}" for file, line in callers)]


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
