"""The pass that makes one product of several that share their input.

Their constant weights are laid side by side, and each result becomes a slice. A slice
costs nothing to attention or to a fused shader, but any other kernel needs a copy, and
a product that stays apart can take an epilogue. So two kinds of product are joined:

- those that attention reads, or that are cut or concatenated anyway, as q, k and v are;
- the two of a gated unit, as in `silu(x @ gate) * (x @ up)`. Their columns alternate,
  so that the epilogue finds each pair in one vector.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._read.project import Catalog
from ..fusion.hosts import writes_vectors
from ..interface import params_of
from ..model import Call, Graph, Operation, Value
from ..symbols.sizes import syms_in
from .layouts import ATTENTION
from .rewriting import Block, Writer, rewrite, stock_name
from .splitting import MOST_BYTES
from .strided import moved

Array = NDArray[Any]
PRODUCTS = "matmul", "matmul_nbits"
# A joined result must be bound whole too, so it may not outgrow its parts by much.
_MOST_PARTS = 4
_LONGEST_GATE = 24
_END = 2**31 - 1


@dataclass(eq=False)
class _Part:
    """A product's constants by name, each with an item of axis 0 for each column."""

    call: Call
    columns: dict[str, Array]

    @property
    def width(self) -> int:
        return len(self.columns["b"])


def join_products(graph: Graph, catalog: Catalog) -> None:
    # Layers that share their weights share the joined ones. The parts are kept too,
    # since a key has their arrays' addresses.
    made: dict[Any, tuple[Array, list[_Part]]] = {}

    def edit(block: Block) -> None:
        siblings: dict[Any, list[_Part]] = defaultdict(list)
        for call in block.calls(*PRODUCTS):
            if part := _part(call, block):
                siblings[_kind(part, block)].append(part)
        for parts in siblings.values():
            for group, alternates in _groups(parts, block):
                if sum(part.columns["b"].nbytes for part in group) <= MOST_BYTES:
                    _join(group, alternates, block, catalog, made)

    rewrite(graph, edit)


def _part(call: Call, block: Block) -> _Part | None:
    a, params = call.args["a"], params_of(call.kernel, call.args)
    if not isinstance(a, Value) or not isinstance(a.shape, tuple):
        return None
    given = (
        t.name for t in call.kernel.inputs[1:] if call.args.get(t.name) is not None
    )
    arrays: dict[str, Any] = {name: block.array(call.args[name]) for name in given}
    if any(x is None for x in arrays.values()) or syms_in(tuple(params.values())):
        return None
    if stock_name(call) == "matmul" and arrays["b"].ndim != 2:
        return None
    is_by_rows = stock_name(call) == "matmul" and not params["transpose_b"]
    b = arrays["b"] = arrays["b"].T if is_by_rows else arrays["b"]
    if not b.size:
        return None
    for name in arrays.keys() & {"scales", "zero_points"}:
        arrays[name] = arrays[name].reshape(len(b), -1)
    return _Part(call, arrays)


def _kind(part: _Part, block: Block) -> Any:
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


def _groups(parts: list[_Part], block: Block) -> list[tuple[list[_Part], bool]]:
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


def _is_elementwise(node: Operation | None) -> bool:
    return isinstance(node, Call) and node.kernel.fusion.formula is not None


def _maps(call: Call, block: Block) -> list[Call]:
    """Return a call, and those that then change each element by itself, as casts do."""
    calls = [call]
    while len(readers := block.readers(value := calls[-1].makes()[0])) == 1:
        reader = readers[0]
        if not isinstance(reader, Call) or not _is_elementwise(reader):
            break
        # Another kernel's checks or params may be about the shape.
        if reader.reads() != [value] or stock_name(reader) in ("", "expand"):
            break
        calls.append(reader)
    return calls


