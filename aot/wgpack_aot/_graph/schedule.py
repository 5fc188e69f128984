"""Putting a graph's nodes into rounds, each of which but the last ends with a read.

A read waits for the GPU, so each happens in the earliest round that it can, and reads
that do not depend on each other share one wait. A node runs in the latest round that
it can, so that it fuses with its readers and few values pass from round to round.

A read whose sizes no needed node mentions is dropped, and so are the checks on them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .model import Call, Graph, Operation, Read, Repeat, Value, every_node
from .symbols.sizes import Sym, syms_in


@dataclass
class Round:
    nodes: list[Operation] = field(default_factory=list)
    checks: dict[Sym, tuple[Any, ...]] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)


def in_rounds(graph: Graph, kept: list[Value]) -> list[Round]:
    """The last round makes `kept`."""
    rests_on = _Dependence(graph.reads)
    needs = {node: rests_on(tuple(_mentioned(node))) for node in graph.nodes}
    # The earliest round that can make each value. A read is in that of its source.
    earliest: dict[Value, int] = {}

    def after(reads: frozenset[Read]) -> int:
        return max((earliest.get(read.source, 0) + 1 for read in reads), default=0)

    for node in graph.nodes:
        operands = (earliest.get(value, 0) for value in node.reads())
        earliest |= dict.fromkeys(node.makes(), max([after(needs[node]), *operands]))
    last = max((earliest.get(value, 0) for value in kept), default=0)
    rounds = [Round() for _ in range(last + 1)]
    due, used = dict.fromkeys(kept, last), set[Read]()
    for node in reversed(graph.nodes):
        if asked := [due[value] for value in node.makes() if value in due]:
            rounds[at := min(asked)].nodes.append(node)
            due |= {value: min(at, due.get(value, at)) for value in node.reads()}
            due |= {read.source: earliest.get(read.source, 0) for read in needs[node]}
            used |= needs[node]
    for each in rounds:
        each.nodes.reverse()
    for read in (read for read in graph.reads if read in used):
        rounds[earliest.get(read.source, 0)].reads.append(read)
    for test, message in graph.checks.items():
        if (reads := rests_on((test, message))) <= used:
            rounds[after(reads)].checks[test] = message
    return rounds


def _mentioned(outer: Operation) -> Iterator[Any]:
    """Yield all of a node that can hold a free size."""
    for node in every_node([outer]):
        yield from (value.shape for value in node.makes())
        if isinstance(node, Call):
            yield from node.args.values()
        elif isinstance(node, Repeat):
            yield from (node.count, *node.checks.items())


class _Dependence:
    """Finds the reads that some free values rest on."""

    def __init__(self, reads: list[Read]) -> None:
        self._known = {size: frozenset([read]) for read in reads for size in read.sizes}

    def __call__(self, value: Any) -> frozenset[Read]:
        found: frozenset[Read] = frozenset()
        for sym in syms_in(value):
            if sym not in self._known:
                self._known[sym] = self(sym.args)
            found |= self._known[sym]
        return found
