"""The option `state`: outputs that are inputs of the next call, and stay on the GPU.

The model is imported once as it stands, to see what becomes of each such input's shape:

| its output | the state | the kernel's input |
|---|---|---|
| is longer along one axis | *grows* | has spare room, and is written in place |
| has its shape | is *carried* | is overwritten |
| is missing, or is the input itself | is *given* | is only read |

Another input that is as long as the past and the new together, as a mask of padding is,
grows too. The kernel takes it at the full capacity.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from .._graph.model import Call, Graph, every_node
from .._graph.symbols.free_values import unwrap
from .._graph.symbols.sizes import Shape, Sym, bounds, parts_of, subtract, terms_of
from .._graph.symbols.spelling import show
from .._read.toml import Node
from .._support.errors import suggest
from .load import Model
from .values import GpuValue, ModelValue


@dataclass
class State:
    """Tensors have the file's names, and sizes the kernel's."""

    # For each input that is state, its output. One that is given has none.
    outputs: dict[str, str | None] = field(default_factory=dict)
    axes: dict[str, int] = field(default_factory=dict)  # Of the inputs that grow.
    # By input and axis, the sizes that the file leaves free and the outputs fix.
    fixed: dict[tuple[str, int], int] = field(default_factory=dict)
    step: int | str = 0  # How much a call adds to them.


def read_pairs(root: Node, model: Model) -> dict[str, str | None]:
    """Return the output that each pattern of inputs leads to, if there is one."""
    inputs = [value.name for value in model.inputs]
    outputs = [value.name for value in model.graph.output]
    pairs: dict[str, str | None] = {}
    for pattern, node in root.get("state", {}).table().items():
        target = node.text()
        if target and pattern.count("*") != target.count("*"):
            raise node.error(f"{pattern!r} and {target!r} must have as many * each")
        if not (found := targets(pattern, target, inputs)):
            hint = suggest(pattern, inputs) or f"; it has {_some(inputs)}"
            raise node.error(f"the model has no input {pattern!r}{hint}")
        if target and not set(found.values()) & set(outputs):
            wanted = next(iter(found.values()))
            hint = suggest(wanted, outputs) or f"; it has {_some(outputs)}"
            raise node.error(f"the model has no output {wanted!r}{hint}")
        pairs |= {name: to if to in outputs else None for name, to in found.items()}
    return pairs


def targets(pattern: str, target: str, inputs: list[str]) -> dict[str, str]:
    """Return what each input that matches makes of the target's stars."""
    spelled, found = "(.*)".join(map(re.escape, pattern.split("*"))), {}
    for name in inputs:
        if match := re.fullmatch(spelled, name):
            parts = zip(target.split("*"), (*match.groups(), ""), strict=False)
            found[name] = target and "".join(text + part for text, part in parts)
    return found


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)


def suggestion(model: Model) -> str | None:
    """Return the option that a model's own names call for, if they do."""
    outputs = {value.name for value in model.graph.output}
    for value in model.inputs:
        for past in re.findall(r"^past(?:_key_values)?", value.name):
            for start in past, "past":
                if value.name.replace(start, "present", 1) in outputs:
                    return f"{start}*=present*"
    return None


