"""Joining the choices of a call and of its steps into one flat plan."""

import struct
from dataclasses import replace

from .._ops import Dispatch, Launch, Loop
from .._spec.expressions import Operand
from .._spec.tape import Moving
from .choice import Repeat, Step
from .plan import Plan, Space, share_planners
from .resolve import Resolver


class Joining:
    """A plan, and the registers of its sizes and of its outputs' shapes.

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
            rules.account.swaps.extend(
                filter(None, [found.swaps.get(id(step.choices))])
            )
            rules.account.left_out.extend([choice.key] * choice.is_left_out)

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
