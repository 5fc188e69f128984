"""Adding a program's steps, and a loop's turns, to a choice.

Each state of a loop has two buffers, its `last` and a spare, which the turns write
alternately. They start with the one that leaves the final turn writing `last`, and the
first turn reads `first` where it lies, so nothing is copied.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import Error
from .._ops import Look
from .._spec.expressions import Operand, Scope, strings_in
from .._spec.records import Expr, LoopRecord, StateRecord, StepRecord
from .arguments import run_checks
from .choice import Choice, Invocation, Repeat, Tensors, Until, step_of

_Records = list[StepRecord | LoopRecord]


@dataclass(frozen=True)
class Looping:
    """The task of a loop or of a turn. Its arguments are the outer names it reads."""

    # Enough to tell it from every other loop.
    identity: tuple[int, str]
    until: Until
    is_turn: bool
    record: LoopRecord = field(compare=False, repr=False)
    steps: _Records = field(compare=False, repr=False)
    lets: dict[str, Expr] = field(compare=False, repr=False)
    tensors: Tensors = field(compare=False, repr=False)
    name = ""


def add_steps(
    records: _Records, scope: Scope, tensors: Tensors, choice: Choice
) -> None:
    rest: Iterator[Any] = iter(records)
    for record in rest:
        if name := record.get("call"):
            if scope.evaluate(record["when"], f"the `when` of the step {name}"):
                _add_call(record, scope, choice)
            continue
        steps = list(itertools.islice(rest, record["test"] + record["steps"]))
        if scope.evaluate(record["when"], "the `when` of a loop"):
            values, lets = scope.needed_by([record, steps])
            identity = id(record), repr(tensors.elements)
            task = Looping(identity, choice.until, False, record, steps, lets, tensors)
            choice.ops.append(step_of(task, values))


def _add_call(record: StepRecord, scope: Scope, choice: Choice) -> None:
    name, lines = record["call"], tuple(record.get("lines", ()))
    origin = f" (at {', '.join(lines)})" if lines else ""
    args = {
        argument: scope.evaluate(expr, f"{argument} for the step {name}{origin}")
        for argument, expr in record["args"].items()
    }
    choice.ops.append(step_of(Invocation(name, choice.until), args, lines, origin))
    choice.stored += record.get("why", ())


class _State:
    """Where one state of a loop lies."""

    def __init__(
        self, record: StateRecord, scope: Scope, is_odd: bool, choice: Choice
    ) -> None:
        name = record["name"]
        first = scope.evaluate(record["first"], name)
        last = scope.evaluate(record["last"], name)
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
        like = first.type, first.itemsize, first.shape
        self.spare = choice.allocate(*like)
        self._pair = last or choice.allocate(*like), self.spare
        # After this many turns, modulo 2, the state is in the spare. One that starts
        # in `last` has no choice, and an odd count then costs a copy.
        self.parity = 1 if last and last.slot == first.slot else int(not is_odd)

    def after(self, turns: int) -> Operand:
        return self._pair[turns % 2 == self.parity] if turns else self.first


def add_loop(task: Looping, args: dict[str, Any], choice: Choice) -> None:
    record, until = task.record, task.record["until"]
    scope = Scope(args.copy(), task.lets, task.tensors.device.limits)
    count = scope.count(record["repeat"], "a loop's number of turns")
    is_odd = bool(record["state"]) and count % 2 == 1
    states = [_State(state, scope, is_odd, choice) for state in record["state"]]
    status = [choice.allocate("u32", 4, (2,)) for _ in range(2) if until and count]
    if count:
        choice.ops.append(_repeat(task, scope, count, states, status))
    for state in states:
        first, last = state.first, state.last
        if last is None:
            continue
        if until and status:
            # It moves the state if the loop stopped with it in the wrong buffer.
            how: dict[str, Any] = {"status": status[not is_odd], "parity": state.parity}
            how |= (
                {"first": first} if first.slot != last.slot else {"starts_outside": 0}
            )
            choice.add_move(until["move"], last, spare=state.spare, **how)
        elif (final := state.after(2 - is_odd if count else 0)).slot != last.slot:
            if final.slot < 0:
                name = state.record["name"]
                raise Error(f"with no turns, the state {name} cannot be a number")
            if choice.until:
                choice.add_move(choice.until[1], last, first=final)
            else:
                choice.copy(final, last)


def _repeat(
    task: Looping, scope: Scope, count: int, states: list[_State], status: list[Operand]
) -> Repeat:
    record, until = task.record, task.record["until"]
    inside = [record["let"], record["checks"], record["scratch"], until, task.steps]
    values, lets = scope.needed_by(inside)
    kernels = (until["gate"], until["move"]) if until else task.until
    turn = replace(task, until=kernels, is_turn=True, lets=lets | record["let"])
    turns = []
    for number in range(3):
        for state in states:
            values[state.record["name"]] = state.after(number)
            values[state.record["next"]] = state.after(number + 1)
        turns.append(step_of(turn, values))
    name = record["turn"] if record["turn"] in set(strings_in([inside, lets])) else None
    slots = tuple(operand.slot for operand in status)
    return Repeat(count, turns, name, slots)


def add_turn(task: Looping, args: dict[str, Any], choice: Choice) -> None:
    record, tensors = task.record, task.tensors
    scope = Scope(args.copy(), task.lets, tensors.device.limits)
    run_checks(record["checks"], scope)
    tensors.add_scratch(record["scratch"], scope, choice)
    add_steps(task.steps[: record["test"]], scope, tensors, choice)
    if record["until"]:
        mask = scope.evaluate(record["until"]["mask"], "a loop's `until`")
        is_tensor = isinstance(mask, Operand) and mask.slot >= 0
        if not is_tensor or (mask.type, mask.size) != ("u32", 1):
            raise Error(
                "a loop's `until` must be a one-element u32 tensor, as a comparison "
                f"gives, but is {mask!r}"
            )
        choice.ops.append(Look((mask.slot,), choice.tape.register(None)))
    for state in record["state"]:
        if state["start"] != "overwritten":
            choice.clear(args[state["next"]])
    add_steps(task.steps[record["test"] :], scope, tensors, choice)
