"""What a manifest, and then a call, must satisfy to fit a plain shader's bindings."""

from collections.abc import Iterator

from .._wgsl import fields
from .._wgsl.parser import parse
from .._wgsl.reflect import Shader
from .._wgsl.tokens import WgslError
from .reflected import (
    Buffer,
)
from .toml import Node


def check_listed(node: Node, buffer: Buffer, reflected: Node) -> None:
    """Refuse what a manifest says of a buffer, where the shader says otherwise."""
    type, storage = node.need("type"), buffer.storage
    # Words can hold anything, and a complex number is a pair of floats.
    is_complex = (type.value, storage.element, storage.shape[-1:]) == (
        "c64",
        "f32",
        (2,),
    )
    is_free = storage.element == "u32" or storage.header or is_complex
    if type.value != storage.element and not is_free:
        raise type.error(f"is {storage.element} at {reflected.place()}")
    if "access" in reflected.table() and node.need("access").value == "read":
        raise node.need("access").error(f"is read_write at {reflected.place()}")
    if "atomic" in node.table():
        raise node.need("atomic").error("the shader gives its type, so leave it out")
    if storage.is_framed and node.flag("optional"):
        raise node.need("optional").error(
            "a struct that ends in an array must be given"
        )


def is_spelling_of(text: str, type: str, shader: Shader) -> bool:
    written = parse(f"alias wp_type = {text};").names.get("wp_type")
    try:
        found = shader.types.of(written) if written else None
        return found is not None and fields.spell_type(shader.types, found) == type
    except WgslError:
        return False


def requirements(name: str, buffer: Buffer) -> Iterator[tuple[str, str]]:
    """Yield each test that a tensor must pass to fit a buffer, with its message."""
    storage, size = buffer.storage, f"{name}.size * {name}.itemsize"
    fixed, stride = storage.fixed, storage.stride
    got = f"but has {{{size}}}, as {{{name}.type}} of shape {{{name}.shape}}"
    if storage.is_framed:
        fewest = (storage.least - fixed + stride - 1) // stride
        yield (
            f"{size} >= {storage.least} and ({size} - {fixed}) % {stride} == 0",
            f"{name} must have {fixed} bytes and then {fewest} or more items of "
            f"{stride}, {got}",
        )
        return
    if storage.is_padded:
        yield (
            f"{name}.shape[-1:] != (3,)",
            f"{name} holds vectors of 3, which take the room of 4, so pad its last "
            f"axis to 4; its shape is {{{name}.shape}}",
        )
    if not stride:
        yield f"{size} == {fixed}", f"{name} must have {fixed} bytes, {got}"
    elif storage.shape:
        yield (
            f"{size} % {stride} == 0",
            f"{name} must have items of {stride} bytes, {got}",
        )
