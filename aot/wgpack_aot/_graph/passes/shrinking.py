"""The pass that stores large weights in fewer bits, for a model's option `weights`.

A weight is seen as a matrix with a row for each output, or for each item of a table.
It is stored as the bits of f16, or in the blocks of `matmul_nbits`. Products and tables
read that directly. For any other layer a shader restores the weight in each call.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._quantize import quantize
from ..._read.project import Catalog
from ..arrays import place_of
from ..interface import params_of
from ..model import Call, Constant, Graph, Value
from .rewriting import Block, Writer, rewrite_always, stock_name

_FEWEST = 4097  # Elements.
_BITS, _BLOCK = {"int8": 8, "int4": 4}, 32
# The kernels that take weights: the argument, and its axis of outputs.
_LAYERS = {"matmul": ("b", -1), "gather": ("x", 0), "recur": ("r", 2)}
_LAYERS["conv_window"] = "w", -1
_LAYERS |= {
    f"conv{way}_{layout}": ("w", -1)
    for way in ("", "_transpose")
    for layout in ("last", "volume")
}


@dataclass
class _Stored:
    """In f16, `codes` has the weight's own shape. In blocks, `axis` is their rows."""

    source: Any  # Kept, since its address is a key.
    axis: int
    codes: Any
    scales: Any = None


def shrink_weights(graph: Graph, catalog: Catalog) -> None:
    if not (form := graph.kernel.trace and graph.kernel.trace.weights):
        return
    stored: dict[Any, _Stored | None] = {}
    # What is also read as plain numbers stays as it is, and so is stored once.
    plain: set[Any] = set()

    def look(block: Block) -> None:
        for node in block.nodes:
            if isinstance(node, Call):
                own = node.args[found[0]] if (found := _weight_of(node)) else None
                others = (block.data(x) for x in node.reads() if x is not own)
                plain.update(_key(data) for data in others if data is not None)

    def edit(block: Block) -> None:
        for call in block.calls(*_LAYERS):
            if not (found := _weight_of(call)):
                continue
            name, axis = found
            data, type = block.data(call.args[name]), call.args[name].type
            if data is None or data.size < _FEWEST or (key := _key(data)) in plain:
                continue
            if (key, type) not in stored:
                suits = _suits(data, type, form, stock_name(call) == "gather")
                stored[key, type] = _store(data, type, axis, form) if suits else None
            if weight := stored[key, type]:
                writer = Writer(catalog, call)
                _Reader(writer, block.constant(call.args[name]), weight, form).call(
                    call, name, axis
                )
                block.edits[call] = writer.nodes

    rewrite_always(graph, look)
    rewrite_always(graph, edit)


def _key(data: Any) -> Any:
    return place_of(data, data.dtype)


def _weight_of(call: Call) -> tuple[str, int] | None:
    """Return the argument that may be a weight, and its axis of outputs from 0."""
    if not (found := _LAYERS.get(stock_name(call))):
        return None
    (name, axis), params = found, params_of(call.kernel, call.args)
    shape = getattr(call.args[name], "shape", None)
    if not isinstance(shape, tuple) or len(shape) < 2:
        return None
    axis = -2 if params.get("transpose_b") else params.get("axis", axis)
    return name, axis % len(shape)


def _suits(data: Any, type: str, form: str, is_table: bool) -> bool:
    if type not in ("f32", "f16") or type == form:
        return False
    peak = max(float(data.max()), -float(data.min()))
    # A table of large numbers may hold positions, and one that ends at 1 their sines.
    if is_table and (peak >= 64 or 0.999 < peak <= 1):
        return False
    return 1e-3 < peak <= 65504 if form == "f16" else bool(np.isfinite(peak))


def _store(data: Any, type: str, axis: int, form: str) -> _Stored:
    if form == "f16":
        return _Stored(data, axis, data.astype("f2").view("u2"))
    rows = np.moveaxis(data, axis, 0).reshape(data.shape[axis], -1)
    rows = rows.astype("f2", copy=False) if type == "f16" else rows
    return _Stored(data, axis, *quantize(rows, _BITS[form], _BLOCK))


class _Reader:
    """Writes one call again, for a weight as it is stored."""

    def __init__(
        self, writer: Writer, constant: Constant, weight: _Stored, form: str
    ) -> None:
        self._writer, self._weight, self._bits = writer, weight, _BITS.get(form, 0)
        self._codes = writer.part_of(
            constant, weight.codes, "u8" if self._bits else "u16"
        )
        self._scales = self._bits and writer.part_of(constant, weight.scales)

    def call(self, call: Call, name: str, axis: int) -> None:
        write, kernel, (out, *_) = self._writer.call, stock_name(call), call.makes()
        shape, args = self._weight.source.shape, call.args
        is_matrix = len(shape) == 2 and axis == self._weight.axis
        blocks: dict[str, Any] = {"b": self._codes, "scales": self._scales}
        blocks |= {"bits": self._bits, "block_size": _BLOCK}
        if not self._bits and kernel == "gather":
            write("steps/widen", {"x": write(kernel, args | {"x": self._codes})}, out)
        elif not self._bits and kernel == "matmul":
            write("steps/matmul_widening", args | {"b": self._whole()}, out)
        elif is_matrix and kernel == "matmul":
            write(
                "matmul_nbits", blocks | {"a": args["a"], "bias": args.get("bias")}, out
            )
        elif is_matrix and kernel == "gather" and axis == 0:
            rows = write("gather_nbits", blocks | {"indices": args["indices"]})
            self._shortened(rows, shape[1], out)
        else:
            again = replace(call, args=args | {name: self._whole()})
            self._writer.nodes.append(again)

    def _shortened(self, x: Any, length: int, out: Value | None = None) -> Value:
        """Return rows without what filled their last block."""
        if x.shape[-1] == length:
            return self._writer.reshape(x, x.shape, out)
        cut = {"starts": (0,) * len(x.shape), "ends": (*x.shape[:-1], length)}
        return self._writer.call("slice", {"x": x, **cut}, out)

    def _whole(self) -> Value:
        write, reshape = self._writer.call, self._writer.reshape
        if not self._scales:
            return write("steps/widen", {"x": self._codes})
        (rows, blocks, size), axis = self._weight.codes.shape, self._weight.axis
        x = write("cast", {"x": self._codes, "to": "f32"})
        if self._bits == 4:  # The first of two is in a byte's low bits.
            x = reshape(x, (rows, blocks, size, 1))
            high = write("floor", {"x": write("mul", {"a": x, "b": 1 / 16})})
            low = write("sub", {"a": x, "b": write("mul", {"a": high, "b": 16})})
            x = write("concat", {"a": low, "b": high, "axis": 3})
        x = write(
            "sub", {"a": reshape(x, (rows, blocks, _BLOCK)), "b": 2**self._bits // 2}
        )
        x = write("cast", {"x": x, "to": self._scales.type})
        x = write("mul", {"a": x, "b": reshape(self._scales, (rows, blocks, 1))})
        turned = np.moveaxis(self._weight.source, axis, 0)
        x = self._shortened(reshape(x, (rows, blocks * _BLOCK)), turned[0].size)
        perm = (*range(1, axis + 1), 0, *range(axis + 1, turned.ndim))
        return write("transpose", {"x": reshape(x, turned.shape), "perm": perm})