def find_state(
    node: Node,
    pairs: dict[str, str | None],
    graph: Graph,
    inputs: dict[str, ModelValue],
    results: dict[str, ModelValue],
    declared: dict[str, list[Any]],
) -> State:
    """Look at a plain import. `declared` has the file's own shape of each tensor."""
    state, steps, totals = State(), {}, set()
    for name, output in pairs.items():
        past, present = inputs[name], results.get(output or "")
        # An exporter may return a constant with no elements for what it leaves alone.
        if present is None or _is_same(past, present) or 0 in unwrap(present.shape):
            state.outputs[name] = None
            continue
        state.outputs[name] = output
        problem = f"the output {output!r} cannot be the input {name!r}: it is "
        forms = (f"{x.dtype} {show(unwrap(x.shape))}" for x in (present, past))
        problem += ", and not ".join(forms)
        if (past.dtype, past.rank) != (present.dtype, present.rank):
            raise node.error(problem)
        sizes = zip(unwrap(past.shape), unwrap(present.shape), strict=True)
        for axis, (before, after) in enumerate(sizes):
            step = subtract(after, before)
            if isinstance(step, int) and step and isinstance(before, int):
                raise node.error(f"{problem}; to grow, that size must be free")
            if isinstance(after, int) and isinstance(before, Sym):
                state.fixed[name, axis] = after
            if step == 0 or before not in parts_of(after) or after.op == "common":
                continue
            if before in parts_of(step) or bounds(step)[0] < 0 or name in state.axes:
                raise node.error(
                    f"{problem}. State keeps its shape, or grows along one axis; "
                    "export a sliding window with a cache that is never cut"
                )
            state.axes[name], steps[before] = axis, step
            totals.add((declared[str(output)] + [None] * past.rank)[axis])
    for name, value in inputs.items():
        for axis, size in enumerate(unwrap(value.shape)):
            if size in steps and state.axes.get(name) != axis:
                raise node.error(
                    f"the input {name!r} is as long as the past, but is no state that "
                    "grows along that axis"
                )
    if steps:
        others = {name: x for name, x in inputs.items() if name not in pairs}
        state.step = _plain_step(node, [*steps.values()], others)
        tied = _tied(graph, set(steps))
        taken = parts_of(tuple(steps.values()))
        taken |= parts_of(tuple(unwrap(inputs[name].shape) for name in pairs))
        for name, value in others.items():
            for axis, size in enumerate(unwrap(value.shape)):
                is_total = size in tied or declared[name][axis] in totals - {None}
                if isinstance(size, Sym) and size not in taken and is_total:
                    state.axes[name] = axis
    return state


def _is_same(a: ModelValue, b: ModelValue) -> bool:
    if not isinstance(a, GpuValue) or not isinstance(b, GpuValue):
        return False
    return (a.order, a.data.sizes) == (b.order, b.data.sizes) and (
        a.data.storage is b.data.storage
    )


def _plain_step(node: Node, steps: list[Any], inputs: dict[str, ModelValue]) -> Any:
    """Return a number or an input's size. The kernel checks that each step is that."""
    sizes = [size for x in inputs.values() for size in unwrap(x.shape)]
    for step in steps:
        for size in step, *(step.args if getattr(step, "op", "") == "common" else ()):
            if isinstance(size, int) or size in sizes:
                return size if isinstance(size, int) else size.key
    raise node.error(
        f"state must grow by a number or by a size of an input, but grows by "
        f"{show(steps[0])}"
    )


def _tied(graph: Graph, pasts: set[Sym]) -> set[Sym]:
    """Return the sizes that some check or call has beside the length of a past."""
    groups: list[Any] = list(graph.checks)
    shapes = set()
    for node in every_node(graph.nodes):
        own = [value.shape for value in (*node.reads(), *node.makes())]
        numbers = node.args.values() if isinstance(node, Call) else ()
        groups.append((*own, *numbers))
        shapes.update(own)
    near = {size for parts in map(parts_of, groups) if parts & pasts for size in parts}
    names = (size for size in near if size.op == "name")
    return {n for n in names if not any(_apart(n, shape, pasts) for shape in shapes)}


def _apart(size: Sym, shape: Shape, pasts: set[Sym]) -> bool:
    """Say whether a tensor has room for both a size and a past, as when an encoder's
    keys are joined to a cache. That size is then its own."""
    axes = map(terms_of, shape) if isinstance(shape, tuple) else ()
    added = {f[0] for terms in axes for f, n in terms.items() if n > 0 and len(f) == 1}
    return size in added and not added.isdisjoint(pasts)
