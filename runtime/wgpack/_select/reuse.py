"""Choosing once for the steps of a plan that differ only in which tensors they get.

The turns of a loop and the layers of a model make the same few calls over and over. The
first is selected, and each later one copies its operations onto other slots. The copies
are of one `family`, so they share their uniforms, and their bind groups where they land
on the same buffers.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from .._bundle.reader import Bundle
from .._spec.expressions import Operand
from .._spec.limits import DeviceFacts
from .plan import Copied, Count, Launch, Op, Plan, ShaderCall, Swap, Temp, Zero


class Selecting(Protocol):
    """What candidates and their steps ask of `choose.Selector`."""

    bundle: Bundle
    device: DeviceFacts
    passed_over: Collection[str]
    as_if_whole: bool

    def add_call(
        self, name: str, args: dict[str, Any], plan: Plan, depth: int
    ) -> dict[str, Operand]: ...


class _Chosen(NamedTuple):
    """What a step added to its plan, and the slots of its arguments."""

    slots: list[int]
    temps: list[Temp]
    ops: list[Op]
    lines: list[tuple[str, ...]]  # Of each, before its callers added their own.
    swaps: list[Swap]
    left_out: list[str]


def add_repeatable(
    selector: Selecting, name: str, args: dict[str, Any], plan: Plan, depth: int
) -> None:
    """Add a step to the plan, as a copy of an earlier one if there is one like it."""
    if plan.chosen is None:
        selector.add_call(name, args, plan, depth)
        return
    slots: list[int] = []
    parts: list[Any] = [name, *args]
    given = len(plan.given)
    for value in args.values():
        if type(value) is Count:
            parts.append(value.max)
            value = value.operand
        if type(value) is not Operand:
            # By text, since 1 equals 1.0 and 0.0 equals -0.0.
            parts.append(repr(value))
        elif (slot := value.slot) < 0:
            parts.append((value.type, value.shape, slot))
        else:
            slots.append(slot)
            parts.append((value.type, value.shape, slots.index(slot), slot < given))
    if chosen := plan.chosen.get(key := tuple(parts)):
        _add_again(chosen, slots, plan)
        return
    temps, ops = len(plan.temps), len(plan.ops)
    swaps, left_out, turns = len(plan.swaps), len(plan.left_out), plan.turns
    selector.add_call(name, args, plan, depth)
    if plan.turns > turns:
        return  # A loop may refer to the status of the one around it.
    for op in plan.ops[ops:]:
        if type(op) is Launch and op.family is None:
            op.family = object()
    plan.chosen[key] = _Chosen(
        slots,
        plan.temps[temps:],
        plan.ops[ops:],
        [op.lines if type(op) is Launch else () for op in plan.ops[ops:]],
        plan.swaps[swaps:],
        plan.left_out[left_out:],
    )


def _add_again(chosen: _Chosen, slots: list[int], plan: Plan) -> None:
    moves = dict(zip(chosen.slots, slots, strict=True))

    def moved(o: Operand) -> Operand:
        slot = moves.get(o.slot, o.slot)
        return o if slot == o.slot else Operand(slot, o.type, o.itemsize, o.shape)

    def moved_call(call: ShaderCall) -> ShaderCall:
        operands = tuple([o and moved(o) for o in call.operands])
        return ShaderCall(call.key, operands, call.uniforms, call.in_place)

    for temp in chosen.temps:
        moves[temp.operand.slot] = len(plan.given) + len(plan.temps)
        plan.temps.append(Temp(moved(temp.operand), temp.cleared, temp.array))
    for op, lines in zip(chosen.ops, chosen.lines, strict=True):
        if isinstance(op, Launch):
            planner = op.planner and moved_call(op.planner)
            shader = moved_call(op.shader)
            op = Launch(shader, op.grid, op.views, op.grid_block, planner, op.family)
            op.lines = lines
        elif isinstance(op, Zero):
            op = Zero(moved(op.operand))
        else:
            op = Copied(moved(op.source), moved(op.target))
        plan.ops.append(op)
    plan.swaps += chosen.swaps
    plan.left_out += chosen.left_out
