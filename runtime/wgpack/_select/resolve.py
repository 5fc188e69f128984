"""Finding a choice for a call and for each of its steps, at every depth.

A step first tries the choices that it has had, which costs only their guards. If none
holds, selection runs for that step alone, and the tape keeps what it does.
"""

import contextlib
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from .._errors import BundleError, Error
from .._spec.tape import FAULTS, Tape, Trail
from .candidates import Candidates
from .choice import Choice, Invocation, Repeat, Step, key_of
from .rejections import Miss, Rejection, step_missed
from .rules import Rules, Swap
from .steps import add_loop, add_turn
from .variadic import THIRD, add_pairs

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
            except Miss as miss:
                if not is_kernel:
                    raise
                rejections.append(Rejection(choice.key, step_missed(miss)))
                continue
            if choice.error:
                raise choice.error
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
                add_pairs(self.rules, task, args, choice)
            else:
                Candidates(self.rules, task, args, choice).choose()
        except Error as error:
            choice.error = error
        except FAULTS as error:  # Only records that contradict each other cause these.
            text = f"the records of {task.name or 'a loop'} are inconsistent: {error!r}"
            choice.error = BundleError(text)
            choice.error.__cause__ = error
        return choice
