"""Planning once, for every size.

A `Planner` serves the calls of one kernel whose arguments are of the same kinds, or the
turns of one loop. It runs its last plan's operations on the new numbers, and if the
guards hold, that is all. If one fails, `resolve` finds each step's choice, and the
choices are joined into a plan, unless they have been before.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._cache import Cache
from .._errors import Error, MissingVariantError
from .._ops import Loop
from .._spec.tape import Moving, Tape
from .._spec.trail import Trail, getter
from .choice import Choice, Invocation, Repeat, Step, step_of
from .plan import UPKEEP, Body, Call, Plan, Turns
from .rejections import Miss, possible_casts, word_casts, word_left_out
from .resolve import Joining, Resolver
from .rules import Account, Rules
from .values import MOVES, Signature, key_of, mapped, signature

# The operations in all the plans that one planner keeps.
_IN_KEPT_PLANS = 1 << 16
_SPARE_CHOICES = 512
_Getter = Callable[[Sequence[Any]], Sequence[Any]]


@dataclass(slots=True)
class _Kept:
    """A plan, what it rests on, and where the registers have its numbers."""

    plan: Plan
    trail: Trail
    # The part of that which no choice has.
    own: Trail
    choices: frozenset[Choice]
    sizes: _Getter
    values: _Getter
    shapes: _Getter
    # Each loop's body, by its place among the operations.
    loops: dict[int, Body]
    # The part of its trail that can change, for this value of the tape's `moved`.
    moving: Trail
    moved: int = -1


class Planner:
    """The arguments of `root` have the tape's inputs for numbers that may change."""

    _last: _Kept | None

    def __init__(self, rules: Rules, tape: Tape, root: Step) -> None:
        self._rules, self._tape, self._root = rules, tape, root
        self._start_again()

    def plan(self, numbers: Sequence[Any]) -> Call:
        """Return the call with these inputs, or raise a `Miss` or an `Error`."""
        tape, registers, kept = self._tape, self._tape.registers, self._last
        tape.set_inputs(numbers)
        if kept and kept.moved != tape.moved:
            kept.moving, kept.moved = tape.narrowed(kept.trail), tape.moved
        fresh = kept.choices if kept and kept.moving.run(registers) else ()
        if not (kept and fresh and kept.moving.holds(registers)):
            kept = self._last = self._choose(fresh)
        values: Any = kept.values(registers)
        weight = UPKEEP + len(values)
        if kept.loops:
            values = list(values)
            for place, body in kept.loops.items():
                values[place] = Turns(kept.plan.title, body, *values[place])
                weight += values[place].weight
        sizes, shapes = kept.sizes(registers), kept.shapes(registers)
        return Call(kept.plan, sizes, values, shapes, weight)

    def _start_again(self) -> None:
        self._last = None
        self._made = self._most_made = -1  # Should Ctrl-C stop this, it is repeated.
        self._kept: dict[tuple[Choice, ...], _Kept] = {}
        self._shared: dict[Hashable, list[Choice]] = {}
        self._bodies: dict[Hashable, Planner] = {}
        self._root.choices = []
        self._tape.clear()
        self._most_made = _SPARE_CHOICES

    def _choose(self, fresh: Collection[Choice]) -> _Kept:
        # A number that selection must know, such as an axis, gives choices without end.
        if self._made >= self._most_made:
            self._start_again()
        found = Resolver(self._rules, self._tape, self._shared, fresh, self._try_loop)
        try:
            found.resolve(self._root)
        finally:
            self._made += found.made
            self._most_made = max(self._most_made, 16 * len(found.visited))
        if (kept := self._kept.get(key := tuple(found.visited))) is None:
            kept = self._join(found)
            if len(self._kept) * (len(kept.plan.ops) + 16) > _IN_KEPT_PLANS:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = kept
        else:
            kept.own.run(self._tape.registers)
        return kept

    def _join(self, found: Resolver) -> _Kept:
        self._tape.trail = own = Trail()
        joined, loops = Joining(found, self._root), {}
        for place, op in enumerate(joined.plan.ops):
            if type(op) is Loop:
                loops[place], op.value = self._body(*op.value)
        trail, choices = Trail(), frozenset(found.visited)
        for part in (*(choice.trail for choice in found.visited), own):
            trail.absorb(part)
        sizes, shapes = getter(joined.sizes), getter(joined.shapes)
        values = getter([op.value for op in joined.plan.ops])
        return _Kept(
            joined.plan, trail, own, choices, sizes, values, shapes, loops, trail
        )

    def _try_loop(self, repeat: Repeat) -> None:
        body, register = self._body(repeat, ())
        Turns("", body, *self._tape.registers[register])

    def _body(self, repeat: Repeat, lines: tuple[str, ...]) -> tuple[Body, int]:
        """Return a loop's body, and the register of its count and its turns' inputs."""
        plans, inputs = list[Callable[[Sequence[Any]], Call]](), []
        rules = replace(self._rules, in_turn=True) if repeat.number else self._rules
        for step in repeat.turns:
            # Each number that moves here is an input of the turn's own tape.
            tape, outer = Tape(), dict[int, int]()
            args = mapped(step.args, functools.partial(_carried, tape, outer))
            args |= {repeat.number: tape.input(0)} if repeat.number else {}
            kinds: Any = tuple(type(self._tape.registers[base]) for base in outer)
            if (key := (step.task, key_of(args), lines, kinds)) not in self._bodies:
                turn = Step(step.task, args, step.memory, lines)
                self._bodies[key] = Planner(rules, tape, turn)
            plans.append(self._bodies[key].plan)
            inputs.append(tuple(Moving(self._tape, base) for base in outer))
        until = repeat.turns[0].task.until
        gate = until and functools.partial(Selector(self._rules).plan, until[0])
        body = Body(plans, bool(repeat.number), bool(repeat.status), gate)
        return body, self._tape.register((repeat.count, tuple(inputs)))


