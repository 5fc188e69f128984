"""The pass that fuses a graph's calls.

| step | module | does |
|---|---|---|
| 1 | `claims` | Finds the calls that can be told one element at a time. |
| 2 | `stages` | Decides which of their values are stored. The others are inlined. |
| 3 | `groups` | Joins the stored ones that one shader can make together. |
| 4 | `hosting` | Makes groups the epilogues and prologues of other calls. |
| 5 | `nests`, `kernels` | Writes a kernel for each group that is left. |
"""

import math
from collections import defaultdict
from dataclasses import replace

from ..._read.project import Catalog
from ..model import Call, Graph, Operation, Repeat, Reshape, Value
from ..passes.dead import without_dead
from .claims import Claims
from .definitions import Reduction
from .groups import Group, Groups
from .hosting import Hosting, Schedule, reasons_of
from .kernels import Kernels
from .nests import NestWriter, words_of
from .networks import Rank
from .stages import Block, Stage, Stages, read_by


def fuse(graph: Graph, catalog: Catalog) -> None:
    if graph.kernel.fusion.enabled:
        kept = dict.fromkeys(graph.kept(), "the function returns it")
        graph.nodes = _Fuser(graph, catalog).fuse(graph.nodes, kept)


class _Fuser:
    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        self._graph = graph
        # For the result of each reshape, the value that was first reshaped.
        self._roots: dict[Value, Value] = {}
        self._claims, self._kernels = (
            Claims(catalog.templates),
            Kernels(graph.kernel, catalog),
        )
        self._hosting = Hosting(catalog, self._root)
        self._read_only = {v for n, v in graph.inputs.items() if n not in graph.updates}

    def _root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def fuse(self, nodes: list[Operation], kept: dict[Value, str]) -> list[Operation]:
        """Fuse the nodes of a graph, or of a loop's body or test."""
        reshapes = [node for node in nodes if isinstance(node, Reshape)]
        for reshape in reshapes:
            self._roots[reshape.result] = self._root(reshape.source)
        others: list[Operation] = [n for n in nodes if not isinstance(n, Reshape)]
        for loop in (node for node in others if isinstance(node, Repeat)):
            stop = {loop.stop: "it stops a loop"} if loop.stop else {}
            loop.test = self.fuse(loop.test, stop)
            following = dict.fromkeys(loop.following, "it is a loop's state")
            loop.body = self.fuse(loop.body, following)
        fused = self._fused(others, {self._root(v): why for v, why in kept.items()})

        # What a reshape reads may now be made later, so each follows its root.
        waiting = defaultdict(list)
        for reshape in reshapes:
            waiting[self._root(reshape.source)].append(reshape)
        ordered: list[Operation] = []
        for node in fused:
            ordered.append(node)
            ordered += (r for value in node.makes() for r in waiting.pop(value, []))
        first = [reshape for rest in waiting.values() for reshape in rest]
        return without_dead([*first, *ordered], [*kept])

    def _fused(self, nodes: list[Operation], kept: dict[Value, str]) -> list[Operation]:
        calls = ((at, node) for at, node in enumerate(nodes) if isinstance(node, Call))
        definitions = {
            at: d for at, call in calls if (d := self._claims.definition(call))
        }
        block = Block(self._root, dict(kept), {}, {}, set())
        for at, node in enumerate(nodes):
            block.last_read.update(dict.fromkeys(map(self._root, node.reads()), at))
            if isinstance(node, Call) and node.why:
                block.needed.update(dict.fromkeys(node.makes(), node.why[0]))
            if at not in definitions:
                why = read_by(node) if isinstance(node, Call) else "a loop reads it"
                for value in node.reads():
                    block.needed.setdefault(self._root(value), why)
                block.overwritten.update(dict.fromkeys(self._overwritten(node), at))
                if isinstance(node, Call) and self._hosting.may_take_epilogue(node):
                    block.hosted.update(node.makes())
        block.last_read.update(dict.fromkeys([*kept, *self._read_only], math.inf))

        stages = Stages(definitions, block).stages
        groups, by_position = Groups(stages, block), {s.position: s for s in stages}
        units: dict[int, Operation | Group] = {}
        for at, node in enumerate(nodes):
            stage = by_position.get(at)
            if stage and not self._takes_its_reader(stage, groups):
                groups.add(stage)
            elif stage or at not in definitions:
                groups.close([*map(self._root, node.reads())], self._overwritten(node))
                units[at] = node
        units |= {group.position: group for group in groups.all()}
        for definition in definitions.values():
            for test, message in definition.checks.items():
                self._graph.checks.setdefault(test, message)

        schedule = Schedule(units, block, set(kept))
        self._hosting.attach(schedule)
        return [self._alone(u) if isinstance(u, Group) else u for u in schedule.units()]

    def _takes_its_reader(self, stage: Stage, groups: Groups) -> bool:
        """Such a stage stays a call, and what reads it becomes its epilogue."""
        call = stage.definition.call
        return groups.is_plain_pool(stage) and self._hosting.may_take_epilogue(call)

    def _overwritten(self, node: Operation) -> list[Value]:
        if isinstance(node, Call):
            return [self._root(node.args[name]) for name in node.updates()]
        return [*map(self._root, node.initial)] if isinstance(node, Repeat) else []

    def _alone(self, group: Group) -> Call:
        """Return a group as a shader of its own. A single call has a better one."""
        (first, *others), why = group.definitions, reasons_of([group])
        is_apart = isinstance(first, Reduction) and not first.is_together
        # An operand that no element asks for may have no stage.
        is_fed = {*map(self._root, first.call.reads())} <= {*group.reads()}
        if not others and is_fed and not is_apart and not isinstance(first, Rank):
            return replace(first.call, why=why)
        writer = NestWriter([group], [d.call for d in group.definitions], self._root)
        nest, words = writer.nest(group), words_of(group.definitions)
        kernel, signature = self._kernels.of(nest, writer.number_types, words)
        args, results = signature.arguments(writer.args, writer.results)
        return Call(kernel, args, results, writer.lines, why)
