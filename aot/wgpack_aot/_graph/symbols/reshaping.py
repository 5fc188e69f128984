"""The shape that `reshape` gives, where sizes are free and one of them may be -1."""

from typing import Any

from wgpack._spec.shapes import MAX_TENSOR_RANK

from .sizes import Shape, Size, Sym, bounds, is_whole, node
from .symbolic import apply, conjunction, is_shape, size_of


def reshaped(size: Size, wanted: Any) -> tuple[Shape, list[Any]]:
    """Return the shape for so many elements, and what must hold for it, in order."""
    if isinstance(wanted, tuple):
        if len(wanted) > MAX_TENSOR_RANK or not all(map(is_whole, wanted)):
            return (), [False]
    elif not isinstance(wanted, Sym) or wanted.kind in ("float", "count"):
        return (), [False]
    tests: list[Any] = []
    if is_shape(wanted):
        shape = wanted
    elif isinstance(wanted, Sym) or any(map(_may_be_minus_one, wanted)):
        shape, tests = _decided_by_the_call(size, wanted)
    else:
        known = tuple(item for item in wanted if item != -1)
        shape, others = wanted, size_of(known)
        if len(wanted) - len(known) > 1 or (known != wanted and others == 0):
            return (), [False]
        tests = [conjunction(*(apply("<=", 0, item) for item in known))]
        if known != wanted:
            if apply("%", size, others) != 0:  # Otherwise the divisor cancels.
                tests.append(apply("<", 0, others))
            rest = apply("//", size, others)
            shape = tuple(rest if item == -1 else item for item in wanted)
    return shape, [*tests, apply("==", size_of(shape), size)]


def _may_be_minus_one(item: Size) -> bool:
    """A param or a choice may be. Arithmetic that comes to -1 is taken for a slip."""
    is_given = isinstance(item, Sym) and item.op in ("name", "index", "if")
    return is_given and bounds(item)[0] < 0


def _decided_by_the_call(size: Size, wanted: Any) -> tuple[Shape, list[Any]]:
    def whole(op: str, *args: Any) -> Sym:
        return node(op, args, "int")

    rest = apply("//", size, apply("max", apply("abs", whole("prod", wanted)), 1))
    # This form adds its number to each negative item.
    shape: Shape = node("wrap_axes", (wanted, apply("+", rest, 1)), "shape")
    if isinstance(wanted, tuple):
        shape = tuple(
            apply("index", shape, i) if bounds(item)[0] < 0 else item
            for i, item in enumerate(wanted)
        )
    # At most one item is negative, and that one is -1.
    raised = whole("sum", node("wrap_axes", (wanted, 1), "ints"))
    negatives = apply("-", raised, whole("sum", wanted))
    least = node("min", (apply("+", wanted, (0,)),), "any")
    return shape, [conjunction(apply("<=", negatives, 1), apply("<=", -1, least))]
