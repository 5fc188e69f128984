"""Finding a choice for a call and for each of its steps, at every depth.

A step first tries the choices that it has had, which costs only their guards. If none
holds, selection runs for that step alone, and the tape keeps what it does.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from .._errors import BundleError, Error
from .._spec.tape import FAULTS, Tape, Trail
from .candidates import Candidates, Rules
from .choice import Choice, Invocation, Repeat, Step, key_of
from .rejections import Miss, Missed, Rejection, StepMissed
from .steps import Looping, add_loop, add_turn
from .variadic import Pairs, add_pairs

_MAX_NESTING = 32
_MAX_CHOICES = 32  # For one step.


@dataclass(frozen=True, slots=True)
class Swap:
    """A tuned choice: the manifest's key, the one in its place, and the timed call."""

    default: str
    key: str
    call: str


@dataclass(slots=True)
class Resolution:
    """The choices for one call."""

    # Those whose registers are known to be right for it.
    fresh: Collection[Choice]
    # If set, it is given each loop as it is met, and raises what a turn would.
    try_loop: Callable[[Repeat], object] | None
    # All that it rests on, with those that were given up when a step missed.
    visited: list[Choice] = field(default_factory=list)
    # By the identity of a step's list of choices.
    chosen: dict[int, Choice] = field(default_factory=dict)
    swaps: dict[int, Swap] = field(default_factory=dict)
    rejected: list[Rejection] = field(default_factory=list)


class Resolver:
    """Keeps the choices that have been made on one tape."""

    def __init__(self, rules: Rules, tape: Tape) -> None:
        self._rules, self._tape = rules, tape
        self._shared: dict[Hashable, list[Choice]] = {}
        self.made = 0

    def resolve(self, step: Step, found: Resolution, depth: int = 0) -> Choice:
        """Return a step's choice, or raise `Missed` or an `Error`."""
        if (choice := found.chosen.get(id(step.choices))) is not None:
            return choice
        if depth > _MAX_NESTING:
            raise Error(f"steps are nested more than {_MAX_NESTING} deep")
        try:
            choice = self._first_to_fit(step, found, depth)
        except Error as error:
            task = step.task
            is_named = type(task) is Invocation and type(error) is not BundleError
            name = f"{task.name}: " if is_named else ""  # type: ignore[attr-defined]
            raise type(error)(f"{name}{error}{step.origin}") from error.__cause__
        if choice.tuned:
            try:
                tuned = self.resolve(choice.tuned[0], found, depth)
                swap = Swap(str(choice.key), str(tuned.key), choice.tuned[1])
                found.swaps[id(step.choices)], choice = swap, tuned
            except (Missed, Error):  # such as scratch too large for the device
                pass
        found.chosen[id(step.choices)] = choice
        return choice

    def _first_to_fit(self, step: Step, found: Resolution, depth: int) -> Choice:
        rejections: list[Rejection] = []
        task = step.task
        trying: Step | None = step
        while trying:
            found.visited.append(choice := self._choose(trying, found))
            rejections += choice.rejections
            try:
                for op in choice.ops:
                    if type(op) is Step:
                        self.resolve(op, found, depth + (type(task) is Invocation))
                    elif type(op) is Repeat and found.try_loop:
                        found.try_loop(op)
            except Missed as missed:
                if type(task) is not Invocation:
                    raise
                rejections.append(Rejection(str(choice.key), StepMissed(missed.miss)))
                trying = choice.otherwise
                continue
            if choice.error:
                raise choice.error
            if choice.key is None:
                break
            found.rejected += rejections
            return choice
        assert type(task) is Invocation
        bundle = self._rules.recipes.bundle
        file = (
            None if bundle._is_stock(task.name) else bundle._kernel(task.name)["file"]
        )
        raise Missed(Miss(task.name, file, tuple(rejections)))

    def _choose(self, step: Step, found: Resolution) -> Choice:
        registers, choices = self._tape.registers, step.choices
        for choice in choices:
            trail = choice.trail
            if (choice in found.fresh or trail.run(registers)) and trail.holds(
                registers
            ):
                if choice is not choices[0]:
                    choices[:] = choice, *(c for c in choices if c is not choice)
                return choice
        choice = self._select(step)
        for op in choice.ops:
            if type(op) is Step:
                key = op.task, key_of(op.args)
                op.choices = self._shared.setdefault(key, op.choices)
        if choice.error:
            # No guard tells which calls have this error, so it serves only this one.
            choice.trail.guard(self._tape.register(0), 1, 0)
        else:
            choices[:] = choice, *choices[: _MAX_CHOICES - 1]
        self.made += 1
        return choice

    def _select(self, step: Step) -> Choice:
        task, tape = step.task, self._tape
        tape.trail = Trail()
        choice = Choice(
            tape, tape.trail, len(step.memory), getattr(task, "skipping", None)
        )
        try:
            if isinstance(task, Invocation):
                Candidates(self._rules, task, step.args, choice).choose()
            elif isinstance(task, Pairs):
                add_pairs(self._rules, task.name, step.args, choice)
            elif isinstance(task, Looping):
                (add_turn if task.is_turn else add_loop)(task, step.args, choice)
        except Error as error:
            choice.error = error
        except FAULTS as error:  # Only records that contradict each other cause these.
            name = getattr(task, "name", "a loop")
            choice.error = BundleError(
                f"the records of {name} are inconsistent: {error!r}"
            )
            choice.error.__cause__ = error
        return choice
