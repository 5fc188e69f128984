"""The pass that makes one product of several that share their input.

Their constant weights are laid side by side, and each result becomes a slice. A slice
costs nothing to attention or to a fused shader, but any other kernel needs a copy, and
a product that stays apart can take an epilogue. So two kinds of product are joined:

- those that attention reads, or that are cut or concatenated anyway, as q, k and v are;
- the two of a gated unit, as in `silu(x @ gate) * (x @ up)`. Their columns alternate,
  so that the epilogue finds each pair in one vector.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ..._read.project import Catalog
from ..fusion.hosts import writes_vectors
from ..interface import params_of
from ..model import Call, Graph, Value
from .columns import (
    PRODUCTS,
    TAKE_SLICES,
    Product,
    Weights,
    action_of,
    is_elementwise,
    maps_of,
    product_of,
)
from .head_norms import is_norm_of_heads
from .rewriting import END, Block, Writer, rewrite, stock_name
from .splitting import MOST_BYTES
from .strided import moved

# A joined result must be bound whole too, so it may not outgrow its parts by much.
_MOST_PARTS = 4
_LONGEST_GATE = 24


def join_products(graph: Graph, catalog: Catalog) -> None:
    weights = Weights()

    def edit(block: Block) -> None:
        siblings: dict[Any, list[Product]] = defaultdict(list)
        for call in block.calls(*PRODUCTS):
            if part := product_of(call, block):
                siblings[_kind(part, block)].append(part)
        for parts in siblings.values():
            for group, alternates in _groups(parts, block):
                if sum(part.columns["b"].nbytes for part in group) <= MOST_BYTES:
                    _join(group, alternates, block, catalog, weights)

    rewrite(graph, edit)


def _kind(part: Product, block: Block) -> Any:
    """Return what is equal for products that can be joined, and stay as aligned."""
    call = part.call
    a, params = call.args["a"], params_of(call.kernel, call.args)
    weights = part.columns.keys() - {"bias"}
    grain = math.gcd(part.width, 8)
    return (
        call.kernel,
        block.source(a),
        a.shape,
        *params.values(),
        *sorted(weights),
        grain,
    )


def _groups(parts: list[Product], block: Block) -> list[tuple[list[Product], bool]]:
    """Return the products to join, and whether their columns are to alternate."""
    free = [p for p in parts if _is_stored_anyway(p.call, block)]
    starts = range(0, len(free) - 1, _MOST_PARTS)
    groups = [(free[start : start + _MOST_PARTS], False) for start in starts]
    rest = [part for part in parts if part not in free]
    while len(rest) > 1:
        first = rest.pop(0)
        if writes_vectors(first.call) and _are_a_gate(
            [first.call, rest[0].call], block
        ):
            groups.append(([first, rest.pop(0)], True))
    return groups


def _is_stored_anyway(call: Call, block: Block) -> bool:
    """Say whether no epilogue could finish a result, and its readers take a slice."""
    takes_slices, is_stored = True, False
    for reader in block.readers(maps_of(call, block)[-1].makes()[0]):
        is_norm = is_norm_of_heads(reader)  # Its prologue takes the slice.
        if is_norm or stock_name(reader) in (*TAKE_SLICES, "concat", "slice"):
            is_stored = True
        elif isinstance(reader, Call) and moved(reader, block):
            is_stored = is_stored or _is_stored_anyway(reader, block)
        else:
            takes_slices = takes_slices and is_elementwise(reader)
    return takes_slices and is_stored


def _are_a_gate(calls: list[Call], block: Block) -> bool:
    """Say whether elementwise calls alone read these results, and make one of them."""
    shape = calls[0].makes()[0].shape
    if calls[1].makes()[0].shape != shape:
        return False
    waiting = {reader for call in calls for reader in block.readers(call.makes()[0])}
    for _ in range(_LONGEST_GATE):
        readers = [node for node in waiting if node and is_elementwise(node)]
        if len(readers) < len(waiting) or any(
            n.makes()[0].shape != shape for n in readers
        ):
            return False
        if len(readers) == 1:
            return True
        waiting.remove(first := min(readers, key=block.places.__getitem__))
        waiting.update(block.readers(first.makes()[0]))
    return False


def _join(
    parts: list[Product],
    alternates: bool,
    block: Block,
    catalog: Catalog,
    weights: Weights,
) -> None:
    first, writer = parts[0].call, Writer(catalog, *(part.call for part in parts))
    ends = [*itertools.accumulate(part.width for part in parts)]
    places = [
        slice(place, END, len(parts)) if alternates else slice(end - part.width, end, 1)
        for place, (part, end) in enumerate(zip(parts, ends, strict=True))
    ]
    args = weights.arguments(parts, places, writer)
    leading = first.args["a"].shape[:-1]
    shape = *leading, sum(part.width for part in parts)
    whole = writer.again(first, args, replace(first.makes()[0], shape=shape))
    # What each part does to its elements is done to the whole, as one epilogue.
    chains = [maps_of(part.call, block) for part in parts]
    lasts = [part.call for part in parts]
    for calls in zip(*(chain[1:] for chain in chains), strict=False):
        if len({action_of(call) for call in calls}) > 1:
            break
        call, lasts = calls[0], list(calls)
        args = {name: whole for name, x in call.args.items() if isinstance(x, Value)}
        whole = writer.again(call, args, replace(call.makes()[0], shape=shape))
    for place, last in zip(places, lasts, strict=True):
        own = Writer(catalog, last)
        own.cut(whole, place, out=last.makes()[0])
        block.edits[last] = own.nodes
    block.edits[first] = writer.nodes + block.edits.get(first, [first])
