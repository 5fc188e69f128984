"""Whether a kernel can be the *host* of a prologue or an epilogue, and that copy of it.

The copy has no tensor where the hook is. It takes that tensor's shape in its place, and
the hook's own arguments. A program with a shader must have declared the hook. One of
steps needs no declaration: it passes the tensor on, perhaps reshaped, which keeps each
element's index, and those callees are copied too. A copy that is short of bindings
does without those of the optional inputs that the call leaves *absent*.
"""

import functools
from dataclasses import replace

from wgpack._spec.records import Expr

from ..._expand.expand import combinations
from ..._read.arguments import TensorDecl
from ..._read.model import KernelDecl, Program
from ..._read.names import Formula
from ..._read.project import Catalog
from ..._read.sequence import Step
from ..._read.steps import tensors_of
from ..._read.tree import tuple_of
from ..interface import params_of
from ..lowering.reach import possible
from ..model import Call
from ..symbols.evaluate import Evaluator
from ..symbols.symbolic import FAULTS
from .formulas import short_name
from .hooks import WIDTHS, Hook
from .plans import conditions, flat_views, kernel_name
from .shapes_only import with_shape_only
from .stages import MAX_BINDINGS

Absent = frozenset[str]
_NONE: Absent = frozenset()


class Hosts:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._rooms: dict[tuple[str, str, str, Absent], int] = {}

    def may_take(self, kernel: KernelDecl, tensor: str) -> bool:
        return any(self._room(kernel, p, tensor) >= 0 for p in kernel.programs)

    def fitted(self, call: Call, tensor: str, hook: Hook) -> Absent | None:
        """Return the inputs to leave unbound for this hook, or None if it is unfit."""
        kernel = call.kernel
        if any(name.startswith(hook.signature.prefix) for name in kernel.names.kinds):
            return None
        if 1 not in hook.variants and not writes_vectors(call):
            return None
        # Where a call fails a test of its sizes, single elements must serve it.
        has_singles = 1 in hook.variants and all(1 in t.hooks for t in kernel.hooked)
        if hook.variants[WIDTHS[-1]].when and not has_singles:
            return None
        absent = frozenset(
            t.name
            for t in kernel.inputs
            if t.optional and call.args.get(t.name) is None
        )
        options = (_NONE, absent)
        return next((o for o in options if self._has_room(call, tensor, hook, o)), None)

    def _has_room(self, call: Call, tensor: str, hook: Hook, absent: Absent) -> bool:
        """Say whether each program that may serve the call has room for this hook."""
        kernel = call.kernel
        tight = [
            p
            for p in kernel.programs
            if self._room(kernel, p, tensor, absent) < hook.bindings
        ]
        if not tight or len(tight) == len(kernel.programs):
            return not tight
        serving = {program.name for program, _ in possible(kernel, call.args)}
        return serving.isdisjoint(program.name for program in tight)

    def _room(
        self, kernel: KernelDecl, program: Program, tensor: str, absent: Absent = _NONE
    ) -> int:
        """Return how many tensors a hook may bind, or -1 if there is no hook."""
        key = kernel.name, program.name, tensor, absent
        if key not in self._rooms:
            self._rooms[key] = self._find_room(kernel, program, tensor, absent)
        return self._rooms[key]

    def _find_room(
        self, kernel: KernelDecl, program: Program, tensor: str, absent: Absent
    ) -> int:
        tensors = kernel.inputs + kernel.outputs
        declared = next((t for t in tensors if t.name == tensor), None)
        if kernel.trace or program.loops or declared is None:
            return -1
        is_output = declared in kernel.outputs
        if any(t.variadic for t in tensors) or not _is_plain(declared, is_output):
            return -1
        if shader := program.shader:
            view = shader.views.get(tensor)
            if tensor not in (*kernel.fusion.prologues, kernel.fusion.epilogue):
                return -1
            # The hook goes by an element's index, and an epilogue by its value.
            if shader.plain or (
                view and (view.strides or (is_output and view.bound_as.expr))
            ):
                return -1
            own = _inputs(kernel, absent) + kernel.outputs + program.scratch
            bound = sum(not (t.texture or t.is_unbound) for t in own) - 1
            blocks = any(uniform.composite for uniform in program.uniforms)
            return max(MAX_BINDINGS - bound - blocks - kernel.fusion.faults, -1)
        rooms = []
        for step in program.steps:
            callee, slots = (
                self._catalog.kernels[step.call],
                _slots(step, program, tensor),
            )
            if not slots:
                continue
            (slot, *others) = slots
            is_alike = any(t.name == slot for t in callee.outputs) == is_output
            if others or not slots[slot] or not is_alike:
                return -1
            lacking = _absent_from(step, callee, absent)
            rooms += [self._room(callee, p, slot, lacking) for p in callee.programs]
        return min(rooms, default=-1)

    def hooked(
        self,
        kernel: KernelDecl,
        tensor: str,
        type: str,
        hook: Hook,
        words: list[str],
        absent: Absent,
    ) -> KernelDecl:
        """Return the copy, less the programs that cannot serve. May raise `NoShape`."""
        is_output = any(t.name == tensor for t in kernel.outputs)
        own = short_name(kernel).removeprefix("fused_")[: -11 if kernel.host else None]
        identity = kernel.name, tensor, type, hook.identity(), *sorted(absent)
        name = kernel_name([own, *words] if is_output else [*words, own], identity)
        if name in self._catalog.kernels:
            return self._catalog.kernels[name]
        programs = [
            p
            for p in kernel.programs
            if self._room(kernel, p, tensor, absent) >= hook.bindings
        ]
        slots = {id(s): [*_slots(s, p, tensor)] for p in programs for s in p.steps}
        copy = replace(kernel, programs=programs, inputs=_inputs(kernel, absent))
        copy = with_shape_only(copy, name, tensor, type)
        copy.host, copy.private = kernel, True
        copy.hooked[-1].hooks = {w: v.code for w, v in hook.variants.items()}
        hook.signature.declare(copy, copy.hooked[-1].node)
        _narrow_where_needed(copy, tensor, hook)
        passed = hook.signature.passed_by(hook.signature)
        originals = {program.name: program for program in programs}
        stuck = set()  # The programs with a step that no program of its callee can do.
        for program in copy.programs:
            if program.shader:
                _fit(program, copy.hooked[-1], hook)
            for step, old in zip(
                program.steps, originals[program.name].steps, strict=True
            ):
                for slot in slots[id(old)]:
                    callee = self._catalog.kernels[step.call]
                    lacking = _absent_from(old, callee, absent)
                    callee = self.hooked(callee, slot, type, hook, words, lacking)
                    step.call = callee.name
                    if not callee.programs:
                        stuck.add(program.name)
                    step.args |= {
                        n: Formula(arg, step.node) for n, arg in passed.items()
                    }
        usable = (p for p in copy.programs if p.name not in stuck)
        copy.programs = [p for p in usable if any(True for _ in combinations(p))]
        if copy.programs:
            self._catalog.kernels[name] = copy
        return copy


