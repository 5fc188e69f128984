"""Einsum, as products of two operands at a time, from left to right."""

import string
from collections.abc import Callable, Sequence

from .broadcasting import broadcast_shape
from .builder import ArrayBuilder
from .creation import places_along
from .elementwise import astype, multiply
from .layout import reshaped, squeezed, stretched, transposed
from .places import picked
from .reductions import total
from .values import FLOAT, HALF, Array, product

# The product of two batches of matrices. A front end decides its precision.
MatMul = Callable[[Array, Array], Array]
# A value, and a label for each of its axes. Those of "..." are digits.
Term = tuple[Array, str]


def _spelled(labels: str, rank: int) -> str:
    """Number the axes of "..." from the last, since they broadcast."""
    count = max(rank - len(labels) + 3, 0)
    return labels.replace("...", string.digits[:count][::-1])


def _ordered(g: ArrayBuilder, term: Term, labels: Sequence[str]) -> Array:
    return transposed(g, term[0], tuple(map(term[1].index, labels)))


def _simplified(g: ArrayBuilder, term: Term, kept: str) -> Term:
    """Take a term's diagonals, and sum over its labels that are not kept."""
    x, labels = term
    while twice := next((c for c in labels if labels.count(c) > 1), None):
        pair = labels.index(twice), labels.rindex(twice)
        rest = [axis for axis in range(x.rank) if axis not in pair]
        size, other = (x.shape[axis] for axis in pair)
        g.require(size == other, f"the sizes of {twice} differ in ", x.shape)
        x = picked(g, transposed(g, x, (*pair, *rest)), [places_along(g, size)] * 2)
        labels = twice + "".join(labels[axis] for axis in rest)
    if summed := tuple(axis for axis, c in enumerate(labels) if c not in kept):
        x = squeezed(g, total(g, x, summed), summed)
    return x, "".join(c for c in labels if c in kept)


def _spread(g: ArrayBuilder, term: Term, labels: str) -> Array:
    """Return a term with an axis for each label, of size 1 where it has none."""
    sizes = dict(zip(term[1], term[0].shape, strict=True))
    x = _ordered(g, term, [c for c in labels if c in sizes])
    return reshaped(g, x, tuple(sizes.get(c, 1) for c in labels))


def _product(g: ArrayBuilder, a: Term, b: Term, kept: str, matmul: MatMul) -> Term:
    batch = [c for c in a[1] if c in b[1] and c in kept]
    inner = [c for c in a[1] if c in b[1] and c not in kept]
    rows = [c for c in a[1] if c not in b[1]]
    columns = [c for c in b[1] if c not in a[1]]
    # With no matrices each element is read once, so fusion does as well as a product.
    if not (rows and inner and columns) or a[0].dtype.kind != "f":
        longer, shorter = sorted((a[1], b[1]), key=len, reverse=True)
        every = longer + "".join(c for c in shorter if c not in longer)
        made = multiply(g, _spread(g, a, every), _spread(g, b, every))
        return _simplified(g, (made, every), kept)
    left = _ordered(g, a, batch + rows + inner)
    right = _ordered(g, b, batch + inner + columns)
    start, end = len(batch), len(batch + inner)
    tall, wide = left.shape[start : start + len(rows)], right.shape[end:]
    deep = broadcast_shape(
        g.require, left.shape[start + len(rows) :], right.shape[start:end]
    )
    left = stretched(g, left, (*left.shape[:start], *tall, *deep))
    right = stretched(g, right, (*right.shape[:start], *deep, *wide))
    left = reshaped(g, left, (*left.shape[:start], product(tall), product(deep)))
    right = reshaped(g, right, (*right.shape[:start], product(deep), product(wide)))
    made = matmul(left, right)
    shape = (*made.shape[:start], *tall, *wide)
    return reshaped(g, made, shape), "".join(batch + rows + columns)


def einsum(
    g: ArrayBuilder, equation: str, inputs: Sequence[Array], matmul: MatMul
) -> Array:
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
    made, *rest = [
        (astype(g, x, FLOAT) if widens else x, labels) for x, labels in terms
    ]
    while rest:
        term, *rest = rest
        kept = result + "".join(labels for _, labels in rest)
        made = _simplified(g, made, kept + term[1])
        made = _product(g, made, _simplified(g, term, kept + made[1]), kept, matmul)
    whole = _ordered(g, _simplified(g, made, result), result)
    return astype(g, whole, HALF) if widens else whole
