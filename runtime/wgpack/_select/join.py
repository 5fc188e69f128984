"""Joining the choices of a call and of its steps into one flat plan."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from .._ops import Dispatch, Launch, Loop
from .._spec.expressions import Operand
from .._spec.tape import Moving, Tape
from .candidates import Rules
from .choice import Repeat, Step
from .plan import Plan, Space, share_planners
from .rejections import Rejection
from .resolve import Resolution, Swap


@dataclass
class Context:
    """What the planners of a bundle's kernels share, and the account that they keep."""

    rules: Rules
    # Given a constant's checksum and size, it returns its block.
    array: Callable[[str, int], Any] = lambda *constant: constant
    # Given a shader's key and the lines that call it, it returns its number in the log.
    enroll: Callable[[str, tuple[str, ...]], int] = lambda key, lines: 0
    # These are kept only under rules that explain.
    rejected: list[Rejection] = field(default_factory=list)
    swaps: list[Swap] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


class Joining:
    """A plan, the registers of its sizes and its outputs' shapes, and its loops.

    Each loop's value is left for the planner, which has a planner for its turns.
    """

    def __init__(
        self,
        context: Context,
        tape: Tape,
        found: Resolution,
        root: Step,
        lines: tuple[str, ...],
    ) -> None:
        self._context, self._tape, self._found = context, tape, found
        self._root, given = root, given_by(root.args)
        outputs = (choice := found.chosen[id(root.choices)]).outputs
        names, title = [name for name, _ in given], getattr(root.task, "name", "")
        self.plan = plan = Plan(title, names, [None] * len(given), [])
        self.sizes = [tape.register(operand.nbytes) for _, operand in given]
        self.shapes = [tape.register(output.shape) for output in outputs.values()]
        self._add(root, list(root.memory), lines)
        plan.ops = share_planners(plan.ops, lambda register: register, {})
        plan.outputs = [(name, o.slot, o.type) for name, o in outputs.items()]
        plan.results = [slot for _, slot, _ in plan.outputs if slot >= len(given)]
        plan.structs = choice.structs

    def _add(self, step: Step, slots: list[int], lines: tuple[str, ...]) -> None:
        """Add a step's choice, whose arguments are `slots`."""
        context, plan = self._context, self.plan
        choice = self._found.chosen[id(step.choices)]
        for space, size in choice.spaces:
            slots.append(len(self.sizes))
            self.sizes.append(size)
            array = space.array and context.array(space.array[0], int(space.array[1]))
            plan.spaces.append(Space(space.cleared, step is not self._root, array))
        for op in choice.ops:
            if isinstance(op, Repeat):
                plan.ops.append(self._loop(op, slots, lines))
                continue
            memory = [slots[slot] for slot in op.memory]
            if isinstance(op, Step):
                self._add(op, memory, lines + op.lines)
                continue
            plan.ops.append(op := op.on(tuple(memory), op.value))
            if type(op) is Dispatch:
                op.lines = lines
                self._sign(op)
        if context.rules.explains:
            context.swaps += filter(None, [self._found.swaps.get(id(step.choices))])
            context.left_out += [str(choice.key)] * choice.is_left_out

    def _sign(self, op: Dispatch) -> None:
        """Put a dispatch's number in the log at the start of its last block."""
        if len(sources := op.stage.sources) > 1 and sources[-2].kind == "log":
            mark = sources[-1].at, self._context.enroll(op.key, op.lines)
            launch = Moving(self._tape, op.value)
            op.value = self._tape.apply(_signed, launch, mark).base

    def _loop(self, repeat: Repeat, slots: list[int], lines: tuple[str, ...]) -> Loop:
        own = list(dict.fromkeys(s for turn in repeat.turns for s in turn.memory))
        phases = [[own.index(slot) for slot in turn.memory] for turn in repeat.turns]
        memory = tuple(slots[slot] for slot in (*own, *repeat.status))
        # What its turns write is not known yet, so it may write all that a step may.
        fixed = self._read_only()
        writes = [i for i, slot in enumerate(memory) if slot not in fixed]
        return Loop(memory, (repeat, lines), phases, writes)

    def _read_only(self) -> set[int]:
        if not (name := self.plan.title):
            return set()
        kernel = self._context.rules.recipes.bundle._kernel(name)
        writable = [e["name"] for e in kernel["inputs"] if e["access"] != "read"]
        writable += [entry["name"] for entry in kernel["outputs"]]
        return {i for i, name in enumerate(self.plan.names) if name not in writable}


def given_by(args: dict[str, Any]) -> list[tuple[str, Operand]]:
    """Return the first name and the operand of each slot among some arguments."""
    given: dict[int, tuple[str, Operand]] = {}
    for name, value in args.items():
        for operand in _operands_in(value):
            given.setdefault(operand.slot, (name, operand))
    return [given[slot] for slot in sorted(given) if slot >= 0]


def _operands_in(value: Any) -> list[Operand]:
    if type(value) is tuple:
        return [operand for item in value for operand in _operands_in(item)]
    operand = getattr(value, "operand", value)  # A count has one.
    return [operand] if type(operand) is Operand else []


def _signed(launch: Launch, mark: tuple[int, int]) -> Launch:
    data = bytearray(launch.data)
    struct.pack_into("<I", data, *mark)
    return replace(launch, data=bytes(data), page=None)
