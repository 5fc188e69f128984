"""The pass that makes one call of the norms on the heads of q and of k.

The heads of both are joined, which its prologue does for nothing. Each head keeps its
own gains, as a factor in the epilogue.
"""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from ..._read.project import Catalog
from ..model import Call, Graph, Operation, Value
from ..symbols.sizes import syms_in
from .rewriting import Block, Writer, rewrite, stock_name
from .strided import views_of

_MOST_HEADS = 256  # Each has a row of gains. A longer axis is one of tokens.


def is_norm_of_heads(node: Operation | None) -> bool:
    """Say whether this is an RMS norm of [batch, tokens, heads, head size]."""
    if not isinstance(node, Call) or stock_name(node) != "rms_norm":
        return False
    shape = node.makes()[0].shape
    if not isinstance(shape, tuple) or len(shape) != 4 or syms_in(shape[2:]):
        return False
    return isinstance(heads := shape[2], int) and heads <= _MOST_HEADS


def join_head_norms(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        siblings: dict[Any, list[Call]] = defaultdict(list)
        for norm in filter(is_norm_of_heads, block.calls("rms_norm")):
            x = norm.args["x"]
            if block.array(norm.args["scale"]) is not None:
                kind = x.shape[:2], x.shape[3], repr(norm.args.get("epsilon"))
                siblings[_origin(x, block), *kind].append(norm)
        for norms in siblings.values():
            if len(norms) == 2:
                _join(norms, block, catalog)

    rewrite(graph, edit)


def _origin(value: Value, block: Block) -> Value:
    """Return what a value is a part of. Its row may have been cut and joined again."""
    base = views_of(value, block)[0].base
    maker = block.makers.get(base)
    if isinstance(maker, Call) and stock_name(maker) == "concat":
        origins = {_origin(part, block) for part in maker.reads()}
        return origins.pop() if len(origins) == 1 else base
    return base


def _join(norms: list[Call], block: Block, catalog: Catalog) -> None:
    first, writer = norms[0], Writer(catalog, *norms)
    parts, like = [norm.args["x"] for norm in norms], first.args["scale"]
    scales: list[Any] = [block.array(norm.args["scale"]) for norm in norms]
    gains = np.vstack(
        [
            np.broadcast_to(scale.ravel(), x.shape[2:])
            for scale, x in zip(scales, parts, strict=True)
        ]
    )
    x, ones = writer.join(parts, 2), writer.constant(np.ones_like(gains[0]), like)
    normed = writer.call("rms_norm", first.args | {"x": x, "scale": ones})
    whole = writer.call("mul", {"a": normed, "b": writer.constant(gains, like)})
    ends = itertools.accumulate(x.shape[2] for x in parts)
    for norm, (start, end) in zip(norms, itertools.pairwise([0, *ends]), strict=True):
        own = Writer(catalog, norm)
        own.cut(whole, slice(start, end), 2, norm.makes()[0])
        block.edits[norm] = own.nodes
    block.edits[first] = writer.nodes + block.edits[first]
    block.is_shuffled = True
