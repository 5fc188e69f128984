"""The pass that lets the product after attention merge its shares.

One token's keys are split among workgroups, and a dispatch that merges their shares
takes as long as a small product. Sizes may be free, so each call decides: attention
either leaves its shares, or an empty tensor and its result.
"""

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
    product, *others = block.readers(out) or [None]
    if others or not isinstance(product, Call) or stock_name(product) != "matmul_nbits":
        return None
    a = product.args["a"]
    if [x for x in product.reads() if block.source(x) is out] != [a]:
        return None
    if not isinstance(out.shape, tuple) or not isinstance(a.shape, tuple):
        return None
    is_by_token = a.shape[-1:] == (size_of(out.shape[2:]),)
    return product if is_by_token and bounds(out.shape[1])[0] <= 1 else None


def _rewrite(call: Call, product: Call, block: Block, catalog: Catalog) -> None:
    kernel = catalog.stock(_LEAVING[stock_name(call)])
    left = infer(kernel, call.args).outputs["left"]
    results = call.results | {"left": left}
    block.edits[call] = [Call(kernel, call.args, results, call.lines)]
    args = product.args | {"shares": left, "zeroes_nan": call.args.get("zeroes_nan")}
    writer = Writer(catalog, product)
    writer.call("steps/merging_matmul_nbits", args, product.results["out"])
    block.edits[product] = writer.nodes
