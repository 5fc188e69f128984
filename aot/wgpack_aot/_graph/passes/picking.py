"""The pass that picks rows before the work on them, as in `(norm(x) @ w)[:, -1:]`.

Products, norms and elementwise calls make each row from that row of their operands.
From the last call to the first, one whose readers all want the same rows is marked to
make only those, and then wants them of its own operands. So the pick moves up through
a residual too. It stops above the first product or norm, since arithmetic before that
fuses with the pick anyway.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._read.project import Catalog
from ..interface import params_of
from ..model import Call, Graph, Operation, Repeat, Value, every_node
from ..symbols.sizes import Size, Sym, bounds, multiply
from ..symbols.symbolic import apply, cut, size_of
from .columns import PRODUCTS
from .rewriting import Block, Writer, rewrite, stock_name

_NORMS = "rms_norm", "layer_norm"


@dataclass(frozen=True)
class _Pick:
    """Of a tensor seen as [outer, length, ...], `kept` places along the second axis."""

    outer: Size
    length: Size
    kept: Size
    cut: tuple[Size, Size, Size]

    def leading(self, shape: Any) -> int | None:
        """Return how many axes of a shape are the first two. A row is never cut."""
        rows = multiply(self.outer, self.length)
        counts = range(1, len(shape)) if isinstance(shape, tuple) else ()
        return next((n for n in counts if size_of(shape[:n]) == rows), None)


def pick_rows_first(graph: Graph, catalog: Catalog) -> None:
    loops = [node for node in every_node(graph.nodes) if isinstance(node, Repeat)]

    def edit(block: Block) -> None:
        own = (loop.checks for loop in loops if loop.body is block.nodes)
        checks = {*graph.checks, *next(own, ())}
        calls = block.calls("slice", "gather")
        picks = {call: pick for call in calls if (pick := _pick(call, block, checks))}
        if picks:
            _rewrite(block, catalog, picks, _marked(block, picks))

    rewrite(graph, edit)


def _pick(call: Call, block: Block, checks: set[Sym]) -> _Pick | None:
    """Return what a call picks, if that is along one axis, and at most half of it."""
    shape = getattr(call.args["x"], "shape", None)
    if not isinstance(shape, tuple) or not shape or call.updates():
        return None
    params = params_of(call.kernel, call.args)
    kept: Size
    if stock_name(call) == "gather":
        axis, indices = params["axis"], block.array(call.args["indices"])
        if not isinstance(axis, int) or indices is None or indices.size != 1:
            return None
        index, axis = int(np.ravel(indices)[0]), axis % len(shape)
        # An index that is out of range gives zeros, which a bias must not be added to.
        fits = apply("<", index, shape[axis]), apply("<=", -index, shape[axis])
        if not all(test is True or test in checks for test in fits):
            return None
        chosen, kept = (index, index + 1 or shape[axis], 1), 1
    else:
        starts, ends, steps = params["starts"], params["ends"], params["steps"]
        if not all(isinstance(x, tuple) for x in (starts, ends, steps or ())):
            return None
        cuts = list(zip(starts, ends, steps or (1,) * len(starts), strict=True))
        if not all(isinstance(step, int) and step > 0 for *_, step in cuts):
            return None
        lengths = [cut(size, *each)[1] for size, each in zip(shape, cuts, strict=False)]
        axes = [axis for axis, length in enumerate(lengths) if length != shape[axis]]
        if len(axes) != 1:
            return None
        chosen, kept = cuts[axis := axes[0]], lengths[axis]
    most = bounds(kept)[1]
    if most == np.inf or 2 * most > bounds(shape[axis])[1]:
        return None
    return _Pick(size_of(shape[:axis]), shape[axis], kept, chosen)


def _operands(call: Call, pick: _Pick) -> dict[str, bool] | None:
    """Return which operands have a row for each of the result's, and which have axes of
    size 1 in their place. None says that the call does not work row by row."""
    name, out = stock_name(call), call.results.get("out")
    if not name or out is None or len(call.results) > 1 or call.updates():
        return None
    if (leading := pick.leading(out.shape)) is None:
        return None
    tensors: dict[str, Any] = {
        key: arg.shape for key, arg in call.args.items() if isinstance(arg, Value)
    }
    if not all(isinstance(shape, tuple) for shape in tensors.values()):
        return None
    if name in PRODUCTS:
        is_matrix = name != "matmul" or len(tensors.get("b", ())) == 2
        return {"a": True} if is_matrix and "a" in tensors else None
    is_formula = call.kernel.fusion.formula and "shape" not in call.args
    if name not in _NORMS and not is_formula:
        return None
    assert isinstance(out.shape, tuple)
    found, trailing = {}, len(out.shape) - leading
    for key, shape in tensors.items():
        if len(shape) > trailing:
            found[key] = shape[:-trailing] == out.shape[:leading]
            if not found[key] and size_of(shape[:-trailing]) != 1:
                return None
    return found if any(found.values()) else None


def _marked(block: Block, picks: dict[Call, _Pick]) -> dict[Call, _Pick]:
    """Return the calls that are to make only some rows, in order."""
    marked: dict[Call, _Pick] = {}

    def wanted(reader: Operation | None, value: Value) -> _Pick | None:
        if not isinstance(reader, Call):
            return None
        if reader in picks:
            return picks[reader]
        rows = (_operands(reader, marked[reader]) if reader in marked else None) or {}
        given = ((k, x) for k, x in reader.args.items() if isinstance(x, Value))
        uses = (rows.get(key) for key, x in given if block.source(x) is value)
        return marked[reader] if all(uses) else None

    for call in reversed(block.nodes):
        if isinstance(call, Call) and (out := call.results.get("out")):
            wishes = {wanted(reader, out) for reader in block.readers(out)}
            if len(wishes) == 1 and (pick := wishes.pop()) and _operands(call, pick):
                marked[call] = pick
    useful: dict[Call, _Pick] = {}
    for call, pick in reversed(marked.items()):
        makers = (block.makers.get(block.source(x)) for x in call.reads())
        if stock_name(call) in (*PRODUCTS, *_NORMS) or any(m in useful for m in makers):
            useful[call] = pick
    return useful


def _rewrite(
    block: Block, catalog: Catalog, picks: dict[Call, _Pick], marked: dict[Call, _Pick]
) -> None:
    """The calls that made all the rows are left dead."""
    picked: dict[tuple[Value, _Pick], Value] = {}

    def rows_of(value: Value, pick: _Pick, row: Any, writer: Writer) -> Value:
        if (key := (block.source(value), pick)) not in picked:
            whole = writer.reshape(value, (pick.outer, pick.length, *row))
            cuts = zip((0, pick.outer, 1), pick.cut, strict=True)
            args = dict(zip(("starts", "ends", "steps"), cuts, strict=True))
            picked[key] = writer.call("slice", {"x": whole, **args})
        return writer.reshape(picked[key], (pick.outer, pick.kept, *row))

    for call, pick in marked.items():
        writer, out = Writer(catalog, call), call.results["out"]
        assert isinstance(out.shape, tuple)
        row, args = out.shape[pick.leading(out.shape) :], {}
        for key, has_rows in (_operands(call, pick) or {}).items():
            x = call.args[key]
            own = x.shape[-len(row) :]
            args[key] = (
                rows_of(x, pick, own, writer) if has_rows else writer.reshape(x, own)
            )
        fewer = replace(out, shape=(pick.outer, pick.kept, *row))
        picked[out, pick] = writer.again(call, args, fewer)
        block.edits[call] = [call, *writer.nodes]
    for call, pick in picks.items():
        source, out = block.source(call.args["x"]), call.results["out"]
        if block.makers.get(source) in marked:
            writer = Writer(catalog, call)
            writer.reshape(picked[source, pick], out.shape, out)
            block.edits[call] = writer.nodes
