"""The pass that lets attention write the new keys and values to their caches itself.

For one token that takes no dispatch, and for more it takes one for both.
"""

from typing import Any

from ..._read.project import Catalog
from ..interface import params_of
from ..model import Call, Graph, Operation, Value
from ..symbols.sizes import multiply
from .layouts import place_of
from .rewriting import Block, rewrite, stock_name

_BY_TOKEN = 0, 2, 1, 3
_KEPT = "q", "rows", "added", "scale", "zeroes_nan"
_LACKED = "keep", "fill", "window"


def append_in_attention(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        for call in block.calls("attend"):
            _merge(call, block, catalog)

    rewrite(graph, edit)


def _merge(call: Call, block: Block, catalog: Catalog) -> None:
    given = call.args
    is_plain = given.get("causal") == 0 and given.keys().isdisjoint(_LACKED)
    if not params_of(call.kernel, given)["counts_all"] or not is_plain:
        return
    keys = _append_of(call, "keys", "key_layout", block)
    values = _append_of(call, "values", "value_layout", block)
    if not keys or not values or keys is values:
        return
    args: dict[str, Any] = {name: given[name] for name in _KEPT if name in given}
    args |= {"q_layout": given["q_layout"], "key_layout": given["key_layout"]}
    results = dict(call.results)
    for new, cache, append in ("k", "keys", keys), ("v", "values", values):
        args[new], args[f"{new}_layout"] = place_of(append.args["x"], block, _BY_TOKEN)
        args[cache], results[cache] = append.args["cache"], append.results["cache"]
    if args["k_layout"][:4] != args["v_layout"][:4]:
        return
    lines = tuple(dict.fromkeys(call.lines + keys.lines + values.lines))
    kernel = catalog.stock("steps/attend_appending")
    # What reads the caches' reshapes comes later, so those move behind the call too.
    moved = [n for append in (keys, values) for n in _reshapes(append, call, block)]
    block.edits |= {node: [] for node in (keys, values, *moved)}
    block.edits[call] = [Call(kernel, args, results, lines), *moved]


def _append_of(call: Call, name: str, layout: str, block: Block) -> Call | None:
    """Return the write to a cache that attention reads whole, and before all others."""
    cache = block.source(call.args[name])
    append = block.makers.get(cache)
    if not isinstance(append, Call) or stock_name(append) != "append":
        return None
    shape: Any = cache.shape
    if len(shape) != 4 or append.args["axis"] != 2 or append in block.edits:
        return None
    batch, heads, capacity, size = shape
    steps = multiply(heads, capacity, size), size, multiply(capacity, size)
    lies = call.args.get(layout)
    if lies is None or lies[:5] != (batch, capacity, heads, size, 0):
        return None
    # An axis of size 1 may have any step.
    if any(a != b and n != 1 for a, b, n in zip(lies[5:], steps, lies, strict=False)):
        return None
    readers = (reader for reader in block.readers(cache) if reader is not None)
    return append if min(readers, key=block.places.__getitem__) is call else None


def _reshapes(append: Call, call: Call, block: Block) -> list[Operation]:
    cache: Value = append.results["cache"]
    between = block.nodes[block.places[append] + 1 : block.places[call]]
    return [node for node in between if block.source(node.makes()[0]) is cache]
