"""Sizing: a program's expressions that a planner works out from counts on the GPU.

The host cannot see such a count, and a planner knows only u32 arithmetic. So each
expression is cut in two. Every largest part that uses no count is left to the host,
and the planner gets its value under the name `given.N`. What remains, with its lets
written out, must be made of forms that the planner has.
"""

from wgpack._spec.fold import U32_MAX
from wgpack._spec.forms import unpack
from wgpack._spec.records import Expr, Sizing

from .expressions import ExpressionError, check_size
from .names import Formula, Names
from .tree import ON_GPU, map_operands


def split_sizing(
    key: str, work: Formula, values: dict[str, Formula], names: Names
) -> tuple[Expr, Sizing]:
    """Return the planner's share of `work`, and the sizing for the planner `key`."""
    given: list[Expr] = []
    inlined: dict[str, Expr] = {}

    def from_host(expr: Expr) -> Expr:
        if isinstance(expr, int) and 0 <= expr <= U32_MAX:
            return expr
        if isinstance(expr, int | float):
            raise ExpressionError(f"the planner works in u32, and {expr} is not one")
        if expr not in given:
            given.append(expr)
        return f"given.{given.index(expr)}"

    def split(expr: Expr) -> Expr:
        if not names.counts(expr):
            return from_host(expr)
        name, operands = unpack(expr)
        if name is None:
            if expr in names.lets and expr not in inlined:
                inlined[expr] = split(names.lets[expr])
            return inlined.get(expr, expr)
        takes_a_tuple = name in ("min", "max") and len(operands) == 1
        if takes_a_tuple or name not in ON_GPU:
            raise ExpressionError(
                f"{names.counts(expr)[0]} may be on the GPU, where only + - * // %, "
                "comparisons, and, or, not, conditionals, min, max and ceil_div "
                f"apply, and not {name!r}"
            )
        return map_operands(split, expr)

    def lower(formula: Formula) -> Expr:
        try:
            expr = split(formula.expr)
            check_size(expr)
        except ExpressionError as error:
            raise formula.node.error(str(error)) from None
        return expr

    lowered = lower(work)
    results = {name: lower(formula) for name, formula in values.items()}
    return lowered, {"key": key, "given": given, "values": results}
