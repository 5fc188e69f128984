"""Reading the tables that declare things: tensors, uniforms, params, structs, axes."""

import re
from collections.abc import Sequence
from typing import Any

from wgpack import Error
from wgpack._spec.keys import spell
from wgpack._spec.layout import frozen, pack_field, pack_number
from wgpack._spec.records import MORE, Check, ParamRecord

from .._support.errors import choices
from .._wgsl.types import PlainType
from . import textures
from .arguments import ANY_STRUCT, ELEMENTS, SCALARS, TensorDecl, UniformDecl
from .axes import Axis, types_of
from .model import KernelDecl
from .names import Formula, Names
from .structs import Composite, Structs
from .toml import Node

_TENSOR_KEYS = {
    "input": ("type", "access", "optional", "atomic", "wgsl_name", "variadic"),
    "output": ("type", "shape", "start", "atomic", "wgsl_name"),
    "scratch": ("type", "shape", "start", "atomic", "wgsl_name"),
}
_UNIFORM_KEYS = ("type", "length", "default", "value", "gpu", "max", "each")
_PARAM_TYPES = ("int", "float", "bool", "ints", "dtype", "word")
_VECTOR = re.compile(r"vec([234])<\s*(\w+)\s*>")
_WGSL_TYPE = re.compile(r"(vec[234]|mat[234]x[234])[fhiu]|.*<.*", re.DOTALL)


def declare_all(table: Node, names: Names) -> None:
    """Enter every name of a kernel or a program, then parse its named values."""

    def entries(key: str) -> dict[str, Node]:
        return table.get(key, {}).table()

    lets = dict(entries("let"))
    for name, node in entries("structs").items():
        names.declare(name, "struct", node)
    for name, node in entries("axes").items():
        if names.kinds.get(name) != "axis":
            names.declare(name, "axis", node)
    for name, node in entries("constants").items():
        names.declare(name, "constant", node)
        names.constants[name] = node.plain()
    for key, kind in (("inputs", "input"), ("outputs", "output")):
        declare_tensors(entries(key), kind, names)
    for name, node in entries("samplers").items():
        names.declare(name, "sampler", node)
    for name, node in entries("params").items():
        names.declare(name, "param", node)
    for name, node in entries("uniforms").items():
        if node.value in SCALARS:
            raise node.error(f'an argument is written {{ type = "{node.value}" }}')
        if not isinstance(node.value, dict):
            lets[name] = node
        elif "value" in node.table(_UNIFORM_KEYS):
            lets[name] = node.need("value")
        else:
            names.declare(name, "count" if node.flag("gpu") else "uniform", node)
            continue
        names.declare(name, "let", node)
    for name, node in entries("let").items():
        names.declare(name, "let", node)
    declare_tensors(entries("scratch"), "scratch", names)
    names.define(lets)


def declare_tensors(entries: dict[str, Node], kind: str, names: Names) -> None:
    for name, node in entries.items():
        keys = textures.KEYS if "texture" in node.table() else _TENSOR_KEYS
        alias = node.table(keys[kind]).get("wgsl_name")
        renamed = alias is not None and alias.text() != name
        names.declare(name, kind, node, wgsl=not renamed)
        if alias and renamed:
            names.declare(alias.text(), "alias", alias)


def read_check(node: Node, names: Names) -> Check:
    node.table(("test", "message"))
    test = names.parse(node.need("test"), "a check").expr
    return Check(test=test, message=names.message(node.need("message")))


def read_axes(table: Node, names: Names, inherited: Sequence[Axis] = ()) -> list[Axis]:
    axes = {axis.name: axis for axis in inherited}
    for name, node in table.get("axes", {}).table().items():
        keys = {"values": node}
        if isinstance(node.expect(list, dict), dict):
            keys = {**node.table(("values", "from")), "values": node.need("values")}
        values = _axis_values(keys["values"])
        source = names.parse(keys["from"], "an axis") if "from" in keys else None
        if name in axes:
            if source:
                raise source.node.error("a program may only narrow the kernel's axis")
            source = axes[name].source
            for item in keys["values"].items():
                if repr(item.value) not in map(repr, axes[name].values):
                    raise item.error(f"{item.describe()} is not in the kernel's {name}")
        elif source:
            for used in sorted(names.uses(source.expr)):
                if names.kinds.get(used) == "axis" and used not in axes:
                    raise source.node.error(
                        f"may use only the axes above it, but uses {used}"
                    )
        axes[name] = Axis(name, values, source, node)
    return list(axes.values())


