"""Planning once, for every size.

A `Planner` serves the calls of one kernel whose arguments are of the same kinds, or the
turns of one loop. It runs its last plan's operations on the new numbers, and if the
guards hold, that is all. If one fails, `resolve` finds each step's choice, and the
choices are joined into a plan, unless they have been before.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._lru import Lru
from .._ops import Loop
from .._spec.expressions import Operand
from .._spec.tape import Moving, Tape, Trail, getter
from .choice import Choice, Invocation, Repeat, Step, key_of, mapped, step_of
from .join import Joining
from .plan import Call, Plan
from .resolve import Resolver
from .rules import Rules
from .turns import Body, Turns

# The operations in all the plans that one planner keeps.
_IN_KEPT_PLANS = 1 << 16
_SPARE_CHOICES = 512
_Getter = Callable[[Sequence[Any]], tuple[Any, ...]]


class _Kept(NamedTuple):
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


class Planner:
    """The arguments of `root` have the tape's inputs for numbers that may change."""

    _last: _Kept | None

    def __init__(self, rules: Rules, tape: Tape, root: Step) -> None:
        self._rules, self._tape, self._root = rules, tape, root
        self._start_again()

    def plan(self, numbers: Sequence[Any]) -> Call:
        """Return the call with these inputs, or raise a `Miss` or an `Error`."""
        registers, kept = self._tape.registers, self._last
        self._tape.set_inputs(numbers)
        fresh = kept.choices if kept and kept.trail.run(registers) else ()
        if not (kept and fresh and kept.trail.holds(registers)):
            kept = self._last = self._choose(fresh)
        values: Any = kept.values(registers)
        if kept.loops:
            values = list(values)
            for place, body in kept.loops.items():
                values[place] = Turns(kept.plan.title, body, *values[place])
        return Call(kept.plan, kept.sizes(registers), values, kept.shapes(registers))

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
        return _Kept(joined.plan, trail, own, choices, sizes, values, shapes, loops)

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
        gate = until and functools.partial(Planners(self._rules).plan, until[0])
        body = Body(plans, bool(repeat.number), bool(repeat.status), gate)
        return body, self._tape.register((repeat.count, tuple(inputs)))


def _carried(tape: Tape, inputs: dict[int, int], value: Any) -> Any:
    if type(value) is not Moving:
        return value
    if value.base not in inputs:
        inputs[value.base] = tape.input(None).base
    return Moving(tape, inputs[value.base], value.scale)


class Planners:
    """A planner for each kernel and kinds of arguments."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._known: Lru[Hashable, Planner] = Lru(256)

    def plan(self, name: str, args: dict[str, Any]) -> Call:
        """Plan a call whose operands' slots are 0, 1, 2 and so on."""
        kinds: list[Any] = [name, *args]
        numbers: list[Any] = []
        for value in args.values():
            _split(value, kinds, numbers)
        if planner := self._known.get(key := tuple(kinds)):
            return planner.plan(numbers)
        tape = Tape()
        moving = mapped(args, lambda v: tape.input(v) if type(v) in _MOVES else v)
        planner = Planner(self._rules, tape, step_of(Invocation(name), moving))
        call = planner.plan(numbers)
        self._known.put(key, planner)
        return call


_MOVES = frozenset([int, float, bytes])


def _split(value: Any, kinds: list[Any], numbers: list[Any]) -> None:
    """Part an argument into what a planner takes for granted, and its inputs."""
    kind = type(value)
    if kind is Operand:
        kinds += value.type, len(value.shape)
        numbers += value.shape
        if value.data is not None:
            kinds.append(Operand)
            numbers.append(value.data)
    elif kind in _MOVES:
        kinds.append(kind)
        numbers.append(value)
    elif kind in (tuple, dict):
        kinds.append((len(value),) if kind is tuple else (dict, *value))
        for item in value if kind is tuple else value.values():
            _split(item, kinds, numbers)
    else:
        kinds.append((kind, value) if value is None or kind in (str, bool) else kind)