def _carried(tape: Tape, inputs: dict[int, int], value: Any) -> Any:
    if type(value) is not Moving:
        return value
    if value.base not in inputs:
        inputs[value.base] = tape.input(None).base
    return Moving(tape, inputs[value.base], value.scale)


class Selector:
    """Plans calls of a bundle's kernels on a device. It is not thread-safe.

    Plans that are kept know nothing of reasons. So a call that is refused, or is to be
    explained, is planned once more from its plain numbers, with an account.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules, self._planners = rules, Cache[Hashable, Planner](256)

    def plan(self, name: str, args: dict[str, Any]) -> Call:
        """Plan a call whose operands' slots are 0, 1, 2 and so on."""
        signatures = ((name, *args), ()), *map(signature, args.values())
        return self.plan_signed(name, signatures, lambda: args)

    def plan_signed(
        self, name: str, signatures: Iterable[Signature], args: Callable[[], Any]
    ) -> Call:
        """As `plan`, but only a new kind of call, or a refused one, asks for `args`."""
        kinds: list[Any] = []
        numbers: list[Any] = []
        for kind, own in signatures:
            kinds += kind, len(own)
            numbers += own
        planner = known = self._planners.get(key := tuple(kinds))
        if planner is None:
            tape = Tape()
            moving = mapped(args(), lambda v: tape.input(v) if type(v) in MOVES else v)
            planner = Planner(self._rules, tape, step_of(Invocation(name), moving))
        try:
            call = planner.plan(numbers)
            if known is None:
                self._planners.put(key, planner)
            return call
        except (Miss, Error):
            pass
        # It succeeds where some turn of a loop misses, and a later program fits.
        return self.explain(name, args())[0]

    def explain(self, name: str, args: dict[str, Any]) -> tuple[Call, Account]:
        """Return a call with its views, and the account of its choices."""
        outcome, account = self._attempt(name, args)
        if isinstance(outcome, Miss) and "left out" in outcome.causes():
            # Only the whole bundle can tell which keys the call needs, and all of them.
            outcome, account = self._attempt(name, args, as_if_whole=True)
            if isinstance(outcome, Call):
                keys = list(dict.fromkeys(account.left_out))
                raise MissingVariantError(word_left_out(name, keys))
        if isinstance(outcome, Miss):
            casts = self._casts(name, args) if outcome.lacks_a_stock_type() else {}
            error = MissingVariantError(f"{outcome}{word_casts(casts)}")
            error._miss = outcome
            raise error
        return outcome, account

    def _casts(self, name: str, args: dict[str, Any]) -> dict[str, str]:
        """Return a type for each of some arguments, with which the call would run."""
        has_f16 = "shader-f16" in self._rules.device.features
        for cast in possible_casts(self._rules.bundle._kernel(name), args, has_f16):
            with contextlib.suppress(Error):
                if isinstance(self._attempt(name, args | cast)[0], Call):
                    return {name: operand.type for name, operand in cast.items()}
        return {}

    def _attempt(
        self, name: str, args: dict[str, Any], as_if_whole: bool = False
    ) -> tuple[Call | Miss, Account]:
        account, step = Account([], [], [], []), step_of(Invocation(name), args)
        rules = replace(self._rules, account=account, as_if_whole=as_if_whole)
        try:
            return Planner(rules, Tape(), step).plan(()), account
        except Miss as miss:
            return miss, account