def _axis_values(node: Node) -> list[Any]:
    values: dict[str, Any] = {}
    seen: set[Any] = set()
    for item in node.items():
        value = item.expect(int, bool, str)
        if not re.fullmatch(r"[\w.<>+-]+", spell(value), re.ASCII):
            raise item.error(
                f"{value!r} would be part of a shader key, so it may hold only ASCII "
                "letters, digits and _ . < > + -"
            )
        if spell(value) in values or value in seen:
            raise item.error(f"{item.describe()} is listed twice")
        values[spell(value)] = value
        seen.add(value)
    if not values:
        raise node.error("needs at least one value")
    return list(values.values())


def _check_type(node: Node, type: str, known: Sequence[str], axes: list[Axis]) -> None:
    if not any(axis.name == type for axis in axes):
        plain = [name for name in known if name != ANY_STRUCT]
        if type not in plain:
            hint = choices(type, plain + [axis.name for axis in axes])
            raise node.error(f"unknown type {type!r}{hint}")
    for value in types_of(type, axes):
        if value not in known:
            raise node.error(
                f"the axis {type} has the value {value!r}, which is not a type "
                f"that fits here{choices(str(value), known)}"
            )


def _tensor(name: str, node: Node, names: Names, axes: list[Axis]) -> TensorDecl:
    structs = [title for title, kind in names.kinds.items() if kind == "struct"]
    type, given = node.need("type").text(), names.kinds[name] == "input"
    _check_type(node.need("type"), type, [*ELEMENTS, *structs, ANY_STRUCT], axes)
    access = node.get("access", "read" if given else "read_write")
    start = node.get("start", "cleared")
    if (variadic := node.get("variadic", False).expect(bool, str)) == "":
        raise node.need("variadic").error("must be true, false or a kernel's name")
    tensor = TensorDecl(
        name,
        wgsl_name=node.get("wgsl_name", name).text(),
        type=type,
        access=access.choice(("read", "read_write"), "an access"),
        optional=node.flag("optional"),
        atomic=node.flag("atomic"),
        shape=None if given else names.parse(node.need("shape"), "a shape").expr,
        start=start.choice(("cleared", "zeroed", "overwritten"), "a start"),
        node=node,
        variadic=bool(variadic),
        many=variadic if isinstance(variadic, str) else "",
    )
    if tensor.atomic and tensor.access == "read":
        raise node.need("atomic").error('atomics need access = "read_write"')
    return tensor


def read_tensors(table: Node, names: Names, axes: list[Axis]) -> list[TensorDecl]:
    tensors: list[TensorDecl] = []
    for name, node in table.table().items():
        read = textures.read_texture if "texture" in node.table() else _tensor
        tensor = read(name, node, names, axes)
        shape = names.resolve(tensor.shape)
        if isinstance(shape, str) and names.kinds.get(shape) in _TENSOR_KEYS:
            raise node.need("shape").error(f"is a tensor; did you mean {shape}.shape?")
        # Tensors are made in order, so a shape can only look back.
        made = {earlier.name for earlier in tensors}
        for used in sorted(names.uses(tensor.shape) - made):
            if used in table.table():
                raise node.need("shape").error(
                    f"may use only the tensors above it, but uses {used}"
                )
        tensors.append(tensor)
    return tensors


def check_variadic(kernel: KernelDecl) -> None:
    """Further inputs are joined in pairs, so a result must do for either input."""
    for tensor in (tensor for tensor in kernel.inputs if tensor.variadic):
        node = tensor.node.need("variadic")
        inputs, outputs = kernel.inputs, kernel.outputs
        if len(inputs) != 2 or tensor is not inputs[1] or len(outputs) != 1:
            raise node.error("is only for the second of two inputs, with one output")
        if len({t.type for t in inputs + outputs}) > 1:
            raise node.error("needs both inputs and the output to have one type")
        if any(t.access != "read" for t in inputs):
            raise node.error("needs inputs that are only read")
        if MORE in kernel.names.kinds:
            raise node.error(f"takes the name {MORE} for the further inputs")


def check_many(kernel: KernelDecl, kernels: dict[str, KernelDecl]) -> None:
    """The kernel that `variadic` names must take the same calls, of more inputs."""

    def others(each: KernelDecl) -> dict[str, object]:
        given: dict[str, object] = {t.name: t.type for t in each.outputs}
        given |= {u.name: u.record() for u in each.uniforms if not u.derived}
        return given | {param["name"]: param for param in each.params}

    for tensor in (tensor for tensor in kernel.inputs if tensor.many):
        node = tensor.node.need("variadic")
        if not (many := kernels.get(tensor.many)):
            hint = choices(tensor.many, list(kernels))
            raise node.error(f"{tensor.many!r} is not a kernel of the project{hint}")
        further = many.inputs[2:]
        if not further or not all(t.optional for t in further):
            raise node.error(f"{many.name} needs optional inputs past its second")
        if any((t.access, t.type) != ("read", tensor.type) for t in many.inputs):
            kind = f"of the type {tensor.type} that are only read"
            raise node.error(f"{many.name} needs inputs {kind}")
        if others(many) != others(kernel):
            names = ", ".join(others(kernel))
            raise node.error(
                f"beside its inputs, {many.name} must take just {names}, with the same "
                "types and defaults"
            )
        if kernel.checks and not many.checks:
            raise node.error(f"{many.name} must repeat the checks, for all its inputs")


