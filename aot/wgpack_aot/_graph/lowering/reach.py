"""Which programs a call in a trace may take, and leaving out the other variants.

`possible` rules a program out only where the call's types, sizes and params refuse one
of its demands whatever the free sizes are. `prefer` does not, since a tuning table may
overrule it. `narrow` follows each traced kernel's steps down to the shaders in this
way. What a manifest's own steps reach is kept whole.
"""

import itertools
import weakref
from dataclasses import replace
from typing import Any

from wgpack import Error
from wgpack._spec.forms import unpack
from wgpack._spec.keys import AxisValue
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.records import Expr

from ..._expand.demands import OPEN, Demand, Knowledge, demands, may_serve
from ..._expand.expand import Axes, combinations
from ..._read.model import KernelDecl, Program
from ..._read.project import Project
from ..._read.sequence import Step
from ..._read.steps import reached, tensors_of
from ..arguments import declared_arguments
from ..interface import params_of
from ..model import Graph, TraceError, Value
from ..symbols.evaluate import Evaluator, NumberInput
from ..symbols.sizes import Kind, Sym, free, syms_in
from ..symbols.symbolic import FAULTS

Point = tuple[AxisValue, ...]
# An `exclude` can list only so many.
_MOST_POINTS = 48


def possible(kernel: KernelDecl, args: dict[str, Any]) -> list[tuple[Program, Axes]]:
    """Return the programs, and points of their axes, that a call may take somewhere.

    They come in the order that the runtime tries them. With a `Call`'s results among
    `args`, what a program demands of its outputs counts too.
    """
    return _offers_of(kernel).taken_by(_known(kernel, args))


class _Offers:
    """A kernel's programs at each point. A model asks of one kernel many times."""

    def __init__(self, kernel: KernelDecl) -> None:
        self._all: list[tuple[Program, Axes, list[Demand]]] = [
            (program, axes, list(demands(kernel, program, axes)))
            for program in kernel.programs
            for axes in combinations(program)
        ]
        self._answers: dict[Any, list[tuple[Program, Axes]]] = {}

    def taken_by(self, known: dict[str, Any]) -> list[tuple[Program, Axes]]:
        if (key := _signature(known)) not in self._answers:
            shared = {
                program.name: Evaluator(dict(known), program.names.lets)
                for program, _, _ in self._all
            }
            self._answers[key] = [
                (program, axes)
                for program, axes, asked in self._all
                if all(known.get(name, value) == value for name, value in axes.items())
                and may_serve(asked, axes, _knowledge(shared[program.name], axes))
            ]
        return self._answers[key]


_offers: weakref.WeakKeyDictionary[KernelDecl, _Offers] = weakref.WeakKeyDictionary()


def _offers_of(kernel: KernelDecl) -> _Offers:
    if kernel not in _offers:
        _offers[kernel] = _Offers(kernel)
    return _offers[kernel]


def _knowledge(shared: Evaluator, axes: Axes) -> Knowledge:
    """`shared` has no axes, so it works a `let` out once for all of their points."""

    def known(expr: Expr) -> Any:
        if (value := _plain_value(shared, expr)) is not OPEN:
            return value
        return _plain_value(Evaluator(shared.known | axes, shared.lets), expr)

    return known


def _plain_value(evaluate: Evaluator, expr: Expr) -> Any:
    try:
        value = evaluate(expr)
    except FAULTS:
        return OPEN
    return OPEN if syms_in(value) else value


def _signature(known: dict[str, Any]) -> Any:
    """Two free sizes may have one name and other bounds, so the text is not enough."""
    parts = (v.shape if isinstance(v, Value) else v for v in known.values())
    return repr(known), *syms_in(tuple(parts))


def narrow(project: Project) -> Project:
    kernels = project.kernels
    called = {s.call for k in kernels.values() for p in k.programs for s in p.steps}
    called |= {name for name, k in kernels.items() if k.trace and k.trace.is_inlined}
    roots = [name for name, k in kernels.items() if k.public or name not in called]
    walk = _Walk(kernels)
    for name in roots:
        walk.keep_whole(name)
    for name in walk.candidates.keys() - walk.whole:
        kernel = kernels[name]
        kept = walk.candidates[name]
        kernel.programs = [p for p in kernel.programs if p.name in kept]
        for program in kernel.programs:
            _exclude_others(program, kept[program.name])
            if not program.loops:
                program.steps = [s for s in program.steps if id(s) in walk.steps]
                program.sequence = [*program.steps]
    return replace(
        project, kernels={n: kernels[n] for n in sorted(reached(roots, kernels))}
    )


def _exclude_others(program: Program, points: dict[Point, None]) -> None:
    if len(points) <= _MOST_POINTS and len(points) < len([*combinations(program)]):
        axes = "".join(f"{axis.name}, " for axis in program.axes)
        text = f"({axes}) not in {tuple(sorted(points, key=repr))!r}"
        program.exclude = [
            *program.exclude,
            program.names.static(program.node.like(text)),
        ]


