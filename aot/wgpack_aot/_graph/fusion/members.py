"""Telling which calls can be fused, from what their manifests declare."""

from collections.abc import Callable
from typing import Any

from wgpack import Error
from wgpack._spec.expressions import Scope

from ..._read.arguments import SCALARS
from ..._read.model import KernelDecl
from ..._read.templates import Templates
from .. import sizes
from ..interface import params_of
from ..model import Call, Value
from ..symbolic import apply
from .formulas import Function, function_of, wide
from .groups import Layout, Member, NumberOperand, Operand, Place

# A formula as it is inside a shader, and as it is where its result is stored.
_Forms = tuple[Function, Function]


def known_of(call: Call) -> dict[str, Any]:
    """Return the call's axes that are types, and its params that need no sizes."""
    kernel = call.kernel
    axes = {axis.name for axis in kernel.axes}
    known: dict[str, Any] = {}
    for tensor in kernel.inputs + kernel.outputs:
        given = call.args.get(tensor.name, call.results.get(tensor.name))
        if isinstance(given, Value) and tensor.type in axes:
            known[tensor.type] = given.type
    params = params_of(kernel, call.args).items()
    return known | {name: value for name, value in params if not sizes.syms_in(value)}


class Members:
    def __init__(self, templates: Templates, root: Callable[[Value], Value]) -> None:
        self._templates, self._root = templates, root
        self._functions: dict[tuple[str, str], _Forms | None] = {}

    def of(self, call: Call, position: int) -> tuple[Member, Layout | None] | None:
        """Return a call as a member, with its rows if it is a reduction."""
        fusion, known = call.kernel.fusion, known_of(call)
        if call.updates() or call.kernel.counts:
            return None
        if any(value.type not in SCALARS for value in (*call.reads(), *call.makes())):
            return None
        if fusion.reduction:
            return self._reduction(call, fusion.reduction, known, position)
        member = fusion.formula and self._elementwise(call, known, position)
        return (member, None) if member else None

    def _reduction(
        self, call: Call, operation: str, known: dict[str, Any], position: int
    ) -> tuple[Member, Layout] | None:
        x = call.args[call.kernel.inputs[0].name]
        if not isinstance(x, Value) or not isinstance(x.shape, tuple) or not x.shape:
            return None
        if any(sizes.syms_in(arg) for arg in call.args.values()):
            return None
        axis, last = known["axis"], len(x.shape) - 1
        axes = tuple(range(last + 1)) if axis is None else axis
        rows, length = sizes.multiply(*x.shape[:-1]), x.shape[-1]
        if axes not in (-1, last, (-1,), (last,)) or rows == 0 or length in (0, 1):
            return None
        if wide(call.makes()[0].type) != wide(x.type):
            return None
        place = Place(self._root(x), x.shape, x.shape)
        return Member(call, operation, (place,), position), (rows, length)

    def _elementwise(
        self, call: Call, known: dict[str, Any], position: int
    ) -> Member | None:
        kernel, (result,) = call.kernel, call.makes()
        given = [t for t in kernel.inputs if call.args.get(t.name) is not None]
        types = [known.get(tensor.type, tensor.type) for tensor in given]
        if any(type not in SCALARS for type in types):
            return None
        if (forms := self._forms(call, known)) is None:
            return None
        function, storing = forms
        operands: list[Operand] = []
        for tensor, type in zip(given, types, strict=True):
            arg = call.args[tensor.name]
            if isinstance(arg, Value):
                operands.append(Place(self._root(arg), arg.shape, result.shape))
            else:
                # A comparison takes a number as the tensor would hold it, so that a
                # tensor of 0.1 equals 0.1. Arithmetic keeps all the digits.
                is_float = result.type in ("f32", "f16")
                operands.append(NumberOperand(arg, wide(type) if is_float else type))
        defaults = {uniform.name: uniform.default for uniform in kernel.uniforms}
        for name, type in function.uniforms:
            arg = call.args.get(name)
            operands.append(NumberOperand(defaults[name] if arg is None else arg, type))
        taken = argument_names(call, function)
        rest = (arg for name, arg in call.args.items() if name not in taken)
        if any(map(sizes.syms_in, rest)):
            return None
        shapes = [place.shape for place in operands if isinstance(place, Place)]
        spreads = result.shape not in (*shapes, apply("broadcast", (), *shapes))
        return Member(call, function, tuple(operands), position, storing, spreads)

    def _forms(self, call: Call, known: dict[str, Any]) -> _Forms | None:
        kernel = call.kernel
        absent = {t.name: None for t in kernel.inputs if call.args.get(t.name) is None}
        key = kernel.name, repr((known, absent))
        if key not in self._functions:
            self._functions[key] = self._render(kernel, known, absent)
        return self._functions[key]

    def _render(
        self, kernel: KernelDecl, known: dict[str, Any], absent: dict[str, None]
    ) -> _Forms | None:
        axes = {a.name: known[a.name] for a in kernel.axes if a.name in known}
        try:
            for axis in kernel.axes:
                if axis.source and axis.name not in axes:
                    scope = Scope(known | absent | axes, kernel.names.lets)
                    axes[axis.name] = scope.evaluate(axis.source.expr, axis.name)
        except Error:  # It rests on sizes, so the formula may too.
            return None
        inner, stored = (
            function_of(kernel, axes, absent, self._templates, is_stored)
            for is_stored in (False, True)
        )
        if inner and stored and inner.uniforms == stored.uniforms:
            return inner, stored
        return None


def argument_names(call: Call, operation: Function | str) -> list[str]:
    """Return the name by which the call takes each of its member's operands."""
    names = [t.name for t in call.kernel.inputs if call.args.get(t.name) is not None]
    return names + [n for n, _ in getattr(operation, "uniforms", ())]
