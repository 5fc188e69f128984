"""Joining what plain shaders declare to what their manifest says.

Each binding, uniform member and struct becomes the entry that a manifest for a template
would have had, beneath whatever this manifest says of the same name. The manifest is
then read as any other, so no later stage needs to know where an argument came from. In
errors, a reflected entry's place is its line in the shader.
"""

from collections.abc import Iterator
from typing import Any

from wgpack._spec.layout import CORE_TYPES
from wgpack._spec.textures import FORMATS

from .._support.errors import suggest
from .._wgsl import fields
from .._wgsl.handles import TextureVariable
from .._wgsl.reflect import Shader
from .plain_checks import check_listed, is_spelling_of, requirements
from .reflected import (
    Buffer,
    EntryPoint,
    Number,
    ShaderFile,
    argument_name,
    choose_entry,
    read_entry,
)
from .templates import Templates
from .toml import Node

_TENSOR_TABLES = ("inputs", "outputs", "scratch")
_FOR_TEMPLATES = ("template", "workgroup_size", "views", "in_place")


def reflect_programs(
    kernel: Node, programs: list[Node], templates: Templates
) -> list[EntryPoint | None]:
    """Add each plain program's interface to these tables. Return the entry points."""
    entries = [_entry(kernel, program, templates) for program in programs]
    if not any(entries):
        return entries
    if all(entries):
        _refuse_unknown(kernel, programs, [entry for entry in entries if entry])
    joined = _Joined(kernel)
    for program, entry in zip(programs, entries, strict=True):
        if entry:
            with entry.file.reading() as shader:
                joined.add(program, entry, shader)
    joined.finish()
    return entries


def _entry(kernel: Node, program: Node, templates: Templates) -> EntryPoint | None:
    keys = program.table()
    if "wgsl" not in keys or "steps" in keys:
        if "entry" in keys and "steps" not in keys:
            raise keys["entry"].error("goes only with 'wgsl'")
        return None
    for key in _FOR_TEMPLATES:
        if key in keys:
            raise keys[key].error("does not go with 'wgsl'")
    path = templates.find(keys["wgsl"].text())
    if path is None:
        raise keys["wgsl"].error(templates.missing(keys["wgsl"].value))
    file = ShaderFile.read(path)
    renamed = {
        node.need("wgsl_name").text(): name
        for name, node in _listed(kernel, program, _TENSOR_TABLES)
        if "wgsl_name" in node.table()
    }
    for name, node in _listed(kernel, program, _TENSOR_TABLES):
        if name in renamed.values() and name != argument_name(name):
            raise node.error(f"{name!r} cannot name an argument in Python")
    return read_entry(
        file, choose_entry(file, keys.get("entry"), keys["wgsl"]), renamed
    )


def _listed(
    kernel: Node, program: Node, titles: tuple[str, ...]
) -> Iterator[tuple[str, Node]]:
    for table in (kernel, program):
        for title in titles:
            yield from table.get(title, {}).table().items()


def _refuse_unknown(
    kernel: Node, programs: list[Node], entries: list[EntryPoint]
) -> None:
    """Refuse a name that no shader has, since it is likely misspelled."""
    tensors = [name for entry in entries for name in entry.tensors]
    numbers = [name for entry in entries for name in entry.numbers]
    samplers = [name for entry in entries for name in entry.samplers]
    who = " or ".join(dict.fromkeys(entry.name for entry in entries))
    for program in programs:
        for name, node in _listed(kernel, program, _TENSOR_TABLES):
            if name not in tensors:
                wanted = node.get("wgsl_name", name).value
                hint = suggest(wanted, tensors)
                raise node.error(f"{who} uses no binding called {wanted}{hint}")
        for name, node in _listed(kernel, program, ("samplers",)):
            if name not in samplers:
                hint = suggest(name, samplers)
                raise node.error(f"{who} uses no sampler called {name}{hint}")
        for name, node in _listed(kernel, program, ("uniforms",)):
            is_count = isinstance(node.value, dict) and "gpu" in node.value
            if name not in numbers and not is_count:
                hint = suggest(name, numbers) or "; put it in [let] or [params]"
                raise node.error(f"{who} has no uniform called {name}{hint}")


