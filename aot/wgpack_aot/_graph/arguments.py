"""A traced kernel's own arguments, as they stand at one point of its axes."""

import contextlib
import math
from typing import Any

from wgpack._spec.keys import AxisValue
from wgpack._spec.records import ParamRecord

from .._read.arguments import ANY_STRUCT, UniformDecl
from .interface import element_of
from .model import Graph, Value
from .symbols.evaluate import Evaluator
from .symbols.free_values import Settled
from .symbols.sizes import Kind, Shape, Size, Sym, free, node
from .symbols.symbolic import FAULTS, apply

_PARAM_KINDS: dict[str, Kind] = {
    "int": "int",
    "float": "float",
    "bool": "bool",
    "ints": "ints",
}


def can_occur(graph: Graph) -> bool:
    """Say whether some call could give each axis's `from` its value at this point."""
    sources = _axis_sources(graph, _free_names(graph))
    return all(isinstance(s, Sym) or s == value for s, value in sources)


def declared_arguments(graph: Graph) -> tuple[dict[str, Any], Settled]:
    """Give a graph its inputs. Return the other arguments, and what the axes decide."""
    assert graph.kernel.trace is not None
    known, sizes = _free_names(graph), graph.kernel.trace.sizes
    settled = {s: v for s, v in _axis_sources(graph, known) if isinstance(s, Sym)}
    # An axis that is a size or a param makes it a plain value in every shape too.
    known = {name: _pinned(value, settled) for name, value in known.items()}
    _with_inputs(graph, known, settled)
    return {name: value for name, value in known.items() if name not in sizes}, settled


def _free_names(graph: Graph) -> dict[str, Any]:
    kernel = graph.kernel
    assert kernel.trace is not None
    names = {param["name"]: _param(param, graph) for param in kernel.params}
    names |= {u.name: _uniform(u, graph) for u in kernel.uniforms if not u.derived}
    return names | {name: free(name) for name in kernel.trace.sizes}


def _axis_sources(graph: Graph, known: dict[str, Any]) -> list[tuple[Any, AxisValue]]:
    """Pair what each axis's `from` comes to with the axis's value at this point."""
    evaluate, pairs = _with_inputs(graph, known), []
    for axis in graph.kernel.axes:
        if axis.source and axis.name not in graph.kernel.axis_classes.late:
            with contextlib.suppress(*FAULTS):
                pairs.append((evaluate(axis.source.expr), graph.axes[axis.name]))
    return pairs


def _pinned(value: Any, settled: Settled) -> Any:
    return settled.get(value, value) if isinstance(value, Sym) else value


def _with_inputs(
    graph: Graph, known: dict[str, Any], settled: Settled | None = None
) -> Evaluator:
    kernel = graph.kernel
    assert kernel.trace is not None
    evaluate = Evaluator(known | graph.axes, kernel.names.lets)
    for tensor in kernel.inputs:
        name = tensor.name
        evaluate.known[name] = None
        if not graph.present.get(name, True):
            continue
        own = free(name, "any")
        shape: Shape = node("attr", (own, "shape"), "shape")
        rank = _pinned(apply("len", shape), settled or {})
        if tensor.texture is None and isinstance(rank, int):
            shape = tuple(apply("index", shape, i) for i in range(rank))
        if name in kernel.trace.shapes:
            shape = evaluate(kernel.trace.shapes[name])
        itemsize: Size
        if (type := str(graph.axes.get(tensor.type, tensor.type))) == ANY_STRUCT:
            itemsize = node("attr", (own, "itemsize"), "int", (2, math.inf))
        else:
            type, itemsize = element_of(kernel, type)
        texture = tensor.texture.dimension if tensor.texture else None
        evaluate.known[name] = graph.inputs[name] = Value(
            type, itemsize, shape, texture
        )
    return evaluate


def _param(param: ParamRecord, graph: Graph) -> Sym | None:
    if not graph.present.get(param["name"], True):
        return None
    return free(param["name"], _PARAM_KINDS.get(param["type"], "any"), -math.inf)


def _uniform(uniform: UniformDecl, graph: Graph) -> Any:
    if uniform.max:
        return free(uniform.name, "count")
    length = Evaluator(dict(graph.axes), graph.kernel.names.lets)(uniform.length.expr)
    if uniform.composite:
        return free(uniform.name, "any")
    type = graph.axes.get(uniform.type, uniform.type)
    kind: Kind = "int" if type in ("i32", "u32") else "float"
    low = 0 if type == "u32" else -math.inf
    if length == 1:
        return free(uniform.name, kind, low)
    whole = free(uniform.name, "any")
    return tuple(
        node("index", (whole, i), kind, (low, math.inf)) for i in range(length)
    )
