"""Einsum, as products of two operands at a time, from left to right."""

import string
from collections.abc import Sequence
from typing import Any

from ..broadcasting import broadcast_shape
from ..builder import Builder
from ..layout import reshaped
from ..registry import operator
from ..values import HALF, ModelValue, product
from .elementwise import as_float, as_half
from .places import counting

# A value, and a label for each of its axes. Those of "..." are digits.
Term = tuple[ModelValue, str]


def _spelled(labels: str, rank: int) -> str:
    """Number the axes of "..." from the last, since they broadcast."""
    count = max(rank - len(labels) + 3, 0)
    return labels.replace("...", string.digits[:count][::-1])


def _ordered(g: Builder, term: Term, labels: Sequence[str]) -> Any:
    perm = tuple(map(term[1].index, labels))
    return g.op("Transpose", term[0], perm=perm) if perm else term[0]


def _simplified(g: Builder, term: Term, kept: str) -> Term:
    """Take a term's diagonals, and sum over its labels that are not kept."""
    x, labels = term
    while twice := next((c for c in labels if labels.count(c) > 1), None):
        pair = labels.index(twice), labels.rindex(twice)
        rest = [axis for axis in range(x.rank) if axis not in pair]
        size, other = (x.shape[axis] for axis in pair)
        g.require(size == other, f"the sizes of {twice} differ in ", x.shape)
        x = g.op("Transpose", x, perm=(*rest, *pair))
        x = reshaped(g, x, (*x.shape[:-2], size * size))
        x = g.op("Gather", x, g.op("Mul", counting(g, size), size + 1), axis=-1)
        labels = "".join(labels[axis] for axis in rest) + twice
    if summed := tuple(axis for axis, c in enumerate(labels) if c not in kept):
        x = g.op("ReduceSum", x, summed, keepdims=0)
    return x, "".join(c for c in labels if c in kept)


def _product(g: Builder, a: Term, b: Term, kept: str) -> Term:
    batch = [c for c in a[1] if c in b[1] and c in kept]
    inner = [c for c in a[1] if c in b[1] and c not in kept]
    rows = [c for c in a[1] if c not in b[1]]
    columns = [c for c in b[1] if c not in a[1]]
    left, right = (
        _ordered(g, a, batch + rows + inner),
        _ordered(g, b, batch + inner + columns),
    )
    start, end = len(batch), len(batch + inner)
    tall, wide = left.shape[start : start + len(rows)], right.shape[end:]
    deep = broadcast_shape(
        g.require, left.shape[start + len(rows) :], right.shape[start:end]
    )
    left = g.op("Expand", left, (*left.shape[:start], *tall, *deep))
    right = g.op("Expand", right, (*right.shape[:start], *deep, *wide))
    left = reshaped(g, left, (*left.shape[:start], product(tall), product(deep)))
    right = reshaped(g, right, (*right.shape[:start], product(deep), product(wide)))
    made = g.op("MatMul", left, right) if inner else g.op("Mul", left, right)
    shape = (*made.shape[:start], *tall, *wide)
    return reshaped(g, made, shape), "".join(batch + rows + columns)


@operator("Einsum", limits="only floats, where two operands are summed over")
def einsum(g: Builder, *inputs: ModelValue, equation: str) -> Any:
    given, arrow, result = equation.replace(" ", "").partition("->")
    pairs = zip(inputs, given.split(","), strict=True)
    terms = [(x, _spelled(labels, x.rank)) for x, labels in pairs]
    for x, labels in terms:
        g.require(len(labels) == x.rank, f"{equation!r} does not fit ", x.shape)
    every = "".join(labels for _, labels in terms)
    if not arrow:
        once = (c for c in sorted(every) if c.isalpha() and every.count(c) == 1)
        result = "..." + "".join(once)
    dots = sorted({c for c in every if c.isdigit()}, reverse=True)
    result = result.replace("...", "".join(dots))
    # f16 would round between two sums, so only a single product is made in it.
    is_summed_apart = any(
        c not in result and sum(c in labels for _, labels in terms) == 1 for c in every
    )
    widens = inputs[0].dtype == HALF and (len(terms) > 2 or is_summed_apart)
    made, *rest = [(as_float(g, x) if widens else x, labels) for x, labels in terms]
    while rest:
        term, *rest = rest
        kept = result + "".join(labels for _, labels in rest)
        made = _simplified(g, made, kept + term[1])
        made = _product(g, made, _simplified(g, term, kept + made[1]), kept)
    total = _ordered(g, _simplified(g, made, result), result)
    return as_half(g, total) if widens else total
