"""Choosing the programs and variants for a call.

A candidate is a program with a value for each free axis. Candidates are tried in the
manifest's order, and the first that fits the call and the device adds its dispatch to
the plan. A program of steps chooses again for each step, and is undone if one misses.
A tuning table may then put another candidate in the place of the first, if it fits too.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from .._bundle.reader import Bundle
from .._errors import BundleError, Error, MissingVariantError
from .._spec.expressions import Operand, Scope
from .._spec.keys import shader_key
from .._spec.limits import DeviceFacts, Needs
from .._spec.records import AxisRecord, Expr, KernelRecord, ProgramRecord
from .arguments import Arguments
from .launch import launch
from .plan import Plan, Swap, Zero
from .rejections import (
    Excluded,
    FalseCondition,
    LeftOut,
    Misfit,
    Miss,
    Rejection,
    StepMissed,
    UnbakedValue,
)
from .tuning import Lookup
from .views import fit_views
from .wording import word_left_out, word_miss

_MAX_NESTING = 32
# What only records that contradict each other can cause.
_INCONSISTENT = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


@dataclass(slots=True)
class _Selection:
    """What a call and all its steps share."""

    bundle: Bundle
    device: DeviceFacts
    plan: Plan
    passed_over: Collection[str]
    lookup: Lookup | None
    # Whether to choose as if no usage file had left a variant out.
    as_if_whole: bool = False


class _Missed(Exception):
    def __init__(self, miss: Miss) -> None:
        self.miss = miss


def select(
    bundle: Bundle,
    name: str,
    args: dict[str, Any],
    given: list[Operand],
    device: DeviceFacts,
    passed_over: Collection[str] = (),
    lookup: Lookup | None = None,
) -> Plan:
    """Plan a call. `given` lists the operands among `args`, in slot order."""

    def attempt(*, as_if_whole: bool) -> Plan | Miss:
        tuned = None if as_if_whole else lookup
        plan = Plan(given)
        selection = _Selection(bundle, device, plan, passed_over, tuned, as_if_whole)
        try:
            selection.plan.outputs = _Chooser(selection, name, 0).run(args)
        except _Missed as missed:
            return missed.miss
        return selection.plan

    outcome = attempt(as_if_whole=False)
    if isinstance(outcome, Miss) and LeftOut() in outcome.reasons():
        # Only the whole bundle can tell which keys the call needs, and all of them.
        outcome = attempt(as_if_whole=True)
        if isinstance(outcome, Plan):
            keys = list(dict.fromkeys(outcome.left_out))
            raise MissingVariantError(word_left_out(name, keys))
    if isinstance(outcome, Miss):
        error = MissingVariantError(word_miss(outcome))
        error._miss = outcome
        raise error
    return outcome


def _derived(axes: list[AxisRecord]) -> dict[str, Expr]:
    return {axis["name"]: axis["from"] for axis in axes if axis["from"] is not None}


class _Chooser:
    """Adds one kernel's work to the plan. Each step has a chooser of its own."""

    def __init__(self, selection: _Selection, name: str, depth: int) -> None:
        if depth > _MAX_NESTING:
            raise Error(f"steps are nested more than {_MAX_NESTING} deep")
        self._selection, self._name, self._depth = selection, name, depth
        self._plan, self._device = selection.plan, selection.device
        self._kernel: KernelRecord = selection.bundle._kernel(name)

    def run(self, args: dict[str, Any]) -> dict[str, Operand]:
        try:
            return self._run(args)
        except BundleError:
            raise
        except Error as error:
            raise type(error)(f"{self._name}: {error}") from None
        except _INCONSISTENT as error:
            raise BundleError(
                f"the records of {self._name} are inconsistent: {error!r}"
            ) from error

    def _run(self, args: dict[str, Any]) -> dict[str, Operand]:
        kernel, plan = self._kernel, self._plan
        scope = Scope({}, kernel["let"] | _derived(kernel["axes"]), self._device.limits)
        self._arguments = arguments = Arguments(kernel, args, scope, plan)
        arguments.bind_inputs()
        self._require_baked(
            [a for a in kernel["axes"] if a["name"] in scope.values], scope
        )
        arguments.check()
        self._require_baked([a for a in kernel["axes"] if a["from"] is not None], scope)
        arguments.check_derived_types()
        outputs = {}
        for entry in kernel["outputs"]:
            name, given = entry["name"], args.get(entry["name"])
            output = arguments.tensor(entry, scope, given)
            scope.values[name] = outputs[name] = output
            if output.nbytes > self._device.largest_tensor:
                self._device.check_size(f"{name}, {output},", output.nbytes)
            if entry["start"] == "zeroed" and given is not None:
                plan.ops.append(Zero(output))
        self._choose(scope)
        return outputs

    def _require_baked(self, axes: list[AxisRecord], scope: Scope) -> None:
        try:
            self._axis_values(axes, scope)
        except Misfit as misfit:
            key = self._key("", self._kernel["axes"], scope)
            raise self._missed([Rejection(key, misfit.reason)]) from None

    def _choose(self, scope: Scope) -> None:
        plan, rejections = self._plan, []
        mark = plan.mark()
        # A test that passes over variants is to reach all that a table could.
        preferring = not self._selection.passed_over
        for program, candidate in self._candidates(scope):
            try:
                self._attempt(program, candidate, preferring)
            except Misfit as misfit:
                key = self._key(program["name"], program["axes"], candidate)
                rejections.append(Rejection(key, misfit.reason))
                plan.undo(mark)
            else:
                plan.rejected += rejections
                if lookup := self._selection.lookup:
                    self._swap(lookup, (program, candidate), scope, mark)
                return
        raise self._missed(rejections)

    def _swap(
        self,
        lookup: Lookup,
        first: tuple[ProgramRecord, Scope],
        scope: Scope,
        mark: list[int],
    ) -> None:
        """Replace the first candidate that fitted, if a table has another that fits."""
        plan = self._plan
        default = self._key(first[0]["name"], first[0]["axes"], first[1])
        if (entry := lookup(default, scope.values)) is None:
            return
        for program, candidate in self._candidates(scope):
            axes = entry["axes"].items()
            if program["name"] == entry["program"] and axes <= candidate.values.items():
                plan.undo(mark)
                try:
                    self._attempt(program, candidate, preferring=False)
                except (Misfit, Error):  # such as scratch too large for the device
                    plan.undo(mark)
                    self._attempt(*first, preferring=False)
                else:
                    key = self._key(program["name"], program["axes"], candidate)
                    plan.swaps.append(Swap(default, key, entry["call"]))
                return

    def _candidates(self, scope: Scope) -> Iterator[tuple[ProgramRecord, Scope]]:
        for program in self._kernel["programs"]:
            lets = program["let"] | _derived(program["axes"])
            taken = scope.values.keys() | scope.lets.keys() | lets.keys()
            free = {
                a["name"]: a["values"]
                for a in program["axes"]
                if a["name"] not in taken
            }
            for values in itertools.product(*free.values()):
                candidate = scope.child(lets)
                candidate.values.update(zip(free, values, strict=True))
                yield program, candidate

    def _attempt(self, program: ProgramRecord, scope: Scope, preferring: bool) -> None:
        for condition in program["when"]:
            if not preferring and condition.get("prefer"):
                continue
            if not scope.evaluate(condition["test"], f"`{condition['text']}`"):
                raise Misfit(FalseCondition(condition["text"]))
        axes = self._axis_values(program["axes"], scope)
        for condition in program["exclude"]:
            if scope.evaluate(condition["test"], f"`{condition['text']}`"):
                raise Misfit(Excluded(condition["text"]))
        if program["needs"]:
            self._require({"features": program["needs"], "limits": {}})
        for entry in program["scratch"]:
            operand = self._arguments.tensor(entry, scope)
            scope.values[entry["name"]] = operand
            self._device.check_size(f"the scratch {entry['name']}", operand.nbytes)
        if program["steps"] is None:
            self._launch(shader_key(self._name, program["name"], axes), program, scope)
        for step in program["steps"] or ():
            if scope.evaluate(step["when"], f"the `when` of the step {step['call']}"):
                self._step(step["call"], step["args"], scope)

    def _launch(self, key: str, program: ProgramRecord, scope: Scope) -> None:
        selection, bundle = self._selection, self._selection.bundle
        if key in bundle and key not in selection.passed_over:
            dispatch = launch(bundle, key, program, scope)
            self._require(bundle._variant(key))
            self._plan.ops.append(dispatch)
        elif selection.as_if_whole and (outline := bundle._left_out(key)):
            fit_views(outline["bindings"], program, scope)
            self._require(outline)
            self._plan.left_out.append(key)
        else:
            raise Misfit(LeftOut())

    def _require(self, needs: Needs) -> None:
        if lack := self._device.lacks(needs):
            raise Misfit(lack)

    def _step(self, name: str, exprs: dict[str, Expr], scope: Scope) -> None:
        args = {
            arg: scope.evaluate(expr, f"{arg} for the step {name}")
            for arg, expr in exprs.items()
        }
        try:
            _Chooser(self._selection, name, self._depth + 1).run(args)
        except _Missed as missed:
            raise Misfit(StepMissed(missed.miss)) from None

    def _axis_values(self, axes: list[AxisRecord], scope: Scope) -> dict[str, Any]:
        chosen = {}
        for axis in axes:
            name, baked = axis["name"], axis["values"]
            value = scope.evaluate(name, f"the axis {name}")
            if value not in baked:
                typed_by = self._arguments.typed_by.get(name)
                origin = typed_by[0] if typed_by else axis["from"]
                source = origin if isinstance(origin, str) else None
                raise Misfit(UnbakedValue(name, value, baked, source, bool(typed_by)))
            chosen[name] = baked[baked.index(value)]
        return chosen

    def _key(self, program: str, axes: list[AxisRecord], scope: Scope) -> str:
        """Spell a key from the axes whose values are known so far."""
        names = (axis["name"] for axis in axes if axis["name"] in scope.values)
        return shader_key(self._name, program, {n: scope.values[n] for n in names})

    def _missed(self, rejections: list[Rejection]) -> _Missed:
        is_stock = self._selection.bundle._is_stock(self._name)
        file = None if is_stock else self._kernel["file"]
        return _Missed(Miss(self._name, file, tuple(rejections)))
