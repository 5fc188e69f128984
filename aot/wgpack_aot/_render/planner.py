"""Planners: one-thread shaders that turn counts on the GPU into a dispatch.

A planner clamps each count, works out the program's sizing (see `_read/sizing.py`) with
one `let` for each distinct form, folds the grid as `wgpack._spec.fold` does, and writes
the grid block. A plain shader's work has three sides, and its grid is not folded.
"""

from wgpack._spec.forms import unpack
from wgpack._spec.records import GRID_BLOCK, Binding, Expr, Sizing

from .._expand.jobs import Rendered, vec
from . import prelude
from .uniforms import uniform_layout

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# Every value is a u32, and a boolean is 0 or 1.
_WGSL = {
    **{op: f"{{0}} {op} {{1}}" for op in "+-*%"},
    **{op: f"u32(({{0}}) {op} ({{1}}))" for op in _COMPARISONS},
    "//": "{0} / {1}",
    "and": "select({0}, {1}, {0} != 0u)",
    "or": "select({1}, {0}, {0} != 0u)",
    "not": "u32({0} == 0u)",
    "if": "select({2}, {1}, {0} != 0u)",
    "ceil_div": "ceil_div({0}, {1})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
}
_FOLD = """\
let workgroups = ceil_div(work, uniforms.unit);
let z = max(ceil_div(ceil_div(workgroups, uniforms.limit), uniforms.limit), 1u);
let layer = ceil_div(workgroups, z);
let y = max(ceil_div(layer, uniforms.limit), 1u);
let x = ceil_div(layer, y);"""


def render_planner(counts: list[str], work: Expr, sizing: Sizing) -> Rendered:
    members = {"limit": "limit", "unit": "unit"}
    leaves: dict[str, str] = {}
    body = []
    for i, name in enumerate(counts):
        members |= {f"{name}.low": f"low{i}", f"{name}.high": f"high{i}"}
        leaves |= {name: f"value{i}", f"{name}.clamped": f"clamped{i}"}
        body += [
            f"let value{i} = clamp(count{i}[0], uniforms.low{i}, uniforms.high{i});",
            f"let clamped{i} = u32(count{i}[0] > uniforms.high{i});",
        ]
    for i in range(len(sizing["given"])):
        members[f"given.{i}"] = f"given{i}"
        leaves[f"given.{i}"] = f"uniforms.given{i}"
    temporaries: dict[str, str] = {}

    def bind(text: str) -> str:
        if text not in temporaries:
            temporaries[text] = f"t{len(temporaries)}"
            body.append(f"let {temporaries[text]} = {text};")
        return temporaries[text]

    def emit(expr: Expr) -> str:
        op, operands = unpack(expr)
        if op is None:
            return leaves[expr] if isinstance(expr, str) else f"{int(expr)}u"
        args = [emit(operand) for operand in operands]
        while op in ("min", "max") and len(args) > 2:
            args[:2] = [bind(_WGSL[op].format(*args))]
        return bind(_WGSL[op].format(*args))

    form, sides = unpack(work)
    if unfolded := form == "tuple":
        results = [
            f"ceil_div({emit(side)}, uniforms.unit.{axis})"
            for side, axis in zip(sides, "xyz", strict=True)
        ]
    else:
        body += [f"let work = {emit(work)};", *_FOLD.splitlines()]
        results = ["x", "y", "z", "workgroups", "work"]
    results += map(emit, sizing["values"].values())
    body += [f"{GRID_BLOCK}[{i}] = {result};" for i, result in enumerate(results)]

    lengths = {name: 3 if unfolded and name == "unit" else 1 for name in members}
    fields = [f"{members[name]}: {vec('u32', n)}" for name, n in lengths.items()]
    layout = uniform_layout((name, "u32", n) for name, n in lengths.items())
    bindings = [Binding(name=name, kind="read", stride=4) for name in counts]
    bindings.append(Binding(name=GRID_BLOCK, kind="read_write", stride=4))
    bindings.append(Binding(name="uniforms", kind="uniform", stride=0))
    variables = [f"count{i}: array<u32>" for i in range(len(counts))]
    variables += [f"{GRID_BLOCK}: array<u32>", "uniforms: wp_Uniforms"]
    lines = [
        *prelude.struct("wp_Uniforms", fields),
        *prelude.variables(bindings, variables),
        *prelude.CEIL_DIV.splitlines(),
        "@compute @workgroup_size(1)",
        "fn main() {",
        *(f"  {line}" for line in body),
        "}",
    ]
    return {
        "source": "\n".join(lines) + "\n",
        "subgroups": False,
        "features": [],
        "workgroup_size": 1,
        "workgroup_memory": 0,
        "poison": False,
        "bindings": bindings,
        "uniforms": layout,
        "grid_block": None,
        "in_place": {},
    }
