"""The pass that transforms a convolution's weights for Winograd's algorithm.

A call that takes that algorithm transforms its weights first, in a dispatch of its own.
Where every call would, the build does it, and bakes the result in the weights' place.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._read.project import Catalog
from ..arrays import place_of
from ..interface import params_of
from ..model import Call, Graph
from ..symbols.evaluate import Evaluator
from ..symbols.symbolic import FAULTS
from .rewriting import Block, Writer, rewrite_always, stock_name

# A row for each point of templates/conv/winograd.wgsl.j2: 1, the point, and its square.
_DOWN, _ACROSS = (
    np.vstack([np.vander(points, 3, increasing=True), [0, 0, 1]])
    for points in ([0, 1, -1], [0, 0.75, -0.75, 1.5, -1.5])
)
# Transformed weights are 8/3 as large, which must stay small beside the layer's input.
_LEAST_INPUT_PER_WEIGHT = 16


def transform_weights(graph: Graph, catalog: Catalog) -> None:
    # By an array's place, whether each of its readers would take it transformed.
    uses: dict[Any, list[bool]] = defaultdict(list)
    made: dict[Any, NDArray[Any]] = {}

    def look(block: Block) -> None:
        for node in block.nodes:
            own = node.args["w"] if isinstance(node, Call) and _suits(node) else None
            for value in node.reads():
                if (data := block.data(value)) is not None:
                    uses[_key(data)].append(value is own)

    def edit(block: Block) -> None:
        for call in block.calls("conv_last"):
            data = block.data(w := call.args["w"])
            if data is None or not all(uses[key := _key(data)]):
                continue
            if key not in made:
                made[key] = _transformed(data)
            writer = Writer(catalog, call)
            args = {name: call.args.get(name) for name in ("x", "bias", "pads")}
            args["w"] = writer.part_of(block.constant(w), made[key])
            args["columns"] = data.shape[-1]
            writer.call("steps/conv_winograd", args, call.results["out"])
            block.edits[call] = writer.nodes

    rewrite_always(graph, look)
    rewrite_always(graph, edit)


def _key(data: NDArray[Any]) -> Any:
    return place_of(data, data.dtype)


def _suits(call: Call) -> bool:
    """Say whether the call is known to take Winograd's algorithm on every device.

    One of f16 is not, since matrix units are faster still.
    """
    if stock_name(call) != "conv_last" or call.args["w"].type != "f32":
        return False
    (program,) = (p for p in call.kernel.programs if p.name == "winograd")
    known = {"bias": None} | call.args | params_of(call.kernel, call.args)
    evaluate = Evaluator(known, program.names.lets)
    try:
        if any(evaluate(test.expr) is not True for test in program.when):
            return False
    except FAULTS:
        return False
    x, w = (call.args[name].shape for name in "xw")
    return bool(math.prod(x) >= _LEAST_INPUT_PER_WEIGHT * math.prod(w))


def _transformed(w: NDArray[Any]) -> NDArray[Any]:
    """Return what manifests/steps/winograd_weights.toml does."""
    w = np.pad(w, [(0, 0)] * 3 + [(0, -w.shape[3] % 32)])
    w = w.reshape(3, 3, w.shape[2] // 4, 4, -1, 32)
    with np.errstate(all="ignore"):
        points = np.einsum("di,aj,ijqcbm->bqdcam", _DOWN, _ACROSS, w, optimize=True)
        return np.ascontiguousarray(points, "f4")
