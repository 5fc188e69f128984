"""Choosing one call's program and variant.

A candidate is a program with a value for each free axis. They are tried in the
manifest's order, and the first that fits the call and the device is the choice.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import Error
from .._spec.expressions import Scope
from .._spec.fold import ceil_div
from .._spec.keys import shader_key
from .._spec.records import AxisRecord, ProgramRecord
from .arguments import Interface, derived_axes
from .choice import Choice, Invocation, Step, step_of
from .launch import add_dispatch
from .rejections import LEFT_OUT, Misfit, Rejection, lacking, unbaked
from .rules import Rules
from .steps import add_steps
from .values import further_names
from .views import Views

[THIRD] = further_names(3)


class Candidates:
    """One call of a kernel, to be added to `choice`."""

    def __init__(
        self, rules: Rules, task: Invocation, args: dict[str, Any], choice: Choice
    ) -> None:
        self._rules, self._task, self._args, self._choice = rules, task, args, choice
        self._bundle, self._device = rules.bundle, rules.device
        self._kernel = self._bundle._kernel(task.name)
        self._interface = Interface(self._kernel, args, self._device)

    def add_outputs(self) -> bool:
        """Check the arguments, and say whether the kernel's own axes are baked."""
        interface, axes = self._interface, self._kernel["axes"]
        values, derived = interface.scope.values, derived_axes(axes)
        try:
            self._baked([axis for axis in axes if axis["name"] in values], values)
            interface.check()
            values |= {n: interface.scope.evaluate(n, f"the axis {n}") for n in derived}
            values |= self._baked([a for a in axes if a["name"] in values], values)
        except Misfit as misfit:
            asked = {a["name"]: values[a["name"]] for a in axes if a["name"] in values}
            key = shader_key(self._task.name, "", asked)
            self._choice.rejections.append(Rejection(key, misfit))
            return False
        interface.add_outputs(self._choice)
        return True

    def choose(self) -> None:
        task, choice = self._task, self._choice
        if not self.add_outputs():
            return
        spaces = len(choice.spaces)
        each = itertools.islice(enumerate(self._each(), 1), task.start, None)
        for following, (program, scope) in each:
            try:
                self._add(program, scope)
            except Misfit as misfit:
                del choice.spaces[spaces:]
                if self._rules.account:
                    key = self._key(program, scope)
                    choice.rejections.append(Rejection(key, misfit))
                continue
            if not task.only:
                choice.otherwise = self._again(task._replace(start=following))
                self._look_up()
            return

    def _each(self) -> Iterator[tuple[ProgramRecord, Scope]]:
        outer, only = self._interface.scope, self._task.only
        for program in self._kernel["programs"]:
            if only and program["name"] != only[0]:
                continue
            own = [a for a in program["axes"] if a["name"] not in outer.values]
            scope = outer.child({}, program["let"] | derived_axes(own))
            free = {a["name"]: a["values"] for a in own if a["from"] is None}
            for point in itertools.product(*free.values()):
                inner = scope.child(dict(zip(free, point, strict=True)), {})
                if not only:
                    yield program, inner
                elif all(inner.get(name) == value for name, value in only[1]):
                    yield program, inner
                    return

    def _add(self, program: ProgramRecord, scope: Scope) -> None:
        """Add a candidate to the choice, or raise `Misfit`."""
        rules, choice, device = self._rules, self._choice, self._device
        # A test that passes over variants is to reach all that a table could.
        prefers = not (rules.passed_over or self._task.only)
        for test in (t for t in program["when"] if prefers or not t.get("prefer")):
            if not scope.evaluate(test["test"], f"`{test['text']}`"):
                raise Misfit(f"`{test['text']}` is false")
        names = [axis["name"] for axis in program["axes"]]
        scope.values |= {n: scope.evaluate(n, f"the axis {n}") for n in names}
        scope.values |= self._baked(program["axes"], scope.values)
        for test in program["exclude"]:
            if scope.evaluate(test["test"], f"`{test['text']}`"):
                text = f"`{test['text']}`"
                raise Misfit(f"{text} excludes it", f"take {text} out of exclude")
        if lack := device.lacks({"features": program["needs"], "limits": {}}):
            raise lacking(lack)
        key, tensors = self._key(program, scope), self._interface.tensors
        if program["steps"] is not None:
            tensors.add_scratch(program["scratch"], scope, choice)
            add_steps(program["steps"], scope, tensors, choice)
            choice.key = key
            return
        is_baked = key in self._bundle and key not in rules.passed_over
        outline: Any = rules.as_if_whole and self._bundle._left_out(key)
        if not (variant := self._bundle._variant(key) if is_baked else outline):
            raise Misfit(LEFT_OUT, cause="left out")  # or a test passes over it
        tensors.add_scratch(program["scratch"], scope, choice)
        views = Views(variant["bindings"], program, scope, device.features)
        if lack := device.lacks(variant):
            raise lacking(lack)
        if is_baked:
            add_dispatch(rules, key, program, scope, views, choice)
        choice.key, choice.is_left_out = key, not is_baked

    def _look_up(self) -> None:
        lookup, key = self._rules.lookup, self._choice.key
        if lookup and (entry := lookup(key, self._interface.scope.values)):
            only = entry["program"], tuple(entry["axes"].items())
            tuned = self._again(self._task._replace(start=0, only=only))
            self._choice.tuned = tuned, entry["call"]

    def _again(self, task: Invocation) -> Step:
        return Step(task, self._args, tuple(range(self._choice.given)))

    def _baked(
        self, axes: list[AxisRecord], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return each axis's baked value that equals the call's, or raise `Misfit`."""
        chosen = {}
        for axis in axes:
            name, baked = axis["name"], axis["values"]
            if (value := values[name]) not in baked:
                typed_by = self._interface.typed_by.get(name)
                source = typed_by or axis["from"]
                raise unbaked(name, value, baked, source, bool(typed_by))
            chosen[name] = baked[baked.index(value)]
        return chosen

    def _key(self, program: ProgramRecord, scope: Scope) -> str:
        """Spell a key from the axes that have been settled."""
        settled = self._interface.scope.values, scope.values
        names = [axis["name"] for axis in program["axes"]]
        axes = {n: values[n] for values in settled for n in names if n in values}
        return shader_key(self._task.name, program["name"], axes)


def add_joins(
    rules: Rules, task: Invocation, args: dict[str, Any], choice: Choice
) -> None:
    """Add the steps of a call with more inputs than a variadic kernel's two.

    Such a kernel is associative, so runs of the inputs are joined, and then their
    results: by the kernel of `many` inputs that it may name, or otherwise in pairs.
    """
    kernel, name = rules.bundle._kernel(task.name), task.name
    left, right = kernel["inputs"]
    output, shared = kernel["outputs"][0]["name"], args.copy()
    names = left["name"], right["name"], *further_names(len(args))
    inputs = [shared.pop(n) for n in names if n in args]
    if None in inputs:
        raise Error(f"{name}: input {inputs.index(None) + 1} is None")
    by, given = Invocation(name, task.until), shared.pop(output, None)
    if "many" in right and not task.start:
        by = by._replace(name=right["many"])
        choice.otherwise = Step(task._replace(start=1), args, (*range(choice.given),))
    slots = [entry["name"] for entry in rules.bundle._kernel(by.name)["inputs"]]

    def join(start: int, end: int, into: Any = None) -> Any:
        if (count := end - start) == 1:
            return inputs[start]
        # Runs are long until just enough inputs are left for the other slots.
        used = min(count, len(slots))
        long = max(used, ceil_div(count, used))
        cuts = [min(start + i * long, end - used + i) for i in range(used + 1)]
        runs = dict(zip(slots, itertools.pairwise(cuts), strict=False))
        call = shared | {slot: join(*run) for slot, run in runs.items()}
        sides = " and ".join(f"{slot} is {_span(*run)}" for slot, run in runs.items())
        # If the call is at fault, this step says so before the choice's own error can.
        choice.ops.append(step := step_of(by, call | {output: into}))
        step.origin = f" (here {sides})"
        if into is None:
            if not Candidates(rules, by, call, choice).add_outputs():
                raise Error(f"{name}: no variant fits this call")
            into = choice.outputs[output]
            choice.ops[-1] = step_of(by, call | {output: into}, (), step.origin)
        return into

    choice.outputs[output] = join(0, len(inputs), given)


def _span(start: int, end: int) -> str:
    return f"input {end}" if end - start == 1 else f"inputs {start + 1} to {end} joined"
