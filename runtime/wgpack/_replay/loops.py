"""Unrolling loops, a piece at a time, and skipping their turns on the GPU.

Every shader that a loop with `until` can reach takes its grid from a grid block, as one
with a count on the GPU does. Each turn has a *gate*: a dispatch that reads the mask and
writes the grid blocks of the whole turn, as they are or as zeros. It also writes the
loop's *status*, which says whether it has stopped and how many turns it ran. The steps
that work out the next mask count as part of the turn before.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

from .._errors import Error
from .._gpu.memory import ALIGNMENT
from .._ops import Dispatch, Look, Loop, Op, Size
from .._select.plan import Call, Recording, Space, Turns, phase_of
from .._spec.expressions import Operand
from .._spec.tape import are_ints
from .placement import Scratch, placement_of

# The operations in a piece. Under `until` the host looks at the status between pieces.
_PIECE, _GATED_PIECE = 8192, 256
# The operations in all the pieces that a loop keeps for its next run.
_IN_KEPT_PIECES = 16384
# A capture holds every turn.
_MAX_RECORDED_OPS = 1 << 23


def unrolled(
    ops: list[Op], scratch: Scratch, level: int = 1, status: Any = None
) -> list[Any]:
    """Put each loop's turns in its place, or an `Unrolling` if they are many.

    `status` is that of the loop with `until` that is around them, if there is one.
    """
    result: list[Any] = []
    for op in ops:
        if type(op) is Loop:
            loop = Unrolling(op, scratch, level, status)
            result += [loop] if loop.first_end < op.value.count else loop.first
        else:
            result.append(op)
    return result


def flattened(call: Call) -> Call:
    """Return a call with every turn of its loops written out."""
    plan = call.plan
    if not plan.loops:
        return call
    flat = Recording(list(plan.spaces), list(call.sizes))

    slots: dict[Hashable, int] = {}

    def take(name: Hashable, size: Size, space: Space = Space()) -> int:  # noqa: B008
        """Stand for scratch, or for a constant's block, with a slot."""
        if (key := (name, isinstance(size, int) or size)) not in slots:
            slots[key] = flat.add(size, space)
        flat.sizes[slots[key]] = max(flat.sizes[slots[key]], size)
        return slots[key]

    def add(ops: list[Any]) -> None:
        for op in ops:
            if type(op) is not Unrolling:
                if not are_ints(op.memory):
                    own = (
                        m if type(m) is int else take(m, 0, Space(array=m))
                        for m in op.memory
                    )
                    op.memory = tuple(own)
                flat.ops.append(op)
                continue
            if len(flat.ops) + op.least_length > _MAX_RECORDED_OPS:
                raise Error(
                    f"{plan.title}: its loops come to more than {_MAX_RECORDED_OPS:,} "
                    "dispatches, too many to capture or explain; call it directly"
                )
            for piece in op.pieces(list):
                add(piece)

    add(unrolled(call.ops_on(range(len(call.sizes))), take))
    whole = flat.call(plan.title, plan.names, plan.results)
    whole.plan.outputs, whole.shapes = plan.outputs, call.shapes
    return whole


