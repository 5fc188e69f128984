"""Turning a chosen variant into a dispatch: its grid and uniforms, and any planner."""

from typing import Any

from .._errors import Error
from .._spec.expressions import Scope
from .._spec.fold import U32_MAX, ceil_div, fold, round_up, unfolded
from .._spec.forms import unpack
from .._spec.records import GRID_BLOCK, SIZING, Expr, Layout, ProgramRecord
from .._spec.tape import call
from .bounds import Range, upper_bound
from .choice import Choice
from .rules import Rules
from .stages import Bindings
from .values import Count
from .views import Views

_PER_DIMENSION = "max-compute-workgroups-per-dimension"


def add_dispatch(
    rules: Rules,
    key: str,
    program: ProgramRecord,
    scope: Scope,
    views: Views,
    choice: Choice,
) -> None:
    """Add a variant's work to a choice, for a call that its views fit."""
    variant, limit = rules.bundle._variant(key), scope.limits[_PER_DIMENSION]
    in_threads, sides = program["unit"] == "threads", variant.get("unfolded")
    unit: Any = variant["workgroup_size"] if in_threads else 1
    if sides:
        unit = tuple(sides) if in_threads else (1, 1, 1)
    exprs = unpack(program["work"])[1] if sides else [program["work"]]
    what, sizing = f"the number of {program['unit']}", program[SIZING]
    counts: dict[str, Any] = {}
    given: dict[str, Expr] = {}
    if sizing is not None:
        bindings = rules.bundle._variant(sizing["key"])["bindings"]
        names = (binding["name"] for binding in bindings if binding["kind"] == "read")
        counts = {name: scope.get(name) for name in names}
        given = {f"given.{i}": expr for i, expr in enumerate(sizing["given"])}
    scope = scope.child({f"{name}.clamped": False for name in counts}, given)
    if (most := rules.device.most_iterations) and "iterations" in program:
        _check_iterations(program["iterations"], scope, most)

    grid_block, planned = variant[GRID_BLOCK], None
    if choice.until and not grid_block:
        raise ValueError(f"{key} has no grid block to skip it by")
    if sizing and grid_block and Count in map(type, counts.values()):
        values = {name: scope.evaluate(name, what) for name in given}
        ranges = _ranges(values, counts)
        for name, expr in sizing["values"].items():
            call(upper_bound, expr, ranges, name)
        works = [call(upper_bound, expr, ranges, what) for expr in exprs]
        values |= {"limit": limit, "unit": unit}
        for name in counts:
            values[f"{name}.low"], values[f"{name}.high"] = ranges[name]
        planned = choice.allocate("u32", 4, (round_up(grid_block["size"], 256) // 4,))
        read = [c.operand if isinstance(c, Count) else None for c in counts.values()]
        _add_planner(rules, sizing["key"], values, [*read, planned], choice)
    else:
        works = [scope.count(expr, what) for expr in exprs]
    if sides:
        grid = unfolded(works, unit, limit)
    else:
        workgroups = ceil_div(work := works[0], unit)
        if work > U32_MAX or workgroups * unit > U32_MAX + 1:
            raise Error(f"{what} is {work}, which does not fit u32")
        grid = fold(workgroups, limit)
        scope.values |= {"grid.workgroups": workgroups, "grid.threads": work}
    scope.values |= zip(("grid.x", "grid.y", "grid.z"), grid, strict=True)

    def fields(layout: Layout) -> list[Any]:
        sized = sizing["values"] if sizing else {}
        return [
            scope.evaluate(sized.get(name, name), name) if value is None else value
            for name in (field["name"] for field in layout["fields"])
            for value in [views.field(name)]
        ]

    tensors = variant["bindings"][: -1 - bool(grid_block)]
    bound = Bindings(rules, key, [scope.get(b["name"]) for b in tensors])
    bound.add_block(variant["uniforms"], fields(variant["uniforms"]))
    traits: dict[str, Any] = {"reads_grid": variant.get("reads_grid", False)}
    if sizing and grid_block and planned:
        traits |= {"is_counted": True, "planner": sizing["key"]}
        bound.add_grid(planned, grid_block["size"])
    elif grid_block:
        traits["grid_block"] = len(bound.sources)
        bound.add_block(grid_block, fields(grid_block))
    shapes = rules.account and {name: view[0] for name, view in views.fitted.items()}
    bound.add_to(choice, grid, shapes, **traits)


def _check_iterations(expr: Expr, scope: Scope, most: int) -> None:
    """A count on the GPU is taken at its greatest."""
    values, lets = scope.needed_by(expr)
    greatest = {k: v.max if isinstance(v, Count) else v for k, v in values.items()}
    needed = Scope(greatest, lets, scope.limits).count(expr, "the number of iterations")
    if needed > most:
        raise Error(
            f"a thread may need {int(needed):,} loop iterations, and this Mesa driver "
            f"silently ends loops soon after {most:,}; make the call smaller, or use "
            "a GPU, or Mesa 26.1 or later"
        )


def _ranges(given: dict[str, Any], counts: dict[str, Any]) -> dict[str, Range]:
    """Return the range of each name that a planner reads."""
    ranges: dict[str, Range] = {}
    for name, value in given.items():
        if not isinstance(value, int) or not 0 <= value <= U32_MAX:
            raise Error(f"{value!r} is combined with a GPU count, but is not a u32")
        ranges[name] = value + 0, value + 0
    for name, count in counts.items():
        on_gpu = isinstance(count, Count)
        ranges[name] = (0, count.max) if on_gpu else (count, count)
        ranges[f"{name}.clamped"] = 0, int(on_gpu)
    return ranges


def _add_planner(
    rules: Rules, key: str, values: dict[str, Any], tensors: list[Any], choice: Choice
) -> None:
    """Add the shader that sizes a dispatch. It writes the last of its `tensors`."""
    bound = Bindings(rules, key, tensors)
    layout = rules.bundle._variant(key)["uniforms"]
    bound.add_block(layout, [values[field["name"]] for field in layout["fields"]])
    bound.add_to(choice, (1, 1, 1), None, is_planner=True)
