"""The kernel of a model: its inputs are declared as those of a trace would be."""

import fnmatch
from pathlib import Path
from typing import Any

from .._graph.tracing.tracer import Tracer
from .._read.fusion import read_fusion
from .._read.manifest import traced_kernel
from .._read.model import KernelDecl
from .._read.names import one_or_many
from .._read.templates import Templates
from .._read.toml import Node, node_of
from .._support.errors import suggest
from .folding import RANDOM
from .importer import import_model
from .inlining import place_of
from .interface import apply_options, dimensions, model_record
from .load import Model, every_node, load
from .names import SEED, KernelNames
from .options import OPTIONS
from .values import STORED_AS, dtype_of

_OWN_KEYS = ("onnx", *OPTIONS)
_KEYS = (*_OWN_KEYS, "doc", "private", "extends", "checks", "fusion")


def model_kernel(
    name: str, file: Path, root: Node, source: Path, templates: Templates
) -> KernelDecl:
    keys, f16 = root.table(_KEYS), root.flag("f16")
    model, namer = load(source), KernelNames()
    constants = apply_options(root, model)
    nodes = every_node(model.graph.node)
    if is_random := any(node.op_type.startswith(RANDOM) for node in nodes):
        namer.fresh(SEED, "input")
    inputs = _inputs(model, namer)
    kept = _kept_nodes(root, model)
    outputs = [namer.fresh(output.name, "output") for output in model.graph.output]
    table: dict[str, Any] = {"doc": f"The ONNX model {source.name}.", "inputs": inputs}
    table |= {key: node for key, node in keys.items() if key not in _OWN_KEYS}
    if is_random:
        table["uniforms"] = {SEED: {"type": "u32", "default": 0}}
    declared = node_of(table, root)
    kernel = traced_kernel(name, file, declared, keys["onnx"], source, "")
    kernel.fusion = read_fusion(declared, kernel, templates, False)

    def trace(tracer: Tracer) -> None:
        results = import_model(model, source, outputs, f16, kept, tracer)
        kernel.model = model_record(root, model, constants, results)

    assert kernel.trace is not None
    kernel.trace.front_end = trace
    if node := keys.get("weights"):
        kernel.trace.weights = node.choice(("f16", "int8", "int4"), "a form of weights")
    return kernel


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


def _inputs(model: Model, namer: KernelNames) -> dict[str, Any]:
    names = [namer.fresh(value.name, "input") for value in model.inputs]
    sizes: dict[int | str, int | str] = {}
    inputs = {}
    for name, value in zip(names, model.inputs, strict=True):
        shape = dimensions(value)
        for size in shape:
            if size not in sizes and isinstance(size, str):
                sizes[size] = namer.fresh(size, "size")
        # The importer refuses any other type, with whatever else is unsupported.
        type = STORED_AS.get(dtype_of(value.type.tensor_type.elem_type), "f32")
        inputs[name] = {"type": type, "shape": [sizes.get(d, d) for d in shape]}
    return inputs
