"""The pass that lets the product after attention merge its shares.

One token's keys are split among workgroups, and a dispatch that merges their shares
takes as long as a small product. Sizes may be free, so each call decides: attention
either leaves its shares, or an empty tensor and its result.
"""

from typing import Any

from ..._read.project import Catalog
from ..interface import infer
from ..model import Call, Graph, Value
from ..symbols.sizes import bounds
from ..symbols.symbolic import size_of
from .rewriting import Block, Writer, rewrite, stock_name

# The kernel that can leave shares, for each one that attends to a cache.
_LEAVING = {
    "attention": "steps/attention_leaving_shares",
    "attention_laid_out": "steps/attention_leaving_shares",
    "attend_appending": "steps/attend_leaving_shares",
}


def merge_shares_in_products(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        for call in block.calls(*_LEAVING):
            if product := _product_of(call.results["out"], block):
                _rewrite(call, product, block, catalog)

    rewrite(graph, edit)


def _product_of(out: Value, block: Block) -> Call | None:
    """Return the one reader, if each of its rows is all of a token's heads."""
    if not isinstance(out.shape, tuple) or bounds(out.shape[1])[0] > 1:
        return None
    (batch, tokens), row = out.shape[:2], size_of(out.shape[2:])
    product = _only_reader(out, block)
    # A pick of tokens, as in the last layer, leaves one token's row as it is.
    if product and stock_name(product) == "slice":
        shapes: Any = [x.shape for x in (product.args["x"], product.results["out"])]
        if shapes[0] != (batch, tokens, row) or shapes[1][::2] != (batch, row):
            return None
        if any(step != 1 for step in product.args.get("steps") or ()):
            return None
        product = _only_reader(out := product.results["out"], block)
    if not product or stock_name(product) != "matmul_nbits":
        return None
    a = product.args["a"]
    is_left = [x for x in product.reads() if block.source(x) is out] == [a]
    has_rows = is_left and isinstance(a.shape, tuple) and a.shape[-1:] == (row,)
    return product if has_rows else None


def _only_reader(value: Value, block: Block) -> Call | None:
    reader, *others = block.readers(value) or [None]
    return reader if isinstance(reader, Call) and not others else None


def _rewrite(call: Call, product: Call, block: Block, catalog: Catalog) -> None:
    kernel = catalog.stock(_LEAVING[stock_name(call)])
    left = infer(kernel, call.args).outputs["left"]
    results = call.results | {"left": left}
    block.edits[call] = [Call(kernel, call.args, results, call.lines)]
    args = product.args | {"shares": left, "zeroes_nan": call.args.get("zeroes_nan")}
    writer = Writer(catalog, product)
    writer.call("steps/merging_matmul_nbits", args, product.results["out"])
    block.edits[product] = writer.nodes