class Unrolling:
    """A loop on its memory. Each piece is an even number of turns, but for the last."""

    def __init__(self, loop: Loop, scratch: Scratch, level: int, outer: Any) -> None:
        self._turns: Turns = loop.value
        self._arguments = [[loop.memory[i] for i in phase] for phase in loop.phases]
        # Turn t writes its status to number t % 2 of these.
        self.statuses = loop.memory[-2:] if self._turns.body.stops else ()
        self._scratch = scratch
        self._level, self._outer = level, outer
        # Finished pieces, with their numbers of turns, by their first turn.
        self._kept: dict[int, tuple[list[Any], int]] = {}
        self.first, self.first_end = self._piece(0)
        self.least_length = len(self.first) * (self._turns.count // self.first_end)

    def pieces(self, finish: Callable[[list[Any]], list[Any]]) -> Iterator[list[Any]]:
        """Yield what `finish` makes of each piece's operations."""
        turn, count = 0, self._turns.count
        while turn < count:
            # If the body ignores the turn's number, all pieces in the middle are equal.
            length = self._kept.get(-1, ((), 0))[1]
            is_steady = not self._turns.body.varies and 0 < turn <= count - length
            if (piece := self._kept.get(key := -1 if is_steady else turn)) is None:
                ops, end = self._piece(turn) if turn else (self.first, self.first_end)
                before = self.statuses[1] if turn and self.statuses else self._outer
                if before is not None:
                    ops = self._gated(ops, "lead", before=before)
                piece = finish(ops), end - turn
                is_light = len(self._kept) * len(ops) < _IN_KEPT_PIECES
                if is_steady or (is_light and Unrolling not in map(type, ops)):
                    self._kept[key] = piece
            yield piece[0]
            turn += piece[1]

    def _piece(self, start: int) -> tuple[list[Any], int]:
        """Return some turns' operations and their end. The first test has no gate."""
        turns, scratch, level = self._turns, self._scratch, self._level
        most = _GATED_PIECE if self.statuses else _PIECE
        ops: list[Any] = []
        gate: dict[str, Any] = {}
        turn, opened = start, 0
        while turn < turns.count and (turn % 2 or max(len(ops), turn - start) < most):
            call, given = turns[turn], self._arguments[phase_of(turn)]
            # A recording must come out the same each time that a `Scalar` changes.
            placement = placement_of(call, "unpacked", are_ints(given))
            own = placement.ops(call, given, scratch, level)
            status, known = self._outer, len(ops)
            if self.statuses:
                before = self.statuses[1 - turn % 2] if turn else self._outer
                at, status = [*map(type, own)].index(Look), self.statuses[turn % 2]
                ops += unrolled(own[:at], scratch, level + 1, before)
                if gate:
                    ops[opened:] = self._gated(ops[opened:], "turn", **gate)
                gate = {"before": before, "mask": own[at].memory[0], "status": status}
                gate["restarts"], opened, own = int(not turn), len(ops), own[at + 1 :]
            if call.plan.loops:
                own = unrolled(own, scratch, level + 1, status)
            ops += own
            if call.plan.loops and Unrolling in map(type, ops[known:]):
                most = 0  # Each holds pieces of its own.
            turn += 1
        if gate:
            ops[opened:] = self._gated(ops[opened:], "turn", **gate)
        return ops, turn

    def _gated(self, ops: list[Any], name: str, **gate: Any) -> list[Any]:
        """Put a gate before operations, and make those that have none obey it."""
        waiting = [
            op
            for op in ops
            if type(op) is Dispatch and not op.is_gated and not op.stage.is_planner
        ]
        table, offsets = b"", {}
        for op in waiting:
            if op.stage.grid_block is not None:
                offsets[id(op)] = len(table)
                _, at, size = op.stage.sources[op.stage.grid_block]
                table += op.value.data[at : at + size] + bytes(-size % ALIGNMENT)
        if not waiting and "mask" not in gate:
            return ops
        blocks = self._scratch((self._level, name), len(table))
        result = self._gate(table, len(table), blocks, **gate)
        for op in ops:
            if id(op) in offsets:
                memory, offset = (*op.memory, blocks), offsets[id(op)]
                op = Dispatch(memory, op.value, op.stage.gated, op.lines, True, offset)
            elif type(op) is Dispatch and op.stage.is_counted and not op.is_gated:
                # Its planner has just written its block, which needs a gate of its own.
                passed = self._scratch((self._level, "planned"), ALIGNMENT)
                status = gate.get("status", gate["before"])
                result += self._gate(op.memory[-1], ALIGNMENT, passed, before=status)
                op = replace(op, memory=(*op.memory[:-1], passed), is_gated=True)
            result.append(op)
        return result

    def _gate(
        self, table: Any, size: int, blocks: Any, restarts: int = 0, **given: Any
    ) -> list[Any]:
        """`table` is the grid blocks: their bytes, or memory that holds them."""
        given |= {"blocks": blocks, "table": table}
        given.setdefault("status", self._scratch((self._level, "status"), 8))
        words = {"before": 2, "status": 2, "mask": 1}
        args: dict[str, Any] = {"restarts": restarts}
        memory: list[Any] = []
        for name, item in given.items():
            shape = (words.get(name, size // 4),)
            if isinstance(item, bytes):
                args[name] = Operand(-1, "u32", 4, shape, None, item)
            elif item is not None:
                args[name] = Operand(len(memory), "u32", 4, shape)
                memory.append(item)
        ops: list[Any] = self._turns.gate(args).ops_on(memory)
        for op in ops:
            op.is_gated = True
        return ops
