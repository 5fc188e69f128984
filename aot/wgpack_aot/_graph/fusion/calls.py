"""From a finished group to the call that takes its place."""

from collections.abc import Callable, Hashable
from typing import Any

from ..._read.model import KernelDecl
from ..._read.project import Catalog
from ..._read.toml import node_of
from ..model import Call, Operation, Reshape, Value
from . import kernels, long_rows
from .circuit import Circuit, Leaf, Term, leaf_name, may_fault, passes_on, result_name
from .formulas import short_name
from .groups import Group, Member, NumberOperand, Place
from .hosts import Hosts


class Parts:
    """A group taken apart: its circuit, and the arguments that go with its leaves.

    `calls` are all that the shader does, in order. `stored` are the results that go to
    memory. A place of `carried` that is whole becomes what a hook is given.
    """

    def __init__(
        self,
        group: Group,
        calls: list[Call],
        results: list[Member],
        stored: list[Member],
        carried: Value | None = None,
    ) -> None:
        self.args: dict[str, Any] = {}
        self.reshapes: list[Operation] = []
        self.lines = tuple(dict.fromkeys(line for call in calls for line in call.lines))
        self._leaves: list[Leaf] = []
        numbers: dict[Hashable, int] = {}

        def key(member: Member, index: int) -> Hashable:
            operand = member.operands[index]
            if isinstance(operand, NumberOperand):
                return member.position, index
            return operand.key(group.layout) if isinstance(operand, Place) else operand

        for member in group.members:
            for index, operand in enumerate(member.operands):
                if not isinstance(operand, Value) and key(member, index) not in numbers:
                    numbers[key(member, index)] = len(self._leaves)
                    self._leaves.append(self._leaf(operand, group, carried))
        terms, in_memory = [], _in_memory(group, stored)
        for member in group.members:
            operands = tuple(
                numbers[key(member, i)] for i in range(len(member.operands))
            )
            numbers[member.value] = len(numbers)
            name = short_name(member.call.kernel)
            operation, line = member.operation, 0
            if member.storing and member.value in in_memory:
                operation = member.storing
            if may_fault(operation) and len(own := member.call.lines) == 1:
                line = len(self.lines) - self.lines.index(own[0])
            terms.append(Term(name, operation, operands, member.value.type, line))
        made = tuple(numbers[member.value] for member in results)
        self.circuit = Circuit(tuple(self._leaves), tuple(terms), made)

    def _leaf(
        self, operand: Place | NumberOperand, group: Group, carried: Value | None
    ) -> Leaf:
        index = len(self._leaves)
        if isinstance(operand, NumberOperand):
            self.args[leaf_name(index)] = operand.value
            return Leaf("number", operand.type)
        value, kind = operand.value, operand.kind(group.layout)
        if value is carried and kind == "whole":
            return Leaf("carried", value.type)
        self.args[leaf_name(index)] = value
        if kind != "spread":
            return Leaf(kind, value.type)
        shaped = Value(value.type, value.itemsize, operand.shape)
        self.reshapes.append(Reshape(value, shaped, self.lines))
        self.args |= {
            leaf_name(index): shaped,
            kernels.frame_name(index): operand.frame,
        }
        return Leaf(kind, value.type, *_rank_and_step(operand))


def _rank_and_step(place: Place) -> tuple[int, int]:
    shape, frame = place.shape, place.frame
    if not isinstance(shape, tuple):
        return kernels.MAX_RANK, 1
    if not isinstance(frame, tuple):
        return min(len(shape) + 1, kernels.MAX_RANK), int(shape[-1] != 1)
    # Along each axis the leaf moves, stays, or (for None) does as a call decides.
    padded = (1,) * (len(frame) - len(shape)) + shape
    pairs = [pair for pair in zip(padded, frame, strict=True) if pair[1] != 1]
    moves = [
        True if own == size else False if own == 1 else None for own, size in pairs
    ]
    before = [None, *moves]
    rank = sum(m is None or m != b for m, b in zip(moves, before, strict=False))
    return min(rank, kernels.MAX_RANK), int(moves[-1] is not False)


def _in_memory(group: Group, stored: list[Member]) -> set[Value]:
    """Return the stored values, and those that they only repeat, as an expand does."""
    values = {member.value for member in stored}
    for member in reversed(group.members):
        if member.value in values and passes_on(member.operation):
            sources = (o for o in member.operands if isinstance(o, Value))
            values.update(o for o in sources if o.type == member.value.type)
    return values


def _calls(group: Group) -> list[Call]:
    return [member.call for member in group.members]


class Maker:
    """Makes fused calls, and each one's kernel the first time that it is needed.

    `fuse` fuses nodes, but not by rows. It makes the fallback for long rows.
    """

    def __init__(
        self,
        traced: KernelDecl,
        catalog: Catalog,
        fuse: Callable[[list[Operation], list[Value]], list[Operation]],
    ) -> None:
        assert traced.root is not None
        self._place, self._catalog, self._fuse = traced.root, catalog, fuse
        self._hosts = Hosts(catalog)

    def alone(self, group: Group, results: list[Member]) -> list[Operation]:
        """Return a group as a shader of its own."""
        parts = Parts(group, _calls(group), results, results)
        circuit, args = parts.circuit, parts.args
        name = circuit.kernel_name()
        if name not in self._catalog.kernels:
            if group.layout:
                long = long_rows.program(circuit, _calls(group), self._fuse)
                whole = [i for i, m in enumerate(results) if m.level == "full"]
                table = kernels.rows(circuit, whole, long)
            else:
                table = kernels.elementwise(circuit)
            kernels.add_kernel(name, node_of(table, self._place), self._catalog)
        if group.layout:
            args |= dict(zip((kernels.ROWS, kernels.LENGTH), group.layout, strict=True))
        args |= {kernels.shape_name(i): m.value.shape for i, m in enumerate(results)}
        made = {result_name(i): member.value for i, member in enumerate(results)}
        return [
            *parts.reshapes,
            Call(self._catalog.kernels[name], args, made, parts.lines),
        ]

    def epilogue(
        self, host: Call, group: Group, last: Member
    ) -> list[Operation] | None:
        """Return a call and the group that reads its result as one, if they can be."""
        ((output, value),) = host.results.items()
        if not self._hosts.takes(host, output, group.bindings() - 1):
            return None
        parts = Parts(group, [host, *_calls(group)], [last], [last], value)
        kernel = self._hosts.hooked(host.kernel, output, parts.circuit)
        made = Value(last.value.type, last.value.itemsize, value.shape)
        lines = parts.lines
        call = Call(kernel, host.args | parts.args, {output: made}, lines)
        return [*parts.reshapes, call, Reshape(made, last.value, lines)]

    def prologue(
        self, group: Group, last: Member, host: Call, name: str
    ) -> list[Operation] | None:
        """Return a call with the group that makes its input `name`, if it can be.

        One of the group's tensors takes that input's place, so it must be of its kind.
        """
        wanted = host.args[name]
        whole = (place.value for place in group.places() if place.kind() == "whole")
        carried = next((value for value in whole if value.type == wanted.type), None)
        if carried is None or not self._hosts.takes(host, name, group.bindings() - 1):
            return None
        parts = Parts(group, [*_calls(group), host], [last], [], carried)
        kernel = self._hosts.hooked(host.kernel, name, parts.circuit)
        given = Value(wanted.type, wanted.itemsize, wanted.shape)
        lines = parts.lines
        call = Call(kernel, host.args | parts.args | {name: given}, host.results, lines)
        return [*parts.reshapes, Reshape(carried, given, lines), call]
