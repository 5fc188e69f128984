"""Matrix products of floats."""

from .builder import ArrayBuilder
from .elementwise import multiply
from .orders import keeps_order, with_last
from .values import Array, GpuValue, Origin, same


def linear(g: ArrayBuilder, x: Array, w: Array, bias: Array | None = None) -> GpuValue:
    """Return x times a matrix, plus a vector. The rows of x may lie in any order."""
    order = with_last(x, x.rank - 1)
    is_turned = isinstance(w, GpuValue) and not keeps_order(w.held, w.order, (0, 1))
    type = g.precision.type_of_layer(x, w, bias, terms=w.shape[0])
    made = g.ops.matmul(
        g.tensor(x, order, type),
        g.tensor(w, (1, 0) if is_turned else (0, 1), type),
        bias and g.tensor(bias, type=type),
        transpose_b=is_turned,
    )
    made = g.precision.checked(made, x)
    result = GpuValue(made, x.dtype, order)
    result.origin = Origin("linear", (x, w, bias))
    return result


def matmul(g: ArrayBuilder, a: Array, b: Array) -> Array:
    if b.rank == 2:
        return linear(g, a, b)
    if min(a.rank, b.rank) > 1 and same((a.shape[-1], b.shape[-2]), (1, 1)):
        return multiply(g, a, b)  # Such as positions times frequencies. This fuses.
    # The kernel can read b with its last two axes swapped.
    turned = (*range(b.rank - 2), b.rank - 1, b.rank - 2)
    is_turned = isinstance(b, GpuValue) and b.rank > 2 and b.order[-1] == b.rank - 2
    type = g.precision.type_of_layer(a, b, terms=a.shape[-1] if a.rank else 0)
    right = g.tensor(b, turned if is_turned else None, type)
    made = g.ops.matmul(g.tensor(a, type=type), right, transpose_b=is_turned)
    return GpuValue(g.precision.checked(made, a), a.dtype)
