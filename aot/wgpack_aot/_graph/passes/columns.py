"""Products with constant weights, whose columns a pass may lay out anew."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..interface import params_of
from ..model import Call, Operation, Value
from ..symbols.sizes import syms_in
from .layouts import ATTENTION, CACHING
from .rewriting import Block, Writer, stock_name

Array = NDArray[Any]
# Where a product's columns go.
Place = slice | Array
PRODUCTS = "matmul", "matmul_nbits"
# These do not fuse, but read a part of a tensor where it lies.
TAKE_SLICES = *ATTENTION, CACHING, "append"


@dataclass(eq=False)
class Product:
    """A product's constants by name, each with an item of axis 0 for each column."""

    call: Call
    columns: dict[str, Array]

    @property
    def width(self) -> int:
        return len(self.columns["b"])


def product_of(call: Call, block: Block) -> Product | None:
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
    return Product(call, arrays)


def is_elementwise(node: Operation | None) -> bool:
    return isinstance(node, Call) and node.kernel.fusion.formula is not None


def maps_of(call: Call, block: Block) -> list[Call]:
    """Return a call, and those that then change each element by itself, as casts do."""
    calls = [call]
    while len(readers := block.readers(value := calls[-1].makes()[0])) == 1:
        reader = readers[0]
        if not isinstance(reader, Call) or not is_elementwise(reader):
            break
        # Another kernel's checks or params may be about the shape.
        if reader.reads() != [value] or stock_name(reader) in ("", "expand"):
            break
        calls.append(reader)
    return calls


def action_of(call: Call) -> Any:
    """Return all that an elementwise call of one tensor does to it."""
    args = (x.type if isinstance(x, Value) else repr(x) for x in call.args.values())
    return call.kernel, *call.args, *args


class Weights:
    """Layers that share their constants share those that are made of them."""

    def __init__(self) -> None:
        # The parts are kept too, since a key has their arrays' addresses.
        self._made: dict[Any, tuple[Array, list[Product]]] = {}

    def arguments(
        self, parts: list[Product], places: Sequence[Place], writer: Writer
    ) -> dict[str, Any]:
        """Return what changes in a call that has all the parts' columns."""
        # Only with its weights by rows does a thin product write vectors.
        is_dense = stock_name(parts[0].call) == "matmul"
        args: dict[str, Any] = {"transpose_b": False} if is_dense else {}
        spelled = [repr(p) if isinstance(p, slice) else p.tobytes() for p in places]
        for name in dict.fromkeys(name for part in parts for name in part.columns):
            given = [part.call.args.get(name) for part in parts]
            key = *spelled, *(_identity(part, name) for part in parts)
            if key not in self._made:
                is_turned = is_dense and name == "b"
                self._made[key] = _joined(parts, places, name, is_turned), parts
            args[name] = writer.constant(self._made[key][0], next(filter(None, given)))
        return args


def _identity(part: Product, name: str) -> Any:
    """Return what is equal for the same view of the same constant."""
    array = part.columns.get(name)
    return (
        part.width if array is None else (array.ctypes.data, array.shape, array.strides)
    )


def _joined(
    parts: list[Product], places: Sequence[Place], name: str, is_turned: bool
) -> Array:
    """Return the parts' constants of one name as one. A missing bias is zeros."""
    like = next(part.columns[name] for part in parts if name in part.columns)
    shape = sum(part.width for part in parts), *like.shape[1:]
    joined = np.zeros(shape[::-1] if is_turned else shape, like.dtype)
    columns = joined.T if is_turned else joined
    for part, place in zip(parts, places, strict=True):
        columns[place] = part.columns.get(name, 0)
    return joined
