"""Turning a chosen variant into a dispatch: its views, uniforms and grid."""

import math
from typing import Any

from .._bundle.reader import Bundle
from .._bundle.verify import MAX_RANK
from .._errors import Error
from .._spec import shapes
from .._spec.expressions import Operand, Scope
from .._spec.fold import U32_MAX, ceil_div, fold
from .._spec.layout import pack_uniforms
from .._spec.records import ProgramRecord, Sizing, VariantRecord, ViewRecord
from .bounds import Range, upper_bound
from .plan import Count, Launch, Shader

_FLAT: ViewRecord = {"shape": None, "strides": None, "rank": 1}
_PER_DIMENSION = "max-compute-workgroups-per-dimension"


class Misfit(Exception):
    """A variant does not suit the call. Another may."""

    def __init__(self, reason: str, edit: str = "") -> None:
        super().__init__(reason)
        self.edit = edit


def launch(bundle: Bundle, key: str, program: ProgramRecord, scope: Scope) -> Launch:
    variant = bundle._variant(key)
    widths = {b["name"]: b["stride"] for b in variant["bindings"] if b["stride"]}
    operands = {name: scope.evaluate(name, name) for name in widths}
    fields: dict[str, Any] = {}
    views = {}
    for name in {**widths, **program["views"]}:
        view = program["views"].get(name, _FLAT)
        shape, strides = _view(name, view, operands, widths, scope)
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
    if program["plan"] is None:
        work = scope.count(program["work"], what)
    else:
        work, planner = _plan(bundle, program, program["plan"], scope, fields, unit)
    workgroups = ceil_div(work, unit)
    if work > U32_MAX or workgroups * unit > U32_MAX + 1:
        raise Error(f"{what} is {work}, which does not fit u32")
    grid = fold(workgroups, scope.limits[_PER_DIMENSION])
    fields |= {"grid.workgroups": workgroups, "grid.threads": work}
    fields |= zip(("grid.x", "grid.y", "grid.z"), grid, strict=True)
    uniforms = pack_uniforms(variant["uniforms"], lookup)
    layout = variant["plan"]
    block = pack_uniforms(layout, lookup) if layout and not planner else None
    shader = Shader(key, tuple(operands.values()), uniforms)
    return Launch(shader, grid, views, block, planner)


def _view(
    name: str,
    view: ViewRecord,
    operands: dict[str, Operand | None],
    widths: dict[str, int],
    scope: Scope,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return a view's shape and strides in bound elements, padded to its rank."""
    rank = scope.count(view["rank"], f"the rank of the view {name}")
    if not 1 <= rank <= MAX_RANK:
        raise Error(f"the view {name} has rank {rank}, but must have 1 to {MAX_RANK}")
    tensor = operands.get(name)
    if name in operands and tensor is None:
        return (0,) * rank, (0,) * rank
    if view["shape"] is None and tensor is not None:
        shape: tuple[int, ...] = (tensor.size,)
    else:
        shape = scope.shape(view["shape"], f"the view {name}") or (1,)
    if len(shape) > rank:
        raise Misfit(
            f"the view {name} is {list(shape)}, over its rank of {rank}",
            f"give the view {name} a rank of {len(shape)} or more",
        )
    if view["strides"] is None:
        if tensor is not None and math.prod(shape) != tensor.size:
            raise Error(f"the view {name} is {list(shape)}, but {name} is {tensor}")
        strides = shapes.strides(shape)
    else:
        strides = scope.evaluate(view["strides"], f"the strides of {name}") or (1,)
        whole = type(strides) is tuple and all(type(s) is int for s in strides)
        if not whole or len(strides) != len(shape):
            raise Error(f"the view {name} is {list(shape)}, but has strides {strides}")
    if tensor is not None and tensor.itemsize != widths[name]:
        size, width = tensor.itemsize, widths[name]
        rounds = size == 1 and width == 4 and len(shape) == 1
        spans = [shape[-1], *strides[:-1]]
        fits = rounds or not any(span * size % width for span in spans)
        if not fits or (strides[-1] != 1 and shape[-1] != 1):
            raise Misfit(
                f"the view {name} is {list(shape)} with strides {list(strides)}, "
                f"which is not whole runs of {width} bytes",
                f"allow the view {name} a narrower vector",
            )
        shape = (*shape[:-1], ceil_div(shape[-1] * size, width))
        strides = (*(step * size // width for step in strides[:-1]), 1)
    padding = rank - len(shape)
    # A padded stride must divide a flat index to zero.
    outer = max(math.prod(shape), 1) if view["strides"] is None else 0
    return (1,) * padding + shape, (outer,) * padding + strides


def _plan(
    bundle: Bundle,
    program: ProgramRecord,
    plan: Sizing,
    scope: Scope,
    fields: dict[str, Any],
    unit: int,
) -> tuple[int, Shader | None]:
    """Return the work, or its bound and the planner that will find it on the GPU."""
    what = f"the number of {program['unit']}"
    variant: VariantRecord = bundle._variant(plan["key"])
    names = [b["name"] for b in variant["bindings"] if b["kind"] == "read"]
    counts = {name: scope.evaluate(name, name) for name in names}
    given = {
        f"given.{i}": scope.evaluate(expr, what) for i, expr in enumerate(plan["given"])
    }
    if not any(isinstance(count, Count) for count in counts.values()):
        known = Scope(given | counts | {f"{name}.clamped": False for name in names})
        for name, expr in plan["values"].items():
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
    for name, expr in plan["values"].items():
        upper_bound(expr, ranges, name)
    operands = (c.operand if isinstance(c, Count) else None for c in counts.values())
    uniforms = pack_uniforms(variant["uniforms"], inputs.__getitem__)
    planner = Shader(plan["key"], tuple(operands), uniforms)
    return upper_bound(program["work"], ranges, what), planner
