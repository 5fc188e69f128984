"""A kernel and its programs once they are read: what the later stages work from.

A class whose name ends in Decl is what a manifest declares, as against the runtime's
object of that name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypedDict

from wgpack._spec import records
from wgpack._spec.keys import STOCK_PREFIX, program_label
from wgpack._spec.records import Expr

from .arguments import TensorDecl, UniformDecl
from .axes import Axis, AxisClasses, classify
from .names import Formula, Names, condition
from .sequence import Loop, Step
from .structs import Structs
from .toml import Node


@dataclass
class ViewDecl:
    shape: Expr
    strides: Expr
    rank: Formula
    vector: Formula
    bound_as: Formula


class PlainSpec(TypedDict):
    """How a plain shader's declarations become a variant's."""

    entry: str
    bindings: dict[str, records.Binding]  # By variable, in their new order.
    # For a variable that ends in a runtime-sized array: the bytes before that array,
    # and those of an item.
    arrays: dict[str, list[int]]
    textures: dict[str, str]  # Each one's variable. They follow, and then the samplers.
    samplers: list[str]
    blocks: dict[str, int]  # Each uniform variable's alignment in the one block.
    uniforms: records.Layout
    needs_storage: bool  # Whether that block must be bound as storage.
    structs: list[str]  # Those that the host and the shader share.
    paths: dict[str, str]  # Each uniform argument as the shader spells it.


@dataclass
class ShaderDecl:
    """What a program with a template or plain WGSL has, and one with steps does not."""

    template: str
    unit: Literal["threads", "workgroups"]
    work: Expr
    workgroup_size: Formula
    workgroup_memory: Formula
    workgroup_start: str
    views: dict[str, ViewDecl]
    sizing: records.Sizing | None
    # For an input, the output that may be the same memory.
    in_place: dict[str, str]
    plain: PlainSpec | None = None  # Set if `template` is plain WGSL.
    # Set for a grid with sides, whose `work` counts workgroups whatever its `unit`.
    workgroup_sides: list[Formula] | None = None
    # Whether a loop with `until` can reach it, so that it needs a grid block.
    skippable: bool = False
    iterations: Expr = None  # A bound on one thread's loops, if the manifest gives one.

    @property
    def flat_unit(self) -> Literal["threads", "workgroups"]:
        return "workgroups" if self.workgroup_sides else self.unit


@dataclass
class Program:
    kernel: str
    name: str
    names: Names
    axes: list[Axis]
    axis_classes: AxisClasses
    exclude: list[Formula]
    when: list[Formula]
    needs: list[str]
    uniforms: list[UniformDecl]
    scratch: list[TensorDecl]
    node: Node
    shader: ShaderDecl | None = None
    # Every call that it makes, and what its record lists: each loop before its steps.
    steps: list[Step] = field(default_factory=list)
    sequence: list[Step | Loop] = field(default_factory=list)
    # Those of `when` that are only about speed, so that a tuning table may overrule.
    prefer: list[Formula] = field(default_factory=list)
    # The kernel's and its own.
    samplers: dict[str, records.SamplerBinding] = field(default_factory=dict)
    # For a trace's: the values and free sizes that its kernel's reads name.
    earlier: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return program_label(self.kernel, self.name)

    @property
    def loops(self) -> list[Loop]:
        return [entry for entry in self.sequence if isinstance(entry, Loop)]

    @functools.cached_property
    def scratch_types(self) -> dict[str, str]:
        return {tensor.name: tensor.type for tensor in self.scratch}

    def inside(self, loop: Loop | None) -> Program:
        """Return the program with the names and tensors that a loop's steps see."""
        if loop is None:
            return self
        tensors = [tensor for each in loop.nest for tensor in each.tensors]
        return replace(self, names=loop.names, scratch=self.scratch + tensors)

    def counted_uniforms(self) -> dict[str, Formula]:
        """Return the uniforms that rest on a count which may be on the GPU."""
        counted = (u for u in self.uniforms if self.names.counts(u.name))
        return {
            uniform.name: Formula(uniform.name, uniform.node) for uniform in counted
        }

    def record(self, inherited: Names, unbound: set[str]) -> records.ProgramRecord:
        """The view of an `unbound` input is left out, or it would pass for a shape."""
        shader, lets = self.shader, self.names.host_lets()
        steps = [entry.record() for entry in self.sequence]
        when = [condition(test) for test in self.when]
        for preference in when[len(when) - len(self.prefer) :]:
            preference["prefer"] = True
        record: records.ProgramRecord = {
            "name": self.name,
            "axes": [axis.record() for axis in self.axes],
            "exclude": [condition(test) for test in self.exclude],
            "when": when,
            "needs": self.needs,
            "let": {name: e for name, e in lets.items() if name not in inherited.lets},
            "scratch": [tensor.output_record() for tensor in self.scratch],
            "views": {
                name: {"shape": v.shape, "strides": v.strides, "rank": v.rank.expr}
                for name, v in (shader.views if shader else {}).items()
                if name not in unbound
            },
            "unit": shader.flat_unit if shader else None,
            "work": shader.work if shader else None,
            records.SIZING: shader.sizing if shader else None,
            "steps": None if shader else steps,
        }
        if shader and shader.iterations is not None:
            record["iterations"] = shader.iterations
        return record


