"""The shape to which others broadcast, where sizes may be free."""

from collections.abc import Callable

from .._graph.symbols import sizes
from .._graph.symbols.free_values import unwrap, wrap
from .._graph.symbols.symbolic import apply
from .values import Shape, Size


def is_cut_to(part: Size, size: Size) -> bool:
    """Say whether `part` is `min(size, n)`, as when a table is sliced to a length.

    With n over 1, the two broadcast only if they are equal.
    """
    cut, whole = unwrap(part), unwrap(size)
    if not isinstance(cut, sizes.Sym) or cut.op != "min" or whole not in cut.args:
        return False
    return all(sizes.bounds(other)[0] > 1 for other in cut.args if other != whole)


def broadcast_shape(require: Callable[..., None], *shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    words = [part for shape in shapes for part in (shape, " and ")][:-1]
    for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True):
        kept = []
        for size in column:
            if longer := [other for other in column if is_cut_to(size, other)]:
                require(size == longer[0], "cannot broadcast ", *words)
            else:
                kept.append((unwrap(size),))
        require(apply("can_broadcast", *kept), "cannot broadcast ", *words)
        result.append(wrap(apply("broadcast", *kept)[0], {}))
    return tuple(result)
