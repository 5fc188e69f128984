"""The kernel of a function that is given to `bake`, with its manifest as keywords."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._support.errors import BuildError
from .fusion import read_fusion
from .manifest import numpy_kernel
from .model import KernelDecl
from .project import find_templates
from .reserved import identifier
from .toml import Node

_KEYS = (
    *("doc", "inputs", "params", "uniforms", "axes", "exclude", "constants", "let"),
    *("checks", "fusion"),
)


def given_kernel(function: Callable[..., Any], keys: Mapping[str, Any]) -> KernelDecl:
    if not callable(function):
        raise BuildError(f"bake takes a function, but got {function!r}")
    inner = getattr(function, "func", function)  # That of a functools.partial.
    name = identifier(getattr(inner, "__name__", type(inner).__name__), "function")
    place = Node(None, Path(f"bake({name})"), "", ())
    root = _node(dict(keys), place)
    root.table(_KEYS)
    kernel = numpy_kernel(name, place.file, root, place, "", name)
    kernel.fusion = read_fusion(root, kernel, find_templates(place.file), False)
    assert kernel.trace is not None
    kernel.file, kernel.trace.given = str(place.file), function
    return kernel


def _node(value: Any, place: Node) -> Node:
    """No file spells these, so a message finds each by its keys."""

    def inner(key: str | int, item: Any) -> Node:
        return _node(item, replace(place, path=(*place.path, key)))

    if isinstance(value, Mapping):
        value = {key: inner(key, item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [inner(*pair) for pair in enumerate(value)]
    return place.like(value)
