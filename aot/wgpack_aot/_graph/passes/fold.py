"""The pass that works out, with NumPy, the stock calls whose tensors are all constants.

A build needs no GPU, so a kernel that has no entry here is left to run.

A model's importer folds too, in `_onnx/constants`, but by ONNX's meaning: it keeps
int64 and doubles, and needs its results at once, for shapes and patterns. This pass
goes by the kernels' meaning. What both need is `has_a_cast` and `widened`.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wgpack._api.dtypes import DTYPES
from wgpack._spec.keys import STOCK_PREFIX

from ..._read.project import Catalog
from ..interface import params_of
from ..model import Call, Constant, Graph, Operation, Repeat, Reshape, Value, every_node
from ..symbols.sizes import syms_in

Array = NDArray[Any]
# A result that outgrows its operands by more bytes is not worth a place in a bundle.
_MOST_GROWTH = 1 << 14


def _gather(x: Array, indices: Array, axis: int) -> Array:
    return np.take(x, indices.astype("i8"), axis)  # It raises for those out of range.


def _slices(starts: Any, ends: Any, steps: Any) -> tuple[Any, ...]:
    return (*map(slice, starts, ends, steps or [1] * len(starts)), ...)


def _put_slice(x: Array, whole: Array, **cuts: Any) -> Array:
    whole = whole.copy()
    whole[_slices(**cuts)] = x
    return whole


def _put_part(x: Array, whole: Array, start: int) -> Array:
    ends = (start + x.size,)
    return _put_slice(x.ravel(), whole.ravel(), starts=(start,), ends=ends, steps=None)


def _pad(x: Array, value: Any = 0, *, pads: tuple[int, ...], mode: Any) -> Array:
    """Negative pads cut first, so a mode repeats only what is kept."""
    sides = np.reshape(pads, (2, -1)).T
    cuts = np.maximum(-sides, 0)
    if (cuts.sum(1) > x.shape).any():
        raise ValueError("a cut reaches the padding")
    kept = x[_slices(cuts[:, 0], x.shape - cuts[:, 1], None)]
    fill: Any = {"constant_values": np.ravel(value)[0]} if mode == "constant" else {}
    return np.pad(kept, np.maximum(sides, 0), mode, **fill) if x.ndim else x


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


def widened(x: Array) -> Array:
    """Return elements in 64 bits, for arithmetic that is to be rounded only once.

    Down a column NumPy adds one by one, which in f32 loses more than shaders do.
    """
    if x.dtype.name in ("float16", "bfloat16", "float32"):
        return x.astype("f8")
    return x.astype("i8") if x.dtype.name in ("int32", "uint32") else x


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keepdims: function(widened(x), axis, keepdims=keepdims)


# These only move elements, of any type.
_MOVES: dict[str, Callable[..., Any]] = {
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "expand": np.broadcast_to,
    "gather": _gather,
    "pad": _pad,
    "put_part": _put_part,
    "put_slice": _put_slice,
    "roll": lambda x, shifts: np.roll(x, shifts, range(x.ndim)) if x.ndim else x,
    "slice": lambda x, **cuts: x[_slices(**cuts)],
    "take_part": _take_part,
    "transpose": lambda x, perm: np.transpose(x, perm),
    "where": np.where,
    "windows": lambda x, axis, size: sliding_window_view(x, size, axis),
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
    """The calls that only led to a folded one are left dead, and not folded."""
    nodes = list(every_node(graph.nodes))
    roots: dict[Value, Value] = {}  # For a reshape, the value that it is of.
    readers: Counter[Value] = Counter()
    for node in nodes:
        if isinstance(node, Reshape):
            roots[node.result] = roots.get(node.source, node.source)
        else:
            readers.update(roots.get(value, value) for value in node.reads())
        if isinstance(node, Repeat):
            ends = [*node.following, *filter(None, [node.stop])]
            readers.update(roots.get(value, value) for value in ends)
    readers.update(roots.get(value, value) for value in graph.kept())
    constants: dict[Value, Constant] = {}
    for node in nodes:
        if isinstance(node, Constant):
            constants[node.result] = node
        if not isinstance(node, Call):
            continue
        sources = {
            value: constants.get(roots.get(value, value)) for value in node.reads()
        }
        known = {value: source for value, source in sources.items() if source}
        if len(known) == len(sources) and (array := _evaluate(node, known)) is not None:
            constants[node.makes()[0]] = Constant(array, node.makes()[0], node.lines)
            # A long chain of calls would otherwise hold an array for each.
            for root in (roots.get(value, value) for value in node.reads()):
                readers[root] -= 1
                if not readers[root]:
                    del constants[root]
    graph.nodes = _replaced(graph.nodes, constants)


def _replaced(
    nodes: list[Operation], constants: dict[Value, Constant]
) -> list[Operation]:
    for loop in (node for node in nodes if isinstance(node, Repeat)):
        loop.test, loop.body = (_replaced(n, constants) for n in (loop.test, loop.body))
    return [next((constants[v] for v in n.makes() if v in constants), n) for n in nodes]


def _fixed(shape: Any) -> tuple[int, ...]:
    return tuple(shape)


def _evaluate(call: Call, sources: dict[Value, Constant]) -> Array | None:
    kernel = call.kernel
    if not kernel.name.startswith(STOCK_PREFIX) or len(call.results) != 1:
        return None
    if any(output.name in call.args for output in kernel.outputs):
        return None
    name, (result,) = kernel.name.removeprefix(STOCK_PREFIX), call.makes()
    is_float = result.type in ("f32", "f16")
    function = (_MOVES | _ARITHMETIC | (_OF_FLOATS if is_float else {})).get(name)
    if function is None or result.type not in DTYPES:
        return None
    if syms_in((result.shape, *call.args.values(), *(v.shape for v in sources))):
        return None
    dtype = np.dtype(DTYPES[result.type])
    size = math.prod(_fixed(result.shape)) * dtype.itemsize
    held = sum(c.data.size * c.dtype.itemsize for c in set(sources.values()))
    if size > held + _MOST_GROWTH:
        return None

    # A number takes its neighbour's type, but keeps its digits in arithmetic.
    args, params = call.args, params_of(kernel, call.args)
    given = {t.name: t.type for t in kernel.inputs if t.name in args}
    types = {tensor.type: result.type for tensor in kernel.outputs}
    types |= {given[n]: args[n].type for n in given if isinstance(args[n], Value)}
    if any(type not in types and type not in DTYPES for type in given.values()):
        return None
    operands = []
    for input, declared in given.items():
        arg, type = args[input], types.get(declared, declared)
        widens = type == "f16" and name not in _MOVES
        if isinstance(arg, Value):
            arg = sources[arg].array.reshape(_fixed(arg.shape))
        operands.append(np.asarray(arg, "f4" if widens and is_float else DTYPES[type]))
    try:
        with warnings.catch_warnings(action="ignore"):  # NaN is a result like any.
            array = np.asarray(function(*operands, **params)).astype(dtype, copy=False)
    except (IndexError, ValueError):  # The shader has its own rule for this.
        return None
    return array.reshape(_fixed(result.shape))
