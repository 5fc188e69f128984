"""The call of attention's kernel.

It is given q, k and v by token. `_graph/passes/layouts.py` later takes away the moves
that this needs, wherever the kernel can read the operands as they lie.
"""

from ..builder import Builder
from ..values import HALF, DType, GpuValue, ModelValue, Shape, form
from .elementwise import as_float
from .masks import Masks

BY_TOKEN = 0, 2, 1, 3  # From [batch, heads, tokens, head size], and back.


def attended(
    g: Builder,
    heads: tuple[ModelValue, ...],
    masks: Masks,
    dtype: DType,
    lengths: ModelValue | None = None,
    *,
    scale: float,
    causal: bool = False,
    zeroes_nan: bool = False,
) -> ModelValue:
    """`heads` are q, k and v, each [batch, heads, tokens, size], as the result is."""
    is_all_half = all(x.dtype == HALF for x in heads)
    type = g.precision.type_of_layer(
        *(x if is_all_half else as_float(g, x) for x in heads)
    )
    q, k, v = (g.tensor(g.on_device(x, type), BY_TOKEN, type) for x in heads)
    _check_heads(g, q.shape, k.shape, v.shape)
    if lengths:
        rows, given = q.shape[:1], lengths.shape
        problem = "lengths must have shape ", rows, ", but has shape ", given
        g.require(form("==", given, rows), *problem)
    data = g.ops["steps/attend"](
        q,
        k,
        v,
        rows=lengths and g.cast(g.tensor(lengths), "u32"),
        signed_rows=1,
        cached=False,
        scale=scale,
        causal=int(causal),
        zeroes_nan=int(zeroes_nan),
        **masks.arguments((*heads[0].shape[:3], k.shape[1])),
    )
    return GpuValue(data, dtype, BY_TOKEN)


def _check_heads(g: Builder, q: Shape, k: Shape, v: Shape) -> None:
    problem = "q, k and v do not match: as [batch, tokens, heads, head size] they are "
    is_shared = form("==", q[2] // form("max", k[2], 1) * k[2], q[2])
    is_alike = form("==", (k[0], k[3]), (q[0], q[3]))
    for test in form("==", k, v), is_alike, form("or", q[2] == k[2], is_shared):
        g.require(test, problem, q, ", ", k, " and ", v)
