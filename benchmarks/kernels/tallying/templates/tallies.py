"""The functions that benchmarks/kernels/tallies.py times."""

from typing import Any

from wgpack_aot._array import moves, ranks
from wgpack_aot._array.builder import ArrayBuilder
from wgpack_aot._array.places import counted
from wgpack_aot._array.values import Array


def _arrays(*tensors: Any) -> tuple[ArrayBuilder, list[Array]]:
    g = ArrayBuilder(tensors[0].tracer)
    return g, [g.result(tensor, tensor.dtype) for tensor in tensors]


def histogram(ops: Any, pixels: Any) -> Any:
    g, (indices,) = _arrays(pixels)
    return g.tensor(counted(g, indices, 256))


def add_at(ops: Any, x: Any, indices: Any, updates: Any) -> Any:
    ops.scatter(x := x.copy(), indices, updates, combine="sum")
    return x


def maximum_at(ops: Any, x: Any, indices: Any, updates: Any) -> Any:
    ops.scatter(x := x.copy(), indices, updates, combine="max")
    return x


def ranked(ops: Any, x: Any, places: Any) -> Any:
    g, arrays = _arrays(x, places)
    return g.tensor(ranks.ranked(g, *arrays))


def _median_filter(tensor: Any, size: int) -> Any:
    g, (x,) = _arrays(tensor)
    sides = x.rank
    x = moves.padded(
        g, x, dict.fromkeys(range(sides), (size // 2, size // 2)), "symmetric"
    )
    for axis in range(sides):
        x = moves.windows(g, x, axis, size)
    return g.tensor(ranks.ranked_short(g, x, range(sides, x.rank), size**sides // 2))


def median_27(ops: Any, x: Any) -> Any:
    return _median_filter(x, 3)


def median_25(ops: Any, x: Any) -> Any:
    return _median_filter(x, 5)
