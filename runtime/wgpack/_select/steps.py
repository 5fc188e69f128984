"""Adding a program's steps to a plan.

Loops are unrolled here, so all that follows sees a plain list of operations. Each state
has two buffers, its `last` and a spare, which the turns write alternately. They start
with the one that leaves the final turn writing `last`, and the first turn reads `first`
where it lies, so nothing is copied.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._errors import Error
from .._spec.expressions import Operand, Scope
from .._spec.records import LoopRecord, StateRecord, StepRecord
from .._spec.terms import Values
from .arguments import Interface, checker_of
from .gates import Gates
from .plan import Copied, Launch, Plan, Zero
from .reuse import Selecting, add_repeatable

# Every turn is planned, so this bounds the time and memory that one call can take.
MAX_UNROLLED = 2**18
# So few steps seldom repeat, and remembering them would slow each new shape.
_FEW_STEPS = 8
_Records = list[StepRecord | LoopRecord]


class Steps:
    """A list of calls and loops. `repeated` says that a call may run it many times."""

    def __init__(
        self,
        selector: Selecting,
        interface: Interface,
        records: _Records,
        scope: Scope,
        repeated: bool = False,
    ) -> None:
        uses = Counter(r.get("call") for r in records if len(records) > _FEW_STEPS)
        rest: Iterator[Any] = iter(records)
        self._steps: list[tuple[Any, _Call | _Loop]] = []
        for record in rest:
            step: _Call | _Loop
            if name := record.get("call"):
                step = _Call(selector, record, scope, repeated or uses[name] > 1)
                what = f"the step {name}"
            else:
                test = list(itertools.islice(rest, record["test"]))
                body = list(itertools.islice(rest, record["steps"]))
                step = _Loop(selector, interface, record, test, body, scope)
                what = "a loop"
            when = scope.term(record["when"], f"the `when` of {what}")
            self._steps.append((when, step))

    def add(self, values: Values, plan: Plan, depth: int) -> None:
        for when, step in self._steps:
            if when(values):
                step.add(values, plan, depth)


class _Call:
    def __init__(
        self, selector: Selecting, record: StepRecord, scope: Scope, repeated: bool
    ) -> None:
        self._selector, self._repeated = selector, repeated
        self._name, self._names = record["call"], list(record["args"])
        self._lines = tuple(record.get("lines", ()))
        self._origin = f" (at {', '.join(self._lines)})" if self._lines else ""
        step = f"the step {self._name}{self._origin}"
        self._arguments = scope.several(
            [(e, f"{n} for {step}") for n, e in record["args"].items()]
        )

    def add(self, values: Values, plan: Plan, depth: int) -> None:
        args = dict(zip(self._names, self._arguments(values), strict=True))
        start = len(plan.ops)
        try:
            if self._repeated:
                add_repeatable(self._selector, self._name, args, plan, depth + 1)
            else:
                self._selector.add_call(self._name, args, plan, depth + 1)
        except Error as error:
            raise type(error)(f"{error}{self._origin}") from None
        for op in plan.ops[start:] if self._lines else ():
            if type(op) is Launch:
                op.lines = self._lines + op.lines


class _State:
    """Where one state of a loop lies, in one call."""

    def __init__(
        self, record: StateRecord, first: Any, last: Any, count: int, plan: Plan
    ) -> None:
        name = record["name"]
        if not isinstance(first, Operand):
            raise Error(f"the state {name} must start as a tensor, but got {first!r}")
        if last is not None and (
            not isinstance(last, Operand)
            or last.slot < 0
            or (last.type, last.shape) != (first.type, first.shape)
        ):
            raise Error(
                f"the state {name} starts as {first}, so it cannot end in {last}"
            )
        self.record, self.first, self.last = record, first, last
        like = first.type, first.itemsize, first.shape, "overwritten"
        self.spare = plan.allocate(*like)
        self._pair = last or plan.allocate(*like), self.spare
        # After this many turns, modulo 2, the state is in the spare. One that starts
        # in `last` has no choice, and an odd count then costs a copy.
        self.parity = 1 if last and last.slot == first.slot else (count + 1) % 2

    def after(self, turns: int) -> Operand:
        return self._pair[turns % 2 == self.parity] if turns else self.first


class _Loop:
    def __init__(
        self,
        selector: Selecting,
        interface: Interface,
        record: LoopRecord,
        test: _Records,
        body: _Records,
        scope: Scope,
    ) -> None:
        self._selector, self._record = selector, record
        self._count = scope.count(record["repeat"], "a loop's number of turns")
        self._ends = [
            (s, scope.several([(s[key], s["name"]) for key in ("first", "last")]))
            for s in record["state"]
        ]
        scope = scope.child({}, record["let"])
        self._run_checks = checker_of(record["checks"], scope)
        self._scratch = [
            (entry["name"], interface.scratch_maker(entry, scope, selector.device))
            for entry in record["scratch"]
        ]
        self._test = Steps(selector, interface, test, scope, repeated=True)
        self._body = Steps(selector, interface, body, scope, repeated=True)
        until = record["until"]
        self._mask = scope.term(until and until["mask"], "a loop's `until`")

    def add(self, values: Values, plan: Plan, depth: int) -> None:
        count, until = self._count(values), self._record["until"]
        plan.turns += count
        _check_length(plan)
        states = []
        for record, ends in self._ends:
            first, last = ends(values)
            states.append(_State(record, first, last, count, plan))
        gates = Gates(self._selector, until, plan, depth) if until and count else None
        outer = plan.status
        try:
            for turn in range(count):
                self._add_turn(turn, states, gates, values.copy(), plan, depth)
            if gates:
                gates.close_turn()
        finally:
            status, plan.status = plan.status, outer
        for state in states:
            if state.last is None:
                continue
            if gates:
                gates.keep(status, state.first, state.spare, state.parity, state.last)
            elif (final := state.after(count)).slot != state.last.slot:
                if final.slot < 0:
                    name = state.record["name"]
                    raise Error(f"with no turns, the state {name} cannot be a number")
                plan.ops.append(Copied(final, state.last))

    def _add_turn(
        self,
        turn: int,
        states: list[_State],
        gates: Gates | None,
        values: Values,
        plan: Plan,
        depth: int,
    ) -> None:
        if name := self._record["turn"]:
            values[name] = turn
        for state in states:
            values[state.record["name"]] = state.after(turn)
            values[state.record["next"]] = state.after(turn + 1)
        self._run_checks(values)
        for name, make in self._scratch:
            values[name] = make(values, plan)
        self._test.add(values, plan, depth)
        if gates:
            gates.open_turn(self._mask(values))
        for state in states:
            if state.record["start"] != "overwritten":
                plan.ops.append(Zero(state.after(turn + 1)))
        self._body.add(values, plan, depth)
        _check_length(plan)


def _check_length(plan: Plan) -> None:
    if max(plan.turns, len(plan.ops)) > MAX_UNROLLED:
        raise Error(
            f"its loops come to more than {MAX_UNROLLED:,} turns or dispatches; call "
            "it several times with fewer"
        )
