"""Any run of attention's masks, in the one form that its kernel takes.

That form is `where(keep, score, fill) + added`. For example, adding a bias and then
replacing padded scores by -1e4 gives `keep = not padded`, `fill = 0` and
`added = where(keep, bias, -1e4)`. Masks and fills are f32 whatever q, k and v are,
since f16 holds neither -1e6 nor f32's lowest.
"""

import math
from typing import Any

import numpy as np

from ..._array.broadcasting import broadcast_shape
from ..._graph.symbols.free_values import unwrap
from ..._graph.tracing.tensors import TracedTensor
from ..builder import Builder
from ..values import BOOL, FLOAT, GpuValue, ModelValue, Shape, form, same


class Masks:
    """Each method is one more step on the scores, [batch, heads, queries, keys]."""

    def __init__(self, g: Builder) -> None:
        self._g = g
        self._keep: TracedTensor | None = None
        self._added: TracedTensor | None = None
        self._fill = -math.inf

    def add(self, mask: ModelValue, lowest_hides: bool = False) -> None:
        """With `lowest_hides`, the lowest number of the mask's type stands for -inf, as
        it does for ONNX Runtime's Attention."""
        term = self._tensor(mask)
        if lowest_hides:
            is_lowest = self._call("equal", term, float(np.finfo(mask.dtype).min))
            term = self._call("where", is_lowest, -math.inf, term)
        self._add(term)

    def lower(self, is_seen: ModelValue, by: float) -> None:
        """Add a number to the scores that are not seen."""
        self._add(self._call("where", self._tensor(is_seen), 0.0, by))

    def replace(self, condition: ModelValue, fill: float, where: bool = False) -> None:
        """Put `fill` in place of the scores whose condition is `where`."""
        keep = self._tensor(condition)
        keep = self._call("logical_not", keep) if where else keep
        if self._added is None and (self._keep is None or self._fill == fill):
            self._fill = fill
        else:
            # The fill replaces the earlier masks too, so all of them go into `added`.
            if self._keep is not None and self._fill != 0:
                self._add(self._call("where", self._keep, 0.0, self._fill))
            earlier = 0.0 if self._added is None else self._added
            self._added, self._fill = self._call("where", keep, earlier, fill), 0.0
        if self._keep is not None:
            keep = self._call("logical_and", self._keep, keep)
        self._keep = keep

    def scale(self, factor: float) -> None:
        """Multiply by a positive number. The caller scales the product itself."""
        with np.errstate(over="ignore"):
            self._fill = float(np.float32(self._fill) * np.float32(factor))
        if self._added is not None and factor != 1:
            self._added = self._call("mul", self._added, factor)

    def arguments(self, scores: Shape) -> dict[str, Any]:
        """Return them as manifests/families/masked_attention.toml takes them."""
        masks = [self._keep, self._added]
        wanted = "mask must broadcast to [batch, heads, tokens, keys], which is "
        for shape in (mask.shape for mask in masks if mask is not None):
            for own, size in zip(shape[::-1], scores[::-1], strict=False):
                fits = form("or", own == size, own == 1)
                self._g.require(fits, wanted, scores, ", but has shape ", shape)
        if self._keep is not None and self._added is not None:
            shape = broadcast_shape(
                self._g.require, self._keep.shape, self._added.shape
            )
            masks = [
                x
                if same(x.shape, shape)
                else self._call("steps/expand", x, shape=shape)
                for x in (self._keep, self._added)
            ]
        fill = None if self._fill == -math.inf else self._fill
        return {"keep": masks[0], "added": masks[1], "fill": fill}

    def applied(self, scores: TracedTensor) -> TracedTensor:
        """Return f32 scores that are in memory, masked."""
        if self._keep is not None:
            scores = self._g.ops.where(self._keep, scores, self._fill)
        return scores if self._added is None else self._g.ops.add(scores, self._added)

    def placed(self, mask: ModelValue) -> GpuValue:
        """Return a mask on the GPU, in f32 unless it is of bools."""
        type, dtype = ("u32", BOOL) if mask.dtype == BOOL else ("f32", FLOAT)

        def place() -> GpuValue:
            found = self._g.on_device(mask, type)
            data = self._g.cast(found.data, type)
            return GpuValue(data, dtype, found.order, found.shape)

        placed: GpuValue = self._g.once(mask, place)
        return placed

    def _tensor(self, mask: ModelValue) -> TracedTensor:
        return self._g.arranged(self.placed(mask), range(4))

    def _add(self, term: TracedTensor) -> None:
        earlier = self._added
        self._added = term if earlier is None else self._call("add", earlier, term)

    def _call(self, kernel: str, *args: Any, **named: Any) -> TracedTensor:
        key = tuple(
            (x.storage, unwrap(x.shape)) if isinstance(x, TracedTensor) else unwrap(x)
            for x in (kernel, *args, *named.values())
        )
        made: TracedTensor = self._g.once(
            key, lambda: self._g.ops[kernel](*args, **named)
        )
        return made
