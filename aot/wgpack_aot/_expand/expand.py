"""Expand: from a program's axes to one job for each variant.

Every combination of the axes' values is a variant, unless `exclude` removes it. An axis
that follows from other axes is worked out, and adds no combinations. A variant's job
holds all that its rendering needs as plain data, to be cached and sent to a worker.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from wgpack import Error
from wgpack._bundle.verify import MAX_RANK
from wgpack._spec.expressions import Scope
from wgpack._spec.keys import AxisValue, spell
from wgpack._spec.layout import ITEMSIZE, NARROW

from .._read.arguments import ANY_STRUCT, ELEMENTS, TensorDecl, UniformDecl
from .._read.model import KernelDecl, Program, ViewDecl
from .._read.names import Formula
from .._support.errors import choices, plural
from .jobs import Job, TextureSpec, UniformSpec, ViewSpec, vec

MAX_VARIANTS = 4096
MAX_WORKGROUP_SIZE = 1024
MAX_UNIFORM_LENGTH = 4096

Axes = dict[str, AxisValue]


def check_product(program: Program, limit: int) -> None:
    following = program.axis_classes.following
    sizes = {a.name: len(a.values) for a in program.axes if a.name not in following}
    product = math.prod(sizes.values())
    if product > limit:
        factors = " x ".join(f"{size} ({name})" for name, size in sizes.items())
        raise program.axes[-1].node.error(
            f"the axes of {program.label} make {product:,} variants, {factors}, and "
            f"the limit is {limit:,}; turn an axis into a uniform, or raise "
            "--max-variants"
        )


def combinations(program: Program) -> Iterator[Axes]:
    """Yield the values of a program's axes for each variant, the last axis fastest."""
    following = program.axis_classes.following
    options = [a.values[:1] if a.name in following else a.values for a in program.axes]
    names = [axis.name for axis in program.axes]
    for values in itertools.product(*options):
        point = _Point(program, dict(zip(names, values, strict=True)))
        for axis in program.axes:
            if axis.name in following:
                value = point.value(following[axis.name])
                if value not in axis.values:
                    break
                value = axis.values[axis.values.index(value)]
                point = _Point(program, {**point.axes, axis.name: value})
        else:
            if not any(point.value(test) for test in program.exclude):
                yield point.axes


def expand(kernel: KernelDecl, program: Program) -> Iterator[tuple[Axes, Job]]:
    shader, names = program.shader, program.names
    assert shader is not None
    grid_values = list(shader.sizing["values"]) if shader.sizing else None
    if shader.skippable:
        grid_values = grid_values or []
    uniforms = [u for u in program.uniforms if u.name not in (grid_values or ())]
    fixed = [name for name in names.lets if names.is_static(name)]
    tensors = {t.name: t for t in kernel.inputs + kernel.outputs + program.scratch}
    views = {name: None for name, t in tensors.items() if not t.texture} | shader.views
    tensors |= {tensor.name: tensor for tensor in kernel.hooked}
    for axes in combinations(program):
        point = _Point(program, axes)
        specs = [_uniform(uniform, point) for uniform in uniforms]
        memory = None
        if shader.workgroup_memory.expr is not None:
            memory = point.number(shader.workgroup_memory, 0, 2**31)
        sides = [
            point.number(side, 1, MAX_WORKGROUP_SIZE)
            for side in shader.workgroup_sides or [shader.workgroup_size]
        ]
        if math.prod(sides) > MAX_WORKGROUP_SIZE:
            raise point.error(
                shader.workgroup_size,
                f"makes {math.prod(sides)} threads, and the most is "
                f"{MAX_WORKGROUP_SIZE}",
            )
        job: Job = {
            "template": shader.template,
            "values": {**names.constants, **point.lets(fixed), **axes},
            "unit": shader.unit,
            "workgroup_size": math.prod(sides),
            "workgroup_sides": sides if shader.workgroup_sides else None,
            "workgroup_memory": memory,
            "workgroup_start": shader.workgroup_start,
            "needs": program.needs,
            "structs": kernel.struct_types.members,
            "views": [
                _view(name, view, tensors.get(name), kernel, point)
                for name, view in views.items()
            ],
            "textures": texture_specs(tensors.values(), axes),
            "samplers": program.samplers,
            "uniforms": specs,
            "grid_values": grid_values,
            "in_place": shader.in_place,
        }
        if shader.plain:
            job["plain"] = shader.plain
        yield axes, job


