"""A copy of a kernel that takes one tensor's shape, as a param, in place of the tensor.

Each expression is rewritten to match: `x.size` becomes `prod(x)`, and `reshape(x, s)`
becomes `s`. A template still sees the tensor's sizes, by a view that is only a shape.
"""

import copy
from dataclasses import replace
from typing import Any

from wgpack._spec.forms import unpack
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.records import Check, Expr

from ..._read.arguments import TensorDecl, UniformDecl
from ..._read.axes import Axis
from ..._read.model import KernelDecl, Program, ShaderDecl, ViewDecl
from ..._read.names import Formula, Names
from ..._read.steps import tensors_of
from ..._read.tree import label_of, map_operands, tuple_of
from ..._support.keys import planner_key
from .plans import conditions
from .signature import ints_param


class NoShape(Exception):
    """An expression may be this tensor or another, so no shape can stand for it."""


def with_shape_only(
    kernel: KernelDecl, name: str, tensor: str, type: str
) -> KernelDecl:
    """Return the copy, whose last `hooked` is the tensor. That has this `type`."""
    (old,) = (t for t in kernel.inputs + kernel.outputs if t.name == tensor)
    # No tensor may be left to tell an input's type, so its axis is fixed.
    fixed = {old.type: type} if old in kernel.inputs else {}
    edit = _Edit(kernel.names, tensor, type, fixed)
    made = replace(
        kernel,
        name=name,
        names=edit.names(),
        axes=edit.axes(kernel.axes),
        inputs=[t for t in kernel.inputs if t is not old],
        outputs=[edit.tensor(t) for t in kernel.outputs if t is not old],
        hooked=[*kernel.hooked, copy.copy(old)],
        uniforms=[*map(edit.uniform, kernel.uniforms)],
        params=[*kernel.params, ints_param(tensor)],
        checks=[
            Check(test=edit(c["test"]), message=[*map(edit, c["message"])])
            for c in kernel.checks
        ],
        programs=[],
    )
    for program in kernel.programs:
        edit = _Edit(program.names, tensor, type, fixed)
        if all(axis.values for axis in edit.axes(program.axes)):
            made.programs.append(edit.program(program, made))
    return made


class _Edit:
    def __init__(
        self, names: Names, tensor: str, type: str, fixed: dict[str, str]
    ) -> None:
        self._names, self._tensor, self._type, self._fixed = names, tensor, type, fixed

    def __call__(self, expr: Expr) -> Any:
        form, operands = unpack(expr)
        if form not in ("attr", "reshape"):
            return map_operands(self, expr)
        among = tensors_of(operands[0], self._names, {})
        if self._tensor not in among:
            return map_operands(self, expr)
        if len(among) > 1:
            raise NoShape
        if form == "reshape":
            return self(operands[1])
        shape = self(operands[0])
        return {
            "shape": shape,
            "size": ["prod", shape],
            "rank": ["len", shape],
            "type": ["str", self._type],
            "itemsize": ITEMSIZE[self._type],
            "number": None,
        }[label_of(expr)]

    def formula(self, formula: Any) -> Any:
        return formula and Formula(self(formula.expr), formula.node)

    def names(self) -> Names:
        old = self._names
        lets = {name: self(expr) for name, expr in old.lets.items()}
        kinds = old.kinds | {self._tensor: "param"}
        return Names(kinds, dict(old.nodes), old.constants, lets, old.reflected)

    def axes(self, axes: list[Axis]) -> list[Axis]:
        return [*map(self._axis, axes)]

    def _axis(self, old: Axis) -> Axis:
        if (type := self._fixed.get(old.name)) is None:
            return replace(old, source=self.formula(old.source))
        values: list[Any] = [type] if type in old.values else []
        return Axis(old.name, values, Formula(["str", type], old.node), old.node)

    def tensor(self, tensor: TensorDecl) -> TensorDecl:
        return replace(tensor, shape=self(tensor.shape))

    def uniform(self, uniform: UniformDecl) -> UniformDecl:
        return replace(
            uniform, max=self.formula(uniform.max), each=self.formula(uniform.each)
        )

    def program(self, old: Program, kernel: KernelDecl) -> Program:
        names, axes = self.names(), self.axes(old.axes)
        steps = [
            replace(
                s,
                args={n: self.formula(a) for n, a in s.args.items()},
                when=self(s.when),
            )
            for s in old.steps
        ]
        made = replace(
            old,
            kernel=kernel.name,
            names=names,
            axes=axes,
            axis_classes=kernel.classify(axes, names),
            exclude=[*old.exclude],
            when=[*map(self.formula, old.when)],
            prefer=[*map(self.formula, old.prefer)],
            uniforms=[*map(self.uniform, old.uniforms)],
            scratch=[*map(self.tensor, old.scratch)],
            steps=steps,
            sequence=[*steps],
        )
        if old.shader:
            made.shader = self._shader(old.shader, made)
        return made

    def _shader(self, old: ShaderDecl, program: Program) -> ShaderDecl:
        node, name, sizing = program.node, self._tensor, old.sizing
        views = {
            n: replace(v, shape=self(v.shape), strides=self(v.strides))
            for n, v in old.views.items()
        }
        one = Formula(1, node)
        view = views.get(name) or ViewDecl(None, None, one, one, Formula(None, node))
        shape = tuple_of(["prod", name]) if view.shape is None else view.shape
        if (width := view.vector.expr) != 1:  # The runtime does this for a tensor.
            last = ["index", ["+", tuple_of(1), shape], -1]
            shape = [
                "+",
                ["slice", shape, None, -1, None],
                tuple_of(["//", last, width]),
            ]
            fits = ["==", ["%", last, width], 0]
            program.when[:0] = conditions([fits], f"{name} is whole vectors", node)
        if sizing:
            key = planner_key(program.kernel, program.name)
            sizing = {**sizing, "key": key, "given": [*map(self, sizing["given"])]}
        return replace(
            old,
            work=self(old.work),
            views=views | {name: replace(view, shape=shape)},
            sizing=sizing,
            in_place={},
            iterations=self(old.iterations),
        )