def _inputs(kernel: KernelDecl, absent: Absent) -> list[TensorDecl]:
    names = absent if kernel.fusion.unbound else ()
    return [
        replace(t, is_unbound=True) if t.name in names else t for t in kernel.inputs
    ]


def _absent_from(step: Step, callee: KernelDecl, absent: Absent) -> Absent:
    """Return the callee's inputs to which a step passes an absent one."""
    passed = {name for name, arg in step.args.items() if arg.expr in [*absent]}
    return frozenset(t.name for t in callee.inputs if t.name in passed)


def _is_plain(tensor: TensorDecl, is_output: bool) -> bool:
    return tensor.start == "overwritten" if is_output else tensor.access == "read"


def writes_vectors(call: Call) -> bool:
    kernel = call.kernel
    if (claim := kernel.fusion.vectors) is None:
        return False
    known = dict.fromkeys(t.name for t in kernel.inputs) | call.args
    try:
        return (
            Evaluator(known | params_of(kernel, call.args), kernel.names.lets)(
                claim.expr
            )
            is True
        )
    except FAULTS:
        return False


def _lines_up(hook: Hook, width: Expr) -> list[Expr]:
    """Return the tests that a call must pass for the hook to take vectors so wide."""
    return [
        ["or", ["!=", width, w], _all(variant.when)]
        for w, variant in hook.variants.items()
        if variant.when
    ]


def _all(tests: list[Expr]) -> Expr:
    return functools.reduce(lambda a, b: ["and", a, b], tests)


def _narrow_where_needed(kernel: KernelDecl, tensor: str, hook: Hook) -> None:
    """A width that a `from` decides leaves no other variant, so it must fall to 1."""
    views = (p.shader.views[tensor] for p in kernel.programs if p.shader)
    widths = [view.vector.expr for view in views]
    owners: list[KernelDecl | Program] = [kernel, *kernel.programs]
    for owner in owners:
        for axis in owner.axes:
            if axis.name in owner.axis_classes.following or 1 not in axis.values:
                continue
            old = axis.source
            if old and axis.name in widths and (tests := _lines_up(hook, old.expr)):
                axis.source = Formula(["if", _all(tests), old.expr, 1], old.node)


def _fit(program: Program, tensor: TensorDecl, hook: Hook) -> None:
    """Bind the hook's tensors, and test its sizes, by the width of each variant."""
    shader, node = program.shader, tensor.node
    assert shader is not None
    width = shader.views[tensor.name].vector.expr
    each = [hook.variants.get(w) for w in range(WIDTHS[-1] + 1)]
    widths: dict[str, Expr] = {}
    for name in hook.signature.interface.tensors:
        own = [variant.widths.get(name, 1) if variant else 1 for variant in each]
        widths[name] = ["index", tuple_of(*own), width] if max(own) > 1 else 1
    shader.views |= flat_views(widths, node)
    tests = _lines_up(hook, width)
    program.when = (
        conditions(tests, "what is fused lines up with the vectors", node)
        + program.when
    )
    lacking = [["==", width, w] for w in WIDTHS if w not in hook.variants]
    program.exclude += conditions(lacking, "what is fused needs wider vectors", node)


def _slots(step: Step, program: Program, tensor: str) -> dict[str, bool]:
    """Return the arguments of a step that may be the tensor, and whether each must."""
    options = {n: tensors_of(a.expr, program.names, {}) for n, a in step.args.items()}
    return {name: len(among) == 1 for name, among in options.items() if tensor in among}
