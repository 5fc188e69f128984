"""Tensors and uniforms as a manifest declares them, and their records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from wgpack._spec import records
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.records import Expr

from .names import Formula
from .structs import Composite
from .toml import Node

SCALARS = ("f32", "f16", "i32", "u32")
ELEMENTS = tuple(ITEMSIZE)
ANY_STRUCT = "struct"
# A prologue or an epilogue for one width of vector: declarations, the last its own.
HookCode = tuple[str, ...]


@dataclass(frozen=True)
class TextureDecl:
    dimension: records.Dimension
    access: records.TextureAccess


@dataclass(frozen=True)
class BakedArray:
    checksum: str
    size: int
    pieces: Callable[[], Iterable[memoryview]]  # Makes its bytes, a few MB at a time.
    label: str  # Says in messages which constant it is.


@dataclass
class TensorDecl:
    """A tensor, or a texture, whose `type` is a format, an axis or a sample type."""

    name: str
    wgsl_name: str
    type: str
    access: Literal["read", "read_write"]
    optional: bool
    atomic: bool
    shape: Expr
    start: Literal["cleared", "zeroed", "overwritten"]
    node: Node
    texture: TextureDecl | None = None
    variadic: bool = False
    many: str = ""  # If variadic: a kernel that joins more than two inputs at once.
    array: BakedArray | None = None  # Set for scratch that is a constant.
    label: str = ""  # What messages call scratch whose name is generated.
    hooks: dict[int, HookCode] = field(default_factory=dict)
    is_unbound: bool = False  # An input that no call of this copy of a kernel gives.

    def input_record(self) -> records.InputRecord:
        record: records.InputRecord = {
            "name": self.name,
            "type": self.type,
            "access": self.access,
            "optional": self.optional,
        }
        if self.variadic:
            record["variadic"] = True
        if self.many:
            record["many"] = self.many
        if self.texture:
            record["texture"] = self.texture.dimension
        return record

    def output_record(self) -> records.OutputRecord:
        record: records.OutputRecord = {
            "name": self.name,
            "type": self.type,
            "shape": self.shape,
            "start": self.start,
        }
        if self.label:
            record["label"] = self.label
        if self.array:
            record["array"], record["label"] = self.array.checksum, self.array.label
        if self.texture:
            record["texture"] = self.texture.dimension
        return record


@dataclass
class UniformDecl:
    name: str
    type: str
    length: Formula
    derived: bool
    default: Any
    max: Formula | None
    node: Node
    composite: Composite | None = None
    each: Formula | None = None

    def record(self) -> records.UniformRecord:
        record: records.UniformRecord = {
            "name": self.name,
            "type": self.type,
            "length": self.length.expr,
            "default": self.default,
            "gpu": self.max is not None,
            "max": self.max.expr if self.max else None,
        }
        if self.composite and "shape" in self.composite["field"]:
            record["shape"] = self.composite["field"]["shape"]
        if self.each:
            record["each"] = self.each.expr
        return record
