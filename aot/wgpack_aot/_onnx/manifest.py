"""The kernel of a model: its inputs are declared as those of a trace would be."""

import fnmatch
import functools
from pathlib import Path
from typing import Any

import onnx

from .._read.fusion import read_fusion
from .._read.manifest import traced_kernel
from .._read.model import KernelDecl
from .._read.names import one_or_many
from .._read.templates import Templates
from .._read.toml import Node, node_of
from .._support.errors import choices, suggest
from .importer import import_model
from .inlining import place_of
from .load import Model, every_node, load
from .names import KernelNames
from .values import STORED_AS, dtype_of

_OWN_KEYS = ("onnx", "sizes", "f16", "keep_f32")
_KEYS = (*_OWN_KEYS, "doc", "private", "extends", "checks", "fusion")


def model_kernel(
    name: str, file: Path, root: Node, source: Path, templates: Templates
) -> KernelDecl:
    keys, f16 = root.table(_KEYS), root.flag("f16")
    model, namer = load(source), KernelNames()
    inputs = _inputs(model, namer, _fixed_sizes(root, model))
    kept = _kept_nodes(root, model)
    outputs = [namer.fresh(output.name, "output") for output in model.graph.output]
    table: dict[str, Any] = {"doc": f"The ONNX model {source.name}.", "inputs": inputs}
    table |= {key: node for key, node in keys.items() if key not in _OWN_KEYS}
    root = node_of(table, root)
    kernel = traced_kernel(name, file, root, keys["onnx"], source, "")
    kernel.fusion = read_fusion(root, kernel, templates, False)
    assert kernel.trace is not None
    kernel.trace.front_end = functools.partial(
        import_model, model, source, outputs, f16, kept
    )
    return kernel


def _dimensions(value: onnx.ValueInfoProto) -> list[int | str]:
    """A dimension with no name of its own is named after its place, as in "x_0"."""
    sizes: list[int | str] = []
    for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            sizes.append(dimension.dim_value)
        else:
            # Some exporters write "?" or "-1" for every free size, equal or not.
            is_named = any(letter.isalpha() for letter in dimension.dim_param)
            is_named &= dimension.dim_param != "None"
            sizes.append(dimension.dim_param if is_named else f"{value.name}_{axis}")
    return sizes


def _fixed_sizes(root: Node, model: Model) -> dict[str, int]:
    every = (size for value in model.inputs for size in _dimensions(value))
    free = list(dict.fromkeys(size for size in every if isinstance(size, str)))
    fixed = {}
    for name, node in root.get("sizes", {}).table().items():
        if name not in free:
            hint = choices(name, free) if free else "; all of them are fixed"
            raise node.error(f"the model's inputs have no dimension {name!r}{hint}")
        if type(node.value) is not int or node.value < 0:
            raise node.error(
                f"the size {name} must be an integer, 0 or more, but is {node.value!r}"
            )
        fixed[name] = node.value
    return fixed


def _kept_nodes(root: Node, model: Model) -> set[str]:
    places, kept = list(map(place_of, every_node(model.graph.node))), set()
    for node in one_or_many(root.get("keep_f32", [])):
        name = node.text()
        if not root.flag("f16"):
            raise node.error("goes only with f16")
        found = [p for p in places if p == name or fnmatch.fnmatchcase(p, name)]
        if not found:
            raise node.error(f"the model has no node {name!r}{suggest(name, places)}")
        kept.update(found)
    return kept


def _inputs(model: Model, namer: KernelNames, fixed: dict[str, int]) -> dict[str, Any]:
    names = [namer.fresh(value.name, "input") for value in model.inputs]
    sizes: dict[int | str, int | str] = dict(fixed.items())
    inputs = {}
    for name, value in zip(names, model.inputs, strict=True):
        dimensions = _dimensions(value)
        for size in dimensions:
            if size not in sizes and isinstance(size, str):
                sizes[size] = namer.fresh(size, "size")
        # The importer refuses any other type, with whatever else is unsupported.
        type = STORED_AS.get(dtype_of(value.type.tensor_type.elem_type), "f32")
        inputs[name] = {"type": type, "shape": [sizes.get(d, d) for d in dimensions]}
    return inputs
