"""The pass that makes neighbours of the columns that are combined after a product.

A rotation combines column i of a head with column i + 32, and a gated unit may do so
with the halves of one product. An epilogue sees only a few neighbouring columns. So the
weights' columns are laid out as 0, 32, 1, 33 and so on, and a transpose restores the
true order. That transpose costs nothing: it only decides where the epilogue stores.

A norm between the two does not mind the order of a row. Its prologue then does what the
weights would, and its own epilogue combines the columns.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._read.project import Catalog
from ..fusion.hosts import writes_vectors
from ..model import Call, Graph, Value
from ..symbols.sizes import multiply
from .columns import PRODUCTS, Array, Weights, is_elementwise, maps_of, product_of
from .head_norms import is_norm_of_heads
from .rewriting import END, Block, Writer, rewrite, stock_name
from .strided import Strided, is_multiple, moved, reshaped, stride_of, views_of


class Pairs(NamedTuple):
    """Seen in `shape`, element i of each row of `value` is combined with i + `gap`."""

    value: Value
    shape: Any
    gap: int = 0


def pair_columns(graph: Graph, catalog: Catalog) -> None:
    weights = Weights()

    def edit(block: Block) -> None:
        for host in filter(writes_vectors, block.calls(*PRODUCTS, "rms_norm")):
            whole = maps_of(host, block)[-1].makes()[0]
            ends = [*ends_of(whole, block)]
            halves = [end for end in ends if end.gap > 1]
            writer = Writer(catalog, host)
            if not halves or (places := _places(whole, ends, block)) is None:
                continue
            if stock_name(host) in PRODUCTS and (product := product_of(host, block)):
                args = weights.arguments([product], [places], writer)
            elif is_norm_of_heads(host) and halves[0].shape == whole.shape:
                args = {
                    name: _dealt(host.args[name], halves[0].gap, writer, block)
                    for name in ("x", "scale")
                }
            else:
                continue
            writer.again(host, args, host.makes()[0])
            block.edits[host] = writer.nodes
            for pairs in halves:
                _restore(pairs, block, Writer(catalog, host))

    rewrite(graph, edit)


def ends_of(value: Value, block: Block) -> Iterator[Pairs]:
    """Follow moves from a value, to pairs or else to what is read, with a gap of 0."""
    readers = block.readers(value)
    moves = [node for node in readers if isinstance(node, Call) and moved(node, block)]
    moves = [move for move in moves if block.source(move.args["x"]) is value]
    if pairs := _pairs(moves, block):
        yield pairs
        return
    if len(moves) < len(readers):
        yield Pairs(value, value.shape)
    for move in moves:
        yield from ends_of(move.makes()[0], block)


def _view(value: Value, base: Value, block: Block) -> Strided | None:
    return next((view for view in views_of(value, block) if view.base is base), None)


def _pairs(moves: list[Call], block: Block) -> Pairs | None:
    """Find parts of a value that alternate, or halves that are combined or swapped."""
    parts = ((move.args["x"], move.makes()[0]) for move in moves)
    views = {part: view for x, part in parts if (view := _view(part, x, block))}
    for (first, low), (second, high) in itertools.permutations(views.items(), 2):
        gap, is_alike = high.start, low.base.shape == high.base.shape
        if (
            low.start == 0
            and is_alike
            and low.axes == high.axes
            and isinstance(gap, int)
        ):
            are_halves = low.axes[-1:] == (((gap, 1),),)
            if gap == 1 or (are_halves and _meet(first, second, block)):
                return _in_rows(low.base, gap)
    for move in (move for move in moves if stock_name(move) == "slice"):
        x, steps = move.args["x"], move.args.get("steps")
        if (
            move.makes()[0].shape == x.shape
            and isinstance(steps, tuple)
            and -1 in steps
        ):
            length, *after = x.shape[steps.index(-1) :]
            if length == 2 and isinstance(gap := multiply(*after), int):
                return _in_rows(x, gap)
    return None


def _in_rows(x: Value, gap: int) -> Pairs:
    """Halves that have an axis of their own are seen as one row."""
    shape: Any = x.shape
    return Pairs(x, (*shape[:-2], 2 * gap) if shape[-2:] == (2, gap) else shape, gap)


def _meet(first: Value, second: Value, block: Block) -> bool:
    """Say whether elementwise calls combine two values, or they are joined swapped."""
    lows, highs = _made_of(first, block), _made_of(second, block)
    joins = (node for x in lows for node in block.takers(x))
    return not lows.isdisjoint(highs) or any(
        isinstance(node, Call)
        and stock_name(node) == "concat"
        and node.args["a"] in highs
        for node in joins
    )


def _made_of(value: Value, block: Block) -> set[Value]:
    found, waiting = {value}, [value]
    while waiting:
        for node in block.takers(waiting.pop()):
            if node and is_elementwise(node) and (made := node.makes()[0]) not in found:
                found.add(made)
                waiting.append(made)
    return found


def _places(whole: Value, ends: list[Pairs], block: Block) -> Array | None:
    """Return each column's new place, or None if some reader needs the old one."""
    if not isinstance(whole.shape, tuple) or not isinstance(whole.shape[-1], int):
        return None
    width = whole.shape[-1]
    places, readers, is_moved = np.arange(width), np.zeros(width), np.zeros(width, bool)
    for value, shape, gap in ends:
        view = _view(value, whole, block)
        view = view and reshaped(view, shape)
        if view is None or (columns := _columns(view, width)) is None:
            return None
        np.add.at(readers, columns, 1)
        if gap > 1:
            length, stride = shape[-1], stride_of(view.axes[-1])
            if stride != 1 or not isinstance(length, int) or length < 2 * gap:
                return None
            rows = columns.reshape(-1, length)[:, : 2 * gap]
            places[rows] = np.hstack([rows[:, ::2], rows[:, 1::2]])
            is_moved[rows] = True
    return places if (readers[is_moved] == 1).all() else None