def read_uniforms(
    table: Node, names: Names, axes: list[Axis], structs: Structs
) -> list[UniformDecl]:
    uniforms = [
        _uniform(name, node, names, axes, structs)
        if isinstance(node.value, dict)
        else UniformDecl(name, "u32", Formula(1, node), True, None, None, node)
        for name, node in table.get("uniforms", {}).table().items()
    ]
    for u in uniforms:
        if u.derived and u.type in ("u32", "i32") and u.length.expr == 1:
            names.refuse_unless_integer(
                Formula(u.name, u.node),
                "write a table with a type or length, and a value or default",
            )
    return uniforms


def _uniform(
    name: str, node: Node, names: Names, axes: list[Axis], structs: Structs
) -> UniformDecl:
    keys, derived = node.table(), name in names.lets
    type_node = node.get("type", "u32") if derived else node.need("type")
    type, length = type_node.text(), names.static(node.get("length", 1))
    composite: Composite | None = None
    is_axis = names.kinds.get(type) == "axis"
    if not is_axis and (_WGSL_TYPE.fullmatch(type) or type in structs.layouts):
        if "length" in keys:
            raise keys["length"].error(f"{type} already has a length")
        if vector := _VECTOR.fullmatch(type):  # Its scalar may be an axis.
            type, count = vector[2], int(vector[1])
        elif isinstance(found := structs.uniform_type(name, type_node), PlainType):
            type, count = found.scalar, found.rows
        else:
            composite = found
            type, count = found["field"]["type"], found["field"]["length"]
        length = Formula(count, type_node)
    if not composite:
        _check_type(type_node, type, SCALARS, axes)
    for key in ("default", "gpu", "max", "each"):
        if derived and key in keys:
            raise keys[key].error("does not go with value: this is not an argument")
    for key in ("max", "each"):
        if key in keys and not node.flag("gpu"):
            raise keys[key].error("goes only with gpu = true")
    rows = names.parse(keys["each"], "an each") if "each" in keys else None
    most = names.parse(node.need("max"), "a max") if node.flag("gpu") else None
    if names.counts(name) and (type, length.expr) != ("u32", 1):
        raise node.error("a value that may be on the GPU must be a single u32")
    default = keys["default"].plain() if "default" in keys else None
    if default is not None:
        numbers = default if isinstance(default, list) else [default]
        try:
            if composite:
                pack_field("it", composite["field"], frozen(default))
            for each in () if composite else types_of(type, axes):
                for number in numbers:
                    pack_number("it", str(each), number)
        except Error as error:
            raise keys["default"].error(str(error).removeprefix("it ")) from None
        default = numbers[0] if len(numbers) == 1 and not composite else default
    return UniformDecl(
        name, type, length, derived, default, most, node, composite, rows
    )


def read_param(name: str, node: Node) -> ParamRecord:
    keys = node.table(("type", "default", "optional", "values"))
    type = node.need("type").choice(_PARAM_TYPES, "a param's type")
    words = _words(node.need("values")) if type == "word" else []
    if "values" in keys and type != "word":
        raise keys["values"].error('is only for a param of the type "word"')
    default: Any = None
    if given := keys.get("default"):
        if type == "ints" and isinstance(given.value, int):
            default = given.expect(int)
        elif type == "ints":
            default = [item.expect(int) for item in given.items()]
        elif type == "dtype":
            default = given.choice(ELEMENTS, "a type")
        elif type == "word":
            default = given.choice(words, "one of its values")
        elif type == "float":
            default = float(given.expect(float, int))
        else:
            default = given.expect(int if type == "int" else bool)
    required = given is None and not node.flag("optional")
    record = ParamRecord(name=name, type=type, default=default, required=required)
    if given and node.flag("optional"):
        record["takes_none"] = True
    if words:
        record["values"] = words
    return record


def _words(node: Node) -> list[str]:
    words = [item.text() for item in node.items()]
    is_plain = all(re.fullmatch(r"[\w-]+", word, re.ASCII) for word in words)
    if not words or not is_plain or len(set(words)) < len(words):
        raise node.error("must list distinct words of letters, digits, _ and -")
    return words
