"""Usage files: the shader keys that an application was seen to need."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from wgpack._spec.keys import split_key
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts

from .._expand.jobs import Variant
from .._read.model import Kernel, Program
from .._support.errors import BuildError, plural
from .._support.files import read_text
from .candidates import (
    Candidate,
    carry_types,
    list_candidates,
    matches,
    passed_types,
    settled_axes,
)

_KEY = re.compile(r"[\w:.@]+\[[^\[\]]*\]")
_BASELINE = DeviceFacts(frozenset(), BASELINE_LIMITS)
_SHOWN = 20


def typed_key(text: str) -> str:
    """Return a key that a person typed, with no spaces and with its axes sorted."""
    key = "".join(text.split())
    if not _KEY.fullmatch(key):
        return key
    label, _, axes = key[:-1].partition("[")
    pairs = sorted(axes.split(","), key=lambda pair: pair.partition("=")[0])
    return f"{label}[{','.join(pairs)}]"


def read_usage(files: Iterable[Path]) -> dict[str, str]:
    """Return each key in the files, and where it first stands."""
    keys: dict[str, str] = {}
    for file in files:
        lines = [line.partition("#")[0] for line in read_text(file).split("\n")]
        if not any(map(str.strip, lines)):
            raise BuildError(f"{file}: lists no shader keys")
        for number, line in enumerate(lines, 1):
            key = typed_key(line)
            if key and not _KEY.fullmatch(key):
                raise BuildError(
                    f"{file}:{number}: {line.strip()[:80]!r} is not a shader key; a "
                    "usage file has one a line, such as scale[T=f32]"
                )
            if key:
                keys.setdefault(key, f"{file}:{number}")
    return keys


def require(usage: dict[str, str], variants: list[Variant]) -> None:
    baked = {variant.key for variant in variants}
    missing = [key for key in usage if key not in baked]
    lines = [f"the build lacks {plural(len(missing), 'key')} in use:"]
    for key in missing[:_SHOWN]:
        kin = sorted(k for k in baked if split_key(k)[0] == split_key(key)[0])
        near = difflib.get_close_matches(key, kin or sorted(baked), 1)
        hint = f"; the nearest is {near[0]}" if near else ""
        lines.append(f"  {usage[key]}: {key}{hint}")
    if len(missing) > _SHOWN:
        lines.append(f"  and {len(missing) - _SHOWN:,} more")
    if missing:
        raise BuildError("\n".join(lines))


def prune(
    used: Iterable[str], kernels: dict[str, Kernel], variants: list[Variant]
) -> list[Variant]:
    """Return the used variants, and those that other devices may take instead."""
    keeper = _Keeper(kernels, variants)
    keeper.keys.update(used)
    wanted = frozenset(keeper.keys)
    for name, candidates in keeper.candidates.items():
        for candidate in candidates:
            if candidate.variant and candidate.variant.key in wanted:
                keeper.use(kernels[name], candidate, portable=True)
    programs = {v.program for v in variants if v.key in keeper.keys}
    return [
        variant
        for variant in variants
        if variant.key in keeper.keys
        or (not variant.job and variant.program in programs)
    ]


class _Keeper:
    def __init__(self, kernels: dict[str, Kernel], variants: list[Variant]) -> None:
        self.kernels = kernels
        self.candidates = list_candidates(kernels, variants)
        self.keys: set[str] = set()
        self._seen: set[tuple[Candidate, bool]] = set()
        self._kept: set[Candidate] = set()

    def use(self, kernel: Kernel, used: Candidate, portable: bool) -> None:
        """Keep the fallbacks of a candidate. `portable` says whether its steps are."""
        if (used, portable) in self._seen:
            return
        self._seen.add((used, portable))
        reads_limits = _reads_limits(kernel, used.program)
        portable = portable and not reads_limits and not used.obstacle(_BASELINE)
        shared = {name: used.axes[name] for name in settled_axes(kernel)}
        own = {name: used.axes[name] for name in settled_axes(kernel, used.program)}
        others = self.candidates[kernel.name]
        if not reads_limits:
            others = others[others.index(used) + 1 :]
        for other in others if not portable else ():
            same_call = matches(
                other.axes, own if other.program is used.program else shared
            )
            if same_call and (reads_limits or not _needs_as_much(other, used)):
                self.keep(kernel, other)
                if _always_fits(kernel, other):
                    break
        # A usage file does not say which steps led here, so every caller is assumed.
        for caller in self.kernels.values():
            for program in caller.programs:
                for step in program.steps:
                    if step.call == kernel.name:
                        pairs = passed_types(step, caller, program, kernel)
                        types = carry_types([(b, a) for a, b in pairs], shared)
                        for each in self.candidates[caller.name]:
                            if each.program is program and matches(each.axes, types):
                                self.use(caller, each, portable)

    def keep(self, kernel: Kernel, candidate: Candidate) -> None:
        if candidate in self._kept:
            return
        self._kept.add(candidate)
        if candidate.variant:
            self.keys.add(candidate.variant.key)
        for step in candidate.program.steps:
            callee = self.kernels[step.call]
            pairs = passed_types(step, kernel, candidate.program, callee)
            types = carry_types(pairs, candidate.axes)
            for each in self.candidates[callee.name]:
                if matches(each.axes, types):
                    self.keep(callee, each)


def _reads_limits(kernel: Kernel, program: Program) -> bool:
    """Say whether a device's limits can change which variants a call asks for."""
    exprs = [test.expr for test in program.when]
    exprs += [axis.source.expr for axis in program.axes if axis.source]
    exprs += [tensor.shape for tensor in kernel.outputs + program.scratch]
    for view in program.shader.views.values() if program.shader else ():
        exprs += [view.shape, view.strides]
    for step in program.steps:
        exprs += [step.when, *(arg.expr for arg in step.args.values())]
    return "limits" in program.names.uses(["tuple", *exprs])


def _needs_as_much(other: Candidate, used: Candidate) -> bool:
    """Say whether every device that refuses `used` refuses `other` too."""
    return (
        used.variant is not None
        and set(used.features) <= set(other.features)
        and all(
            least <= max(BASELINE_LIMITS[name], other.limits.get(name, 0))
            for name, least in used.limits.items()
        )
    )


def _always_fits(kernel: Kernel, candidate: Candidate) -> bool:
    """Say whether a variant takes every call on every device, ending the search."""
    program, job = candidate.program, candidate.variant and candidate.variant.job
    if not job or not program.shader or program.when or candidate.obstacle(_BASELINE):
        return False
    settled = settled_axes(kernel)
    return (
        all(view.shape is None for view in program.shader.views.values())
        and all(view.bound_as.expr is None for view in program.shader.views.values())
        and all(view["vector"] == 1 for view in job["views"])
        and all(axis.name in settled or not axis.source for axis in program.axes)
    )
