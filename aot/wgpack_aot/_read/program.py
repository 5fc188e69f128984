"""Reading one of a kernel's programs: when it fits, and its shader or its steps."""

import re
from typing import Literal

from wgpack._spec.forms import unpack
from wgpack._spec.keys import STOCK_PREFIX
from wgpack._spec.records import Expr

from .._support.errors import suggest
from .._support.keys import planner_key
from . import declare
from .expressions import TENSORS
from .grid import read_grid
from .in_place import read_in_place
from .loops import read_steps
from .model import KernelDecl, Program, ShaderDecl, ViewDecl
from .names import Formula, Names, one_or_many
from .plain_program import plain_shader
from .reflected import EntryPoint
from .sizing import split_sizing
from .templates import STOCK, Templates
from .textures import read_samplers
from .toml import Node
from .tree import name_of, walk

SHADER_KEYS = (
    *("template", "threads", "workgroups", "workgroup_size", "workgroup_memory"),
    *("workgroup_start", "views", "in_place", "wgsl", "entry", "iterations"),
)
_VIEW_KEYS = ("shape", "strides", "rank", "vector", "as")
_FEATURE_SPELLINGS = {"f16": "shader-f16", "subgroup": "subgroups"}


def read_program(
    kernel: KernelDecl,
    name: str,
    table: Node,
    templates: Templates,
    entry: EntryPoint | None,
) -> Program:
    keys, names = table.table(), kernel.names.child()
    declare.declare_all(table, names)
    axes = declare.read_axes(table, names, kernel.axes)
    own_uniforms = declare.read_uniforms(table, names, axes, kernel.struct_types)
    for uniform in own_uniforms:
        if not uniform.derived:
            raise uniform.node.error(
                "a program's uniform needs a value; arguments belong to the kernel"
            )
    exclude = [names.static(node) for node in one_or_many(table.get("exclude", []))]
    when = [names.parse(n, "'when'") for n in one_or_many(table.get("when", []))]
    prefer = [names.parse(n, "'prefer'") for n in one_or_many(table.get("prefer", []))]
    program = Program(
        kernel.name,
        name,
        names,
        axes,
        axis_classes=kernel.classify(axes, names),
        exclude=kernel.exclude + exclude,
        when=when + prefer,
        needs=sorted({_feature(n) for n in one_or_many(table.get("needs", []))}),
        uniforms=kernel.uniforms + own_uniforms,
        scratch=declare.read_tensors(table.get("scratch", {}), names, axes),
        node=table,
        prefer=prefer,
        samplers=kernel.samplers | read_samplers(table),
    )
    for formula in [*program.when, *(axis.source for axis in axes if axis.source)]:
        refuse_unmade(formula, "scratch", names)
    if "steps" in keys:
        for key in SHADER_KEYS:
            if key in keys:
                raise keys[key].error("does not go with steps")
        read_steps(keys["steps"], kernel, program)
    elif entry or "template" in keys:
        _check_launch(table)
        program.shader = (
            plain_shader(kernel, program, entry)
            if entry
            else _shader(kernel, program, templates)
        )
        if "iterations" in keys:
            program.shader.iterations = _iterations(keys["iterations"], names)
    else:
        raise table.error(
            "needs a 'template', 'wgsl', 'steps', 'trace', 'numpy' or 'onnx'"
        )
    return program


def refuse_unmade(formula: Formula, kind: str, names: Names) -> None:
    for name in sorted(names.uses(formula.expr)):
        if names.kinds.get(name) == kind:
            raise formula.node.error(
                f"is worked out before the {kind} {name} exists, so it cannot use it"
            )


def _iterations(node: Node, names: Names) -> Expr:
    formula = names.parse(node)
    names.refuse_unless_integer(formula)
    for part, _ in walk(formula.expr):
        # A bundle holds no let that rests on a count.
        if isinstance(part, str) and part in names.lets:
            names.refuse_counts(Formula(part, node), f"'iterations' by way of {part}")
    return formula.expr


def _feature(node: Node) -> str:
    if node.text() in _FEATURE_SPELLINGS:
        raise node.error(f"WebGPU spells it {_FEATURE_SPELLINGS[node.value]!r}")
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", node.value):
        hint = suggest(node.value, _FEATURE_SPELLINGS.values())
        raise node.error(f"{node.value!r} is not a feature's name{hint}")
    return node.text()


def _check_launch(table: Node) -> None:
    keys = table.table()
    if "threads" in keys and "workgroups" in keys:
        raise keys["workgroups"].error("does not go with 'threads'; keep one")
    if "threads" not in keys and "workgroups" not in keys:
        raise table.error("needs 'threads' or 'workgroups', to say how much to launch")


def _shader(kernel: KernelDecl, program: Program, templates: Templates) -> ShaderDecl:
    table, names = program.node, program.names
    keys = table.table()
    template = keys["template"].text()
    if kernel.name.startswith(STOCK_PREFIX):
        template = STOCK + template.removeprefix(STOCK)
    if templates.find(template) is None:
        raise keys["template"].error(templates.missing(template))
    unit: Literal["threads", "workgroups"]
    unit = "threads" if "threads" in keys else "workgroups"
    grid = read_grid(program, unit)
    work = grid.workgroups if grid else names.parse(keys[unit])
    names.refuse_unless_integer(work)
    expr, sizing = work.expr, None
    if kernel.counts:
        key = planner_key(kernel.name, program.name)
        expr, sizing = split_sizing(key, work, program.counted_uniforms(), names)
    views = table.get("views", {}).table()
    for tensor in kernel.inputs + kernel.outputs + program.scratch:
        if tensor.texture and tensor.name in views:
            raise views[tensor.name].error("a texture has no view")
    start = table.get("workgroup_start", "zeroed")
    return ShaderDecl(
        template,
        unit=unit,
        work=expr,
        workgroup_size=names.static(table.get("workgroup_size", 256)),
        workgroup_memory=names.static(table.get("workgroup_memory", "None")),
        workgroup_start=start.choice(("zeroed", "overwritten"), "a start"),
        views={name: _view(name, node, names) for name, node in views.items()},
        sizing=sizing,
        in_place=read_in_place(table.get("in_place", {}), kernel),
        workgroup_sides=grid.size if grid else None,
    )


def _view(name: str, node: Node, names: Names) -> ViewDecl:
    if not isinstance(node.value, dict):
        node = node.like({"shape": node})
    keys = node.table(_VIEW_KEYS)
    if names.kinds.get(name) not in TENSORS:
        tensors = [other for other, kind in names.kinds.items() if kind in TENSORS]
        if "shape" not in keys or "vector" in keys or "as" in keys:
            raise node.error(
                f"{name} is not a tensor, so its view needs a shape, and takes no "
                f"'vector' or 'as'{suggest(name, tensors)}"
            )
        names.declare(name, "view", node)
    for key in ("strides", "rank"):
        if key in keys and "shape" not in keys:
            raise keys[key].error("goes only with a shape")
    shape = names.parse(node.get("shape", "None"), "a view").expr
    rank = 1 if shape is None else _plain_rank(names.resolve(shape))
    if rank is None and "rank" not in keys:
        raise node.error("needs a 'rank', since its shape is not a plain tuple")
    return ViewDecl(
        shape,
        strides=names.parse(node.get("strides", "None"), "a view").expr,
        rank=names.static(node.get("rank", rank)),
        vector=names.static(node.get("vector", 1)),
        bound_as=names.static(node.get("as", "None")),
    )


def _plain_rank(shape: Expr) -> int | None:
    name, items = unpack(shape)
    if name != "tuple" or "star" in map(name_of, items):
        return None
    return max(len(items), 1)
