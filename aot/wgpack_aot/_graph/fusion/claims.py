"""Telling which calls can be fused, from what their manifests declare."""

from typing import Any

from wgpack import Error
from wgpack._spec.expressions import Scope
from wgpack._spec.layout import NARROW

from ..._read.arguments import SCALARS
from ..._read.model import KernelDecl
from ..._read.templates import Templates
from ..interface import params_of
from ..model import Call, Value
from ..symbols.sizes import syms_in
from ..symbols.symbolic import size_of
from .definitions import Definition, Formula, Reduction
from .formulas import function_of
from .moves import MOVES, Unmapped
from .networks import LONGEST, Rank
from .terms import Function, wide

_TYPES = (*SCALARS, *NARROW)
# A formula as it is inside a shader, and as it is where its result is stored.
_Forms = tuple[Function, Function]


class Claims:
    def __init__(self, templates: Templates) -> None:
        self._templates = templates
        self._functions: dict[tuple[str, str], _Forms | None] = {}

    def definition(self, call: Call) -> Definition | None:
        fusion, values = call.kernel.fusion, (*call.reads(), *call.makes())
        if call.kernel.counts or any(value.type not in _TYPES for value in values):
            return None
        # A shader cannot divide by a size that is plainly 0, and has no work anyway.
        if any(size_of(value.shape) == 0 for value in values):
            return None
        if fusion.move:
            try:
                return MOVES[fusion.move](call, params_of(call.kernel, call.args))
            except Unmapped:
                return None
        if call.updates():
            return None
        if fusion.reduction:
            rows = _reduction(call, fusion.reduction)
            return _rank(rows) if rows and fusion.reduction == "rank" else rows
        return self._formula(call) if fusion.formula else None

    def may_fault(self, call: Call) -> bool:
        """Say whether a formula can fault. So may one that only a call decides."""
        forms = self._forms(call, _known(call))
        return forms is None or any(form.may_fault for form in forms)

    def _formula(self, call: Call) -> Formula | None:
        kernel, known = call.kernel, _known(call)
        given = [t for t in kernel.inputs if call.args.get(t.name) is not None]
        types = {t.name: known.get(t.type, t.type) for t in given}
        allowed = _TYPES if kernel.fusion.narrow else SCALARS
        if any(type not in allowed for type in (*types.values(), call.makes()[0].type)):
            return None
        if (forms := self._forms(call, known)) is None:
            return None
        taken = {*types, *(name for name, _ in forms[0].uniforms)}
        # The result's shape may come from a param, as an expand's does.
        rest = (a for n, a in call.args.items() if n not in taken)
        if any(syms_in(arg) and arg != call.makes()[0].shape for arg in rest):
            return None
        return Formula(call, forms, types)

    def _forms(self, call: Call, known: dict[str, Any]) -> _Forms | None:
        kernel = call.kernel
        assert kernel.fusion.formula is not None
        args = {t.name: call.args.get(t.name) for t in kernel.inputs}
        absent = {name: None for name, arg in args.items() if arg is None}
        numbers = {n: a for n, a in args.items() if isinstance(a, int | float)}
        if "numbers" not in kernel.fusion.formula.text():
            numbers = {}
        key = kernel.name, repr((known, absent, numbers))
        if key not in self._functions:
            self._functions[key] = self._render(kernel, known, absent, numbers)
        return self._functions[key]

    def _render(
        self,
        kernel: KernelDecl,
        known: dict[str, Any],
        absent: dict[str, None],
        numbers: dict[str, float],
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
            function_of(kernel, axes, absent, numbers, self._templates, is_stored)
            for is_stored in (False, True)
        )
        if inner and stored and inner.uniforms == stored.uniforms:
            return inner, stored
        return None


def _known(call: Call) -> dict[str, Any]:
    """Return the call's axes that are types, and its params that need no sizes."""
    kernel = call.kernel
    axes = {axis.name for axis in kernel.axes}
    known: dict[str, Any] = {}
    for tensor in kernel.inputs + kernel.outputs:
        given = call.args.get(tensor.name, call.results.get(tensor.name))
        if isinstance(given, Value) and tensor.type in axes:
            known[tensor.type] = given.type
    params = params_of(kernel, call.args).items()
    return known | {name: value for name, value in params if not syms_in(value)}


def _reduction(call: Call, operation: str) -> Reduction | None:
    x, (result,) = call.args[call.kernel.inputs[0].name], call.makes()
    if not isinstance(x, Value) or any(map(syms_in, call.args.values())):
        return None
    if not operation.startswith("arg") and wide(result.type) != wide(x.type):
        return None
    axis = params_of(call.kernel, call.args)["axis"]
    if not isinstance(x.shape, tuple):
        return Reduction(call, operation, (0,)) if axis is None else None
    rank = len(x.shape)
    axes = range(rank) if axis is None else (axis,) if isinstance(axis, int) else axis
    if not rank or not axes:
        return None
    return Reduction(call, operation, tuple(sorted(a % rank for a in axes)))


def _rank(rows: Reduction) -> Rank | None:
    if not isinstance(rows.length, int) or rows.length > LONGEST:
        return None
    return Rank(rows, params_of(rows.call.kernel, rows.call.args)["rank"])