class _Walk:
    def __init__(self, kernels: dict[str, KernelDecl]) -> None:
        self._kernels = kernels
        self.whole: set[str] = set()
        # By kernel and program, the points of the axes that some call may take.
        self.candidates: dict[str, dict[str, dict[Point, None]]] = {}
        self.steps: set[int] = set()  # The `id` of each that may run.
        self._seen: set[Any] = set()
        self._counter = itertools.count()

    def keep_whole(self, name: str) -> None:
        if name in self.whole:
            return
        self.whole.add(name)
        kernel = self._kernels[name]
        for program in kernel.programs:
            if kernel.trace is None:
                for step in program.steps:
                    self.keep_whole(step.call)
                continue
            # It has one point, and its `when` says which arguments are given.
            tests = (unpack(test.expr) for test in program.when)
            present = {str(operands[0]): op == "!=" for op, operands in tests}
            graph = Graph(kernel, {a.name: a.values[0] for a in program.axes}, present)
            known: dict[str, Any] = dict.fromkeys(present)
            known |= declared_arguments(graph)[0] | graph.inputs | graph.axes
            known |= program.earlier
            self._follow(kernel, program, Evaluator(known, program.names.lets), True)

    def _unknown(self, kind: Kind) -> Sym:
        return free(f"wp_unknown{next(self._counter)}", kind)

    def _value(self, evaluate: Evaluator, expr: Expr) -> Any:
        try:
            return evaluate(expr)
        except FAULTS:
            return self._unknown("any")

    def _call(self, kernel: KernelDecl, args: dict[str, Any]) -> None:
        if kernel.trace:
            self.keep_whole(kernel.name)
        try:
            known = _known(kernel, args)
        except (Error, TraceError):  # The call will say what is wrong with a param.
            self.keep_whole(kernel.name)
            return
        key = kernel.name, _signature(known)
        if kernel.name in self.whole or key in self._seen:
            return
        self._seen.add(key)
        kept = self.candidates.setdefault(kernel.name, {})
        taken = _offers_of(kernel).taken_by(known)
        for program, axes in taken:
            kept.setdefault(program.name, {})[tuple(axes.values())] = None
            evaluate = Evaluator(known | axes, program.names.lets)
            self._follow(kernel, program, evaluate, False)
        if not taken:  # The call's error should name the true reasons.
            self.keep_whole(kernel.name)

    def _follow(
        self, kernel: KernelDecl, program: Program, evaluate: Evaluator, is_traced: bool
    ) -> None:
        if not program.steps:
            return
        known = evaluate.known
        types: dict[str, str] = {}
        inner = [tensor for loop in program.loops for tensor in loop.tensors]
        for tensor in kernel.inputs + kernel.outputs + program.scratch + inner:
            type = types[tensor.name] = known.get(tensor.type, tensor.type)
            if tensor.name not in known:
                shape = self._value(evaluate, tensor.shape)
                if (
                    not isinstance(shape, tuple)
                    and getattr(shape, "kind", "") != "shape"
                ):
                    shape = self._unknown("shape")
                known[tensor.name] = Value(type, ITEMSIZE.get(type, 4), shape)
        # Two loops may each have a tensor of one name.
        is_unclear = len({tensor.name for tensor in inner}) < len(inner)
        for step in program.steps:
            if step.is_implied or (step.loop and is_unclear):
                self.keep_whole(step.call)
                continue
            can_drop = not (is_traced or program.loops)
            if can_drop and not _plain_value(evaluate, step.when):
                continue
            self.steps.add(id(step))
            args = self._arguments(step, program, evaluate, types)
            self._call(self._kernels[step.call], args)

    def _arguments(
        self, step: Step, program: Program, evaluate: Evaluator, types: dict[str, str]
    ) -> dict[str, Any]:
        names, args = program.inside(step.loop).names, {}
        if step.loop:
            evaluate = Evaluator(dict(evaluate.known), names.lets)
        for name, arg in step.args.items():
            args[name] = self._value(evaluate, arg.expr)
            if isinstance(args[name], Sym):
                among = {types.get(str(t)) for t in tensors_of(arg.expr, names, {})}
                if len(among) == 1 and (type := among.pop()):
                    args[name] = Value(
                        type, ITEMSIZE.get(type, 4), self._unknown("shape")
                    )
                elif among - {None}:
                    self.keep_whole(step.call)
        return args


def _known(kernel: KernelDecl, args: dict[str, Any]) -> dict[str, Any]:
    """Return what a call decides. Numbers are left open, so more calls are alike."""
    known: dict[str, Any] = {}
    axes = {axis.name for axis in kernel.axes}
    for tensor in kernel.inputs + kernel.outputs:
        arg = args.get(tensor.name)
        if isinstance(arg, Value):
            known[tensor.name] = arg
            if tensor.type in axes and arg.type in ITEMSIZE and not tensor.texture:
                known[tensor.type] = arg.type
    for tensor in kernel.inputs:
        arg = args.get(tensor.name)
        type = known.get(tensor.type, tensor.type)
        is_number = not isinstance(arg, Value) and getattr(arg, "kind", None) != "any"
        if arg is None:
            known[tensor.name] = None
        elif is_number and type in ITEMSIZE:
            number = free(f"wp_{tensor.name}", "float")
            known[tensor.name] = NumberInput(type, ITEMSIZE[type], (), None, number)
    # What could be anything could be None, as no other Sym can.
    params = params_of(kernel, args).items()
    return known | {n: v for n, v in params if getattr(v, "kind", None) != "any"}
