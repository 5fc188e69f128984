"""What a shader over rows falls back on: its calls as steps, fused in other ways."""

from collections.abc import Callable
from typing import Any

from wgpack._spec.layout import ITEMSIZE

from .. import sizes
from ..model import Call, Operation, Reshape, Value
from .circuit import PREFIX, Circuit, leaf_name, result_name
from .kernels import LENGTH, ROWS, Table
from .members import argument_names


def program(
    circuit: Circuit,
    calls: list[Call],
    fuse: Callable[[list[Operation], list[Value]], list[Operation]],
) -> Table:
    """Return the scratch and steps of a circuit whose terms came from these calls."""
    values, nodes = _nodes(circuit, calls)
    results = [values[index] for index in circuit.results]
    names = {
        value: leaf_name(i) for i, value in enumerate(values[: len(circuit.leaves)])
    }
    nodes = fuse(nodes, results)
    roots: dict[Value, Value] = {}
    for node in nodes:
        if isinstance(node, Reshape):
            roots[node.result] = roots.get(node.source, node.source)
    names |= {roots.get(v, v): result_name(i) for i, v in enumerate(results)}
    scratch: Table = {}

    # Sizes and numbers here are bare names, so their repr is their expression.
    def text(arg: Any) -> str:
        if not isinstance(arg, Value):
            return repr(arg)
        if (root := roots.get(arg, arg)) not in names:
            names[root] = f"{PREFIX}scratch_{len(scratch)}"
            shape = repr(root.shape)
            scratch[names[root]] = {
                "type": root.type,
                "shape": shape,
                "start": "overwritten",
            }
        return f"reshape({names[root]}, {arg.shape!r})"

    steps = [
        {
            "call": node.kernel.name,
            "args": {
                name: text(arg) for name, arg in (node.args | node.results).items()
            },
        }
        for node in nodes
        if isinstance(node, Call)
    ]
    return {"scratch": scratch, "steps": steps}


def _nodes(circuit: Circuit, calls: list[Call]) -> tuple[list[Any], list[Operation]]:
    """Return the circuit's values, and its terms as calls on tensors of rank 2."""
    rows, length = sizes.free(ROWS), sizes.free(LENGTH)
    shapes: dict[str, sizes.Shape]
    shapes = {"whole": (rows, length), "row": (rows, 1), "column": (1, length)}
    values: list[Any] = [
        Value(leaf.type, ITEMSIZE[leaf.type], shapes.get(leaf.kind, (1, 1)))
        if leaf.is_bound
        else sizes.free(leaf_name(index), "float")
        for index, leaf in enumerate(circuit.leaves)
    ]
    nodes: list[Operation] = []
    for term, call in zip(circuit.terms, calls, strict=True):
        operands = [values[index] for index in term.operands]
        names = argument_names(call, term.operation)
        args = call.args | dict(zip(names, operands, strict=True))
        given: list[Any] = [v.shape or (1, 1) for v in operands if isinstance(v, Value)]
        is_flat = not any(isinstance(v, Value) and v.shape for v in operands)
        shape = () if is_flat else tuple(map(sizes.common, *given))
        (output,) = call.results
        if isinstance(term.operation, str):
            args = {n: a for n, a in args.items() if n != "keepdims"} | {"axis": -1}
            shape = (rows,)
        made = Value(term.type, ITEMSIZE[term.type], shape)
        nodes.append(Call(call.kernel, args, {output: made}, ()))
        values.append(made)
        if isinstance(term.operation, str):
            values[-1] = Value(made.type, made.itemsize, (rows, 1))
            nodes.append(Reshape(made, values[-1], ()))
    return values, nodes
