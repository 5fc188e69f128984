"""Matrix products, dense and quantized."""

from typing import Any, Literal

from ..._array.einsum import einsum
from ..._array.orders import with_last
from ..._array.products import linear, matmul
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, ModelValue, same


def swapped(g: Builder, x: ModelValue) -> Any:
    """Return each matrix of x transposed. A vector stays as it is."""
    perm = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return g.op("Transpose", x, perm=perm) if x.rank > 1 else x


operator("MatMul", limits="only floats")(matmul)


@operator("Einsum")
def contraction(g: Builder, *inputs: ModelValue, equation: str) -> ModelValue:
    return einsum(g, equation, inputs, lambda a, b: matmul(g, a, b))


@operator("Gemm", limits="only floats")
def gemm(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    c: ModelValue | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a = swapped(g, a) if transA else a
    b = g.op("Transpose", b) if transB else b
    c = c and (c if beta == 1 else None if beta == 0 else g.op("Mul", c, beta))
    if alpha == 1 and c and same(c.shape, b.shape[1:]):
        return linear(g, a, b, c)
    made = linear(g, a, b) if alpha == 1 else g.op("Mul", linear(g, a, b), alpha)
    return g.op("Add", made, c) if c else made


@operator(
    "com.microsoft.MatMulNBits", limits="zero points must be packed, and no `g_idx`"
)
def quantized_matmul(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    scales: ModelValue,
    zero_points: ModelValue | None = None,
    g_idx: ModelValue | None = None,
    bias: ModelValue | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> ModelValue:
    g.require(g_idx is None, "the input g_idx is not supported")
    g.require(a.shape[-1] == K, f"K is {K}, but its input has the shape ", a.shape)
    if zero_points:
        is_packed = zero_points.dtype == "u1"
        g.require(is_packed, "zero points that are floats are not supported")
        zero_points = g.op("Reshape", zero_points, (N, -1))
    b = g.op("Reshape", b, (N, -1, block_size * bits // 8))
    order = with_last(a, a.rank - 1)
    type = g.precision.type_of_layer(a, scales, bias, terms=K)
    made = g.ops.matmul_nbits(
        g.tensor(a, order, type),
        *(x and g.tensor(x, type=type) for x in (b, scales, zero_points, bias)),
        bits=bits,
        block_size=block_size,
        accuracy_level=4 if accuracy_level == 4 else 0,
    )
    return GpuValue(g.precision.checked(made, a), a.dtype, order)