def _columns(view: Strided, width: int) -> Array | None:
    """Return the columns that a view takes, in its order, from any row."""
    if not isinstance(view.start, int):
        return None
    columns = np.array([view.start % width])
    for count, stride in (run for axis in view.axes for run in axis):
        if is_multiple(stride, width):
            continue
        if not isinstance(count, int) or not isinstance(stride, int):
            return None
        columns = np.add.outer(columns, np.arange(count) * stride).ravel()
    return columns if columns.size and columns.max() < width else None


def _turned(x: Value, sides: tuple[int, int], writer: Writer) -> Value:
    """Transpose the start of each row, as a matrix of these sides."""
    assert isinstance(x.shape, tuple)
    (*rows, length), count = x.shape, sides[0] * sides[1]
    start = x if count == length else writer.cut(x, slice(0, count))
    perm = *range(len(rows)), len(rows) + 1, len(rows)
    matrix = writer.reshape(start, (*rows, *sides))
    turned = writer.call("transpose", {"x": matrix, "perm": perm})
    rest = [] if count == length else [writer.cut(x, slice(count, END))]
    return writer.join([writer.reshape(turned, start.shape), *rest], -1)


def _dealt(x: Value, gap: int, writer: Writer, block: Block) -> Value:
    """Return x with the halves of each row dealt out in turns."""
    if (array := block.array(x)) is None:
        return _turned(x, (2, gap), writer)
    order = np.arange(array.shape[-1])
    order[: 2 * gap] = order[: 2 * gap].reshape(2, gap).T.ravel()
    return writer.constant(array[..., order], x)


def _restore(pairs: Pairs, block: Block, writer: Writer) -> None:
    """What made the value now makes it in the new order."""
    value = block.source(pairs.value)
    maker = block.makers[value]
    *before, last = block.edits.get(maker, [maker])
    assert isinstance(last, Call)
    dealt = writer.reshape(writer.again(last, {}, replace(value)), pairs.shape)
    writer.reshape(_turned(dealt, (pairs.gap, 2), writer), value.shape, value)
    block.edits[maker] = before + writer.nodes