def _is_stored_anyway(call: Call, block: Block) -> bool:
    """Say whether no epilogue could finish a result, and its readers take a slice."""
    takes_slices, is_stored = True, False
    for reader in block.readers(_maps(call, block)[-1].makes()[0]):
        if stock_name(reader) in (*ATTENTION, "append", "concat", "slice"):
            is_stored = True
        elif isinstance(reader, Call) and moved(reader, block):
            is_stored = is_stored or _is_stored_anyway(reader, block)
        else:
            takes_slices = takes_slices and _is_elementwise(reader)
    return takes_slices and is_stored


def _are_a_gate(calls: list[Call], block: Block) -> bool:
    """Say whether elementwise calls alone read these results, and make one of them."""
    shape = calls[0].makes()[0].shape
    if calls[1].makes()[0].shape != shape:
        return False
    waiting = {reader for call in calls for reader in block.readers(call.makes()[0])}
    for _ in range(_LONGEST_GATE):
        readers = [node for node in waiting if node and _is_elementwise(node)]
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
    parts: list[_Part],
    alternates: bool,
    block: Block,
    catalog: Catalog,
    made: dict[Any, tuple[Array, list[_Part]]],
) -> None:
    first, writer = parts[0].call, Writer(catalog, *(part.call for part in parts))
    # Only with its weights by rows does a thin product write vectors.
    args: dict[str, Any] = (
        {"transpose_b": False} if stock_name(first) == "matmul" else {}
    )
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        given = [part.call.args.get(name) for part in parts]
        key = alternates, *(_identity(part, name) for part in parts)
        if key not in made:
            made[key] = _joined(parts, name, alternates), parts
        args[name] = writer.constant(made[key][0], next(filter(None, given)))
    leading = first.args["a"].shape[:-1]
    shape = *leading, sum(part.width for part in parts)
    whole = writer.again(first, args, replace(first.makes()[0], shape=shape))
    # What each part does to its elements is done to the whole, as one epilogue.
    chains = [_maps(part.call, block) for part in parts]
    lasts = [part.call for part in parts]
    for calls in zip(*(chain[1:] for chain in chains), strict=False):
        if len({_action(call) for call in calls}) > 1:
            break
        call, lasts = calls[0], list(calls)
        args = {name: whole for name, x in call.args.items() if isinstance(x, Value)}
        whole = writer.again(call, args, replace(call.makes()[0], shape=shape))
    start = 0
    for part, last in zip(parts, lasts, strict=True):
        cut = {
            "starts": (*[0] * len(leading), start),
            "ends": (
                *[_END] * len(leading),
                _END if alternates else start + part.width,
            ),
            "steps": (*[1] * len(leading), len(parts) if alternates else 1),
        }
        own = Writer(catalog, last)
        own.call("slice", {"x": whole, **cut}, last.makes()[0])
        block.edits[last] = own.nodes
        start += 1 if alternates else part.width
    block.edits[first] = writer.nodes + block.edits.get(first, [first])


def _identity(part: _Part, name: str) -> Any:
    """Return what is equal for the same view of the same constant."""
    array = part.columns.get(name)
    return (
        part.width if array is None else (array.ctypes.data, array.shape, array.strides)
    )


def _action(call: Call) -> Any:
    """Return all that an elementwise call of one tensor does to it."""
    args = (x.type if isinstance(x, Value) else repr(x) for x in call.args.values())
    return call.kernel, *call.args, *args


def _joined(parts: list[_Part], name: str, alternates: bool) -> Array:
    """Return the parts' constants of one name as one. A missing bias is zeros."""
    like = next(part.columns[name] for part in parts if name in part.columns)
    shape = sum(part.width for part in parts), *like.shape[1:]
    is_turned = name == "b" and stock_name(parts[0].call) == "matmul"
    joined = np.zeros(shape[::-1] if is_turned else shape, like.dtype)
    columns, start = joined.T if is_turned else joined, 0
    for place, part in enumerate(parts):
        own = slice(start, start := start + part.width)
        own = slice(place, None, len(parts)) if alternates else own
        columns[own] = part.columns.get(name, 0)
    return joined
