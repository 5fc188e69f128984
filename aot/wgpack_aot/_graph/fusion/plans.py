"""A fused kernel's programs as plain data, and the declaration that is made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wgpack._spec.records import Expr

from ..._read.model import KernelDecl, Program, ShaderDecl, ViewDecl
from ..._read.names import Formula, Names
from ..._read.sequence import Step
from ..._read.structs import Structs
from ..._read.toml import Node
from ..._support.cache import fingerprint
from ..._support.keys import FUSED
from .code import Code
from .signature import Signature, enter, tensor_decl, uniform_decl
from .vectors import Tests

THREADS = 256
# Sizes up to this are written into a shader. Larger ones would keep layers apart.
LITERAL = 16
_NAMED_CALLS = 6


@dataclass
class Plan:
    """One program: a shader, or else steps that share some scratch."""

    name: str
    when: list[Expr]
    constants: dict[str, Any] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)
    uniforms: dict[str, Expr] = field(default_factory=dict)
    workgroups: Expr = None
    iterations: Expr = None
    in_place: dict[str, str] = field(default_factory=dict)
    scratch: dict[str, Expr] = field(default_factory=dict)  # The words of each.
    steps: list[tuple[str, dict[str, Expr]]] = field(default_factory=list)


def shader_plan(name: str, tests: Tests, code: Code, signature: Signature) -> Plan:
    constants = {
        "DECLARATIONS": "\n".join(code.declarations),
        "TEAMS": [*map(list, code.teams)],
        "STATEMENTS": code.statements,
    }
    return Plan(name, open_tests(tests, signature), constants, code.widths)


def open_tests(tests: Tests, signature: Signature) -> list[Expr]:
    return [signature.expr(test) for test in tests if test is not True]


def kernel_name(words: Sequence[str], identity: Any) -> str:
    """Say what was fused, as far as there is room, since `explain` shows it."""
    words = list(words)
    if len(words) > _NAMED_CALLS:
        words[_NAMED_CALLS - 1 :] = [f"and_{len(words) - _NAMED_CALLS + 1}_more"]
    return f"{FUSED}{'_'.join(words)}_{fingerprint(repr(identity))[:10]}"


def declared(
    name: str, plans: list[Plan], signature: Signature, file: str, node: Node
) -> KernelDecl:
    """`node` is the place that errors point at, in the manifest `file`."""
    kernel = KernelDecl(
        name,
        file,
        "",
        True,
        Names(),
        {},
        Structs(node.like({})),
        [],
        [],
        [],
        [],
        [],
        [],
        [],
    )
    signature.declare(kernel, node)
    kernel.programs = [_program(kernel, plan, node) for plan in plans]
    return kernel


def _program(kernel: KernelDecl, plan: Plan, node: Node) -> Program:
    names = kernel.names.child()
    names.constants |= plan.constants
    names.lets |= plan.uniforms
    enter(names, dict.fromkeys(plan.uniforms, "let"), node)
    enter(names, dict.fromkeys(plan.scratch, "scratch"), node)
    uniforms = [uniform_decl(name, "u32", True, node) for name in plan.uniforms]
    scratch = [
        tensor_decl(name, "u32", "read_write", ["tuple", words], node)
        for name, words in plan.scratch.items()
    ]
    steps = [
        Step(call, {name: Formula(arg, node) for name, arg in args.items()}, True, node)
        for call, args in plan.steps
    ]
    return Program(
        kernel.name,
        plan.name,
        names,
        axes=[],
        axis_classes=kernel.axis_classes,
        exclude=[],
        when=conditions(plan.when, f"the sizes suit {plan.name}", node),
        needs=[],
        uniforms=kernel.uniforms + uniforms,
        scratch=scratch,
        node=node,
        shader=None if steps else _shader(plan, node),
        steps=steps,
        sequence=[*steps],
    )


def conditions(tests: list[Expr], text: str, node: Node) -> list[Formula]:
    return [Formula(test, node.like(text)) for test in tests]


def _shader(plan: Plan, node: Node) -> ShaderDecl:
    return ShaderDecl(
        "stock/fused/shader.wgsl.j2",
        unit="workgroups",
        work=plan.workgroups,
        workgroup_size=Formula(THREADS, node),
        workgroup_memory=Formula(None, node),
        workgroup_start="overwritten",
        views=flat_views(plan.widths, node),
        sizing=None,
        in_place=plan.in_place,
        iterations=plan.iterations,
    )


def flat_views(widths: Mapping[str, Expr], node: Node) -> dict[str, ViewDecl]:
    rank, as_it_is = Formula(1, node), Formula(None, node)
    return {
        name: ViewDecl(None, None, rank, Formula(width, node), as_it_is)
        for name, width in widths.items()
        if width != 1
    }
