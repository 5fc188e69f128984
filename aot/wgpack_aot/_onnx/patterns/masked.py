"""`x[mask] = f(y[mask])`, which exporters write with NonZero, GatherND and ScatterND.

Where f works on each element by itself, that is `Where(mask, f(y), x)`. The number of
elements then decides no size, so nothing is read back.
"""

from typing import Any

from ..builder import Builder
from ..registry import pattern
from ..values import ModelValue, Origin, product, same

# Of floats, none of these can fault on an element that the mask leaves out.
_BY_ELEMENT = """Abs Add Ceil Clip Cos Div Erf Exp Floor LeakyRelu Log Max Min Mul Neg
    Pow Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Sub Tanh""".split()  # noqa: SIM905


def _mask_of(indices: ModelValue) -> ModelValue | None:
    turned = indices.made_by("Transpose")
    if not turned or turned.attributes.get("perm", (1, 0)) != (1, 0):
        return None
    found = turned.inputs[0].made_by("NonZero")
    return found.inputs[0] if found else None


def _covers(mask: ModelValue, x: ModelValue) -> bool:
    return mask.rank > 0 and same(x.shape[: mask.rank], mask.shape)


@pattern("ScatterND")
def masked_assignment(g: Builder, node: Origin) -> Any:
    x, indices, updates = node.inputs
    mask = _mask_of(indices)
    if (
        not mask
        or not _covers(mask, x)
        or node.attributes.get("reduction", "none") != "none"
    ):
        return None
    if not same(updates.shape, (indices.shape[0], *x.shape[mask.rank :])):
        return None
    if (new := _Unmasking(g, mask, updates.rank).whole(updates)) is None:
        return None
    spread = g.op(
        "Reshape", mask, (*mask.shape, *[1] * (updates.rank - 1)), allowzero=1
    )
    return g.op("Where", g.op("Cast", spread, to=9), new, x)


class _Unmasking:
    """Tells a value that has a row for each true element, for every element."""

    def __init__(self, g: Builder, mask: ModelValue, rank: int) -> None:
        self._g, self._mask, self._rank = g, mask, rank
        self._found: dict[ModelValue, ModelValue | None] = {}

    def whole(self, x: ModelValue) -> ModelValue | None:
        if x not in self._found:
            self._found[x] = self._whole(x)
        return self._found[x]

    def _whole(self, x: ModelValue) -> Any:
        g, made = self._g, x.origin
        if x.rank < self._rank:  # Every row has it.
            return x
        if same(x.shape[0], 1):
            return g.op("Reshape", x, x.shape[1:], allowzero=1)
        if made is None:
            return None
        if made.op == "Expand":
            return self.whole(made.inputs[0])
        if made.op in ("Reshape", "Slice"):  # Of a number that was expanded.
            source = made.inputs[0]
            while inner := source.made_by("Reshape", "Slice", "Expand"):
                source = inner.inputs[0]
            return (
                g.op("Reshape", source, ()) if same(product(source.shape), 1) else None
            )
        if made.op == "GatherND" and not made.attributes.get("batch_dims"):
            source, indices = made.inputs
            is_same = _mask_of(indices) is self._mask and _covers(self._mask, source)
            return source if is_same else None
        # An activation that overflows in f16 is a fault, wherever it is.
        if made.op not in _BY_ELEMENT or x.dtype.kind != "f" or g.precision.narrows:
            return None
        inputs = [y and self.whole(y) for y in made.inputs]
        if inputs.count(None) > made.inputs.count(None):
            return None
        return g.op(made.op, *inputs, **made.attributes)
