"""The pass that drops the nodes whose values nothing reads."""

from ..._read.project import Catalog
from ..model import Graph, Operation, Repeat, Value


def drop_dead(graph: Graph, catalog: Catalog) -> None:
    graph.nodes = without_dead(graph.nodes, graph.kept())


def without_dead(nodes: list[Operation], kept: list[Value]) -> list[Operation]:
    needed, alive = set(kept), []
    for node in reversed(nodes):
        if needed.isdisjoint(node.makes()):
            continue
        if isinstance(node, Repeat):
            node.test = without_dead(node.test, [node.stop] if node.stop else [])
            node.body = without_dead(node.body, node.following)
        needed.update(node.reads())
        alive.append(node)
    return alive[::-1]
