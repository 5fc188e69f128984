"""Choosing the programs and variants for a call. Needs no adapter."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._bundle.reader import Bundle
from .._errors import BundleError, Error, MissingVariantError
from .._spec.expressions import Operand, Scope
from .._spec.keys import STOCK_PREFIX, shader_key, spell, split_key
from .._spec.limits import DeviceFacts
from .._spec.records import AxisRecord, Expr, KernelRecord, ProgramRecord
from .arguments import Arguments
from .launch import Misfit, launch
from .plan import Plan, Zero

_MAX_NESTING = 32
_SHOWN_REJECTIONS = 6
_ADD_TO_USAGE = "add it to the usage file"
_NO_F16 = "the device lacks shader-f16"
# What only records that contradict each other can cause.
_INCONSISTENT = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


@dataclass(frozen=True)
class _Rejection:
    key: str
    reason: str
    edit: str


def select(
    bundle: Bundle,
    name: str,
    args: dict[str, Any],
    given: list[Operand],
    device: DeviceFacts,
) -> Plan:
    """Plan a call. `given` lists the operands among `args`, in slot order."""
    plan = Plan(given)
    plan.outputs = _Call(bundle, name, device, plan, 0).run(args)
    return plan


def _derived(axes: list[AxisRecord]) -> dict[str, Expr]:
    return {axis["name"]: axis["from"] for axis in axes if axis["from"] is not None}


class _Call:
    """Adds one kernel's commands to a plan; a step is a `_Call` of its own."""

    def __init__(
        self, bundle: Bundle, name: str, device: DeviceFacts, plan: Plan, depth: int
    ) -> None:
        if depth > _MAX_NESTING:
            raise Error(f"steps are nested more than {_MAX_NESTING} deep")
        self._bundle, self._name, self._device = bundle, name, device
        self._plan, self._depth = plan, depth
        self._kernel: KernelRecord = bundle._kernel(name)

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
            name = entry["name"]
            outputs[name] = arguments.tensor(entry, scope, args.get(name))
            scope.values[name] = outputs[name]
            self._device.check_size(f"{name}, {outputs[name]},", outputs[name].nbytes)
            if entry["start"] == "zeroed":
                plan.ops.append(Zero(outputs[name]))
        self._choose(scope)
        return outputs

    def _require_baked(self, axes: list[AxisRecord], scope: Scope) -> None:
        try:
            self._axis_values(axes, scope)
        except Misfit as misfit:
            key = self._key("", self._kernel["axes"], scope)
            raise self._missing([_Rejection(key, str(misfit), misfit.edit)]) from None

    def _choose(self, scope: Scope) -> None:
        plan, rejections = self._plan, []
        lists: list[list[Any]] = [plan.temps, plan.constants, plan.ops]
        lengths = [len(items) for items in lists]
        for program, candidate in self._candidates(scope):
            try:
                self._attempt(program, candidate)
            except Misfit as misfit:
                key = self._key(program["name"], program["axes"], candidate)
                rejections.append(_Rejection(key, str(misfit), misfit.edit))
                for items, length in zip(lists, lengths, strict=True):
                    del items[length:]
            else:
                plan.rejected += [f"{r.key}: {r.reason}" for r in rejections]
                return
        raise self._missing(rejections)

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

    def _attempt(self, program: ProgramRecord, scope: Scope) -> None:
        for condition in program["when"]:
            if not scope.evaluate(condition["test"], f"`{condition['text']}`"):
                raise Misfit(f"`{condition['text']}` is false")
        axes = self._axis_values(program["axes"], scope)
        for condition in program["exclude"]:
            if scope.evaluate(condition["test"], f"`{condition['text']}`"):
                text = f"`{condition['text']}`"
                raise Misfit(f"{text} excludes it", f"take {text} out of exclude")
        if lack := self._device.lacks({"features": program["needs"], "limits": {}}):
            raise Misfit(str(lack), "add a program that needs less of the device")
        for entry in program["scratch"]:
            operand = self._arguments.tensor(entry, scope)
            scope.values[entry["name"]] = operand
            self._device.check_size(f"the scratch {entry['name']}", operand.nbytes)
            if entry["start"] == "zeroed":
                self._plan.ops.append(Zero(operand))
        if program["steps"] is None:
            key = shader_key(self._name, program["name"], axes)
            self._launch(key, program, scope)
        for step in program["steps"] or ():
            if scope.evaluate(step["when"], f"the `when` of the step {step['call']}"):
                self._step(step["call"], step["args"], scope)

    def _launch(self, key: str, program: ProgramRecord, scope: Scope) -> None:
        if key not in self._bundle:
            raise Misfit("a usage file left it out of the bundle", _ADD_TO_USAGE)
        dispatch = launch(self._bundle, key, program, scope)
        if lack := self._device.lacks(self._bundle._variant(key)):
            raise Misfit(str(lack), "add a program that needs less of the device")
        self._plan.ops.append(dispatch)

    def _step(self, name: str, exprs: dict[str, Expr], scope: Scope) -> None:
        args = {
            arg: scope.evaluate(expr, f"{arg} for the step {name}")
            for arg, expr in exprs.items()
        }
        try:
            _Call(self._bundle, name, self._device, self._plan, self._depth + 1).run(
                args
            )
        except MissingVariantError as error:
            raise Misfit("its step " + str(error).replace("\n", "\n    ")) from None

    def _axis_values(self, axes: list[AxisRecord], scope: Scope) -> dict[str, Any]:
        chosen = {}
        for axis in axes:
            name, baked = axis["name"], axis["values"]
            value = scope.evaluate(name, f"the axis {name}")
            if value not in baked:
                typed_by = self._arguments.typed_by.get(name)
                origin = typed_by[0] if typed_by else axis["from"]
                subject = origin if isinstance(origin, str) else f"this call's {name}"
                raise Misfit(
                    f"{subject} is {spell(value)}, and {name} is baked for "
                    f"{', '.join(map(spell, baked))}",
                    f"add {json.dumps(value, default=str)} to the axis {name}",
                )
            chosen[name] = baked[baked.index(value)]
        return chosen

    def _key(self, program: str, axes: list[AxisRecord], scope: Scope) -> str:
        """Spell a key from the axes whose values are known so far."""
        names = (axis["name"] for axis in axes if axis["name"] in scope.values)
        return shader_key(self._name, program, {n: scope.values[n] for n in names})

    def _missing(self, rejections: list[_Rejection]) -> MissingVariantError:
        # The nearest are those that an edit would mend, the most general first.
        nearest = sorted(reversed(rejections), key=lambda r: not r.edit)
        # Of those that only a usage file left out, the first would have been chosen.
        nearest = [r for r in rejections if r.edit == _ADD_TO_USAGE] + [
            r for r in nearest if r.edit != _ADD_TO_USAGE
        ]
        best = nearest[0]
        halves = [r.key for r in nearest if _NO_F16 in r.reason]
        if halves and best.edit != _ADD_TO_USAGE:
            # No manifest can mend this, and the other reasons would only mislead.
            return MissingVariantError(
                f"no variant fits this call, which asks for {halves[0]}\n"
                f"  {halves[0]}: {_NO_F16}\n"
                "Ask for that feature when the device is made, or use f32."
            )
        lines = [f"no variant fits this call, which asks for {best.key}"]
        lines += [f"  {r.key}: {r.reason}" for r in nearest[:_SHOWN_REJECTIONS]]
        if len(nearest) > _SHOWN_REJECTIONS:
            lines.append(f"  and {len(nearest) - _SHOWN_REJECTIONS} more")
        stock = "the stock " if self._name.startswith(STOCK_PREFIX) else ""
        where = f"{stock}{self._kernel['file']}"
        if best.edit == _ADD_TO_USAGE:
            lines.append(f"To bake it, add {best.key} to the usage file and rebuild.")
        elif best.edit or not best.reason.startswith("its step"):
            program = split_key(best.key)[1]
            edit = best.edit or f"widen the `when` of {program or 'the kernel'}"
            lines.append(f"To bake it, {edit} in {where} and rebuild.")
        return MissingVariantError("\n".join(lines))
