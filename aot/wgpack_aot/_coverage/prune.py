"""Pruning a bundle to the variants in use, and their fallbacks on other devices.

Keys were recorded on one device, and another may refuse some of those variants. So for
a used variant that asks for more than WebGPU's baseline, the later candidates that
could take the same call are kept too, up to one that always fits. If the kernel is a
step, its callers may fall back as well, and are treated in the same way. A kept program
of steps keeps every variant of its callees that has the right types and params.

Where a tuning table swaps two candidates, a call that uses one on this adapter uses the
other elsewhere, so they are kept together.
"""

from collections.abc import Iterable

from wgpack._spec.keys import split_key
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts

from .._expand.demands import demands, knowing
from .._expand.jobs import Variant
from .._read.axes import Axis
from .._read.model import KernelDecl, Program
from .._read.names import LIMITS
from .._read.steps import reached
from .._read.tree import tuple_of
from .candidates import (
    Candidate,
    callee_axes,
    carry_types,
    list_candidates,
    matches,
    passed_types,
)

_BASELINE = DeviceFacts(frozenset(), BASELINE_LIMITS)


def prune(
    used: Iterable[str],
    kernels: dict[str, KernelDecl],
    variants: list[Variant],
    swaps: Iterable[tuple[str, str]] = (),
) -> list[Variant]:
    """Return the used variants, and those that other devices may take instead.

    A swap is the key of a manifest's choice, and that of a tuned one in its place.
    """
    keeper = _Keeper(kernels, variants)
    keeper.keys.update(used)
    wanted = frozenset(keeper.keys)
    for name, candidates in keeper.candidates.items():
        for candidate in candidates:
            if candidate.variant and candidate.variant.key in wanted:
                keeper.use(kernels[name], candidate, portable=True)
    keeper.keep_together(swaps)
    keeper.keep_implied()
    programs = {v.program for v in variants if v.key in keeper.keys}
    return [
        variant
        for variant in variants
        if variant.key in keeper.keys
        or (not variant.job and variant.program in programs)
    ]


class _Keeper:
    def __init__(self, kernels: dict[str, KernelDecl], variants: list[Variant]) -> None:
        self.kernels = kernels
        self.candidates = list_candidates(kernels, variants)
        self.keys: set[str] = set()
        self._seen: set[tuple[Candidate, bool]] = set()
        self._kept: set[Candidate] = set()

    def use(self, kernel: KernelDecl, used: Candidate, portable: bool) -> None:
        """Keep the fallbacks of a candidate. `portable` says whether its steps are."""
        if (used, portable) in self._seen:
            return
        self._seen.add((used, portable))
        reads_limits = _reads_limits(kernel, used.program)
        portable = portable and not reads_limits and not _BASELINE.lacks(used.needs)
        shared = {name: used.axes[name] for name in kernel.axis_classes.settled}
        own = {name: used.axes[name] for name in used.program.axis_classes.settled}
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
            # What it cannot join at once, a variadic kernel joins in pairs.
            if any(tensor.many == kernel.name for tensor in caller.inputs):
                for each in self.candidates[caller.name]:
                    if matches(each.axes, shared):
                        self.keep(caller, each)
            for program in caller.programs:
                for step in program.steps:
                    if step.call == kernel.name:
                        pairs = passed_types(step, caller, program, kernel)
                        types = carry_types([(b, a) for a, b in pairs], shared)
                        for each in self.candidates[caller.name]:
                            if each.program is program and matches(each.axes, types):
                                self.use(caller, each, portable)

    def keep_together(self, swaps: Iterable[tuple[str, str]]) -> None:
        by_key = {c.key: c for group in self.candidates.values() for c in group}
        waiting = {(by_key[default], by_key[tuned]) for default, tuned in swaps}
        while live := {pair for pair in waiting if any(map(self._may_run, pair))}:
            waiting -= live
            for default, tuned in live:
                kernel = self.kernels[default.program.kernel]
                self.keep(kernel, default)
                self.keep(kernel, tuned)
                self.use(kernel, default, portable=default.variant is not None)

    def keep_implied(self) -> None:
        """Keep what `until` needs, since which calls need it depends on sizes."""
        for candidate in (c for group in self.candidates.values() for c in group):
            implied = [step.call for step in candidate.program.steps if step.is_implied]
            if implied and self._may_run(candidate):
                for name in implied:
                    self.keys.update(each.key for each in self.candidates[name])

    def _may_run(self, candidate: Candidate) -> bool:
        if candidate.variant:
            return candidate.key in self.keys
        callees = reached((step.call for step in candidate.program.steps), self.kernels)
        return any(split_key(key)[0] in callees for key in self.keys)

    def keep(self, kernel: KernelDecl, candidate: Candidate) -> None:
        if candidate in self._kept:
            return
        self._kept.add(candidate)
        if candidate.variant:
            self.keys.add(candidate.variant.key)
        known = knowing(candidate.axes, candidate.program)
        for step in candidate.program.steps:
            callee = self.kernels[step.call]
            wanted = callee_axes(step, kernel, candidate, callee, known)
            for each in self.candidates[callee.name]:
                if matches(each.axes, wanted):
                    self.keep(callee, each)


def _reads_limits(kernel: KernelDecl, program: Program) -> bool:
    """Say whether a device's limits can change which variants a call asks for."""
    exprs = [test.expr for test in program.when]
    exprs += [axis.source.expr for axis in program.axes if axis.source]
    exprs += [tensor.shape for tensor in kernel.outputs + program.scratch]
    for view in program.shader.views.values() if program.shader else ():
        exprs += [view.shape, view.strides]
    for step in program.steps:
        exprs += [step.when, *(arg.expr for arg in step.args.values())]
    for loop in program.loops:
        exprs += [loop.repeat, loop.when, *loop.lets.values()]
        exprs += [tensor.shape for tensor in loop.scratch]
    return LIMITS in program.names.uses(tuple_of(*exprs))


def _needs_as_much(other: Candidate, used: Candidate) -> bool:
    """Say whether every device that refuses `used` refuses `other` too."""
    ours, theirs = used.needs, other.needs
    return (
        used.variant is not None
        and set(ours["features"]) <= set(theirs["features"])
        and all(
            least <= max(BASELINE_LIMITS[name], theirs["limits"].get(name, 0))
            for name, least in ours["limits"].items()
        )
    )


def _always_fits(kernel: KernelDecl, candidate: Candidate) -> bool:
    """Say whether a variant takes every call on every device, ending the search."""
    if not candidate.variant or _BASELINE.lacks(candidate.needs):
        return False
    program, axes, settled = (
        candidate.program,
        candidate.axes,
        kernel.axis_classes.settled,
    )
    known = knowing(axes, program)
    # The calls in question all have the candidate's values of the settled axes.
    return all(
        demand.is_met(axes, known)
        or (isinstance(demand.origin, Axis) and demand.origin.name in settled)
        for demand in demands(kernel, program, axes)
    )
