"""Textures: their formats, their shapes, and the kinds of their bindings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import Error
from .layout import ITEMSIZE
from .records import Binding

# What a shader reads from a texture. As an input's type, each stands for its formats.
SAMPLE_TYPES = ("f32", "u32", "i32")
FILTERS_F32 = "float32-filterable"
_STORES_BGRA = "bgra8unorm-storage"
_TIER1, _TIER2 = "texture-formats-tier1", "texture-formats-tier2"
FEATURES = FILTERS_F32, _STORES_BGRA, _TIER1, _TIER2
ANY_DEVICE = ""


class Format(NamedTuple):
    channels: int
    element: str  # The type of one channel in memory.
    sample: str

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.element]

    @property
    def is_normalized(self) -> bool:
        return self.sample == "f32" and self.element[0] != "f"


_CHANNEL_TYPES = {
    **{"8unorm": ("u8", "f32"), "8snorm": ("i8", "f32")},
    **{f"{bits}uint": (f"u{bits}", "u32") for bits in (8, 16, 32)},
    **{f"{bits}sint": (f"i{bits}", "i32") for bits in (8, 16, 32)},
    **{f"{bits}float": (f"f{bits}", "f32") for bits in (16, 32)},
}
FORMATS = {
    channels + suffix: Format(len(channels), *types)
    for channels in ("r", "rg", "rgba")
    for suffix, types in _CHANNEL_TYPES.items()
}
FORMATS |= dict.fromkeys(
    ("rgba8unorm-srgb", "bgra8unorm", "bgra8unorm-srgb"), FORMATS["rgba8unorm"]
)


def feature_for(format: str, use: str) -> str | None:
    """Return the feature that a use needs, `ANY_DEVICE`, or None if none allows it.

    The use is "filtered", or a binding's access.
    """
    channels, element, sample = FORMATS[format]
    if use == "sampled":
        return ANY_DEVICE
    if use == "filtered":
        if sample != "f32":
            return None
        return FILTERS_F32 if element == "f32" else ANY_DEVICE
    if format.startswith("bgra") or format.endswith("srgb"):
        return _STORES_BGRA if (format, use) == ("bgra8unorm", "write") else None
    is_wide = ITEMSIZE[element] == 4
    if use != "read_write":
        return ANY_DEVICE if is_wide or channels == 4 else _TIER1
    if is_wide and channels == 1:
        return ANY_DEVICE
    return None if channels == 2 or format.endswith("snorm") else _TIER2


def allows(features: Collection[str], format: str, use: str) -> bool:
    return feature_for(format, use) in (ANY_DEVICE, *features)


class TextureType(NamedTuple):
    """All that two textures must share for one to take the other's place."""

    format: str
    dimension: str
    size: tuple[int, int, int]  # width, height and depth

    @property
    def texel_bytes(self) -> int:
        return FORMATS[self.format].channels * FORMATS[self.format].itemsize

    @property
    def row_bytes(self) -> int:
        return self.size[0] * self.texel_bytes

    @property
    def nbytes(self) -> int:
        return self.row_bytes * self.size[1] * self.size[2]

    @property
    def shape(self) -> tuple[int, ...]:
        sides = self.size[: 2 if self.dimension == "2d" else 3]
        return *reversed(sides), FORMATS[self.format].channels


def texture_type(format: str, shape: tuple[int, ...], what: str = "") -> TextureType:
    """Read NumPy's shape, in which a single channel may be left out."""
    channels, sides = FORMATS[format].channels, shape[:-1]
    if channels == 1 and (len(shape) == 2 or (len(shape) == 3 and shape[-1] != 1)):
        sides = shape
    elif len(sides) not in (2, 3) or shape[-1] != channels:
        raise Error(
            f"{what} must have the shape [height, width, {channels}] or [depth, "
            f"height, width, {channels}] for {format}, but has {list(shape)}"
        )
    if 0 in sides:
        raise Error(f"{what} has the shape {list(shape)}, but no texture is empty")
    width, height, depth = (*reversed(sides), 1)[:3]
    return TextureType(format, f"{len(sides)}d", (width, height, depth))


def checked_type(
    name: str,
    dimension: str | None,
    format: str,
    shape: tuple[int, ...],
    limits: Mapping[str, int],
) -> TextureType:
    type = texture_type(format, shape, name)
    if dimension and type.dimension != dimension:
        raise Error(
            f"{name} must be a {dimension} texture, but the shape {list(shape)} is "
            f"that of a {type.dimension} one"
        )
    limit = f"max-texture-dimension-{type.dimension}"
    if max(type.size) > limits[limit]:
        raise Error(
            f"{name} has the shape {list(type.shape)}, but the device's {limit} "
            f"is {limits[limit]}"
        )
    return type


_ACCESS = {"write": "write-only", "read": "read-only", "read_write": "read-write"}
AS_STORAGE = "uniforms as storage"
# Uniforms are bound at dynamic offsets, so one bind group serves every shape.
_BUFFER_LAYOUTS: dict[str, dict[str, Any]] = {
    "read": {"type": "read-only-storage"},
    "read_write": {"type": "storage"},
    "uniform": {"type": "uniform", "has_dynamic_offset": True},
    AS_STORAGE: {"type": "read-only-storage", "has_dynamic_offset": True},
}
_SAMPLES = {"f32": "unfilterable-float", "u32": "uint", "i32": "sint"}


@dataclass(frozen=True, slots=True)
class TextureKind:
    dimension: str
    access: str
    type: str
    filtered: bool


@dataclass(frozen=True, slots=True)
class SamplerKind:
    filter: str
    address: tuple[str, ...]


# A buffer's kind is just its name.
Kind = str | TextureKind | SamplerKind


def layout_of(kind: Kind) -> dict[str, Any]:
    """Return a binding's part of an entry in a bind group's layout."""
    if isinstance(kind, str):
        return {"buffer": _BUFFER_LAYOUTS[kind].copy()}
    if isinstance(kind, SamplerKind):
        filters = kind.filter == "linear"
        return {"sampler": {"type": "filtering" if filters else "non-filtering"}}
    view = {"view_dimension": kind.dimension}
    if kind.access == "sampled":
        sample = "float" if kind.filtered else _SAMPLES[kind.type]
        return {"texture": {"sample_type": sample, **view}}
    access = _ACCESS[kind.access]
    return {"storage_texture": {"access": access, "format": kind.type, **view}}


def kind_of(binding: Binding) -> Kind:
    if binding["kind"] == "texture":
        t = binding["texture"]
        return TextureKind(t["dimension"], t["access"], t["type"], t["filtered"])
    if binding["kind"] == "sampler":
        s = binding["sampler"]
        return SamplerKind(s["filter"], tuple(s["address"]))
    is_block = binding["kind"] == "read" and not binding["stride"]
    return AS_STORAGE if is_block else binding["kind"]
