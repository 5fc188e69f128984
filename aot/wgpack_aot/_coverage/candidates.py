"""What the runtime will choose among, as far as is known without a call."""

from dataclasses import dataclass

from wgpack._spec.limits import DeviceFacts
from wgpack._spec.records import Expr

from .._expand.expand import Axes, combinations
from .._expand.jobs import Variant, limits
from .._read.model import ANY_STRUCT, ELEMENTS, Kernel, Program, Step, free_axes


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program with a value for each axis. One made of steps has no variant."""

    program: Program
    axes: Axes
    variant: Variant | None

    @property
    def features(self) -> list[str]:
        return self.variant.rendered["features"] if self.variant else self.program.needs

    @property
    def limits(self) -> dict[str, int]:
        return limits(self.variant.rendered) if self.variant else {}

    def obstacle(self, device: DeviceFacts) -> str | None:
        """Say why this cannot run on a device, leaving its steps aside."""
        lack = device.lacks({"features": self.features, "limits": self.limits})
        return str(lack) if lack else None


def list_candidates(
    kernels: dict[str, Kernel], variants: list[Variant]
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


def settled_axes(kernel: Kernel, program: Program | None = None) -> list[str]:
    """Return the axes that a call decides, whatever the device."""
    owner = program or kernel
    open_ = free_axes(owner.axes, kernel.inputs, owner.names) | {"limits"}
    for axis in owner.axes:
        if axis.source and owner.names.uses(axis.source.expr) & open_:
            open_.add(axis.name)
    return [axis.name for axis in owner.axes if axis.name not in open_]


def matches(axes: Axes, wanted: Axes) -> bool:
    return all(
        axes[name] not in ELEMENTS if value == ANY_STRUCT else axes[name] == value
        for name, value in wanted.items()
        if name in axes
    )


def passed_types(
    step: Step, kernel: Kernel, program: Program, callee: Kernel
) -> list[tuple[str, str]]:
    """Pair the declared type of each tensor that a step passes with the callee's."""
    own = {t.name: t.type for t in kernel.inputs + kernel.outputs + program.scratch}
    pairs = []
    for slot in callee.inputs + callee.outputs:
        arg = step.args.get(slot.name)
        expr: Expr = program.names.resolve(arg.expr) if arg else None
        while isinstance(expr, list) and expr[0] == "reshape":
            expr = program.names.resolve(expr[1])
        if isinstance(expr, str) and expr in own:
            ours = ANY_STRUCT if own[expr] in kernel.structs else own[expr]
            theirs = ANY_STRUCT if slot.type in callee.structs else slot.type
            pairs.append((ours, theirs))
    return pairs


def carry_types(pairs: list[tuple[str, str]], axes: Axes) -> Axes:
    """Return the axes on the right of `pairs` that `axes`, on the left, decide."""
    known = {
        right: axes.get(left, left)
        for left, right in pairs
        if left in (*axes, *ELEMENTS, ANY_STRUCT)
    }
    return {name: t if t in ELEMENTS else ANY_STRUCT for name, t in known.items()}
