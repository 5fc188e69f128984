"""Checking how steps are wired to the kernels that they call."""

import graphlib
from collections.abc import Iterable

from wgpack._spec.forms import unpack
from wgpack._spec.records import Expr

from .._support.errors import choices
from .arguments import ANY_STRUCT, ELEMENTS, TensorDecl
from .axes import Axis, types_of
from .expressions import TENSORS
from .in_place import writes_in_place
from .model import KernelDecl, Program
from .names import Formula, Names
from .sequence import Step
from .textures import formats_of
from .tree import name_of, walk

MAX_CALL_DEPTH = 16


def reached(names: Iterable[str], kernels: dict[str, KernelDecl]) -> list[str]:
    """Return these kernels, and all that their steps and reads call at any depth."""
    found = list(dict.fromkeys(names))
    for name in found:  # grows
        calls = [step.call for p in kernels[name].programs for step in p.steps]
        calls += (read["call"] for read in kernels[name].reads)
        found += [call for call in dict.fromkeys(calls) if call not in found]
    return found


def check_cycles(kernels: dict[str, KernelDecl]) -> None:
    calls = {
        name: {step.call: step for p in kernel.programs for step in p.steps}
        for name, kernel in kernels.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        call = calls[cycle[0]][cycle[1]].node.need("call")
        raise call.error(f"kernels call each other: {' -> '.join(cycle)}") from None
    depth = dict.fromkeys(order, 0)
    for name in order:
        for callee, step in calls[name].items():
            depth[name] = max(depth[name], depth[callee] + 1)
            if depth[name] > MAX_CALL_DEPTH:
                raise step.node.error(f"steps nest more than {MAX_CALL_DEPTH} deep")


def mark_skippable(kernels: dict[str, KernelDecl]) -> None:
    """Mark each shader that a loop with `until` can reach."""
    programs = (program for kernel in kernels.values() for program in kernel.programs)
    pending = [
        step.call
        for program in programs
        for step in program.steps
        if step.loop and any(loop.until for loop in step.loop.nest)
    ]
    seen = set()
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            for program in kernels[name].programs:
                pending += [step.call for step in program.steps]
                if program.shader:
                    program.shader.skippable = True


def check_outputs(kernel: KernelDecl) -> None:
    """Refuse an output that no step is given, since calls would just return zeros."""
    if any(program.shader for program in kernel.programs):
        return
    given = {
        name
        for program in kernel.programs
        for step in program.steps
        for arg in step.args.values()
        for name in tensors_of(arg.expr, program.inside(step.loop).names, {})
    }
    for loop in (loop for program in kernel.programs for loop in program.loops):
        for state in loop.state:
            given |= tensors_of(state.last.expr, loop.names, {})
    for output in kernel.outputs:
        if output.name not in given and output.start != "zeroed":
            raise output.node.error("no step writes it; pass it in a step's args")


def check_step(
    step: Step, kernel: KernelDecl, program: Program, callee: KernelDecl
) -> None:
    if step.is_implied:
        return
    program = program.inside(step.loop)
    slots = {tensor.name: tensor for tensor in callee.inputs + callee.outputs}
    uniforms = [uniform for uniform in callee.uniforms if not uniform.derived]
    required = {
        **{tensor.name: not tensor.optional for tensor in callee.inputs},
        **{tensor.name: False for tensor in callee.outputs},
        **{uniform.name: uniform.default is None for uniform in uniforms},
        **{param["name"]: param["required"] for param in callee.params},
    }
    for name, arg in step.args.items():
        if name not in required:
            hint = choices(name, required)
            raise arg.node.error(f"{callee.name} has no argument {name!r}{hint}")
    if missing := [
        n for n, needed in required.items() if needed and n not in step.args
    ]:
        raise step.node.error(f"{callee.name} also needs {', '.join(missing)}")

    own = {t.name: t for t in kernel.inputs + kernel.outputs + program.scratch}
    used: dict[str, list[TensorDecl]] = {}
    for name, arg in step.args.items():
        if name in callee.counts and arg.expr in kernel.counts:
            continue
        program.names.refuse_counts(
            arg, "a step, except by its bare name as a gpu uniform"
        )
        options = tensors_of(arg.expr, program.names, {})
        slot = slots.get(name)
        if slot in callee.outputs and options == {None} and arg.expr is not None:
            raise arg.node.error(f"{callee.name} writes {name}, so it takes a tensor")
        for tensor in (own[option] for option in sorted(filter(None, options))):
            have = _types(tensor.type, program.axes, kernel)
            if tensor.texture and _reshapes(arg.expr, program.names):
                raise arg.node.error(f"{tensor.name} is a texture: it has one shape")
            if slot and (slot.texture or tensor.texture):
                _check_texture(arg, tensor, program, slot, callee)
            elif slot:
                _check_tensor(arg, tensor, have, slot, callee)
            elif name not in callee.counts:
                raise arg.node.error(
                    f"{callee.name} takes {name} from the host, so it cannot be the "
                    f"tensor {tensor.name}"
                )
            elif "u32" not in have:
                raise arg.node.error(f"a count is u32, and {tensor.name} is not")
            if slot and len(options) == 1:
                for other in used.setdefault(tensor.name, []):
                    written = "read_write" in (other.access, slot.access)
                    if written and not writes_in_place(callee, other.name, name):
                        raise arg.node.error(
                            f"{tensor.name} is also given as {other.name}, and "
                            f"{callee.name} writes one of the two; use a scratch tensor"
                        )
                used[tensor.name].append(slot)


def _check_tensor(
    arg: Formula,
    tensor: TensorDecl,
    have: list[str],
    slot: TensorDecl,
    callee: KernelDecl,
) -> None:
    _check_access(arg, tensor, slot, callee)
    wanted = _types(slot.type, callee.axes, callee)
    if not set(have) & set(wanted):
        raise arg.node.error(
            f"{callee.name} takes {slot.name} as {' or '.join(wanted)}, but "
            f"{tensor.name} is {' or '.join(have)}"
        )


def _check_access(
    arg: Formula, tensor: TensorDecl, slot: TensorDecl, callee: KernelDecl
) -> None:
    if slot.access == "read_write" and tensor.access == "read":
        if next := tensor.node.table().get("next"):
            raise arg.node.error(
                f"{callee.name} writes {slot.name}, but a turn only reads the state "
                f"{tensor.name}; write {next.value}"
            )
        raise arg.node.error(
            f"{callee.name} writes {slot.name}, but {tensor.name} is read-only; give "
            'it access = "read_write"'
        )


def _check_texture(
    arg: Formula,
    tensor: TensorDecl,
    program: Program,
    slot: TensorDecl,
    callee: KernelDecl,
) -> None:
    _check_access(arg, tensor, slot, callee)
    have, wanted = (
        f"a {t.texture.dimension} texture" if t.texture else "a tensor"
        for t in (tensor, slot)
    )
    if have == wanted:
        if formats_of(tensor, program.axes) & formats_of(slot, callee.axes):
            return
        have, wanted = (
            " or ".join(map(str, types_of(t.type, axes)))
            for t, axes in ((tensor, program.axes), (slot, callee.axes))
        )
    raise arg.node.error(
        f"{callee.name} takes {slot.name} as {wanted}, but {tensor.name} is {have}"
    )


def _reshapes(expr: Expr, names: Names) -> bool:
    parts = (names.resolve(part) for part, _ in walk(names.resolve(expr)))
    return "reshape" in map(name_of, parts)


def _types(type: str, axes: list[Axis], kernel: KernelDecl) -> list[str]:
    """Structs match by layout and not by name, so they are left to the runtime."""
    plain = [name for name in ELEMENTS if name not in kernel.structs]
    return [str(t) if t in plain else ANY_STRUCT for t in types_of(type, axes)]


def tensors_of(
    expr: Expr, names: Names, lets: dict[str, set[str | None]]
) -> set[str | None]:
    """Return the tensors that an expression may be; None stands for anything else."""
    if isinstance(expr, str) and expr in names.lets:
        if expr not in lets:
            lets[expr] = tensors_of(names.lets[expr], names, lets)
        return lets[expr]
    match unpack(expr):
        case None, _ if names.kinds.get(expr) in TENSORS:
            return {expr}
        case "reshape", [tensor, _]:
            options = [tensor]
        case ("if", [_, a, b]) | ("or", [a, b]):
            options = [a, b]
        case "index", [items, _] if name_of(items) == "tuple":
            options = unpack(items)[1]
        case _:
            return {None}
    return set().union(*(tensors_of(option, names, lets) for option in options))
