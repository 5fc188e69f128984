"""Skipping the turns of a loop with `until`, on the GPU.

Every shader that such a loop can reach takes its grid from a grid block, as one with a
count on the GPU does. Each turn starts with a *gate*: a dispatch that reads the mask
and writes the grid blocks of the whole turn, as they are or as zeros. It also writes
the loop's *status*, which says whether it has stopped and how many turns it ran. The
steps that work out the next mask count as part of the turn before.

A clear or a copy cannot be skipped. Those of a turn's own scratch do no harm, and each
other one becomes a dispatch. A last dispatch for each state reads the status, and moves
the state if it stopped in the wrong buffer.
"""

from dataclasses import replace
from typing import Any

from .._errors import Error
from .._spec.expressions import Operand
from .._spec.fold import ceil_div, round_up
from .._spec.records import Until, grid_block_of
from .._spec.textures import FORMATS
from .plan import Gate, Launch, Op, Plan, Zero
from .reuse import Selecting, add_repeatable

# No device needs a coarser alignment for a uniform block.
_ALIGNMENT = 256


class Gates:
    """The gates of one loop in one call."""

    def __init__(
        self, selector: Selecting, until: Until, plan: Plan, depth: int
    ) -> None:
        self._selector, self._until = selector, until
        self._plan, self._depth = plan, depth + 1
        self._tables: dict[bytes, Operand] = {}
        # The open turn's first operation, and the arguments of its gate.
        self._start = 0
        self._args: dict[str, Any] = {}

    def open_turn(self, mask: Any) -> None:
        if not isinstance(mask, Operand) or (mask.type, mask.size) != ("u32", 1):
            raise Error(
                "a loop's `until` must be a one-element u32 tensor, as a comparison "
                f"gives, but is {mask!r}"
            )
        plan, is_first = self._plan, not self._args
        if not is_first:
            self.close_turn()
        # A first turn follows the status of the loop around it, if there is one.
        self._args = {"before": plan.status, "mask": mask, "restarts": int(is_first)}
        self._start, plan.status = len(plan.ops), self._words(2)

    def close_turn(self) -> None:
        """Put a gate before the open turn, and make all its operations obey it."""
        plan = self._plan
        ops = self._take(self._start)
        ops = [each for op in ops for each in self._as_dispatches(op)]
        table, offsets = bytearray(), {}
        for i, op in enumerate(ops):
            if op.gate is None and not op.never_skipped and op.planner is None:
                if op.grid_block is None:
                    raise ValueError(f"{op.shader.key} has no grid block to skip it by")
                offsets[i] = len(table)
                table += op.grid_block
                table += bytes(-len(table) % _ALIGNMENT)
        blocks = self._add_gate(self._table(bytes(table)), self._args, plan.status)
        for i, op in enumerate(ops):
            if i in offsets:
                op = replace(op, grid_block=None, gate=Gate(blocks, offsets[i]))
            elif op.planner:
                op = replace(op, planner=None, gate=self._add_planner(op))
            plan.ops.append(op)

    def keep(
        self,
        status: Operand | None,
        first: Operand,
        spare: Operand,
        parity: int,
        last: Operand,
    ) -> None:
        """Move a state to `last` from wherever the loop left it."""
        args = {"status": status, "spare": _as_words(spare), "parity": parity}
        if first.slot == last.slot:
            self._move(last, **args, starts_outside=0)
        else:
            self._move(last, **args, first=_as_words(first))

    def _as_dispatches(self, op: Op) -> list[Launch]:
        if isinstance(op, Launch):
            return [op]
        start = len(self._plan.ops)
        if isinstance(op, Zero):
            self._move(op.operand)
        else:
            self._move(op.target, first=_as_words(op.source))
        return self._take(start)

    def _add_planner(self, op: Launch) -> Gate:
        """Add a planner, and a gate for the block that it makes in mid-turn."""
        layout = grid_block_of(self._selector.bundle._variant(op.shader.key))
        assert layout and op.planner
        block = self._words(round_up(layout["size"], _ALIGNMENT) // 4)
        planner = replace(op.planner, operands=(*op.planner.operands, block))
        family = op.family and (op.family, "planner")
        self._plan.ops.append(
            Launch(planner, (1, 1, 1), {}, None, None, family, never_skipped=True)
        )
        blocks = self._add_gate(block, {"before": self._plan.status}, None)
        return Gate(blocks, 0)

    def _add_gate(
        self, table: Operand, args: dict[str, Any], status: Operand | None
    ) -> Operand:
        plan, blocks = self._plan, self._words(table.size)
        start = len(plan.ops)
        args = args | {"table": table, "blocks": blocks, "status": status}
        add_repeatable(self._selector, self._until["gate"], args, plan, self._depth)
        plan.ops += [replace(op, never_skipped=True) for op in self._take(start)]
        return blocks

    def _move(self, target: Operand, **args: Any) -> None:
        out = _as_words(target)
        args |= {"words": out.size, "out": out}
        move = self._until["move"]
        add_repeatable(self._selector, move, args, self._plan, self._depth)

    def _table(self, data: bytes) -> Operand:
        plan = self._plan
        if plan.chosen is None or data not in self._tables:
            plan.constants.append(data)
            slot = -len(plan.constants)
            self._tables[data] = Operand(slot, "u32", 4, (len(data) // 4,))
        return self._tables[data]

    def _words(self, count: int) -> Operand:
        return self._plan.allocate("u32", 4, (count,), "overwritten")

    def _take(self, start: int) -> list[Any]:
        """Remove and return the plan's operations from this one on."""
        ops = self._plan.ops[start:]
        del self._plan.ops[start:]
        return ops


def _as_words(operand: Operand) -> Operand:
    if operand.type in FORMATS:
        raise Error(
            f"a loop with `until` cannot clear {operand}, nor have it as state, since "
            "the GPU cannot skip a texture's clear or copy"
        )
    return Operand(operand.slot, "u32", 4, (ceil_div(operand.nbytes, 4),))
