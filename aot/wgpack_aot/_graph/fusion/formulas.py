"""From a kernel's `formula` to a WGSL function of single numbers.

Several kernels' helpers meet in one shader, so each helper's names get a prefix that is
a digest of its text: equal helpers are then declared once, and others cannot collide.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from wgpack import Error
from wgpack._spec.expressions import Scope
from wgpack._spec.keys import STOCK_PREFIX

from ..._expand.jobs import vec
from ..._read.arguments import SCALARS
from ..._read.model import KernelDecl
from ..._read.templates import Templates
from ..._render import faults
from ..._support.cache import fingerprint
from ..._support.errors import BuildError
from ..._wgsl import tokens
from ..._wgsl.parser import parse
from .terms import Function, wide

ROUND = "wp_round"  # The function that rounds an f32 as storing it in f16 would.
_UNIFORM = re.compile(r"\buniforms\s*\.\s*(\w+)")


def short_name(kernel: KernelDecl) -> str:
    return kernel.name.removeprefix(STOCK_PREFIX)


def function_of(
    kernel: KernelDecl,
    known: dict[str, Any],
    absent: Collection[str],
    numbers: Mapping[str, float],
    templates: Templates,
    stored: bool,
) -> Function | None:
    """Return the function for the axes in `known`; None if a uniform is no number.

    `numbers` are the inputs that are given as fixed numbers. `stored` says whether its
    result goes to memory, or only to the shader's next call.
    """
    names, scope = kernel.names, Scope(dict(known), kernel.names.lets)
    inputs = dict(zip(kernel.fusion.operands, kernel.inputs, strict=True))
    given = {name: "" if t.name in absent else name for name, t in inputs.items()}
    context: dict[str, Any] = {"vec": vec, "fault": faults.fault, "round_f16": _rounded}
    fixed = {name: numbers[t.name] for name, t in inputs.items() if t.name in numbers}
    context |= {"stored": stored, "numbers": fixed, **given, **names.constants, **known}
    for name in filter(names.is_static, names.lets):
        try:
            context[name] = scope.evaluate(name, name)
        except Error:
            continue  # It rests on a free axis, which a formula has no use for.
    formula, helpers = _render(kernel, context, templates)

    declared = {uniform.name: uniform for uniform in kernel.uniforms}
    uniforms = {}
    for name in _UNIFORM.findall(formula):
        if name not in declared:
            raise _fault(kernel, f"the manifest declares no uniform {name!r}")
        uniform = declared[name]
        uniforms[name] = known.get(uniform.type, uniform.type)
        is_number = uniform.length.expr == 1 and uniforms[name] in SCALARS
        if uniform.derived or uniform.max or uniform.composite or not is_number:
            return None
    formula = _UNIFORM.sub(r"wp_\1", formula)

    own = set(parse(helpers).names)
    prefix = f"wp_{fingerprint(helpers)[:8]}_"
    taken = {n: known.get(t.type, t.type) for n, t in inputs.items() if given[n]}
    taken |= {f"wp_{name}": type for name, type in uniforms.items()}
    parameters = ", ".join(f"{name}: {wide(type)}" for name, type in taken.items())
    result = wide(known.get(kernel.outputs[0].type, kernel.outputs[0].type))
    body = _prefixed(formula, own - taken.keys(), prefix)
    rest = f"({parameters}) -> {result} {{\n  return {result}({body});\n}}"
    name = f"wp_{short_name(kernel)}_{fingerprint(rest)[:8]}"
    texts = _prefixed(helpers, own, prefix), f"fn {name}{rest}"
    return Function(
        name,
        tuple(filter(None, texts)),
        tuple(uniforms.items()),
        passes_on=formula in taken,
        may_fault=faults.PREFIX in helpers,
    )


def _rounded(value: str) -> str:
    return f"{ROUND}(f32({value}))"


def _fault(kernel: KernelDecl, message: str) -> BuildError:
    assert kernel.fusion.formula is not None
    return kernel.fusion.formula.error(message)


def _render(
    kernel: KernelDecl, context: dict[str, Any], templates: Templates
) -> tuple[str, str]:
    # A build with nothing to do never loads jinja2.
    from ..._render.jinja import Renderer

    fusion, renderer = kernel.fusion, Renderer(templates)
    assert fusion.formula is not None
    try:
        formula = renderer.from_string(fusion.formula.text()).render(context)
        helpers = ""
        if fusion.helpers:
            helpers = renderer.get_template(fusion.helpers).render(context)
    except Exception as error:  # A template can raise anything.
        fault = renderer.explain(error, context)
        places = "".join(f"{file}:{line}: " for file, line in fault.places[:1])
        raise _fault(kernel, places.removeprefix("None:1: ") + fault.message) from None
    lines = map(str.rstrip, tokens.blank_comments(helpers).splitlines())
    return tokens.blank_comments(formula).strip(), "\n".join(filter(None, lines))


def _prefixed(code: str, names: set[str], prefix: str) -> str:
    """Put `prefix` before each use of these names, but not before a member's."""

    def rename(found: re.Match[str]) -> str:
        return prefix + found[0] if found[0] in names else found[0]

    return re.sub(r"(?<![\w.@])\w+", rename, code)
