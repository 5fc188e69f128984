"""Reading the declarations of textures and samplers."""

from wgpack._spec.forms import unpack
from wgpack._spec.records import SamplerBinding
from wgpack._spec.textures import FORMATS, SAMPLE_TYPES, feature_for

from .._support.errors import choices
from .arguments import TensorDecl, TextureDecl
from .axes import Axis, types_of
from .names import Names
from .toml import Node
from .tree import name_of

_MADE_KEYS = ("texture", "dimension", "access", "shape", "start", "wgsl_name")
KEYS = {
    "input": ("texture", "dimension", "access", "wgsl_name"),
    "output": _MADE_KEYS,
    "scratch": _MADE_KEYS,
}
_ADDRESS_MODES = ("clamp-to-edge", "repeat", "mirror-repeat")


def read_texture(name: str, node: Node, names: Names, axes: list[Axis]) -> TensorDecl:
    given, type = names.kinds[name] == "input", node.need("texture")
    options = ("sampled", "read", "read_write") if given else ("write", "read_write")
    access = node.get("access", options[0]).choice(options, "this texture's access")
    for format in _formats(type, access, axes):
        if format in FORMATS and feature_for(format, access) is None:
            verb = "store to" if access == "write" else f"bind as {access} storage"
            raise type.error(f"no device can {verb} the format {format}")
    shape = None if given else names.parse(node.need("shape"), "a shape").expr
    form, items = unpack(names.resolve(shape))
    is_volume = (form, len(items)) == ("tuple", 4) and "star" not in map(name_of, items)
    dimension = node.get("dimension", "3d" if is_volume else "2d")
    start = node.get("start", "cleared")
    return TensorDecl(
        name,
        wgsl_name=node.get("wgsl_name", name).text(),
        type=type.text(),
        access="read" if access in ("sampled", "read") else "read_write",
        optional=False,
        atomic=False,
        shape=shape,
        start=start.choice(("cleared", "zeroed", "overwritten"), "a start"),
        node=node,
        texture=TextureDecl(dimension.choice(("2d", "3d"), "a dimension"), access),
    )


def _formats(node: Node, access: str, axes: list[Axis]) -> list[str]:
    """Return the formats that a texture may have, or else its one sample type."""
    declared = node.text()
    if declared in SAMPLE_TYPES and access != "sampled":
        raise node.error(f"a storage texture needs a format, and {declared} is none")
    if declared in FORMATS or declared in SAMPLE_TYPES:
        return [declared]
    if not any(axis.name == declared for axis in axes):
        raise node.error(f"unknown format {declared!r}{choices(declared, FORMATS)}")
    values = [str(value) for value in types_of(declared, axes)]
    for value in values:
        if value not in FORMATS:
            raise node.error(
                f"the axis {declared} has the value {value!r}, which is not a "
                f"format{choices(value, FORMATS)}"
            )
    return values


def formats_of(texture: TensorDecl, axes: list[Axis]) -> set[str]:
    """Return every format that a texture may have."""
    types = types_of(texture.type, axes)
    return {name for name, f in FORMATS.items() if name in types or f.sample in types}


def read_samplers(table: Node) -> dict[str, SamplerBinding]:
    """Read the `[samplers]` of a kernel or a program."""
    samplers = table.get("samplers", {}).table()
    return {name: read_sampler(node) for name, node in samplers.items()}


def read_sampler(node: Node) -> SamplerBinding:
    node.table(("filter", "address"))
    address = node.get("address", _ADDRESS_MODES[0])
    modes = address.items() if isinstance(address.value, list) else [address] * 3
    if len(modes) not in (2, 3):
        raise address.error("is one mode, or one for each of two or three sides")
    sides = [mode.choice(_ADDRESS_MODES, "an address mode") for mode in modes]
    sides += sides[-1:] * (3 - len(sides))
    filter = node.get("filter", "nearest").choice(("nearest", "linear"), "a filter")
    return {"filter": filter, "address": sides}
