"""Edits to a loaded decoder: the option `last_only`, and the sizes of a merged one."""

import numpy as np
import onnx
from onnx import helper

from .._read.names import one_or_many
from .._read.toml import Node
from .._support.errors import choices
from .load import Model, graphs_in, reads

# Optimum's merged decoders choose by this input whether there is a past.
CACHE_SWITCH = "use_cache_branch"
_LAST = "wgpack: the last position"


def keep_last(root: Node, model: Model) -> None:
    """Cut outputs to the last index of axis 1. `_graph/passes/picking.py` then moves
    that above the products that made them."""
    outputs, chosen = [output.name for output in model.graph.output], []
    for node in one_or_many(root.get("last_only", [])):
        if (name := node.text()) not in outputs:
            raise node.error(
                f"the model has no output {name!r}{choices(name, outputs)}"
            )
        chosen.append(name)
    for name in dict.fromkeys(chosen):
        model.weights[_LAST] = np.array([-1])
        _cut(model.graph, name)


def _cut(graph: onnx.GraphProto, name: str) -> None:
    maker = next((node for node in graph.node if name in node.output), None)
    is_read = any(name in reads(node) for node in graph.node)
    if maker and maker.op_type == "If" and not is_read:
        place = list(maker.output).index(name)
        ends = [
            [output.name for output in branch.output] for branch in graphs_in(maker)
        ]
        if all(names.count(names[place]) == 1 for names in ends):
            for branch, names in zip(graphs_in(maker), ends, strict=True):
                _cut(branch, names[place])
            return
    # As the last node, it can take over the name, which only the output then means.
    label = f"last_only of {name}"
    graph.node.append(helper.make_node("Gather", [name, _LAST], [name], label, axis=1))


def part_sizes_of_the_past(model: Model) -> None:
    """In the first call of Optimum's merged decoder, the past is a dummy of any length.

    The file gives that length the name of the encoder's, so here it gets its own.
    """
    if not any(value.name == CACHE_SWITCH for value in model.inputs):
        return
    pasts = [x for x in model.inputs if x.name.startswith("past_key_values")]
    others = (x.type.tensor_type.shape.dim for x in model.inputs if x not in pasts)
    taken = {size.dim_param for shape in others for size in shape} - {""}
    for value in pasts:
        for size in value.type.tensor_type.shape.dim[1:]:
            if size.dim_param in taken:
                size.dim_param = f"past_{size.dim_param}"
