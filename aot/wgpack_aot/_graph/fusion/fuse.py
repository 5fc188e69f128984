"""The pass that fuses a graph's calls.

It takes the nodes once, in order. A call that can be fused joins the open groups that
make its operands, or else starts a group. A group closes when any other node reads one
of its values, so no path leads out of an open group, and it can run where its last
member stood. A group that only one call reads may become that call's prologue. At the
end, a group may become the epilogue of a call that only it reads.
"""

from collections import Counter, defaultdict

from ..._read.project import Catalog
from ..dead import without_dead
from ..model import Call, Graph, Operation, Repeat, Reshape, Value
from .calls import Maker
from .groups import Group, Layout, Member, joined
from .members import Members


def fuse(graph: Graph, catalog: Catalog) -> None:
    if graph.kernel.fusion.enabled:
        graph.nodes = _Fuser(graph, catalog).fuse(
            graph.nodes, graph.kept(), by_rows=True
        )


class _Fuser:
    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        # For the result of each reshape, the value that was first reshaped.
        self.roots: dict[Value, Value] = {}
        self.members = Members(catalog.templates, self.root)
        self.maker = Maker(graph.kernel, catalog, self.fuse)

    def root(self, value: Value) -> Value:
        return self.roots.get(value, value)

    def fuse(
        self, nodes: list[Operation], kept: list[Value], *, by_rows: bool = False
    ) -> list[Operation]:
        reshapes = [node for node in nodes if isinstance(node, Reshape)]
        for reshape in reshapes:
            self.roots[reshape.result] = self.root(reshape.source)
        others: list[Operation] = [n for n in nodes if not isinstance(n, Reshape)]
        for loop in (node for node in others if isinstance(node, Repeat)):
            stop = [loop.stop] if loop.stop else []
            loop.test = self.fuse(loop.test, stop, by_rows=by_rows)
            loop.body = self.fuse(loop.body, loop.following, by_rows=by_rows)
        fused = _Block(self, others, kept, by_rows).fused()

        # What a reshape reads may now be made later, so each follows its root.
        waiting = defaultdict(list)
        for reshape in reshapes:
            waiting[self.root(reshape.source)].append(reshape)
        ordered: list[Operation] = []
        for node in fused:
            ordered.append(node)
            ordered += (r for value in node.makes() for r in waiting.pop(value, []))
        first = [reshape for rest in waiting.values() for reshape in rest]
        return without_dead([*first, *ordered], kept)


class _Block:
    """The nodes of a graph, or of a loop's body or test, less the reshapes."""

    def __init__(
        self, fuser: _Fuser, nodes: list[Operation], kept: list[Value], by_rows: bool
    ) -> None:
        self._root, self._members, self._maker = fuser.root, fuser.members, fuser.maker
        self._nodes, self._by_rows = nodes, by_rows
        read = [*kept, *(value for node in nodes for value in node.reads())]
        self._uses = Counter(map(self._root, read))
        # What stands at each node's position: a group is at its last member's.
        self._slots: list[list[Operation] | Group] = [[node] for node in nodes]
        self._groups: dict[Value, Group] = {}
        self._readers: dict[Value, list[Value]] = defaultdict(list)
        # The positions of the calls that are in no group, by their one result.
        self._hosts: dict[Value, int] = {}
        self._overwritten_at: dict[Value, int] = {}

    def fused(self) -> list[Operation]:
        for position, node in enumerate(self._nodes):
            found = self._members.of(node, position) if isinstance(node, Call) else None
            if found and (self._by_rows or found[1] is None):
                self._join(*found)
            else:
                self._keep(node, position)
        for position, slot in enumerate(self._slots):
            if isinstance(slot, Group):
                self._slots[position] = self._finish(slot, position)
        return [node for slot in self._slots if isinstance(slot, list) for node in slot]

    def _open_groups(self, values: list[Value]) -> list[Group]:
        groups = dict.fromkeys(self._groups.get(self._root(value)) for value in values)
        return [group for group in groups if group and group.is_open]

    def _join(self, new: Member, layout: Layout | None) -> None:
        groups = self._open_groups(new.call.reads())
        options = [groups, *([group] for group in groups if len(groups) > 1), []]
        for taken in options:
            if group := joined(new, layout, taken, self._uses):
                break
        else:  # It alone has too many tensors.
            self._keep(new.call, new.position)
            return
        for old in groups:
            old.is_open = False
        for old in taken:
            self._slots[old.members[-1].position] = []
        self._slots[new.position] = group
        self._groups |= {member.value: group for member in group.members}
        for value in new.call.reads():
            self._readers[self._root(value)].append(new.value)

    def _keep(self, node: Operation, position: int) -> None:
        if isinstance(node, Call):
            self._take_prologue(node, position)
            if len(node.results) == 1 and not node.updates():
                self._hosts[node.makes()[0]] = position
        closing = list(node.reads())
        # A read that moved past a write to its tensor would need a copy of it.
        for value in map(self._root, _overwritten(node)):
            self._overwritten_at[value] = position
            closing += self._readers.pop(value, [])
        for group in self._open_groups(closing):
            group.is_open = False

    def _take_prologue(self, call: Call, position: int) -> None:
        for name, arg in call.args.items():
            if call.updates() or not isinstance(arg, Value):
                continue
            for group in self._open_groups([arg]):
                (last, *others) = group.results(self._uses)
                if others or group.layout or self._uses[last.value] > 1:
                    continue
                if nodes := self._maker.prologue(group, last, call, name):
                    self._slots[group.members[-1].position] = []
                    self._slots[position] = nodes
                    return

    def _finish(self, group: Group, position: int) -> list[Operation]:
        results, (*before, last) = group.results(self._uses), group.members
        nodes = None
        if len(results) == 1 and not group.layout:
            nodes = self._as_epilogue(group, last, position)
        elif len(results) == 1 and before and _reductions(group) == [last]:
            # The reduction's own programs serve rows of any length.
            name = last.call.kernel.inputs[0].name
            nodes = self._maker.prologue(Group(before), before[-1], last.call, name)
        return nodes or (self._maker.alone(group, results) if before else [last.call])

    def _as_epilogue(
        self, group: Group, last: Member, position: int
    ) -> list[Operation] | None:
        whole = Counter(p.value for p in group.places() if p.kind() == "whole")
        alone = [v for v, n in whole.items() if v in self._hosts and n == self._uses[v]]
        for at in sorted((self._hosts[value] for value in alone), reverse=True):
            host = self._nodes[at]
            writes = (self._overwritten_at.get(self._root(v), -1) for v in host.reads())
            if self._slots[at] != [host] or any(at < w < position for w in writes):
                continue
            assert isinstance(host, Call)
            if nodes := self._maker.epilogue(host, group, last):
                self._slots[at] = []
                return nodes
        return None


def _reductions(group: Group) -> list[Member]:
    return [member for member in group.members if isinstance(member.operation, str)]


def _overwritten(node: Operation) -> list[Value]:
    if isinstance(node, Call):
        return [node.args[name] for name in node.updates()]
    return node.initial if isinstance(node, Repeat) else []
