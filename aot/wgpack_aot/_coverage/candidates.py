"""What the runtime will choose among, as far as is known without a call."""

from collections import ChainMap
from dataclasses import dataclass

from wgpack._spec.forms import unpack
from wgpack._spec.keys import shader_key
from wgpack._spec.records import Expr, Needs
from wgpack._spec.textures import FORMATS, SAMPLE_TYPES

from .._expand.demands import OPEN, Knowledge, knowing
from .._expand.expand import Axes, combinations
from .._expand.jobs import Variant, limits
from .._read.arguments import ANY_STRUCT, ELEMENTS
from .._read.model import KernelDecl, Program
from .._read.sequence import Step
from .._read.tree import name_of


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program with a value for each axis. One made of steps has no variant."""

    program: Program
    axes: Axes
    variant: Variant | None

    @property
    def key(self) -> str:
        return shader_key(self.program.kernel, self.program.name, self.axes)

    @property
    def needs(self) -> Needs:
        """What this asks of a device, leaving its steps aside."""
        if self.variant is None:
            return {"features": self.program.needs, "limits": {}}
        rendered = self.variant.rendered
        return {"features": rendered["features"], "limits": limits(rendered)}


def list_candidates(
    kernels: dict[str, KernelDecl], variants: list[Variant]
) -> dict[str, list[Candidate]]:
    """Return each kernel's candidates, in the order that the runtime tries them."""
    baked: dict[str, list[Variant]] = {}
    for variant in variants:
        if variant.job:
            baked.setdefault(variant.program, []).append(variant)
    found: dict[str, list[Candidate]] = {name: [] for name in kernels}
    for name, kernel in kernels.items():
        for program in kernel.programs:
            own = baked.get(program.label, [])
            found[name] += [Candidate(program, v.axes, v) for v in own]
            if program.shader is None:
                found[name] += [
                    Candidate(program, a, None) for a in combinations(program)
                ]
    return found


def matches(axes: Axes, wanted: Axes) -> bool:
    """Say whether they agree on the axes that both have."""
    return all(
        axes[name] not in ELEMENTS if value == ANY_STRUCT else axes[name] == value
        for name, value in wanted.items()
        if name in axes
    )


def callee_axes(
    step: Step,
    kernel: KernelDecl,
    caller: Candidate,
    callee: KernelDecl,
    known: Knowledge,
) -> Axes:
    """Return the callee's axes that a step decides, by its types and its params."""
    values = {
        p["name"]: known(step.args[p["name"]].expr)
        if p["name"] in step.args
        else p["default"]
        for p in callee.params
    }
    given = {name: value for name, value in values.items() if value is not OPEN}
    derive = knowing(given, callee)
    axes = {
        axis.name: value
        for axis in callee.axes
        if axis.source
        and callee.names.uses(axis.source.expr) <= given.keys()
        and (value := derive(axis.source.expr)) is not OPEN
    }
    pairs = passed_types(step, kernel, caller.program, callee)
    return axes | carry_types(pairs, caller.axes)


def passed_types(
    step: Step, kernel: KernelDecl, program: Program, callee: KernelDecl
) -> list[tuple[str, str]]:
    """Pair the declared type of each tensor that a step passes with the callee's."""
    program = program.inside(step.loop)
    declared = {t.name: t.type for t in kernel.inputs + kernel.outputs}
    own = ChainMap(declared, program.scratch_types)
    pairs = []
    for slot in callee.inputs + callee.outputs:
        arg = step.args.get(slot.name)
        expr: Expr = program.names.resolve(arg.expr) if arg else None
        while name_of(expr) == "reshape":
            expr = program.names.resolve(unpack(expr)[1][0])
        # What a texture is read as stands for many formats, so it decides none.
        if slot.texture and {slot.type, own.get(str(expr))} & {*SAMPLE_TYPES}:
            continue
        if isinstance(expr, str) and expr in own:
            ours = ANY_STRUCT if own[expr] in kernel.structs else own[expr]
            theirs = ANY_STRUCT if slot.type in callee.structs else slot.type
            pairs.append((ours, theirs))
    return pairs


def carry_types(pairs: list[tuple[str, str]], axes: Axes) -> Axes:
    """Return the axes on the right of `pairs` that `axes`, on the left, decide."""
    plain = (*ELEMENTS, *FORMATS)
    known = {
        right: axes.get(left, left)
        for left, right in pairs
        if left in (*axes, *plain, ANY_STRUCT)
    }
    return {name: t if t in plain else ANY_STRUCT for name, t in known.items()}
