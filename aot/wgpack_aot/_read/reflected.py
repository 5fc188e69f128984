"""An entry point's interface: its bindings and uniforms, under arguments' names."""

import keyword
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wgpack._bundle.verify import MAX_UNIFORM_BYTES
from wgpack._spec.fold import round_up
from wgpack._spec.layout import CORE_TYPES
from wgpack._spec.records import Layout

from .._support.errors import BuildError, choices
from .._support.files import read_text
from .._wgsl import fields
from .._wgsl.buffers import Storage, UniformMember, storage_of, uniform_members
from .._wgsl.handles import TextureVariable, is_sampler, texture_of
from .._wgsl.reflect import Shader, line_of, reflect
from .._wgsl.syntax import Declaration
from .._wgsl.tokens import WgslError
from .._wgsl.types import StructType
from .toml import Node


@dataclass(frozen=True)
class ShaderFile:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "ShaderFile":
        return cls(path, read_text(path))

    @contextmanager
    def reading(self) -> Iterator[Shader]:
        """Give the shader, and report what is wrong with it by its file and line."""
        try:
            yield reflect(self.text)
        except WgslError as error:
            raise self.node(None, error.position).error(str(error)) from None
        except RecursionError:
            raise BuildError(f"{self.path}: a type is nested too deeply") from None

    def entry_points(self) -> list[str]:
        with self.reading() as shader:
            if not shader.entry_points:
                raise BuildError(f"{self.path}: has no @compute function")
            return shader.entry_points

    def node(self, value: Any, position: int) -> Node:
        if isinstance(value, dict):
            value = {key: self.node(item, position) for key, item in value.items()}
        return Node(value, self.path, "", (), line_of(self.text, position))


@dataclass(frozen=True)
class Buffer:
    variable: Declaration
    storage: Storage

    @property
    def is_written(self) -> bool:
        return self.variable.qualifiers[1:] == ("read_write",)


@dataclass(frozen=True)
class Number:
    """A uniform argument."""

    variable: str
    member: UniformMember

    @property
    def path(self) -> str:
        whole = self.member.is_whole
        return self.variable if whole else f"{self.variable}.{self.member.name}"


@dataclass
class EntryPoint:
    """One entry point's bindings and uniforms, by the names of their arguments."""

    file: ShaderFile
    name: str
    buffers: dict[str, Buffer] = field(default_factory=dict)
    textures: dict[str, TextureVariable] = field(default_factory=dict)
    samplers: dict[str, Declaration] = field(default_factory=dict)
    numbers: dict[str, Number] = field(default_factory=dict)
    # The uniform variables, which the baked text joins in one block, and their
    # alignments there.
    blocks: dict[str, int] = field(default_factory=dict)
    layout: Layout = field(default_factory=lambda: Layout(size=16, fields=[]))
    overrides: list[Declaration] = field(default_factory=list)
    # The variables of buffers and textures together, by group and binding.
    tensors: dict[str, str] = field(default_factory=dict)

    def own_names(self) -> Iterator[str]:
        """Yield the names that need no check, since WGSL or reflection chose them."""
        yield from (
            *self.tensors,
            *self.tensors.values(),
            *self.samplers,
            *self.numbers,
        )
        yield from (found.name for found in self.overrides)
        yield from (struct.name for struct in self.structs())

    def structs(self) -> Iterator[StructType]:
        for buffer in self.buffers.values():
            yield from buffer.storage.structs
        for number in self.numbers.values():
            parts = fields.parts(number.member.type)
            yield from (part for part in parts if isinstance(part, StructType))


def choose_entry(file: ShaderFile, wanted: Node | None, owner: Node) -> str:
    names = file.entry_points()
    if wanted is None and len(names) > 1:
        raise owner.error(
            f"{file.path.name} has several entry points, so 'entry' must name one: "
            f"{', '.join(names)}"
        )
    if wanted and wanted.text() not in names:
        raise wanted.error(
            f"{file.path.name} has no @compute function {wanted.value!r}"
            f"{choices(wanted.value, names)}"
        )
    return wanted.text() if wanted else names[0]


def read_entry(file: ShaderFile, name: str, renamed: dict[str, str]) -> EntryPoint:
    """Reflect an entry point. `renamed` gives arguments' names by their variables'."""
    entry = EntryPoint(file, name)
    with file.reading() as shader:
        used = shader.used_by(name).values()
        entry.overrides = [found for found in used if found.keyword == "override"]
        uniforms = []
        for variable in shader.resources(name):
            if variable.qualifiers == ("uniform",):
                uniforms.append(variable)
                continue
            if is_sampler(shader, variable):
                entry.samplers[variable.name] = variable
                continue
            argument = renamed.get(variable.name) or argument_name(variable.name)
            _claim(entry, argument, variable.name, variable.start)
            entry.tensors[argument] = variable.name
            if texture := texture_of(shader, variable):
                entry.textures[argument] = texture
            else:
                entry.buffers[argument] = _buffer(shader, variable)
        taken = {
            found.name for found in used if found.keyword in ("override", "struct")
        }
        _add_uniforms(
            entry, shader, uniforms, taken.union(entry.tensors, entry.samplers)
        )
    return entry


def argument_name(name: str) -> str:
    """Return a name from WGSL as Python and a manifest can spell it."""
    plain = unicodedata.normalize("NFKC", name).lstrip("_")
    plain = plain if plain.isidentifier() else f"arg{plain}"
    is_taken = keyword.iskeyword(plain) or plain in ("limits", *CORE_TYPES)
    return f"{plain}_" if is_taken else plain


def _claim(entry: EntryPoint, argument: str, name: str, position: int) -> None:
    if argument in entry.tensors or argument in entry.numbers:
        raise WgslError(
            f"{name} would be a second argument called {argument}", position
        )


def _buffer(shader: Shader, variable: Declaration) -> Buffer:
    if variable.qualifiers not in (
        ("storage",),
        ("storage", "read"),
        ("storage", "read_write"),
    ):
        raise WgslError(
            f"{variable.name} is no storage buffer, uniform, texture or sampler",
            variable.start,
        )
    return Buffer(variable, storage_of(shader, variable))


def _add_uniforms(
    entry: EntryPoint, shader: Shader, variables: list[Declaration], taken: set[str]
) -> None:
    found: list[tuple[Number, int]] = []
    end = 0
    for variable in variables:
        size, alignment, _ = shader.types.measure(shader.types.of(variable))
        entry.blocks[variable.name] = alignment = max(alignment, 16)
        start = round_up(end, alignment)
        end = start + size
        if end > MAX_UNIFORM_BYTES:
            raise WgslError(
                f"the uniforms take {end:,} bytes together, and the limit is "
                f"{MAX_UNIFORM_BYTES:,}",
                variable.start,
            )
        entry.layout["size"] = round_up(end, max(entry.blocks.values()))
        for member in uniform_members(shader, variable, entry.name):
            if member.is_read or not member.name.startswith("_"):
                found.append((Number(variable.name, member), start))
    counts = Counter(argument_name(number.member.name) for number, _ in found)
    for number, start in found:
        member, name = number.member, argument_name(number.member.name)
        if not member.is_whole and (counts[name] > 1 or name in taken):
            name = argument_name(f"{number.variable}_{member.name}")
        _claim(entry, name, number.path, member.start)
        entry.numbers[name] = number
        offset = start + member.field["offset"]
        entry.layout["fields"].append({**member.field, "name": name, "offset": offset})
