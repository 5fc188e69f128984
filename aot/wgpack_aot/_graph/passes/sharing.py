"""The pass that stores a matrix once, where it is baked both as it is and transposed.

A language model's table of words is picked from, and transposed it is the last product.
Some files hold it twice, so matrices are compared by their elements.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from ..._read.project import Catalog
from ..interface import params_of
from ..model import Call, Constant, Graph, Value, every_node
from .rewriting import Block, Writer, rewrite_always, stock_name

# A matrix with fewer elements is not worth a slower read.
_FEWEST = 1 << 14
_ROWS_AT_ONCE = 1024


def share_weights(graph: Graph, catalog: Catalog) -> None:
    if not (twins := _twins(graph)):
        return

    def edit(block: Block) -> None:
        for node in block.nodes:
            if isinstance(node, Constant) and (kept := twins.get(node.result)):
                # A product reads around this transpose, which is then dead.
                writer = Writer(catalog, node)
                args = {"x": writer.part_of(kept, kept.data), "perm": (1, 0)}
                writer.call("transpose", args, node.result)
                block.edits[node] = writer.nodes
            elif isinstance(node, Call) and (kept := twins.get(_right_of(node))):
                writer = Writer(catalog, node)
                is_turned = params_of(node.kernel, node.args)["transpose_b"]
                args = {"b": writer.part_of(kept, kept.data)}
                writer.again(node, args | {"transpose_b": not is_turned}, *node.makes())
                block.edits[node] = writer.nodes

    rewrite_always(graph, edit)


def _right_of(call: Call) -> Any:
    """Return the b of a product, which can be read either way round."""
    return call.args["b"] if stock_name(call) == "matmul" else None


def _twins(graph: Graph) -> dict[Value, Constant]:
    """Return the matrices that are to go, each with the transpose that stays."""
    nodes = list(every_node(graph.nodes))
    bound = {
        value
        for node in nodes
        for value in node.reads()
        if not isinstance(node, Call) or value is not _right_of(node)
    }
    matrices = [
        node
        for node in nodes
        if isinstance(node, Constant) and node.data.ndim == 2
        if node.data.size >= _FEWEST and node.data.dtype.kind in "fiu"
    ]
    kept: dict[Any, list[Constant]] = defaultdict(list)
    twins = {}
    # One that only products read gives way.
    for matrix in sorted(matrices, key=lambda node: node.result not in bound):
        type, turned = matrix.result.type, matrix.data.T
        alike = kept[type, *_sample(turned)]
        if twin := next((k for k in alike if _are_equal(k.data, turned)), None):
            twins[matrix.result] = twin
        else:
            kept[type, *_sample(matrix.data)].append(matrix)
    return twins


def _sample(matrix: Any) -> tuple[Any, ...]:
    return matrix.shape, matrix[len(matrix) // 2, :64].tobytes()


def _are_equal(one: Any, other: Any) -> bool:
    pieces = (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(one), _ROWS_AT_ONCE))
    return all(np.array_equal(one[rows], other[rows]) for rows in pieces)
