"""Turning a chosen variant into a dispatch: its uniforms and grid."""

import math
from typing import Any

from .._bundle.reader import Bundle
from .._errors import Error
from .._spec.expressions import Scope
from .._spec.fold import U32_MAX, ceil_div, fold
from .._spec.layout import pack_uniforms
from .._spec.records import (
    ProgramRecord,
    Sizing,
    VariantRecord,
    grid_block_of,
    sizing_of,
)
from .bounds import Range, upper_bound
from .plan import Count, Launch, ShaderCall
from .views import fit_views

_PER_DIMENSION = "max-compute-workgroups-per-dimension"


def launch(bundle: Bundle, key: str, program: ProgramRecord, scope: Scope) -> Launch:
    variant = bundle._variant(key)
    operands, fitted = fit_views(variant["bindings"], program, scope)
    fields: dict[str, Any] = {}
    views = {}
    for name, (shape, strides) in fitted.items():
        fields[f"{name}.shape"] = shape
        fields[f"{name}.strides"] = tuple(step & U32_MAX for step in strides)
        fields[f"{name}.size"] = math.prod(shape)
        if name not in operands or operands[name] is not None:
            views[name] = shape

    def lookup(name: str) -> Any:
        return fields[name] if name in fields else scope.evaluate(name, name)

    unit = variant["workgroup_size"] if program["unit"] == "threads" else 1
    what = f"the number of {program['unit']}"
    planner = None
    if (sizing := sizing_of(program)) is None:
        work = scope.count(program["work"], what)
    else:
        work, planner = _size(bundle, program, sizing, scope, fields, unit)
    workgroups = ceil_div(work, unit)
    if work > U32_MAX or workgroups * unit > U32_MAX + 1:
        raise Error(f"{what} is {work}, which does not fit u32")
    grid = fold(workgroups, scope.limits[_PER_DIMENSION])
    fields |= {"grid.workgroups": workgroups, "grid.threads": work}
    fields |= zip(("grid.x", "grid.y", "grid.z"), grid, strict=True)
    uniforms = pack_uniforms(variant["uniforms"], lookup)
    layout = grid_block_of(variant)
    block = pack_uniforms(layout, lookup) if layout and not planner else None
    shader = ShaderCall(key, tuple(operands.values()), uniforms)
    return Launch(shader, grid, views, block, planner)


def _size(
    bundle: Bundle,
    program: ProgramRecord,
    sizing: Sizing,
    scope: Scope,
    fields: dict[str, Any],
    unit: int,
) -> tuple[int, ShaderCall | None]:
    """Return the work, or its bound and the planner that will find it on the GPU."""
    what = f"the number of {program['unit']}"
    variant: VariantRecord = bundle._variant(sizing["key"])
    names = [b["name"] for b in variant["bindings"] if b["kind"] == "read"]
    counts = {name: scope.evaluate(name, name) for name in names}
    given = {
        f"given.{i}": scope.evaluate(expr, what)
        for i, expr in enumerate(sizing["given"])
    }
    if not any(isinstance(count, Count) for count in counts.values()):
        known = Scope(given | counts | {f"{name}.clamped": False for name in names})
        for name, expr in sizing["values"].items():
            fields[name] = known.evaluate(expr, name)
        return known.count(program["work"], what), None

    inputs = given | {"limit": scope.limits[_PER_DIMENSION], "unit": unit}
    ranges: dict[str, Range] = {}
    for name, value in given.items():
        if not isinstance(value, int) or not 0 <= value <= U32_MAX:
            raise Error(f"{value!r} is combined with a GPU count, but is not a u32")
        ranges[name] = int(value), int(value)
    for name, count in counts.items():
        on_gpu = isinstance(count, Count)
        ranges[name] = (0, count.max) if on_gpu else (count, count)
        ranges[f"{name}.clamped"] = 0, int(on_gpu)
        inputs[f"{name}.low"], inputs[f"{name}.high"] = ranges[name]
    for name, expr in sizing["values"].items():
        upper_bound(expr, ranges, name)
    operands = (c.operand if isinstance(c, Count) else None for c in counts.values())
    uniforms = pack_uniforms(variant["uniforms"], inputs.__getitem__)
    planner = ShaderCall(sizing["key"], tuple(operands), uniforms)
    return upper_bound(program["work"], ranges, what), planner
