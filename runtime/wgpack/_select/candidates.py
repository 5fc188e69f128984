"""A program's candidates, and trying one of them on a call."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._spec.expressions import Scope
from .._spec.keys import shader_key
from .._spec.records import AxisRecord, Expr, ProgramRecord
from .._spec.terms import Values
from .arguments import Interface
from .launch import Launcher
from .plan import Plan
from .rejections import (
    Excluded,
    FalseCondition,
    LeftOut,
    Misfit,
    Missed,
    Rejection,
    StepMissed,
    UnbakedValue,
)
from .reuse import Selecting
from .steps import Steps
from .views import Views


@dataclass(frozen=True, slots=True)
class Context:
    """What all the candidates of a kernel share."""

    selector: Selecting
    kernel: str
    interface: Interface


def derived_axes(axes: list[AxisRecord]) -> dict[str, Expr]:
    return {axis["name"]: axis["from"] for axis in axes if axis["from"] is not None}


def baked_axes(
    axes: list[AxisRecord], values: Mapping[str, Any], interface: Interface
) -> dict[str, Any]:
    """Return each axis's baked value that equals the call's, or raise `Misfit`."""
    chosen = {}
    for axis in axes:
        name, baked = axis["name"], axis["values"]
        if (value := values[name]) not in baked:
            typed_by = interface.typed_by.get(name)
            origin = typed_by[0] if typed_by else axis["from"]
            source = origin if isinstance(origin, str) else None
            raise Misfit(UnbakedValue(name, value, baked, source, bool(typed_by)))
        chosen[name] = baked[baked.index(value)]
    return chosen


class SettledProgram:
    """A program's candidates, each made when it is first tried."""

    def __init__(self, context: Context, record: ProgramRecord, scope: Scope) -> None:
        self._context, self.record = context, record
        self._scope = scope = scope.child(
            {}, record["let"] | derived_axes(record["axes"])
        )
        # The values of each free axis.
        self.free = {
            axis["name"]: axis["values"]
            for axis in record["axes"]
            if axis["name"] not in scope.known and axis["name"] not in scope.lets
        }
        self._candidates: dict[tuple[Any, ...], SettledCandidate] = {}
        self._count = math.prod(map(len, self.free.values()))
        # All of them in order, once all have been made.
        self._all: list[SettledCandidate] = []

    def candidates(self) -> Iterable[SettledCandidate]:
        if self._all:
            return self._all
        each = map(self.candidate, itertools.product(*self.free.values()))
        if len(self._candidates) < self._count:
            return each
        self._all = list(each)
        return self._all

    def candidate(self, point: tuple[Any, ...]) -> SettledCandidate:
        """Return the candidate with these values of the free axes."""
        if point not in self._candidates:
            scope = self._scope.child(dict(zip(self.free, point, strict=True)), {})
            self._candidates[point] = SettledCandidate(
                self._context, self.record, scope
            )
        return self._candidates[point]


