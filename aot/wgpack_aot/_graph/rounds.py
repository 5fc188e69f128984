"""Cutting a kernel's graphs at their reads, so that no later stage meets one.

Each round but the last becomes a private kernel with the same arguments. Its first
output has the integers to read, and the others are the values that later rounds use.
The last round is the kernel itself, so only it writes anything that the caller sees.
"""

from dataclasses import replace

import numpy as np

from .._read.model import KernelDecl
from .._read.project import Catalog
from .model import Constant, Graph, Read, Reshape, TraceError, Value
from .passes.dead import without_dead
from .passes.rewriting import Writer
from .schedule import Round, in_rounds
from .symbols.sizes import Sym


def cut_at_reads(
    kernel: KernelDecl, graphs: list[Graph], catalog: Catalog
) -> dict[KernelDecl, list[Graph]]:
    """Leave each graph its last round, and return the others' kernels and graphs."""
    if not any(graph.reads for graph in graphs):
        return {}
    cuts = [_Cut(graph, catalog) for graph in graphs]
    if any(cut.sizes != cuts[0].sizes for cut in cuts):
        raise TraceError(
            "the sizes that depend on data must be the same ones at every point of the "
            "axes"
        )
    made: dict[KernelDecl, list[Graph]] = {}
    for number, sizes in enumerate(cuts[0].sizes):
        first = replace(
            kernel,
            name=f"{kernel.name}_read{number + 1}",
            doc="",
            private=True,
            names=kernel.names.child(),
            structs=dict(kernel.structs),
            axes=list(kernel.axes),
            outputs=[],
            checks=[] if number else list(kernel.checks),
            programs=[],
            model=None,
            reads=[],
        )
        count = max(len(cut.carried[number]) for cut in cuts)
        made[first] = [cut.graph_of(number, first, count) for cut in cuts]
        kernel.reads.append({"call": first.name, "sizes": sizes})
    for cut in cuts:
        cut.keep_last()
    return made


class _Cut:
    """One graph's rounds. Their graphs must be asked for in order."""

    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        self._graph, self._catalog = graph, catalog
        self._kept = [*graph.outputs.values(), *graph.updates.values()]
        self._rounds = rounds = in_rounds(graph, self._kept)
        self._earlier: dict[str, Value | Sym] = {}
        self.sizes = [
            [size.args[0] for read in each.reads for size in read.sizes]
            for each in rounds[:-1]
        ]
        # These cost nothing, so each round that needs one has it again.
        free = {n for n in graph.nodes if isinstance(n, Constant | Reshape)}
        for each in rounds:
            own = free.union(each.nodes)
            nodes = [replace(n) if n in free else n for n in graph.nodes if n in own]
            each.nodes = without_dead(nodes, self._ends(each))
        # For each round, what it makes that a later one uses.
        self.carried: list[list[Value]] = []
        for number, each in enumerate(rounds[:-1]):
            later = {v for other in rounds[number + 1 :] for v in self._used_by(other)}
            calls = (n for n in each.nodes if not isinstance(n, Constant | Reshape))
            self.carried.append([v for n in calls for v in n.makes() if v in later])

    def _ends(self, each: Round) -> list[Value]:
        """Return what a round is for, with all that its calls make for later ones."""
        calls = (n for n in each.nodes if not isinstance(n, Constant | Reshape))
        return [*self._given_back(each), *(v for n in calls for v in n.makes())]

    def _given_back(self, each: Round) -> list[Value]:
        return [read.source for read in each.reads] or self._kept

    def _used_by(self, each: Round) -> list[Value]:
        return [*self._given_back(each), *(v for n in each.nodes for v in n.reads())]

    def graph_of(self, number: int, kernel: KernelDecl, count: int) -> Graph:
        """It hands on `count` values, of which any that it does not have are empty."""
        each, whole = self._rounds[number], self._graph
        graph = Graph(kernel, dict(whole.axes), whole.present, whole.inputs)
        self._fill(graph, each)
        writer, carried = Writer(self._catalog), self.carried[number]
        graph.outputs[f"wp_sizes{number}"] = sizes = _joined(writer, each.reads)
        spare = range(count - len(carried))
        empty = [writer.constant(np.zeros(0, "i4"), sizes) for _ in spare]
        named = {f"wp_kept{number}_{i}": v for i, v in enumerate(carried + empty)}
        graph.nodes += writer.nodes
        graph.outputs |= named
        self._earlier |= named
        self._earlier |= {s.args[0]: s for read in each.reads for s in read.sizes}
        return graph

    def keep_last(self) -> None:
        self._fill(self._graph, self._rounds[-1])
        self._graph.reads = []

    def _fill(self, graph: Graph, each: Round) -> None:
        graph.nodes, graph.checks = each.nodes, each.checks
        graph.earlier = dict(self._earlier)
        values = {n: v for n, v in self._earlier.items() if isinstance(v, Value)}
        graph.inputs = graph.inputs | values


def _joined(writer: Writer, reads: list[Read]) -> Value:
    whole = reads[0].source
    for read in reads[1:]:
        whole = writer.call("concat", {"a": whole, "b": read.source, "axis": 0})
    return whole
