"""The pass that cuts a weight which is too large to bind on every device.

A product is made for some columns at a time, and those are joined. A table's rows are
picked from each of its parts, and the right one is chosen. Both cut a shared weight in
the same places, so it is still stored once.
"""

from typing import Any

from wgpack._spec.layout import NARROW

from ..._read.arguments import SCALARS
from ..._read.project import Catalog
from ..interface import params_of
from ..model import Call, Graph, Value
from .rewriting import Block, Writer, rewrite_always, stock_name

MOST_BYTES = 128 << 20  # WebGPU's baseline for a binding.
# Each kernel's weight, and then what else has an item for each of its columns or rows.
_WEIGHTS = {
    "matmul": ("b", "bias"),
    "matmul_nbits": ("b", "scales", "zero_points", "bias"),
    "gather": ("x",),
    "gather_nbits": ("b", "scales", "zero_points"),
}
_GRAIN = 8  # Parts keep whole vectors.


def split_weights(graph: Graph, catalog: Catalog) -> None:
    def edit(block: Block) -> None:
        for call in block.calls(*_WEIGHTS):
            if len(cuts := _cuts(call, block)) > 1:
                writer = Writer(catalog, call)
                parts = [_part(call, cut, block, writer) for cut in cuts]
                if "indices" in call.args:
                    _pick(call, parts, cuts, writer)
                else:
                    _multiply(call, parts, writer)
                block.edits[call] = writer.nodes

    rewrite_always(graph, edit)


def _is_by_columns(call: Call) -> bool:
    params = params_of(call.kernel, call.args)
    return stock_name(call) == "matmul" and not params["transpose_b"]


def _cuts(call: Call, block: Block) -> list[slice]:
    name, *others = _WEIGHTS[stock_name(call)]
    weight, data = call.args[name], block.data(call.args[name])
    if data is None or (size := data.size * weight.itemsize) <= MOST_BYTES:
        return []
    given = (x for x in map(call.args.get, others) if x is not None)
    read = call.args.get("indices") or call.args["a"]
    if (
        any(block.data(x) is None for x in given)
        or weight.type not in (*SCALARS, *NARROW)
        or not isinstance(getattr(read, "shape", None), tuple)
        or params_of(call.kernel, call.args).get("axis", 0) not in (0, -data.ndim)
        or (stock_name(call) == "matmul" and data.ndim != 2)
    ):
        return []
    count = data.shape[_is_by_columns(call)]
    most = max(MOST_BYTES // (size // count) // _GRAIN, 1) * _GRAIN
    each = -(-count // (-(-count // most) * _GRAIN)) * _GRAIN
    return [slice(start, min(start + each, count)) for start in range(0, count, each)]


def _part(call: Call, cut: slice, block: Block, writer: Writer) -> dict[str, Any]:
    """Return the call's arguments for one part."""
    args, names = dict(call.args), _WEIGHTS[stock_name(call)]
    for name in names:
        if (data := block.data(args.get(name))) is None:
            continue
        if name in ("scales", "zero_points"):  # They may be flat.
            data = data.reshape(call.args["b"].shape[0], -1)
        own = data[:, cut] if name == "b" and _is_by_columns(call) else data[cut]
        args[name] = writer.part_of(block.constant(args[name]), own)
    return args


def _multiply(call: Call, parts: list[dict[str, Any]], writer: Writer) -> None:
    whole, *rest = (writer.call(stock_name(call), args) for args in parts)
    for part in rest:
        out = call.results["out"] if part is rest[-1] else None
        whole = writer.call("concat", {"a": whole, "b": part, "axis": -1}, out)


def _pick(
    call: Call, parts: list[dict[str, Any]], cuts: list[slice], writer: Writer
) -> None:
    def apply(kernel: str, a: Value, b: Any) -> Value:
        return writer.call(kernel, {"a": a, "b": b})

    def where(test: Value, a: Any, b: Value) -> Value:
        return writer.call("where", {"condition": test, "a": a, "b": b})

    rows, (result,), count = call.args["indices"], call.makes(), cuts[-1].stop
    if rows.type == "i32":  # One that is still negative is out of range.
        rows = where(apply("less", rows, 0), apply("add", rows, count), rows)
        rows = where(apply("less", rows, 0), count, rows)
    assert isinstance(result.shape, tuple)
    lined = (*rows.shape, *[1] * (len(result.shape) - len(rows.shape)))
    picked = None
    for args, cut in zip(parts, cuts, strict=True):
        own = apply("sub", rows, cut.start) if cut.start else rows
        made = writer.call(stock_name(call), args | {"indices": own})
        if made.type in NARROW:
            made = writer.call("cast", {"x": made, "to": "i32"})
        if picked:
            is_here = writer.reshape(apply("greater_equal", rows, cut.start), lined)
            made = where(is_here, made, picked)
        picked = made
    assert picked is not None
    if picked.type == result.type:
        writer.reshape(picked, result.shape, result)
    else:
        writer.call("cast", {"x": picked, "to": result.type}, result)