@dataclass
class TraceDecl:
    """A kernel's Python function. Its outputs and programs come of tracing that."""

    # The file or the module that has the function, and its name there.
    home: Path | str
    function: str
    shapes: dict[str, Expr]  # Of the inputs that declare one.
    sizes: list[str]  # The names of the free sizes, each of which is a let.
    node: Node
    # In place of `function`: another front end, which is given the tracer.
    front_end: Callable[[Any], None] | None = None
    is_numpy: bool = False  # Whether it is written for NumPy, and takes no `ops`.
    masks: tuple[str, ...] = ()  # The inputs that such a function sees as bools.
    given: Callable[..., Any] | None = None  # The function, if it needs no finding.
    weights: str | None = None  # A model's option of that name.
    note: str = ""  # Advice, for the build's report.
    is_inlined: bool = False  # Whether some trace has taken a copy of its graph.


@dataclass
class FusionDecl:
    enabled: bool = True  # Whether this kernel's own trace is fused.
    formula: Node | None = None
    operands: list[str] = field(default_factory=list)
    helpers: str | None = None
    narrow: bool = False
    reduction: str | None = None
    move: str | None = None
    prologues: list[str] = field(default_factory=list)
    epilogue: str | None = None
    vectors: Formula | None = None
    faults: bool = False
    unbound: bool = False


@dataclass(eq=False)
class KernelDecl:
    name: str
    file: str
    doc: str
    private: bool
    names: Names
    structs: dict[str, records.Layout]
    struct_types: Structs
    axes: list[Axis]
    exclude: list[Formula]
    inputs: list[TensorDecl]
    outputs: list[TensorDecl]
    uniforms: list[UniformDecl]
    params: list[records.ParamRecord]
    checks: list[records.Check]
    programs: list[Program] = field(default_factory=list)
    samplers: dict[str, records.SamplerBinding] = field(default_factory=dict)
    trace: TraceDecl | None = None
    fusion: FusionDecl = field(default_factory=FusionDecl)
    # For a copy with a prologue or an epilogue: the tensors that those replace, and the
    # kernel that it is a copy of.
    hooked: list[TensorDecl] = field(default_factory=list)
    host: KernelDecl | None = None
    model: records.ModelRecord | None = None  # Once an ONNX model has been traced.
    # The kernels that run first, where sizes depend on data.
    reads: list[records.ReadRecord] = field(default_factory=list)

    @property
    def original(self) -> KernelDecl:
        """The kernel whose tuning this one takes: itself, or the first of its hosts."""
        return self.host.original if self.host else self

    @property
    def public(self) -> bool:
        """Whether a library offers it: not so a stock kernel that was copied in."""
        return not self.private and not self.name.startswith(STOCK_PREFIX)

    @property
    def counts(self) -> list[str]:
        return [uniform.name for uniform in self.uniforms if uniform.max]

    @functools.cached_property
    def axis_classes(self) -> AxisClasses:
        return self.classify(self.axes, self.names)

    def classify(self, axes: list[Axis], names: Names) -> AxisClasses:
        """Classify this kernel's own axes, or those of one of its programs."""
        return classify(axes, {tensor.type for tensor in self.inputs}, names)

    def record(self) -> records.KernelRecord:
        late = self.axis_classes.late
        axes = [a for a in self.axes if not a.source or a.name not in late]
        unbound = {tensor.name for tensor in self.inputs if tensor.is_unbound}
        record: records.KernelRecord = {
            "doc": self.doc,
            "file": self.file,
            "inputs": [tensor.input_record() for tensor in self.inputs],
            "outputs": [tensor.output_record() for tensor in self.outputs],
            "uniforms": [u.record() for u in self.uniforms if not u.derived],
            "params": self.params,
            "structs": self.structs,
            "axes": [axis.record() for axis in axes],
            "let": self.names.host_lets(),
            "checks": self.checks,
            "programs": [p.record(self.names, unbound) for p in self.programs],
        }
        if self.model:
            record["model"] = self.model
        if self.reads:
            record["reads"] = self.reads
        return record

    def refuse_as_step(self) -> str | None:
        """Say why no step can call this kernel, if none can."""
        why = f"the sizes or branches of {self.name} depend on data"
        return f"{why}, so only an application can call it" if self.reads else None
