"""The pass that lets a rotation be the epilogue of the product, or the norm, before it.

Such an epilogue would read cosines and sines, and write q, k and v, which is more than
a product has bindings to spare. So the results are laid end to end in one tensor, of
which their readers take slices, and the tables in another, which all layers share.

The *work* on a result is the moves and the arithmetic that follow it. The results are
what the work ends with. They are stored, since an epilogue cannot also do what comes
next, such as a join with earlier keys.
"""

import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from ..._read.project import Catalog
from ..model import Call, Constant, Graph, Operation, Reshape, Value
from ..symbols.sizes import add
from ..symbols.symbolic import size_of
from .columns import PRODUCTS, TAKE_SLICES, action_of, is_elementwise
from .pairing import ends_of
from .rewriting import Block, Writer, rewrite, stock_name
from .strided import moved

_LONGEST_WORK = 96
_ATTENDING = *TAKE_SLICES, "matmul"


class _End(NamedTuple):
    """A value that the work ends with, as `core` changed by `maps` and then moved."""

    value: Value
    core: Value
    maps: list[Call]
    moves: list[Operation]

    @property
    def key(self) -> Any:
        return self.core, *map(action_of, self.maps)


def pack_results(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        packed: set[Operation] = set()
        # These wait for all the parts of a pack. A table among them could, once packed,
        # be what that pack waits for.
        late: set[Value] = set()
        for host in block.calls(*PRODUCTS, "rms_norm"):
            work = _work_on(host, block)
            values = [*host.makes(), *(node.makes()[0] for node in work)]
            ends = _ends(values, work, block)
            if len({end.core for end in ends}) < 2 or not packed.isdisjoint(work):
                continue
            readers = [node for end in ends for node in block.readers(end.value)]
            if not any(stock_name(node) in _ATTENDING for node in readers):
                continue  # Any other reader may do the work itself, at no cost.
            if any(isinstance(n, Call) and n.kernel.fusion.reduction for n in readers):
                continue  # So may a norm that is spelled out, and no epilogue could.
            if any(pairs.gap for x in values for pairs in ends_of(x, block)):
                packed.update(work)
                tables = _tables(values, work, block)
                if late.isdisjoint(tables):
                    _pack_tables(tables, block, catalog)
                _spread([*values, *tables], late, block)
                _pack_ends(ends, work, block, writer := Writer(catalog, host))
                # All the work moves up to the host, before anything reads a result.
                block.edits[host] = block.edits.get(host, [host]) + writer.nodes
                block.is_shuffled = True

    rewrite(graph, edit)


def _work_on(host: Call, block: Block) -> dict[Operation, None]:
    """Return the nodes in order. What else they read does not come of the host."""
    work: dict[Operation, None] = {}
    values, waiting = {*host.makes()}, {*block.takers(host.makes()[0])}
    while waiting := waiting - {None}:
        waiting.remove(node := min(filter(None, waiting), key=block.places.__getitem__))
        own = [x for x in node.reads() if x in values]
        others = [x for x in node.reads() if x not in values]
        if stock_name(node) == "concat":
            belongs = not others
        elif is_elementwise(node) and stock_name(node) != "expand":
            belongs = all(
                size_of(x.shape) == size_of(node.makes()[0].shape) for x in own
            )
        else:
            belongs = moved(node, block) in values
        if belongs and not any(_comes_of(x, host, block) for x in others):
            work[node] = None
            values.update(node.makes())
            waiting.update(block.takers(node.makes()[0]))
        if len(work) > _LONGEST_WORK:
            return {}
    return work


def _comes_of(value: Value, host: Call, block: Block) -> bool:
    """Say whether a value may, as any does that more than arithmetic makes after it."""
    seen, waiting = {value}, [value]
    while waiting:
        maker = block.makers.get(waiting.pop())
        if maker is None or block.places[maker] < block.places[host]:
            continue
        if maker is host or not (
            isinstance(maker, Constant | Reshape) or _fuses(maker)
        ):
            return True
        waiting += (x for x in maker.reads() if x not in seen)
        seen.update(maker.reads())
    return False


def _fuses(node: Operation | None) -> bool:
    is_move = isinstance(node, Call) and node.kernel.fusion.move
    return bool(is_move) or is_elementwise(node)


def _ends(values: list[Value], work: dict[Operation, None], block: Block) -> list[_End]:
    ends = []
    for value in values:
        if all(node in work for node in block.takers(value)):
            continue
        core, maps, moves = value, [], []
        while (maker := block.makers[core]) in work and len(maker.reads()) == 1:
            name, (source,) = stock_name(maker), maker.reads()
            if (
                isinstance(maker, Reshape)
                or name in ("transpose", "expand")
                or (name == "slice" and _is_finished(source, work, block))
            ):
                moves.append(maker)
            elif isinstance(maker, Call) and name in ("cast", "narrow"):
                maps.append(maker)
            else:
                break
            core = source
        ends.append(_End(value, core, maps[::-1], moves[::-1]))
    return ends


def _is_finished(value: Value, work: dict[Operation, None], block: Block) -> bool:
    """Say whether only moves are left to do, as when q and k were rotated as one."""
    return all(
        moved(node, block) and _is_finished(node.makes()[0], work, block)
        for node in block.takers(value)
        if node and node in work
    )


def _tables(
    values: list[Value], work: dict[Operation, None], block: Block
) -> list[Value]:
    """Return what else the work reads and broadcasts."""
    found = (
        _unwidened(x, block)
        for node in work
        for x in node.reads()
        if x not in values and size_of(x.shape) != size_of(node.makes()[0].shape)
    )
    # Parts of an input or a constant are read where they lie.
    made = (x for x in found if isinstance(block.makers.get(_whole(x, block)), Call))
    return [*dict.fromkeys(made)]


def _whole(value: Value, block: Block) -> Value:
    while source := moved(block.makers.get(value), block):
        value = source
    return value


def _unwidened(value: Value, block: Block) -> Value:
    """Each reader of f16 makes its own cast to f32."""
    maker = block.makers.get(value := block.source(value))
    if isinstance(maker, Call) and stock_name(maker) == "cast" and value.type == "f32":
        return block.source(maker.args["x"]) if maker.args["x"].type == "f16" else value
    return value


def _packed(parts: list[Value], why: str, block: Block, writer: Writer) -> list[Value]:
    """Store values of one type end to end, and return a slice for each."""
    sizes = [size_of(x.shape) for x in parts]
    flat = [writer.reshape(x, (size,)) for x, size in zip(parts, sizes, strict=True)]
    whole = writer.join(flat, 0) if parts[1:] else parts[0]
    maker = block.makers.get(whole) or next(
        n for n in writer.nodes if whole in n.makes()
    )
    assert isinstance(maker, Call)
    maker.why = (why,)
    if not parts[1:]:
        return parts
    edges = itertools.pairwise(add(*sizes[:n]) for n in range(len(sizes) + 1))
    return [
        writer.cut(whole, slice(*edge), out=replace(x))
        for x, edge in zip(flat, edges, strict=True)
    ]


def _spread(waiting: list[Value], found: set[Value], block: Block) -> None:
    """Add some values to those found, with all that comes of them."""
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += (x for node in block.takers(value) if node for x in node.makes())


def _pack_tables(tables: list[Value], block: Block, catalog: Catalog) -> None:
    if len({_whole(x, block) for x in tables}) < 2 or len({x.type for x in tables}) > 1:
        return
    makers: list[Any] = [block.makers[x] for x in tables]
    if any(
        len(call.results) > 1 or call.updates() or call in block.edits
        for call in makers
    ):
        return
    if any(
        _comes_of(x, call, block)
        for call in makers
        for x in tables
        if x not in call.makes()
    ):
        return
    writer = Writer(catalog, *makers)
    parts = [writer.again(call, {}, replace(call.makes()[0])) for call in makers]
    slices = _packed(parts, "epilogues read it as one table", block, writer)
    for x, flat in zip(tables, slices, strict=True):
        writer.reshape(flat, x.shape, x)
    block.edits |= {call: [] for call in makers} | {makers[0]: writer.nodes}


def _pack_ends(
    ends: list[_End], work: dict[Operation, None], block: Block, writer: Writer
) -> None:
    made: dict[Any, Value] = {}
    kinds: dict[Any, dict[Any, None]] = defaultdict(dict)
    for end in ends:
        if all(
            _fuses(n) or stock_name(n) in TAKE_SLICES for n in block.readers(end.value)
        ):
            kinds[end.value.type][end.key] = None
            x = end.core
            for call in end.maps:
                x = writer.again(
                    call, {"x": x}, replace(call.makes()[0], shape=x.shape)
                )
            made[end.key] = x
    for keys in kinds.values():
        slices = _packed(
            [made[key] for key in keys], "an epilogue stores it", block, writer
        )
        made |= dict(zip(keys, slices, strict=True))
    for end in (end for end in ends if end.key in made):
        x = writer.reshape(made[end.key], end.core.shape)
        for move in end.moves:
            out = replace(x, shape=move.makes()[0].shape)
            if isinstance(move, Call):
                x = writer.again(move, {"x": x}, out)
            else:
                x = writer.reshape(x, out.shape, out)
        for node in block.takers(end.value):
            if isinstance(node, Call) and node not in work:
                node.args = {
                    n: x if a is end.value else a for n, a in node.args.items()
                }