class SettledCandidate:
    """A program with a value for each free axis."""

    def __init__(self, context: Context, program: ProgramRecord, scope: Scope) -> None:
        self._context, self._program, self._scope = context, program, scope
        self._derived = {
            name: scope.term(name, f"the axis {name}")
            for name in (axis["name"] for axis in program["axes"])
            if name not in scope.known
        }
        key = self._key(scope.known)
        self._tests = [
            (c["test"], f"`{c['text']}`", Rejection(key, FalseCondition(c["text"])))
            for c in program["when"]
        ]
        # It gives the rejection for the first condition that is false, if one is.
        self.refusal = scope.first_false(self._tests)
        # By the values of the program's own derived axes.
        self._outcomes: dict[tuple[Any, ...], _Work | Rejection] = {}

    @functools.cached_property
    def firm_refusal(self) -> Callable[[Values], Rejection | None]:
        """Like `refusal`, without the conditions that are only preferences."""
        pairs = zip(self._tests, self._program["when"], strict=True)
        return self._scope.first_false([t for t, c in pairs if not c.get("prefer")])

    def has(self, axes: Mapping[str, Any]) -> bool:
        return axes.items() <= self._scope.known.items()

    def attempt(self, values: Values, plan: Plan, depth: int) -> str | Rejection:
        """Add a call that it does not refuse, and return its key or say why not."""
        point: tuple[Any, ...] = ()
        if self._derived:
            point = tuple([term(values) for term in self._derived.values()])
        work = self._outcomes.get(point) or self._settle(point)
        return work if isinstance(work, Rejection) else work.add(values, plan, depth)

    def _settle(self, point: tuple[Any, ...]) -> _Work | Rejection:
        program, context = self._program, self._context
        asked = self._scope.known | dict(zip(self._derived, point, strict=True))
        outcome: _Work | Rejection
        try:
            axes = baked_axes(program["axes"], asked, context.interface)
            scope = self._scope.child(axes, {}) if point else self._scope
            for condition in program["exclude"]:
                if scope.evaluate(condition["test"], f"`{condition['text']}`"):
                    raise Misfit(Excluded(condition["text"]))
            device = context.selector.device
            if lack := device.lacks({"features": program["needs"], "limits": {}}):
                raise Misfit(lack)
            outcome = _Work(context, self._key(axes), program, scope)
        except Misfit as misfit:
            outcome = Rejection(self._key(asked), misfit.reason)
            if point and isinstance(misfit.reason, UnbakedValue):
                return outcome  # not kept, since such values have no end
        return self._outcomes.setdefault(point, outcome)

    def _key(self, values: Mapping[str, Any]) -> str:
        """Spell a key from the axes that are among `values`."""
        names = (axis["name"] for axis in self._program["axes"])
        axes = {name: values[name] for name in names if name in values}
        return shader_key(self._context.kernel, self._program["name"], axes)


class _Work:
    """A program with a value for every axis: its scratch, and its dispatch or steps."""

    def __init__(
        self, context: Context, key: str, program: ProgramRecord, scope: Scope
    ) -> None:
        selector = context.selector
        self._key, bundle = key, selector.bundle
        self._scratch = [
            (
                entry["name"],
                context.interface.scratch_maker(entry, scope, selector.device),
            )
            for entry in program["scratch"]
        ]
        steps = program["steps"]
        self._steps = steps and Steps(selector, context.interface, steps, scope)
        self._views: Views | None = None
        self._launcher: Launcher | None = None
        if program["steps"] is not None:
            return
        features = selector.device.features
        if key in bundle and key not in selector.passed_over:
            variant = bundle._variant(key)
            self._views = Views(variant["bindings"], program, scope, features)
            self._lack = selector.device.lacks(variant)
            self._launcher = Launcher(
                bundle,
                key,
                program,
                scope,
                self._views,
                selector.device.most_iterations,
            )
        elif selector.as_if_whole and (outline := bundle._left_out(key)):
            self._views = Views(outline["bindings"], program, scope, features)
            self._lack = selector.device.lacks(outline)
        else:
            raise Misfit(LeftOut())

    def add(self, values: Values, plan: Plan, depth: int) -> str | Rejection:
        mark = plan.mark() if self._scratch or self._steps else None
        if self._scratch:
            # A let may use scratch, and the next candidate has scratch of its own.
            values = values.copy()
            for name, make in self._scratch:
                values[name] = make(values, plan)
        try:
            if self._views is None:
                try:
                    if self._steps:
                        self._steps.add(values, plan, depth)
                except Missed as missed:
                    raise Misfit(StepMissed(missed.miss)) from None
                return self._key
            self._views.fit(values)
            if self._lack:
                raise Misfit(self._lack)
        except Misfit as misfit:
            if mark:
                plan.undo(mark)
            return Rejection(self._key, misfit.reason)
        if self._launcher:
            plan.ops.append(self._launcher.launch(values))
        else:
            plan.left_out.append(self._key)
        return self._key
