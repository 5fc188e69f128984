"""Finding a choice for a call and for each of its steps, and joining them.

A step first tries the choices that it has had, which costs only their guards. If none
holds, selection runs for that step alone, and the tape keeps what it does.
"""

import contextlib
import struct
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace

from .._errors import BundleError, Error
from .._ops import Dispatch, Launch, Loop
from .._spec.expressions import Operand
from .._spec.tape import Moving, Tape
from .._spec.trail import FAULTS, Trail
from .candidates import THIRD, Candidates, add_joins
from .choice import Choice, Invocation, Repeat, Step
from .plan import Plan, Space, share_planners
from .rejections import Misfit, Miss, Rejection
from .rules import Rules, Swap
from .steps import add_loop, add_turn
from .values import key_of

_MAX_NESTING = 32
_MAX_CHOICES = 32  # For one step.


@dataclass(slots=True)
class Resolver:
    """Finds the choices for one call."""

    rules: Rules
    tape: Tape
    # The lists of choices that equal steps share, from call to call.
    shared: dict[Hashable, list[Choice]]
    # The choices whose registers are known to be right for this call.
    fresh: Collection[Choice]
    # With an account, each loop is tried as it is met, to raise what a turn would.
    try_loop: Callable[[Repeat], object]
    # All that the call rests on, with those that were given up when a step missed.
    visited: list[Choice] = field(default_factory=list)
    # By the identity of a step's list of choices.
    chosen: dict[int, Choice] = field(default_factory=dict)
    swaps: dict[int, Swap] = field(default_factory=dict)
    made: int = 0

    def resolve(self, step: Step, depth: int = 0) -> Choice:
        """Return a step's choice, or raise a `Miss` or an `Error`."""
        if (choice := self.chosen.get(id(step.choices))) is not None:
            return choice
        if depth > _MAX_NESTING:
            raise Error(f"steps are nested more than {_MAX_NESTING} deep")
        is_kernel = type(step.task) is Invocation and THIRD not in step.args
        try:
            choice = self._first_to_fit(step, depth, is_kernel)
        except Error as error:
            is_named = is_kernel and type(error) is not BundleError
            text = f"{step.task.name}: " * is_named + f"{error}{step.origin}"
            raise type(error)(text) from error.__cause__
        if choice.tuned:
            with contextlib.suppress(Miss, Error):  # such as too large a scratch
                tuned = self.resolve(choice.tuned[0], depth)
                swap = Swap(choice.key, tuned.key, choice.tuned[1])
                self.swaps[id(step.choices)], choice = swap, tuned
        self.chosen[id(step.choices)] = choice
        return choice

    def _first_to_fit(self, step: Step, depth: int, is_kernel: bool) -> Choice:
        name, account = step.task.name, self.rules.account
        rejections: list[Rejection] = []
        trying: Step | None = step
        while trying:
            self.visited.append(choice := self._choose(trying))
            rejections += choice.rejections
            trying = choice.otherwise
            try:
                for op in choice.ops:
                    if type(op) is Step:
                        self.resolve(op, depth + is_kernel)
                    elif type(op) is Repeat and account:
                        self.try_loop(op)
                if choice.error:
                    raise choice.error
            except (Miss, Error) as miss:
                # A variadic call goes on to pairs, and has their errors.
                if not (type(miss) is Miss if is_kernel else trying):
                    raise
                text = "its step " + str(miss).replace("\n", "\n    ")
                rejections.append(
                    Rejection(choice.key or name, Misfit(text, step=miss))
                )
                continue
            if choice.key or not is_kernel:
                if account:
                    account.rejected.extend(rejections)
                return choice
        bundle = self.rules.bundle
        file = None if bundle._is_stock(name) else bundle._kernel(name)["file"]
        raise Miss(name, file, rejections)

    def _choose(self, step: Step) -> Choice:
        registers, choices = self.tape.registers, step.choices
        for choice in choices:
            has_run = choice in self.fresh or choice.trail.run(registers)
            if has_run and choice.trail.holds(registers):
                if choice is not choices[0]:
                    choices[:] = choice, *(c for c in choices if c is not choice)
                return choice
        self.made += 1
        choice = self._select(step)
        for op in choice.ops:
            if type(op) is Step:
                key = op.task, key_of(op.args)
                op.choices = self.shared.setdefault(key, op.choices)
        if choice.error:
            # No guard tells which calls have this error, so it serves only this one.
            choice.trail.guard(self.tape.register(0), 1, 0)
        else:
            choices[:] = choice, *choices[: _MAX_CHOICES - 1]
        return choice

    def _select(self, step: Step) -> Choice:
        task, args, self.tape.trail = step.task, step.args, Trail()
        choice = Choice(self.tape, self.tape.trail, len(step.memory), task.until)
        try:
            if not isinstance(task, Invocation):
                (add_turn if task.is_turn else add_loop)(task, args, choice)
            elif THIRD in args:
                add_joins(self.rules, task, args, choice)
            else:
                Candidates(self.rules, task, args, choice).choose()
        except Error as error:
            choice.error = error
        except FAULTS as error:  # Only records that contradict each other cause these.
            text = f"the records of {task.name or 'a loop'} are inconsistent: {error!r}"
            choice.error = BundleError(text)
            choice.error.__cause__ = error
        return choice


