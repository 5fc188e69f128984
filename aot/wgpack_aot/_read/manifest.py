"""Reading one manifest into a kernel and its programs."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from wgpack._spec.keys import STOCK_PREFIX, planner_key
from wgpack._spec.records import Expr
from wgpack._spec.tree import name_of, tuple_of, unpack

from .._support.errors import BuildError, suggest
from .._support.folders import list_files
from . import declare, reserved, toml
from .expressions import TENSORS
from .fusion import read_fusion
from .grid import read_grid
from .in_place import read_in_place
from .loops import read_steps
from .model import KernelDecl, Program, ShaderDecl, TraceDecl, ViewDecl
from .names import Formula, Names, one_or_many
from .plain import reflect_programs
from .plain_program import plain_shader
from .reflected import EntryPoint
from .sizing import split_sizing
from .structs import Structs
from .templates import STOCK, Templates, relative_name
from .textures import read_samplers
from .toml import Node
from .traced import find_function, lower_shapes, names_outside_wgsl, read_shapes

_INTERFACE_KEYS = (
    *("doc", "private", "extends", "inputs", "outputs", "params", "structs"),
    *("checks", "programs", "fusion"),
)
_SHARED_KEYS = ("axes", "exclude", "constants", "let", "uniforms", "samplers")
_SHADER_KEYS = (
    *("template", "threads", "workgroups", "workgroup_size", "workgroup_memory"),
    *("workgroup_start", "views", "in_place", "wgsl", "entry"),
)
_PROGRAM_KEYS = ("name", "when", "prefer", "needs", "scratch", "steps", *_SHADER_KEYS)
_BODY_KEYS = ("trace", "onnx")
_VIEW_KEYS = ("shape", "strides", "rank", "vector", "as")
_NAME_TABLES = (
    *("inputs", "outputs", "scratch", "params", "uniforms", "axes", "constants"),
    *("let", "views", "samplers"),
)
# Keys that nobody means as names, unlike `steps` or `threads`.
_NEVER_NAMES = (
    *("doc", "private", "extends", "checks", "exclude", "when", "needs", "template"),
    *("workgroup_size", "workgroup_memory"),
)
_FEATURE_SPELLINGS = {"f16": "shader-f16", "subgroup": "subgroups"}


def is_manifest(name: str) -> bool:
    return name.lower().endswith(".toml")


# Reads a manifest that has the key `onnx`, given what `kernel_of` is.
ModelReader = Callable[[str, Path, Node, Templates], KernelDecl]


def read_kernel(
    name: str,
    file: Path,
    folder: Path,
    templates: Templates,
    read_model: ModelReader | None = None,
) -> KernelDecl:
    """Read `file` as the kernel `name`, which has a prefix if it is a stock copy."""
    if objection := reserved.python_objection(file.stem):
        raise BuildError(f"{file}: the kernel's name {file.stem!r} {objection}")
    root = _load(file, folder, [])
    read = read_model if read_model and "onnx" in root.table() else kernel_of
    return read(name, file.relative_to(folder), root, templates)


def kernel_of(name: str, file: Path, root: Node, templates: Templates) -> KernelDecl:
    """Read a manifest that is loaded, or was made. `file` is under manifests/."""
    kernel = _kernel(name, file, root, templates)
    kernel.fusion = read_fusion(root, kernel, templates, name.startswith(STOCK_PREFIX))
    kernel.root = root
    return kernel


def _kernel(name: str, file: Path, root: Node, templates: Templates) -> KernelDecl:
    keys = root.table((*_INTERFACE_KEYS, *_SHARED_KEYS, *_PROGRAM_KEYS, *_BODY_KEYS))
    _refuse_strays(root)
    if "trace" in keys:
        for key in (*_PROGRAM_KEYS, "programs", "outputs", "samplers"):
            if key in keys:
                raise keys[key].error(
                    "does not go with 'trace', whose function makes the calls and "
                    "returns the outputs"
                )
        source, function = find_function(keys["trace"], name, templates)
        return traced_kernel(name, file, root, keys["trace"], source, function)
    shared = {key: node for key, node in keys.items() if key not in _PROGRAM_KEYS}
    if "programs" in keys:
        for key in _PROGRAM_KEYS:
            if key in keys:
                raise keys[key].error("belongs inside one of the [[programs]]")
        tables = keys["programs"].items()
        if not tables:
            raise keys["programs"].error("needs at least one program")
    else:
        tables = [_table(root, {k: n for k, n in keys.items() if k not in shared})]
    for table in tables:
        table.table((*_PROGRAM_KEYS, *_SHARED_KEYS))
        _refuse_strays(table)
    interface = _table(root, shared)
    entries = reflect_programs(interface, tables, templates)
    kernel = _interface(name, file, interface, entries)
    declare.check_variadic(kernel)
    for table, entry in zip(tables, entries, strict=True):
        title = table.need("name") if len(tables) > 1 else table.get("name", "")
        if "name" in table.table() and not re.fullmatch(r"\w+", title.text(), re.A):
            raise title.error("may hold only ASCII letters, digits and underscores")
        if any(program.name == title.value for program in kernel.programs):
            raise title.error(f"there is already a program {title.value!r}")
        kernel.programs.append(_program(kernel, title.text(), table, templates, entry))
    return kernel


def traced_kernel(
    name: str, file: Path, root: Node, node: Node, source: Path, function: str
) -> KernelDecl:
    """Read the interface of a kernel that tracing completes. `node` names `source`."""
    shapes, sizes = lower_shapes(root)
    kernel = _interface(name, file, root, [], is_traced=True)
    kernel.trace = TraceDecl(source, function, read_shapes(shapes, kernel), sizes, node)
    return kernel


def _refuse_strays(table: Node) -> None:
    """Catch a key written below a [header], which TOML puts in that table."""
    keys, launch = table.table(), ("threads", "workgroups")
    has_shader = "template" in keys or "wgsl" in keys
    lost = launch if has_shader and keys.keys().isdisjoint(launch) else ()
    for title in _NAME_TABLES:
        for key, node in table.get(title, {}).table().items():
            if key in (*_NEVER_NAMES, *lost) and not isinstance(node.value, dict):
                raise node.error(
                    f"TOML puts this key in the table {title}; move it above the "
                    "[headers]"
                )


def _table(like: Node, entries: dict[str, Node]) -> Node:
    return Node(entries, like.file, like.document, like.path)


def _load(file: Path, folder: Path, trail: list[Path]) -> Node:
    root = toml.load(file)
    link = root.table().get("extends")
    if link is None:
        return root
    name = relative_name(link.text())
    listing = list_files(folder)
    known = list(filter(is_manifest, listing.files))
    if name not in known:
        if obstacle := listing.obstacle(name or ""):
            raise link.error(obstacle)
        hint = suggest(link.value, set(known) - {file.relative_to(folder).as_posix()})
        raise link.error(f"there is no {link.value!r} under {folder}{hint}")
    base, trail = folder / str(name), [*trail, file]
    if base in trail:
        cycle = (path.relative_to(folder).as_posix() for path in [*trail, base])
        raise link.error(f"manifests extend each other: {' -> '.join(cycle)}")
    if len(trail) > toml.MAX_NESTING:
        raise link.error(f"more than {toml.MAX_NESTING} manifests extend each other")
    return root.over(_load(base, folder, trail))


def _interface(
    name: str,
    file: Path,
    root: Node,
    entries: list[EntryPoint | None],
    is_traced: bool = False,
) -> KernelDecl:
    own = (own for entry in entries if entry for own in entry.own_names())
    unseen = names_outside_wgsl(root) if is_traced else []
    names = Names(reflected=dict.fromkeys([*own, *unseen]))
    declare.declare_all(root, names)
    axes = declare.read_axes(root, names)
    structs = Structs(root.get("structs", {}))
    params = root.get("params", {}).table()
    kernel = KernelDecl(
        name,
        file=f"manifests/{file.as_posix()}",
        doc=inspect.cleandoc(root.get("doc", "").text()).strip(),
        private=root.flag("private") or len(file.parts) > 1,
        names=names,
        structs=structs.layouts,
        struct_types=structs,
        axes=axes,
        exclude=[names.static(node) for node in one_or_many(root.get("exclude", []))],
        inputs=declare.read_tensors(root.get("inputs", {}), names, axes),
        outputs=declare.read_tensors(root.get("outputs", {}), names, axes),
        uniforms=declare.read_uniforms(root, names, axes, structs),
        params=[declare.read_param(title, node) for title, node in params.items()],
        checks=[],
        samplers=read_samplers(root),
    )
    # These are worked out once, before any program or free axis is tried.
    early = [part for u in kernel.uniforms for part in (u.max, u.each) if part]
    for node in root.get("checks", []).items():
        kernel.checks.append(check := declare.read_check(node, names))
        early.append(Formula(tuple_of(check["test"], *check["message"]), node))
    for formula in early:
        _refuse_unmade(formula, "output", names)
    for tensor in kernel.outputs:
        early.append(Formula(tuple_of(tensor.type, tensor.shape), tensor.node))
    for tensor in kernel.inputs:
        if any(axis.name == tensor.type and axis.source for axis in axes):
            early.append(Formula(tensor.type, tensor.node))
    late = kernel.axis_classes.late
    for formula in early:
        for axis in sorted(names.uses(formula.expr) & late):
            raise formula.node.error(
                f"uses the axis {axis}, which the arguments do not settle: make it an "
                "input's type, or give it a 'from' that uses no free axis or output"
            )
    return kernel


def _program(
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
        _refuse_unmade(formula, "scratch", names)
    if "steps" in keys:
        for key in _SHADER_KEYS:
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
    else:
        raise table.error("needs a 'template', 'wgsl', 'steps', 'trace' or 'onnx'")
    return program


def _refuse_unmade(formula: Formula, kind: str, names: Names) -> None:
    for name in sorted(names.uses(formula.expr)):
        if names.kinds.get(name) == kind:
            raise formula.node.error(
                f"is worked out before the {kind} {name} exists, so it cannot use it"
            )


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
        node = _table(node, {"shape": node})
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
