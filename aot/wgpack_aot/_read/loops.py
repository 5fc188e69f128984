"""Reading a program's steps, among which there may be loops."""

from dataclasses import replace

from wgpack._spec.records import MAX_LOOP_DEPTH

from . import declare
from .arguments import TensorDecl
from .axes import types_of
from .model import KernelDecl, Program
from .names import Formula, Names
from .sequence import Loop, State, Step
from .steps import tensors_of
from .toml import Node
from .tree import tuple_of

_LOOP_KEYS = (
    *("repeat", "turn", "state", "let", "checks", "scratch"),
    *("test", "until", "steps", "when"),
)
# The private stock kernels that the runtime calls for a loop with `until`.
IMPLIED = "steps/loop_gate", "steps/loop_move"


def read_steps(node: Node, kernel: KernelDecl, program: Program) -> None:
    """Fill in a program's `steps` and `sequence`."""
    for item in node.items():
        _read_step(item, kernel, program, None)


def _read_step(
    node: Node, kernel: KernelDecl, program: Program, loop: Loop | None
) -> None:
    keys = node.table()
    if "call" not in keys and not keys.keys().isdisjoint({"repeat", "steps"}):
        _read_loop(node, kernel, program, loop)
        return
    if "repeat" in keys:
        raise keys["repeat"].error(
            "does not go with 'call'; list the call in this loop's own 'steps'"
        )
    names = program.inside(loop).names
    node.table(("call", "args", "when"))
    args = {name: names.parse(n) for name, n in node.get("args", {}).table().items()}
    when = names.parse(node.get("when", True), "'when'").expr
    step = Step(node.need("call").text(), args, when, node, loop=loop)
    program.steps.append(step)
    program.sequence.append(step)


def _read_loop(
    node: Node, kernel: KernelDecl, program: Program, outer: Loop | None
) -> None:
    keys, around = node.table(_LOOP_KEYS), program.inside(outer)
    if outer and len(outer.nest) == MAX_LOOP_DEPTH:
        raise node.error(f"loops nest more than {MAX_LOOP_DEPTH} deep")
    repeat = around.names.parse(node.need("repeat"), "a loop's number of turns")
    around.names.refuse_unless_integer(repeat, "give a whole number of turns")
    when = around.names.parse(node.get("when", True), "'when'").expr
    names = around.names.child()
    if turn := keys.get("turn"):
        names.declare(turn.text(), "param", turn, wgsl=False)
    state = [
        _read_state(name, entry, kernel, around, names)
        for name, entry in node.get("state", {}).table().items()
    ]
    tables = {key: keys[key] for key in ("let", "scratch") if key in keys}
    declare.declare_all(node.like(tables), names)
    loop = Loop(outer, node, names, repeat.expr, when, None, state)
    loop.turn = turn.text() if turn else None
    lets = names.host_lets().items()
    loop.lets = {name: e for name, e in lets if name not in around.names.lets}
    loop.scratch = declare.read_tensors(node.get("scratch", {}), names, program.axes)
    for item in node.get("checks", []).items():
        loop.checks.append(check := declare.read_check(item, names))
        used = names.uses(tuple_of(check["test"], *check["message"]))
        for name in sorted(used.intersection(t.name for t in loop.scratch)):
            raise item.error(f"is tested before the scratch {name} exists")
    program.sequence.append(loop)
    start, calls = len(program.sequence), len(program.steps)
    for item in node.get("test", []).items():
        _read_step(item, kernel, program, loop)
    loop.test = len(program.sequence) - start
    tests = program.steps[calls:]
    for item in node.need("steps").items():
        _read_step(item, kernel, program, loop)
    loop.steps = len(program.sequence) - start - loop.test
    _check_state(loop, program, start, tests)
    if "until" in keys:
        _read_until(keys["until"], loop, kernel, program)
    elif "test" in keys:
        raise keys["test"].error("needs an 'until', which names the mask that it makes")


