"""The pass that makes a norm the prologue of the one product that reads it.

With few rows, as in a decoder's step, a dispatch costs more than the norm itself. The
rows may be free: the kernel that takes both calls has a program for many rows too.
"""

from typing import Any

from ..._read.project import Catalog
from ..model import Call, Graph, Value
from ..symbols.sizes import Size, bounds, grain
from ..symbols.symbolic import size_of
from .columns import PRODUCTS
from .rewriting import Block, Writer, rewrite, stock_name

_MOST_ROWS = 4


def norm_into_products(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        for product in block.calls(*PRODUCTS):
            if norm := _norm_of(product, block):
                writer = Writer(catalog, norm, product)
                args = _arguments(norm, product, writer)
                kernel = f"steps/normed_{stock_name(product)}"
                writer.call(kernel, args, product.results["out"])
                block.edits[product] = writer.nodes

    rewrite(graph, edit)


def _norm_of(product: Call, block: Block) -> Call | None:
    a, b = product.args["a"], product.args["b"]
    if not all(isinstance(x, Value) and isinstance(x.shape, tuple) for x in (a, b)):
        return None
    normed, is_dense = block.source(a), stock_name(product) == "matmul"
    norm = block.makers.get(normed)
    if not isinstance(norm, Call) or stock_name(norm) not in ("rms_norm", "layer_norm"):
        return None
    if block.readers(normed) != [product] or (is_dense and len(b.shape) != 2):
        return None
    if sum(block.source(x) is normed for x in product.reads()) > 1:
        return None
    if not isinstance(normed.shape, tuple) or normed.shape[-1:] != a.shape[-1:]:
        return None
    vectors = norm.args["scale"], norm.args.get("bias")
    for vector in vectors:
        if vector is not None and getattr(vector, "shape", None) != a.shape[-1:]:
            return None
    return norm if _may_be_few(size_of(a.shape[:-1])) else None


def _may_be_few(rows: Size) -> bool:
    """An image's 197 tokens times a free batch are never few, for example."""
    return max(bounds(rows)[0], grain(rows)) <= _MOST_ROWS


def _arguments(norm: Call, product: Call, writer: Writer) -> dict[str, Any]:
    args = product.args | {
        "a": writer.reshape(norm.args["x"], product.args["a"].shape),
        "gain": norm.args["scale"],
        "epsilon": norm.args.get("epsilon"),
    }
    if stock_name(norm) == "layer_norm":
        args |= {"shift": norm.args.get("bias"), "centered": True}
    return args
