"""The plain data that passes between the stages, their workers and the cache."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from wgpack._spec.keys import AxisValue
from wgpack._spec.records import (
    Binding,
    Dimension,
    Layout,
    Message,
    SamplerBinding,
    TextureAccess,
)

from .._read.model import PlainSpec
from .._read.structs import Composite

SUBGROUPS_DIRECTIVE = "enable subgroups;\n"
# A template's file and line; the line is 0 if it is not known.
Place = tuple[str, int]


class ViewSpec(TypedDict):
    name: str
    wgsl_name: str
    rank: int
    strided: bool
    optional: bool
    # The rest is None, empty or 0 for a shape-only helper.
    access: Literal["read", "read_write"] | None
    type: str  # of one element, as `load` and `store` see it
    element: str
    scalar: str
    vector: int
    stride: int
    hook: NotRequired[tuple[str, ...]]  # If so it is not bound, and has no `access`.
    unbound: NotRequired[bool]  # Nor if so, and a private zero takes its place.


class TextureSpec(TypedDict):
    name: str
    wgsl_name: str
    dimension: Dimension
    access: TextureAccess
    type: str  # A format, or for a sampled texture perhaps only its sample type.


class UniformSpec(TypedDict):
    name: str
    type: str
    length: int
    derived: bool
    composite: NotRequired[Composite]


class Job(TypedDict):
    """All that one variant's rendering depends on, but for the template files."""

    template: str
    values: dict[str, Any]
    unit: str
    workgroup_size: int
    workgroup_sides: list[int] | None  # None unless the grid has sides.
    workgroup_memory: int | None
    workgroup_start: str
    needs: list[str]
    structs: dict[str, list[str]]
    views: list[ViewSpec]
    textures: list[TextureSpec]
    samplers: dict[str, SamplerBinding]
    uniforms: list[UniformSpec]
    # The uniforms that are in the grid block; None if there is no such block.
    grid_values: list[str] | None
    plain: NotRequired[PlainSpec]
    in_place: dict[str, str]
    debug: NotRequired[bool]


class Rendered(TypedDict):
    source: str
    subgroups: bool
    features: list[str]
    workgroup_size: int
    workgroup_memory: int
    poison: bool  # Whether the source has the override that poisons workgroup memory.
    bindings: list[Binding]
    uniforms: Layout
    grid_block: Layout | None
    unfolded: NotRequired[list[int]]
    in_place: dict[str, str]
    log: NotRequired[list[Message]]  # The messages that it may log.
    faults: NotRequired[bool]  # Set if its template calls `fault`.
    without_checks: NotRequired[str]  # A debug bake's text, as it was before.


@dataclass(frozen=True)
class Fault:
    """Why a variant failed: at `places`, innermost first, or at a spot in `source`."""

    message: str
    places: tuple[Place, ...] = ()
    line: int = 0
    column: int = 0
    source: str = ""


@dataclass(slots=True)
class Variant:
    """One shader on its way through the stages. A planner has no job."""

    key: str
    program: str
    axes: dict[str, AxisValue]
    job: Job | None
    rendered: Rendered


def vec(type: str, n: int) -> str:
    if n not in (1, 2, 3, 4):
        raise ValueError(f"vec() takes a width from 1 to 4, not {n!r}")
    return str(type) if n == 1 else f"vec{n}<{type}>"


def standard_source(rendered: Rendered) -> str:
    """Return the text for browsers, which require a directive that wgpu refuses."""
    return (SUBGROUPS_DIRECTIVE if rendered["subgroups"] else "") + rendered["source"]


def limits(rendered: Rendered) -> dict[str, int]:
    kinds = Counter(binding["kind"] for binding in rendered["bindings"])
    storage = kinds["read"] + kinds["read_write"] + ("faults" in rendered)
    textures = (b["texture"] for b in rendered["bindings"] if "texture" in b)
    sampled = sum(texture["access"] == "sampled" for texture in textures)
    others = {
        "max-sampled-textures-per-shader-stage": sampled,
        "max-storage-textures-per-shader-stage": kinds["texture"] - sampled,
        "max-samplers-per-shader-stage": kinds["sampler"],
    }
    sides = rendered.get("unfolded", [rendered["workgroup_size"]])
    return {
        **{name: count for name, count in others.items() if count},
        "max-compute-invocations-per-workgroup": rendered["workgroup_size"],
        **{
            f"max-compute-workgroup-size-{axis}": side
            for axis, side in zip("xyz", sides, strict=False)
        },
        "max-compute-workgroup-storage-size": rendered["workgroup_memory"],
        "max-storage-buffers-per-shader-stage": storage,
    }