def _options(
    formula: Formula, kernel: KernelDecl, program: Program
) -> list[TensorDecl]:
    """Return the tensors that an expression may be, and refuse one that is none."""
    own = {t.name: t for t in kernel.inputs + kernel.outputs + program.scratch}
    found = sorted(filter(None, tensors_of(formula.expr, program.names, {})))
    if not found:
        raise formula.node.error("must be a tensor")
    return [own[name] for name in found]


def _read_state(
    name: str, node: Node, kernel: KernelDecl, around: Program, names: Names
) -> State:
    keys = node.table(("first", "next", "last", "start"))
    first = around.names.parse(node.need("first"), "a loop's state")
    like, *others = _options(first, kernel, around)
    last = around.names.parse(node.get("last", "None"), "a loop's state")
    ends = _options(last, kernel, around) if "last" in keys else []
    for other in others:
        if (other.type, bool(other.texture)) != (like.type, bool(like.texture)):
            raise first.node.error(f"{like.name} and {other.name} differ in type")
    for end in ends:
        if end.access == "read":
            raise last.node.error(f"{end.name} is read-only")
    start = node.get("start", "cleared").choice(("cleared", "overwritten"), "a start")
    next = node.need("next")
    names.declare(name, "scratch", node, wgsl=False)
    names.declare(next.text(), "scratch", next, wgsl=False)
    now = replace(
        like, name=name, access="read", optional=False, start=start, node=node
    )
    new = replace(now, name=next.text(), access="read_write", node=next)
    return State(now, new, first, last)


def _check_state(loop: Loop, program: Program, start: int, tests: list[Step]) -> None:
    """Refuse uses of a state's buffers that would see the wrong turn's values."""

    def tensors(formula: Formula, within: Loop | None) -> set[str | None]:
        return tensors_of(formula.expr, program.inside(within).names, {})

    uses: list[tuple[Formula, set[str | None]]] = []
    for entry in program.sequence[start:]:
        if isinstance(entry, Step):
            uses += [(arg, tensors(arg, entry.loop)) for arg in entry.args.values()]
        else:
            ends = (end for each in entry.state for end in (each.first, each.last))
            uses += [(end, tensors(end, entry.outer)) for end in ends]
    passed = set().union(*(found for _, found in uses))
    if "until" in loop.node.table():
        mask = loop.names.parse(loop.node.need("until"))
        uses.append((mask, tensors(mask, loop)))
        early = [(mask, tensors(mask, loop))]
    else:
        early = []
    early += [(arg, tensors(arg, s.loop)) for s in tests for arg in s.args.values()]
    for state in loop.state:
        now, next = state.now.name, state.next.name
        if next not in passed and loop.repeat != 0:
            raise state.next.node.error("no step writes it; pass it in a step's args")
        for formula, found in early:
            if next in found:
                raise formula.node.error(
                    f"comes before the turn, when {next} is not written yet; use {now}"
                )
        others = [e for s in loop.state if s is not state for e in (s.first, s.last)]
        lasts = tensors(state.last, loop.outer) - {None}
        for formula, found in uses + [(e, tensors(e, loop.outer)) for e in others]:
            for name in sorted(map(str, found & lasts)):
                raise formula.node.error(
                    f"{name} is one of the buffers that the state {now} swaps, so the "
                    f"loop may reach it only as {now} or {next}"
                )


def _read_until(node: Node, loop: Loop, kernel: KernelDecl, program: Program) -> None:
    mask = loop.names.parse(node, "'until'")
    inside = program.inside(loop)
    if not any(tensors_of(mask.expr, inside.names, {})):
        raise node.error(
            "must be a one-element u32 tensor, which a step under 'test' may write; "
            "a condition on sizes belongs in 'repeat'"
        )
    for tensor in _options(mask, kernel, inside):
        if "u32" not in types_of(tensor.type, program.axes):
            raise node.error(f"a mask is u32, and {tensor.name} is not")
    for state in loop.state:
        if state.now.texture:
            raise state.now.node.error(
                "a loop with 'until' cannot have a texture as state, since the GPU "
                "cannot skip a texture's copy; use a tensor"
            )
    gate, move = (Step(c, {}, True, node, loop=loop, is_implied=True) for c in IMPLIED)
    loop.until = mask.expr, gate, move
    program.steps += [gate, move]
