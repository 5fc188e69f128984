"""Reading one manifest into a kernel: its file, its kind of body and its interface."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path

from wgpack import Error
from wgpack._spec.expressions import Scope
from wgpack._spec.keys import STOCK_PREFIX

from .._support.errors import BuildError, suggest
from .._support.folders import Listing
from . import declare, reserved, toml
from .fusion import read_fusion
from .model import KernelDecl, Program, TraceDecl
from .names import Formula, Names, one_or_many
from .plain import reflect_programs
from .program import SHADER_KEYS, read_program, refuse_unmade
from .reflected import EntryPoint
from .structs import Structs
from .templates import Templates, relative_name
from .textures import read_samplers
from .toml import Node
from .traced import (
    find_function,
    lower_masks,
    lower_shapes,
    names_outside_wgsl,
    read_shapes,
)
from .tree import tuple_of

_INTERFACE_KEYS = (
    *("doc", "private", "extends", "inputs", "outputs", "params", "structs"),
    *("checks", "programs", "fusion"),
)
_SHARED_KEYS = ("axes", "exclude", "constants", "let", "uniforms", "samplers")
_PROGRAM_KEYS = ("name", "when", "prefer", "needs", "scratch", "steps", *SHADER_KEYS)
_BODY_KEYS = ("trace", "numpy", "onnx")
_NAME_TABLES = (
    *("inputs", "outputs", "scratch", "params", "uniforms", "axes", "constants"),
    *("let", "views", "samplers"),
)
# Keys that nobody means as names, unlike `steps` or `threads`.
_NEVER_NAMES = (
    *("doc", "private", "extends", "checks", "exclude", "when", "needs", "template"),
    *("workgroup_size", "workgroup_memory"),
)


def is_manifest(name: str) -> bool:
    return name.lower().endswith(".toml")


# Reads a manifest that has the key `onnx`, given what `kernel_of` is.
ModelReader = Callable[[str, Path, Node, Templates], KernelDecl]


def read_kernel(
    name: str,
    file: Path,
    listing: Listing,
    templates: Templates,
    read_model: ModelReader | None = None,
) -> KernelDecl:
    """Read `file` as the kernel `name`, which has a prefix if it is a stock copy."""
    if objection := reserved.python_objection(file.stem):
        raise BuildError(f"{file}: the kernel's name {file.stem!r} {objection}")
    root = _load(file, listing, [])
    read = read_model if read_model and "onnx" in root.table() else kernel_of
    return read(name, file.relative_to(listing.folder), root, templates)


def kernel_of(name: str, file: Path, root: Node, templates: Templates) -> KernelDecl:
    """Read a manifest that is loaded, or was made. `file` is under manifests/."""
    kernel = _kernel(name, file, root, templates)
    kernel.fusion = read_fusion(root, kernel, templates, name.startswith(STOCK_PREFIX))
    return kernel


def _kernel(name: str, file: Path, root: Node, templates: Templates) -> KernelDecl:
    keys = root.table((*_INTERFACE_KEYS, *_SHARED_KEYS, *_PROGRAM_KEYS, *_BODY_KEYS))
    _refuse_strays(root)
    if body := next((key for key in ("trace", "numpy") if key in keys), None):
        for key in (*_PROGRAM_KEYS, *_BODY_KEYS, "programs", "outputs", "samplers"):
            if key in keys and key != body:
                raise keys[key].error(
                    f"does not go with '{body}', whose function makes the calls and "
                    "returns the outputs"
                )
        home, function = find_function(keys[body], name, templates)
        read = numpy_kernel if body == "numpy" else traced_kernel
        return read(name, file, root, keys[body], home, function)
    shared = {key: node for key, node in keys.items() if key not in _PROGRAM_KEYS}
    if "programs" in keys:
        for key in _PROGRAM_KEYS:
            if key in keys:
                raise keys[key].error("belongs inside one of the [[programs]]")
        tables = keys["programs"].items()
        if not tables:
            raise keys["programs"].error("needs at least one program")
    else:
        tables = [root.like({k: n for k, n in keys.items() if k not in shared})]
    for table in tables:
        table.table((*_PROGRAM_KEYS, *_SHARED_KEYS))
        _refuse_strays(table)
    interface = root.like(shared)
    entries = reflect_programs(interface, tables, templates)
    kernel = _interface(name, file, interface, entries)
    declare.check_variadic(kernel)
    for table, entry in zip(tables, entries, strict=True):
        title = table.need("name") if len(tables) > 1 else table.get("name", "")
        if "name" in table.table() and not re.fullmatch(r"\w+", title.text(), re.A):
            raise title.error("may hold only ASCII letters, digits and underscores")
        if any(program.name == title.value for program in kernel.programs):
            raise title.error(f"there is already a program {title.value!r}")
        kernel.programs.append(
            read_program(kernel, title.text(), table, templates, entry)
        )
    if kept := [program for program in kernel.programs if not _is_left_out(program)]:
        kernel.programs = kept
    return kernel


def _is_left_out(program: Program) -> bool:
    """A manifest that extends another drops a program so, by changing a constant."""
    names = program.names
    fixed = (test for test in program.exclude if not names.uses(test.expr))
    for test in fixed:
        try:
            if Scope({}, names.lets).evaluate(test.expr, "its value"):
                return True
        except Error as error:
            raise test.node.error(str(error)) from None
    return False


def traced_kernel(
    name: str, file: Path, root: Node, node: Node, home: Path | str, function: str
) -> KernelDecl:
    """Read the interface of a kernel that tracing completes. `node` names `home`."""
    shapes, sizes = lower_shapes(root)
    kernel = _interface(name, file, root, [], is_traced=True)
    kernel.trace = TraceDecl(home, function, read_shapes(shapes, kernel), sizes, node)
    return kernel


def numpy_kernel(
    name: str, file: Path, root: Node, node: Node, home: Path | str, function: str
) -> KernelDecl:
    for tensor in root.get("inputs", {}).table().values():
        if "shape" not in tensor.table():
            raise tensor.error(
                'needs a shape, such as ["height", "width"]: what NumPy code does '
                "depends on the number of axes"
            )
    masks = lower_masks(root)
    kernel = traced_kernel(name, file, root, node, home, function)
    assert kernel.trace is not None
    kernel.trace.is_numpy, kernel.trace.masks = True, masks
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


def _load(file: Path, listing: Listing, trail: list[Path]) -> Node:
    root = toml.load(file)
    link = root.table().get("extends")
    if link is None:
        return root
    name = relative_name(link.text())
    folder = listing.folder
    if name not in listing.files or not is_manifest(name):
        known = filter(is_manifest, listing.files)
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
    return root.over(_load(base, listing, trail))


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
        refuse_unmade(formula, "output", names)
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
