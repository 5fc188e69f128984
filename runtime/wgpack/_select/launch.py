"""Turning a chosen variant into a dispatch: its uniforms and grid."""

from typing import Any

from .._bundle.reader import Bundle
from .._errors import Error
from .._spec.expressions import Scope
from .._spec.fold import U32_MAX, ceil_div, fold, unfolded
from .._spec.layout import Packer, pack_uniforms
from .._spec.records import (
    Expr,
    Layout,
    ProgramRecord,
    Sizing,
    VariantRecord,
    grid_block_of,
    in_place_bindings,
    sizing_of,
)
from .._spec.terms import Term, Values
from .._spec.tree import unpack
from .bounds import Range, upper_bound
from .plan import Count, Launch, Overwrite, ShaderCall
from .views import Views

_PER_DIMENSION = "max-compute-workgroups-per-dimension"


class Launcher:
    """Makes the dispatches of one variant, for calls whose views have been fitted."""

    def __init__(
        self,
        bundle: Bundle,
        key: str,
        program: ProgramRecord,
        scope: Scope,
        views: Views,
        most_iterations: int | None,
    ) -> None:
        variant = bundle._variant(key)
        self._key, self._views, self._limit = key, views, scope.limits[_PER_DIMENSION]
        self._unit = variant["workgroup_size"] if program["unit"] == "threads" else 1
        # For an unfolded grid, a unit and a count of work for each side.
        self._units = sides = variant.get("unfolded")
        if sides and program["unit"] != "threads":
            self._units = [1, 1, 1]
        works = unpack(program["work"])[1] if sides else [program["work"]]
        self._what = what = f"the number of {program['unit']}"
        self._in_place = tuple(
            Overwrite(variant["bindings"][source]["name"], source, target)
            for source, target in in_place_bindings(variant).items()
        )
        self._planner: _Planner | None = None
        sized: dict[str, Expr] = {}
        if (sizing := sizing_of(program)) is not None:
            planner = bundle._variant(sizing["key"])
            counts = [b["name"] for b in planner["bindings"] if b["kind"] == "read"]
            given = {f"given.{i}": expr for i, expr in enumerate(sizing["given"])}
            scope = scope.child({f"{name}.clamped": False for name in counts}, given)
            sized = sizing["values"]
            if any(scope.known[f"{name}.on_gpu"] for name in counts):
                terms = {name: scope.term(name, what) for name in given}
                self._planner = _Planner(sizing, planner, works, counts, terms, what)
        self._works = [scope.count(work, what) for work in works]
        self._iterations = None
        if most_iterations and "iterations" in program:
            count = scope.count(program["iterations"], "the number of iterations")
            self._iterations = count, most_iterations

        def block(layout: Layout) -> Term:
            names = (field["name"] for field in layout["fields"])
            fields = [(views.field(n) or sized.get(n, n), n) for n in names]
            pack, numbers = Packer(layout).pack, scope.several(fields)
            return lambda values: pack(numbers(values))

        self._uniforms = block(variant["uniforms"])
        layout = grid_block_of(variant)
        self._grid_block = block(layout) if layout and not self._planner else None

    def launch(self, values: Values) -> Launch:
        if self._iterations:
            _check_iterations(values, *self._iterations)
        unit, planner = self._unit, None
        if self._planner is None:
            works = [term(values) for term in self._works]
        else:
            units = tuple(self._units) if self._units else unit
            works, planner = self._planner.plan(values, self._limit, units)
        if self._units:
            grid = unfolded(works, self._units, self._limit)
        else:
            workgroups = ceil_div(work := works[0], unit)
            if work > U32_MAX or workgroups * unit > U32_MAX + 1:
                raise Error(f"{self._what} is {work}, which does not fit u32")
            grid = fold(workgroups, self._limit)
            values["grid.workgroups"], values["grid.threads"] = workgroups, work
        values["grid.x"], values["grid.y"], values["grid.z"] = grid
        views = self._views
        operands, uniforms = views.operands(values), self._uniforms(values)
        shader = ShaderCall(self._key, operands, uniforms, self._in_place)
        block = self._grid_block(values) if self._grid_block else None
        return Launch(shader, grid, values[views], block, planner)


def _check_iterations(values: Values, count: Term, most: int) -> None:
    """A count on the GPU is taken at its greatest."""
    greatest = {k: v.max if isinstance(v, Count) else v for k, v in values.items()}
    if (needed := count(greatest)) > most:
        raise Error(
            f"a thread may need {needed:,} loop iterations, and this Mesa driver "
            f"silently ends loops soon after {most:,}; make the call smaller, or use "
            "a GPU, or Mesa 26.1 or later"
        )


class _Planner:
    """Sizes a dispatch for which some count is on the GPU."""

    def __init__(
        self,
        sizing: Sizing,
        variant: VariantRecord,
        works: list[Expr],
        counts: list[str],
        given: dict[str, Term],
        what: str,
    ) -> None:
        self._sizing, self._layout = sizing, variant["uniforms"]
        self._works, self._what = works, what
        self._counts, self._given = counts, given

    def plan(
        self, values: Values, limit: int, unit: int | tuple[int, ...]
    ) -> tuple[list[int], ShaderCall]:
        """Return bounds on the work, and the planner that will find it on the GPU."""
        inputs: dict[str, Any] = {"limit": limit, "unit": unit}
        ranges: dict[str, Range] = {}
        for name, term in self._given.items():
            inputs[name] = value = term(values)
            if not isinstance(value, int) or not 0 <= value <= U32_MAX:
                raise Error(f"{value!r} is combined with a GPU count, but is not a u32")
            ranges[name] = int(value), int(value)
        operands = []
        for name in self._counts:
            count = values[name]
            on_gpu = isinstance(count, Count)
            operands.append(count.operand if on_gpu else None)
            ranges[name] = (0, count.max) if on_gpu else (count, count)
            ranges[f"{name}.clamped"] = 0, int(on_gpu)
            inputs[f"{name}.low"], inputs[f"{name}.high"] = ranges[name]
        for name, expr in self._sizing["values"].items():
            upper_bound(expr, ranges, name)
        uniforms = pack_uniforms(self._layout, inputs.__getitem__)
        planner = ShaderCall(self._sizing["key"], tuple(operands), uniforms)
        return [upper_bound(w, ranges, self._what) for w in self._works], planner