class _Joined:
    """A kernel's tables, as its programs' shaders are added to them."""

    def __init__(self, kernel: Node) -> None:
        self._kernel = kernel
        self._inputs: dict[str, Node] = {}
        self._checks: dict[str, Node] = {}
        # What a shader made of each name, for the next shader to agree with.
        self._seen: dict[str, tuple[Any, Node]] = {}
        self._unread: dict[str, bool] = {}

    def add(self, program: Node, entry: EntryPoint, shader: Shader) -> None:
        for struct in entry.structs():
            declared = shader.module.names[struct.name]
            members = {
                member.name: entry.file.node(
                    fields.spell_layout(shader.types, member)
                    + fields.spell_type(shader.types, member.type),
                    source.start,
                )
                for member, source in zip(struct.members, declared.members, strict=True)
            }
            self._struct(
                struct.name, entry.file.node(None, declared.start).like(members)
            )
        for name in entry.tensors:
            if name in entry.buffers:
                self._buffer(program, name, entry.buffers[name], entry.file)
            else:
                self._texture(program, name, entry.textures[name], entry.file)
        listed = dict(_listed(self._kernel, program, ("samplers",)))
        for name in sorted(entry.samplers.keys() - listed.keys()):
            raise entry.file.node(None, entry.samplers[name].start).error(
                f"the sampler {name} needs its filter and address; declare it in the "
                "manifest's [samplers]"
            )
        for name, number in entry.numbers.items():
            self._number(program, name, number, entry.file, shader)

    def finish(self) -> None:
        keys = self._kernel.table()
        # Reflected inputs come first, in the order of their bindings.
        listed = self._kernel.get("inputs", {})
        others = {n: v for n, v in listed.table().items() if n not in self._inputs}
        keys["inputs"] = listed.like(self._inputs | others)
        checks = self._kernel.get("checks", [])
        keys["checks"] = checks.like([*self._checks.values(), *checks.items()])
        for name, node in self._kernel.get("uniforms", {}).table().items():
            if self._unread.get(name) and not node.table().keys() & {"value", "gpu"}:
                _, length = self._seen[name][0]
                zeros = node.like([node.like(0)] * length)
                node.table().setdefault(
                    "default", zeros if length > 1 else node.like(0)
                )

    def _is_new(self, name: str, meaning: Any, node: Node) -> bool:
        first, place = self._seen.setdefault(name, (meaning, node))
        if first != meaning:
            raise node.error(f"{name} is something else at {place.place()}")
        return place is node

    def _struct(self, name: str, node: Node) -> None:
        structs = _subtable(self._kernel, "structs")
        if self._is_new(name, list(node.plain().items()), node):
            if name in structs:
                raise structs[name].error(f"is already declared, at {node.place()}")
            structs[name] = node

    def _buffer(
        self, program: Node, name: str, buffer: Buffer, file: ShaderFile
    ) -> None:
        storage, at = buffer.storage, buffer.variable.start
        made = self._made(program, name)
        table = self._inputs if made is None else made
        own = table.get(name) or self._kernel.get("inputs", {}).table().get(name)
        found: dict[str, Any] = {"type": storage.element}
        if made is not None and not storage.stride:
            found["shape"] = repr(storage.shape)
        if made is not None and not buffer.is_written:
            raise table[name].error(
                f"the shader cannot write it, since {buffer.variable.name} is not "
                f"read_write at {file.node(None, at).place()}"
            )
        if made is None and buffer.is_written:
            found["access"] = "read_write"
        beneath = file.node(found, at)
        self._is_new(name, storage.element, beneath)
        table[name] = node = own.over(beneath) if own else beneath
        check_listed(node, buffer, beneath)
        for test, message in requirements(name, buffer):
            if made is None:
                check = {"test": f"{name} is None or {test}", "message": message}
                self._checks[test] = file.node(check, at)
            elif name not in program.get("scratch", {}).table():
                when = program.get("when", [])
                earlier = when.value if isinstance(when.value, list) else [when]
                program.table()["when"] = when.like([*earlier, file.node(test, at)])

    def _texture(
        self, program: Node, name: str, texture: TextureVariable, file: ShaderFile
    ) -> None:
        made, at = self._made(program, name), texture.variable.start
        table = self._inputs if made is None else made
        own = table.get(name) or self._kernel.get("inputs", {}).table().get(name)
        found = {"texture": texture.type, "dimension": texture.dimension}
        beneath = file.node({**found, "access": texture.access}, at)
        if made is None and texture.access == "write":
            raise beneath.error(
                f"{texture.variable.name} is only written, so list it in the "
                "manifest's [outputs], with its shape"
            )
        if made is not None and texture.access in ("sampled", "read"):
            raise table[name].error(f"the shader cannot write it, at {beneath.place()}")
        self._is_new(name, found, beneath)
        table[name] = node = own.over(beneath) if own else beneath
        for key, reflected in beneath.table().items():
            # A sampled texture may be narrowed to one format of its sample type.
            stated = node.need(key)
            format = FORMATS.get(stated.text()) if texture.access == "sampled" else None
            if (format.sample if format else stated.value) != reflected.value:
                raise stated.error(f"is {reflected.value} at {beneath.place()}")

    def _made(self, program: Node, name: str) -> dict[str, Node] | None:
        """Return the outputs or the scratch, if the name is among them."""
        tables = self._kernel.get("outputs", {}), program.get("scratch", {})
        return next((t.table() for t in tables if name in t.table()), None)

    def _number(
        self, program: Node, name: str, number: Number, file: ShaderFile, shader: Shader
    ) -> None:
        member = number.member
        type = fields.spell_type(shader.types, member.type)
        beneath = file.node({"type": type}, member.start)
        table = program.get("uniforms", {}).table()
        if name not in table:
            table = _subtable(self._kernel, "uniforms")
            length = 1 if "shape" in member.field else member.field["length"]
            self._is_new(name, (type, length), beneath)
            self._unread[name] = self._unread.get(name, True) and not member.is_read
        own = table.get(name)
        if own and own.value in CORE_TYPES:
            raise own.error("the shader gives its type, so leave it out")
        if own and not isinstance(own.value, dict):
            own = own.like({"value": own})
        table[name] = node = own.over(beneath) if own else beneath
        if "length" in node.table():
            raise node.need("length").error(
                "the shader gives its type, so leave it out"
            )
        if not is_spelling_of(node.need("type").text(), type, shader):
            raise node.need("type").error(f"is {type} at {beneath.place()}")
        node.table()["type"] = beneath.need("type")


def _subtable(table: Node, key: str) -> dict[str, Node]:
    return table.table().setdefault(key, table.like({})).table()