def texture_specs(tensors: Iterable[TensorDecl], axes: Axes) -> list[TextureSpec]:
    return [
        {
            "name": t.name,
            "wgsl_name": t.wgsl_name,
            "dimension": t.texture.dimension,
            "access": t.texture.access,
            "type": str(axes.get(t.type, t.type)),
        }
        for t in tensors
        if t.texture
    ]


class _Point:
    """One value for each axis, and the expressions that follow from them."""

    def __init__(self, program: Program, axes: Axes) -> None:
        self.axes = axes
        self.scope = Scope(dict(axes), program.names.lets)

    def error(self, formula: Formula, message: str) -> Error:
        where = ", ".join(f"{name}={spell(v)}" for name, v in self.axes.items())
        varies = isinstance(formula.expr, str | list) and where
        return formula.node.error(f"{message} (with {where})" if varies else message)

    def value(self, formula: Formula) -> Any:
        try:
            return self.scope.evaluate(formula.expr, "its value")
        except Error as error:
            raise self.error(formula, str(error)) from None

    def number(self, formula: Formula, low: int, high: int) -> int:
        value = self.value(formula)
        if type(value) is not int or not low <= value <= high:
            wanted = f"an integer from {low} to {high}"
            raise self.error(formula, f"must be {wanted}, but is {value!r}")
        return value

    def lets(self, names: list[str]) -> dict[str, Any]:
        values = {}
        for name in names:
            try:
                values[name] = self.scope.evaluate(name, name)
            except Error:
                continue  # A let need not have a value in a variant that ignores it.
        return values


def _uniform(u: UniformDecl, point: _Point) -> UniformSpec:
    spec = UniformSpec(name=u.name, type=u.type, length=1, derived=u.derived)
    if u.composite:
        return {**spec, "composite": u.composite}
    length = point.number(u.length, 1, MAX_UNIFORM_LENGTH)
    given = len(u.default) if isinstance(u.default, list) else 1
    if u.default is not None and given != length:
        default = Formula(u.length.expr, u.node.need("default"))
        wanted = plural(length, "number")
        raise point.error(default, f"must be {wanted}, but is {given}")
    return {**spec, "type": str(point.axes.get(u.type, u.type)), "length": length}


def _view(
    name: str,
    view: ViewDecl | None,
    tensor: TensorDecl | None,
    kernel: KernelDecl,
    point: _Point,
) -> ViewSpec:
    spec: ViewSpec = {
        "name": name,
        "wgsl_name": tensor.wgsl_name if tensor else name,
        "rank": point.number(view.rank, 1, MAX_RANK) if view else 1,
        "strided": view is not None and view.strides is not None,
        "access": tensor.access if tensor else None,
        "optional": tensor is not None and tensor.optional,
        "type": "",
        "element": "",
        "scalar": "",
        "vector": 1,
        "stride": 0,
    }
    if tensor is None:
        return spec
    scalar, width = str(point.axes.get(tensor.type, tensor.type)), 1
    if view:
        bound = point.value(view.bound_as)
        if bound is not None and bound not in ELEMENTS:
            hint = choices(str(bound), ELEMENTS)
            raise point.error(view.bound_as, f"{bound!r} is not a scalar type{hint}")
        scalar, width = bound or scalar, point.value(view.vector)
        if type(width) is not int or width not in (1, 2, 4):
            raise point.error(view.vector, f"must be 1, 2 or 4, but is {width!r}")
        if width > 1 and scalar in kernel.structs:
            raise point.error(view.vector, f"there is no vector of the struct {scalar}")
        if width > 2 and scalar == "c64":
            raise point.error(view.vector, "a vector holds at most 2 of c64")
    # A struct may have the name of a type, as when a plain shader declares `c64`.
    struct = kernel.structs.get(scalar)
    spec["type"] = ANY_STRUCT if struct else "u32" if scalar == ANY_STRUCT else scalar
    if spec["type"] == "c64":
        scalar, width = "f32", 2 * width
    elif not struct:
        scalar = NARROW.get(scalar, spec["type"])
    element = vec(scalar, width)
    if tensor.atomic:
        if element not in ("i32", "u32"):
            atomic = tensor.node.need("atomic")
            raise atomic.error(f"only i32 and u32 can be atomic, and not {element}")
        element = f"atomic<{element}>"
    size = struct["size"] if struct else ITEMSIZE[scalar]
    spec["element"], spec["scalar"] = element, scalar
    spec["vector"], spec["stride"] = width, size * width
    if tensor.hooks:
        spec["hook"], spec["access"] = tensor.hooks[width], None
    elif tensor.is_unbound:
        spec["unbound"] = True
    return spec
