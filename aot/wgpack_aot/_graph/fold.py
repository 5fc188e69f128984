"""The pass that works out, with NumPy, the stock calls whose tensors are all constants.

A build needs no GPU, so a kernel that has no entry here is left to run.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpack._api.dtypes import DTYPES
from wgpack._spec.keys import STOCK_PREFIX

from .._read.project import Catalog
from .interface import params_of
from .model import Call, Constant, Graph, Operation, Repeat, Reshape, Value
from .sizes import syms_in

Array = NDArray[Any]
# A result that outgrows its operands by more bytes is not worth a place in a bundle.
_MOST_GROWTH = 1 << 14


def _gather(x: Array, indices: Array, axis: int) -> Array:
    return np.take(x, indices.astype("i8"), axis)  # It raises for those out of range.


def _slice(x: Array, starts: Any, ends: Any, steps: Any) -> Array:
    return x[tuple(map(slice, starts, ends, steps or [1] * len(starts)))]


def _take_part(x: Array, start: int, shape: tuple[int, ...]) -> Array:
    return np.take(x, start + np.arange(math.prod(shape)), mode="wrap")


def has_a_cast(x: Array, dtype: np.dtype[Any]) -> bool:
    """Say whether NumPy's cast is everyone's. That of 1e30 to an integer is not."""
    if x.dtype.kind != "f" or dtype.kind not in "iu" or not x.size:
        return True
    return (
        np.iinfo(dtype).min - 1
        < float(x.min())
        <= float(x.max())
        < np.iinfo(dtype).max + 1
    )


def _narrow(x: Array, checked: bool) -> Array:
    if checked and (np.isfinite(x) > np.isfinite(x.astype("f2"))).any():
        raise ValueError("only the shader can fault")
    return x


def _cast(x: Array, to: str) -> Array:
    if not has_a_cast(x, np.dtype(DTYPES[to])):
        raise ValueError("an element does not fit")
    return x


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduction(x: Array, axis: Any, keepdims: bool) -> Any:
        # Down a column NumPy adds one by one, which in f32 loses more than shaders do.
        wide = x.astype("f8") if x.dtype.kind == "f" else x
        return function(wide, axis, keepdims=keepdims)

    return reduction


# These only move elements, of any type.
_MOVES: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "slice": _slice,
    "take_part": _take_part,
    "transpose": lambda x, perm: np.transpose(x, perm),
    "where": np.where,
}
_SAME_NAME = """abs add ceil cos equal exp floor greater greater_equal less less_equal
    log logical_and logical_not logical_or logical_xor maximum minimum round sign sin
    sqrt tanh"""
# These compute with f16 as f32, as the shaders do.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "max", "min")},
    "cast": _cast,
    "mul": np.multiply,
    "narrow": _narrow,
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sub": np.subtract,
}
# NumPy's differ from these on integers.
_OF_FLOATS: dict[str, Callable[..., Any]] = {"div": np.divide, "pow": np.power}


def fold_constants(graph: Graph, catalog: Catalog) -> None:
    graph.nodes = _folded(graph.nodes, {})


def _folded(nodes: list[Operation], arrays: dict[Value, Array]) -> list[Operation]:
    kept = []
    for node in nodes:
        if isinstance(node, Repeat):
            node.test, node.body = (_folded(n, arrays) for n in (node.test, node.body))
        elif isinstance(node, Call) and (array := _evaluate(node, arrays)) is not None:
            node = Constant(array, node.makes()[0], node.lines)
        elif isinstance(node, Reshape) and node.source in arrays:
            shape = node.result.shape
            if not syms_in(shape):
                arrays[node.result] = arrays[node.source].reshape(_fixed(shape))
        if isinstance(node, Constant):
            arrays[node.result] = node.array
        kept.append(node)
    return kept


def _fixed(shape: Any) -> tuple[int, ...]:
    return tuple(shape)


def _evaluate(call: Call, arrays: dict[Value, Array]) -> Array | None:
    kernel, reads = call.kernel, call.reads()
    if not kernel.name.startswith(STOCK_PREFIX) or any(v not in arrays for v in reads):
        return None
    if call.updates() or len(call.results) != 1:
        return None
    name, (result,) = kernel.name.removeprefix(STOCK_PREFIX), call.makes()
    is_float = result.type in ("f32", "f16")
    function = (_MOVES | _ARITHMETIC | (_OF_FLOATS if is_float else {})).get(name)
    if function is None or result.type not in DTYPES:
        return None
    if syms_in((result.shape, *call.args.values())):
        return None
    dtype = np.dtype(DTYPES[result.type])
    size = math.prod(_fixed(result.shape)) * dtype.itemsize
    if size > sum(arrays[value].nbytes for value in reads) + _MOST_GROWTH:
        return None

    # A number takes its neighbour's type, but keeps its digits in arithmetic.
    args, params = call.args, params_of(kernel, call.args)
    given = {t.name: t.type for t in kernel.inputs if t.name in args}
    types = {kernel.outputs[0].type: result.type}
    types |= {given[n]: args[n].type for n in given if isinstance(args[n], Value)}
    if any(type not in types and type not in DTYPES for type in given.values()):
        return None
    operands = []
    for input, declared in given.items():
        arg, type = args[input], types.get(declared, declared)
        widens = type == "f16" and name not in _MOVES
        if isinstance(arg, Value):
            arg = arrays[arg]
        operands.append(np.asarray(arg, "f4" if widens and is_float else DTYPES[type]))
    try:
        with warnings.catch_warnings(action="ignore"):  # NaN is a result like any.
            array = np.asarray(function(*operands, **params)).astype(dtype, order="C")
    except (IndexError, ValueError):  # The shader has its own rule for this.
        return None
    return array.reshape(_fixed(result.shape))
