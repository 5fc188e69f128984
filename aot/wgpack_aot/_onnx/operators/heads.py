"""The call of attention's kernel.

It is given q, k and v by token. `_graph/passes/layouts.py` later takes away the moves
that this needs, wherever the kernel can read the operands as they lie.
"""

import math
from typing import Any, NamedTuple

from ..builder import Builder
from ..values import (
    HALF,
    DType,
    GpuValue,
    HostValue,
    ModelValue,
    Shape,
    Size,
    form,
    same,
)
from .elementwise import as_float
from .masks import Masks
from .places import counting

BY_TOKEN = 0, 2, 1, 3  # From [batch, heads, tokens, head size], and back.


class Causality(NamedTuple):
    """A query sees no key after its own, which is key `past + token`.

    With a `past`, there must be a key for each query, and no `lengths`.
    """

    past: Size = 0
    window: int | None = None  # It sees only so many keys, its own among them.
    pasts: ModelValue | None = None  # Each batch row's own, which `past` then bounds.

    def hide(self, g: Builder, masks: Masks, tokens: Size, keys: Size) -> None:
        """Make it a mask, for scores that are in memory."""
        first = g.op("Cast", self.pasts or HostValue.of(self.past), to=7)
        first = g.op("Reshape", first, (-1, 1, 1, 1))
        own = g.op("Add", counting(g, tokens, 1), first)
        behind = g.op("Sub", own, counting(g, keys))
        masks.replace(g.op("GreaterOrEqual", behind, 0), -math.inf)
        if self.window is not None:
            masks.replace(g.op("Less", behind, self.window), -math.inf)

    def arguments(self, g: Builder, keys: Shape) -> dict[str, Any]:
        """Return it as the kernel takes it. `keys` is their shape by token."""
        window = {} if self.window is None else {"window": self.window}
        if same(self.past, 0):
            return {"causal": 1, **window}
        # The kernel counts from a past only in a cache, which it takes to lie by head
        # unless a layout says otherwise.
        _, length, heads, size = keys
        layout = *keys, 0, length * heads * size, heads * size, size
        return {
            **{"cached": True, "causal": 1, "past": self.past, **window},
            "rows": self.pasts and g.shared(_unsigned, self.pasts),
            **{"key_layout": layout, "value_layout": layout},
        }


def _unsigned(g: Builder, x: ModelValue) -> Any:
    return g.cast(g.tensor(x), "u32")


def attended(
    g: Builder,
    heads: tuple[ModelValue, ...],
    masks: Masks,
    dtype: DType,
    lengths: ModelValue | None = None,
    *,
    scale: float,
    causal: Causality | None = None,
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
    counts = lengths and g.shared(_unsigned, lengths)
    seen = {"rows": counts, "cached": False, "causal": 0}
    data = g.ops["steps/attend"](
        q,
        k,
        v,
        signed_rows=1,
        scale=scale,
        zeroes_nan=int(zeroes_nan),
        **seen | (causal.arguments(g, k.shape) if causal else {}),
        **masks.arguments((*heads[0].shape[:3], k.shape[1])),
    )
    return GpuValue(data, dtype, BY_TOKEN)


def _check_heads(g: Builder, q: Shape, k: Shape, v: Shape) -> None:
    problem = "q, k and v do not match: as [batch, tokens, heads, head size] they are "
    is_shared = form("==", q[2] // form("max", k[2], 1) * k[2], q[2])
    is_alike = form("==", (k[0], k[3]), (q[0], q[3]))
    for test in form("==", k, v), is_alike, form("or", q[2] == k[2], is_shared):
        g.require(test, problem, q, ", ", k, " and ", v)
