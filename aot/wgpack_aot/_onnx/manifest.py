"""The kernel of a model: its inputs are declared as those of a trace would be."""

from pathlib import Path
from typing import Any

from .._graph.arrays import Arrays
from .._graph.model import Graph
from .._graph.symbols.sizes import Sym, free, parts_of
from .._graph.tracing.tracer import Tracer
from .._read.fusion import read_fusion
from .._read.manifest import traced_kernel
from .._read.model import KernelDecl
from .._read.names import one_or_many
from .._read.project import Catalog
from .._read.templates import Templates
from .._read.toml import Node, node_of
from .._support.errors import plural, suggest
from .builder import Builder
from .caches import Caches
from .folding import RANDOM
from .importer import import_model
from .inlining import place_of, places_named
from .interface import apply_options, declared_shape, dimensions, model_record
from .load import Model, every_node, load
from .names import SEED, KernelNames
from .options import OPTIONS
from .state import State, find_state, read_pairs, suggestion
from .values import STORED_AS, dtype_of

_OWN_KEYS = ("onnx", *OPTIONS)
_KEYS = (*_OWN_KEYS, "doc", "private", "extends", "checks", "fusion")


def model_kernel(
    name: str, file: Path, root: Node, source: Path, templates: Templates
) -> KernelDecl:
    keys, f16 = root.table(_KEYS), root.flag("f16")
    model, namer = load(source), KernelNames()
    pairs, carried = read_pairs(root, model), list(model.graph.output)
    constants = apply_options(root, model, has_past=bool(pairs))
    pairs = {name: pairs[name] for name in pairs if name not in constants}
    carried = [value for value in carried if value.name in pairs.values()]
    returned = [v for v in model.graph.output if "results" in keys or v not in carried]
    kept = _kept_nodes(root, model, list(pairs))

    table: dict[str, Any] = {"doc": f"The ONNX model {source.name}."}
    if any(node.op_type.startswith(RANDOM) for node in every_node(model.graph.node)):
        table["uniforms"] = {namer.fresh(SEED, "input"): {"type": "u32", "default": 0}}
    table["inputs"] = _inputs(model, namer)
    outputs = [namer.fresh(value.name, "output") for value in returned]

    def declare(more: dict[str, Any]) -> tuple[KernelDecl, Node]:
        declared = node_of(table | more, root)
        return traced_kernel(name, file, declared, keys["onnx"], source, ""), declared

    state = State()
    if pairs:
        if not returned:
            raise keys["state"].error("leaves no output; name one with results")
        _set_outputs(model, returned, carried)
        state = _probe(keys["state"], pairs, declare({})[0], model, source)
        carried = [value for value in carried if value.name in state.outputs.values()]
        _set_outputs(model, returned, carried)
    halves = [name for name in state.outputs if f16 and name not in kept]
    caches = Caches(state, model, table, namer, halves)
    kernel, declared = declare({k: n for k, n in keys.items() if k not in _OWN_KEYS})
    kernel.fusion = read_fusion(declared, kernel, templates, False)

    def trace(tracer: Tracer) -> None:
        g = Builder(tracer, f16, set(map(free, caches.sizes)))
        arguments = caches.arguments(g)
        made = import_model(model, source, g, arguments, kept, caches.halves)
        tensors = [made.tensors[value.name] for value in returned]
        caches.finish(tracer, made.tensors, [value.name for value in returned])
        tracer.finish(dict(zip(outputs, tensors, strict=True)))
        results = [(value, made.results[value.name]) for value in returned]
        kernel.model = model_record(root, model, constants, results)
        caches.note_in(kernel.model)
        if caches.copied and kernel.trace:
            kernel.trace.note = (
                f"{source.name}: each call copies {plural(len(caches.copied), 'cache')}"
                f" whole, since the output of {caches.copied[0]!r} is no plain Concat"
            )

    assert kernel.trace is not None
    kernel.trace.front_end = trace
    kernel.trace.sizes += caches.sizes
    if node := keys.get("weights"):
        kernel.trace.weights = node.choice(("f16", "int8", "int4"), "a form of weights")
    if not pairs and (option := suggestion(model)):
        kernel.trace.note = (
            f"{source.name} takes a past and returns a present; with "
            f"--state '{option}', that stays on the GPU and is written in place"
        )
    return kernel


def _set_outputs(model: Model, returned: list[Any], carried: list[Any]) -> None:
    del model.graph.output[:]
    model.graph.output.extend(returned + [v for v in carried if v not in returned])


def _probe(
    node: Node,
    pairs: dict[str, str | None],
    kernel: KernelDecl,
    model: Model,
    source: Path,
) -> State:
    """Import the model as it stands, to see what becomes of its state."""
    graph = Graph(kernel, {})
    tracer = Tracer(graph, Catalog(source, lone=kernel), tuple, Arrays())
    arguments: list[Any] = tracer.arguments()[0]
    own, others = set[Sym](), set[Sym]()
    for value, tensor in zip(model.inputs, arguments, strict=True):
        (own if value.name in pairs else others).update(parts_of(tensor.sizes))
    made = import_model(model, source, Builder(tracer, False, own - others), arguments)
    declared = {v.name: declared_shape(v) for v in (*model.graph.output, *model.inputs)}
    return find_state(node, pairs, graph, made.inputs, made.results, declared)


def _kept_nodes(root: Node, model: Model, states: list[str]) -> set[str]:
    places, kept = [*map(place_of, every_node(model.graph.node)), *states], set()
    for node in one_or_many(root.get("keep_f32", [])):
        name = node.text()
        if not root.flag("f16"):
            raise node.error("goes only with f16")
        found = places_named(name, places)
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