class Joining:
    """The choices that were found as one plan, and the registers of its numbers.

    Each loop's value is left for the planner, which has a planner for its turns.
    """

    def __init__(self, found: Resolver, root: Step) -> None:
        self._found, self._root, tape = found, root, found.tape
        names, self.sizes = [""] * len(root.memory), [0] * len(root.memory)
        for name, value in root.args.items():
            if type(value) is Operand and value.slot >= 0:
                names[value.slot] = name
                self.sizes[value.slot] = tape.register(value.nbytes)
        self.plan = plan = Plan(root.task.name, names, [None] * len(names), [])
        self._add(root, list(range(len(names))), root.lines)
        plan.ops = share_planners(plan.ops, lambda register: register, {})
        choice = found.chosen[id(root.choices)]
        self.shapes = [tape.register(o.shape) for o in choice.outputs.values()]
        plan.outputs = [(name, o.slot, o.type) for name, o in choice.outputs.items()]
        plan.results = [slot for _, slot, _ in plan.outputs if slot >= len(names)]

    def _add(self, step: Step, slots: list[int], lines: tuple[str, ...]) -> None:
        """Add a step's choice, whose arguments are `slots`."""
        found, rules, plan = self._found, self._found.rules, self.plan
        choice = found.chosen[id(step.choices)]
        for space, size in choice.spaces:
            slots.append(len(self.sizes))
            self.sizes.append(size)
            array = space.array and rules.array(space.array[0], int(space.array[1]))
            plan.spaces.append(Space(space.cleared, step is not self._root, array))
        for op in choice.ops:
            if isinstance(op, Repeat):
                plan.ops.append(self._loop(op, slots, lines))
            elif isinstance(op, Step):
                self._add(op, [slots[slot] for slot in op.memory], lines + op.lines)
            else:
                plan.ops.append(op.on(tuple([slots[i] for i in op.memory]), op.value))
                if type(added := plan.ops[-1]) is Dispatch:
                    self._sign(added, lines)
        if rules.account:
            if swap := found.swaps.get(id(step.choices)):
                rules.account.swaps.append(swap)
            rules.account.left_out.extend([choice.key] * choice.is_left_out)
            rules.account.stored.extend(choice.stored)

    def _sign(self, op: Dispatch, lines: tuple[str, ...]) -> None:
        """Give a dispatch its lines, and start a log's block with their number."""
        op.lines, tape = lines, self._found.tape
        if len(sources := op.stage.sources) > 1 and sources[-2].kind == "log":
            mark = sources[-1].at, self._found.rules.enroll(op.key, lines)
            op.value = tape.apply(_signed, Moving(tape, op.value), mark).base

    def _loop(self, repeat: Repeat, slots: list[int], lines: tuple[str, ...]) -> Loop:
        own = list(dict.fromkeys(s for turn in repeat.turns for s in turn.memory))
        phases = [[own.index(slot) for slot in turn.memory] for turn in repeat.turns]
        memory = tuple(slots[slot] for slot in (*own, *repeat.status))
        # What its turns write is not known yet, so it may write all that a step may.
        fixed: set[int] = set()
        if self.plan.title:
            kernel = self._found.rules.bundle._kernel(self.plan.title)
            writable = [e["name"] for e in kernel["inputs"] if e["access"] != "read"]
            writable += [entry["name"] for entry in kernel["outputs"]]
            fixed = {i for i, n in enumerate(self.plan.names) if n not in writable}
        writes = [i for i, slot in enumerate(memory) if slot not in fixed]
        return Loop(memory, (repeat, lines), phases, writes)


def _signed(launch: Launch, mark: tuple[int, int]) -> Launch:
    data = bytearray(launch.data)
    struct.pack_into("<I", data, *mark)
    return replace(launch, data=bytes(data), page=None)
