"""Importing an ONNX model: a front end to the array layer.

`manifest` reads the model's inputs as a kernel's, and `importer` walks its nodes. Each
becomes a few lines of `operators/`, which spell it by `_array` or by stock kernels.

Three things keep dispatches few. What the build can know stays on the host (`folding`).
Transposes and broadcasts are put off until a kernel needs them (`_array`). And each
value remembers how it was made, so that the last node of a spelled-out operation can
call one kernel for all of it (`patterns/`), and leave the calls before it dead.

This module is light. The others load onnx and NumPy, and only for a model.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._read.model import KernelDecl
from .._read.reserved import identifier
from .._read.templates import Templates, stock_root
from .._read.toml import Node, node_of
from .._support.cache import package_stamp
from .._support.errors import BuildError
from .._support.folders import why_no_file
from .._support.formats import why_not_a_model
from .options import given_options

# The first to have the schemas of the opset that operators are written for.
_OLDEST_ONNX = 1, 24
# pip builds a wheel in an environment of its own, which has only what that table names.
_GET_ONNX = (
    "install wgpack[onnx], or if a wheel is being built, name wgpack[onnx] under "
    "requires in the [build-system] table of pyproject.toml"
)


def is_model(root: Path) -> bool:
    return root.suffix.lower() == ".onnx" and not os.path.isdir(root)


def model_keys(root: Path, keywords: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the manifest that a model stands for, or None if `root` is a project."""
    keys = given_options(keywords)
    if is_model(root):
        return {"onnx": root.name, **keys}
    if why := why_not_a_model(root):
        raise BuildError(f"{root}: {why}")
    if keys:
        raise BuildError(
            f"{min(keys)} is for a model, FILE.onnx, which {root} is not; in a project "
            "it is a key of the model's manifest"
        )
    return None


def read_model(name: str, file: Path, root: Node, templates: Templates) -> KernelDecl:
    """Read a manifest whose body is a model under templates/."""
    node = root.need("onnx")
    if (source := templates.find(node.text())) is None:
        raise node.error(templates.missing(node.text()))
    return _read(name, file, root, source)


def read_lone_model(source: Path, keys: Mapping[str, Any]) -> KernelDecl:
    if not os.path.isfile(source):
        is_there = os.path.lexists(source)
        raise BuildError(why_no_file(source) if is_there else f"there is no {source}")
    root = node_of(dict(keys), Node(None, source, "", ()))
    kernel = _read(identifier(source.stem, "model"), Path(source.name), root, source)
    kernel.file = source.name
    return kernel


def _read(name: str, file: Path, root: Node, source: Path) -> KernelDecl:
    if package_stamp("onnx") is None:
        raise BuildError(f"reading {source} needs onnx: {_GET_ONNX}")
    from onnx import __version__ as version

    if tuple(map(int, version.split(".")[:2])) < _OLDEST_ONNX:
        raise BuildError(
            f"reading {source} needs a later onnx than {version}: {_GET_ONNX}"
        )
    from .manifest import model_kernel

    templates = Templates(source.parent, stock_root() / "templates")
    return model_kernel(name, file, root, source, templates)
