"""The prelude: what every template is given, in jinja and in WGSL.

In jinja, a tensor or a uniform is a helper object that prints as WGSL. A helper that
needs a WGSL function, as `x.index()` does, adds it to `Prelude.functions`, and
`assemble` puts those that the text calls into the shader.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from wgpack._spec.fold import ceil_div, round_up
from wgpack._spec.layout import field_size
from wgpack._spec.records import SWAP_OVERRIDE, Binding

from .._expand.jobs import Job, UniformSpec, ViewSpec, vec
from .._support.errors import plural
from . import elements, hooks
from .faults import fault
from .grid import WorkgroupSize, place
from .printf import printf
from .textures import TextureHelper

# main() has this name and head until the template's own text has been checked.
MAIN = "wp_main"
MAIN_HEAD = f"fn {MAIN}() {{"
# (a + b - 1) / b would overflow near 2**32.
CEIL_DIV = """\
fn ceil_div(a: u32, b: u32) -> u32 {
  return a / b + u32(a % b != 0u);
}"""
_FLAT_INDEX = [
    "  let workgroup_idx = (wp_id.z * wp_grid.y + wp_id.y) * wp_grid.x + wp_id.x;"
]
# On D3D12 an indirect dispatch can see num_workgroups as zeros, and its grid is then
# the grid block's. A direct one sees its own grid, which may be any larger one.
_FLAT_INDEX_WITH_GRID_BLOCK = [
    "  let wp_block = vec2(wp_plan.wp_x, wp_plan.wp_y);",
    "  let wp_xy = select(wp_grid.xy, wp_block, wp_grid.x == 0u);",
    "  let workgroup_idx = (wp_id.z * wp_xy.y + wp_id.y) * wp_xy.x + wp_id.x;",
]
_SPACES = {
    "read": "<storage, read>",
    "read_write": "<storage, read_write>",
    "uniform": "<uniform>",
    "texture": "",
    "sampler": "",
}


def struct(name: str, members: Iterable[str]) -> list[str]:
    return [f"struct {name} {{", *(f"  {member}," for member in members), "}"]


def variables(bindings: list[Binding], declarations: list[str]) -> list[str]:
    return [
        f"@group(0) @binding({i}) var{_SPACES[binding['kind']]} {declaration};"
        for i, (binding, declaration) in enumerate(
            zip(bindings, declarations, strict=True)
        )
    ]


def block_binding(needs_storage: bool) -> Binding:
    return Binding(
        name="uniforms", kind="read" if needs_storage else "uniform", stride=0
    )


def uniform_member(name: str, uniform: UniformSpec) -> str:
    """Declare a member of the uniform block, to lie where `uniform_layout` puts it."""
    if composite := uniform.get("composite"):
        size = round_up(field_size(composite["field"]), 16)
        alignment = composite["alignment"]
        return f"@align({alignment}) @size({size}) {name}: {composite['wgsl']}"
    return f"{name}: {_uniform_type(uniform['type'], uniform['length'])}"


def _uniform_type(type: str, length: int) -> str:
    if length <= 4:
        return vec(type, length)
    if type == "f16":
        return f"array<vec4<u32>, {ceil_div(length, 8)}>"
    return f"array<vec4<{type}>, {ceil_div(length, 4)}>"


def entry_point(
    job: Job, words: set[str], first: str | None, overrides: list[str]
) -> list[str]:
    """Return the head of main(), up to where the template's body starts.

    `first` is a statement for all the threads of each workgroup that has work.
    `overrides` are those of the inputs that may be overwritten.
    """
    grid = "uniforms" if job["grid_values"] is None else "wp_plan"
    size = job["workgroup_size"]
    inputs = [
        "@builtin(workgroup_id) wp_id: vec3<u32>",
        "@builtin(num_workgroups) wp_grid: vec3<u32>",
        "@builtin(local_invocation_index) local_idx: u32",
    ]
    if "subgroup_size" in words:
        inputs.append("@builtin(subgroup_size) subgroup_size: u32")
    if "subgroup_lane" in words:
        inputs.append("@builtin(subgroup_invocation_id) subgroup_lane: u32")
    index = _FLAT_INDEX if job["grid_values"] is None else _FLAT_INDEX_WITH_GRID_BLOCK
    if overrides:
        paired = f"(wp_own | 1u) < {grid}.wp_workgroups"
        index = [
            *(line.replace("workgroup_idx", "wp_own") for line in index),
            f"  let workgroup_idx = wp_own ^ u32({SWAP_OVERRIDE} && {paired});",
            # A pipeline may set only the overrides that its entry point uses.
            *(f"  _ = {name};" for name in overrides),
        ]
    lines = [
        f"@compute @workgroup_size({size})",
        "fn main(",
        *(f"  {parameter}," for parameter in inputs),
        ") {",
        *index,
        f"  if workgroup_idx >= {grid}.wp_workgroups {{ return; }}",
        f"  let global_idx = workgroup_idx * {size}u + local_idx;",
    ]
    if first:
        lines.append(f"  {first}")
    if job["workgroup_sides"]:
        lines += place(job)
    elif job["unit"] == "threads":
        # Not by global_idx, which can wrap in the last workgroup.
        left = f"{grid}.wp_threads - workgroup_idx * {size}u"
        lines.append(f"  if local_idx >= {left} {{ return; }}")
    return lines


class Prelude:
    """The names that a template sees, and the WGSL functions that they call for."""

    def __init__(self, job: Job) -> None:
        self.functions: dict[str, str] = {"ceil_div": CEIL_DIV}
        self.context: dict[str, Any] = {
            # First, so that a project's own use of a name comes before it.
            "fault": fault,
            "printf": lambda *arguments: printf(job.get("debug", False), *arguments),
            # Copied, or a template could change a list for the variants after it.
            **copy.deepcopy(job["values"]),
            "workgroup_size": job["workgroup_size"],
            "vec": vec,
            "main": _main,
        }
        if job["workgroup_sides"]:
            self.context["workgroup_size"] = WorkgroupSize(job["workgroup_sides"])
        for name in job["grid_values"] or ():
            self.context[name] = UniformHelper(name, "u32", 1, self.functions)
        for u in job["uniforms"]:
            uniform = UniformHelper(u["name"], u["type"], u["length"], self.functions)
            whole = _Text(
                uniform
            )  # WGSL itself indexes a matrix, an array or a struct.
            self.context[u["name"]] = whole if "composite" in u else uniform
        self.context |= {name: name for name in job["samplers"]}
        for t in job["textures"]:
            self.context[t["name"]] = self.context[t["wgsl_name"]] = TextureHelper(t)
        for spec in job["views"]:
            view = ViewHelper(spec, self.functions)
            self.context[spec["name"]] = self.context[spec["wgsl_name"]] = view


def _main(caller: Callable[[], str] | None = None) -> str:
    if caller is None:
        raise ValueError("write {% call main() %} ... {% endcall %}")
    return f"\n{MAIN_HEAD}\n{caller()}\n}}\n"


def view_fields(spec: ViewSpec) -> dict[str, UniformSpec]:
    """Return the uniforms that a view can ask for, by their names in WGSL."""
    lengths = {"shape": spec["rank"], "strides": spec["rank"], "size": 1}
    return {
        f"wp_{spec['wgsl_name']}_{part}": {
            "name": f"{spec['name']}.{part}",
            "type": "u32",
            "length": length,
            "derived": True,
        }
        for part, length in lengths.items()
    }


class _Late:
    """A value that is known only when the kernel runs, and prints as WGSL for it.

    jinja would test or compare that text without complaint, so both are refused.
    """

    _subject = "this number"

    def _refuse(self, *_: object) -> NoReturn:
        raise ValueError(
            f"{self._subject} has no value until the kernel runs, so jinja can only "
            "print it; compute with it in WGSL, or use an axis"
        )

    def __eq__(self, other: object) -> bool:
        same = str(self) == str(other)
        if not same and isinstance(other, int | float | _Late):
            self._refuse()
        return same

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    __bool__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __mul__ = __rmul__ = __sub__ = __rsub__ = __floordiv__ = __mod__ = _refuse


class _Text(_Late, str):
    """A size or an item of a uniform."""


class UniformHelper(_Late):
    """What a template sees of a uniform."""

    def __init__(
        self, name: str, type: str, length: int, functions: dict[str, str]
    ) -> None:
        self.length = length
        self._name = name
        self._type = type
        self._functions = functions
        self._subject = str(self)

    def __str__(self) -> str:
        return f"uniforms.{self._name}"

    def at(self, i: int | str) -> str:
        item = _Text(self._item(i))
        # Errors do not show generated names, which the author never wrote.
        if "wp_" not in item:
            item._subject = str(item)
        return item

    def _item(self, i: int | str) -> str:
        if isinstance(i, int):
            if not -self.length <= i < self.length:
                items = plural(self.length, "item")
                raise ValueError(f"index {i} is out of range for {items}")
            i %= self.length
        if self.length <= 4:
            return f"{self}[{i}]" if self.length > 1 else str(self)
        if isinstance(i, int) and self._type != "f16":
            return f"{self}[{i // 4}][{i % 4}]"
        item = f"{self}[wp_i / 4u][wp_i % 4u]"
        if self._type == "f16":
            pair = f"unpack2x16float({self}[wp_i / 8u][wp_i / 2u % 4u])"
            item = f"f16({pair}[wp_i % 2u])"
        name = f"wp_{self._name}_at"
        self._functions[name] = (
            f"fn {name}(wp_i: u32) -> {self._type} {{\n  return {item};\n}}"
        )
        return f"{name}(u32({i}))"


class ViewHelper:
    """What a template sees of a tensor, or of a view that is only a shape."""

    def __init__(self, spec: ViewSpec, functions: dict[str, str]) -> None:
        self._spec = spec
        self._name = spec["wgsl_name"]
        self._strided = spec["strided"]
        self._optional = spec["optional"]
        self._functions = functions
        self.rank = spec["rank"]
        self.size = _Text(f"uniforms.wp_{self._name}_size")
        if spec["element"]:
            self.element = spec["element"]
            self.scalar = spec["scalar"]
            self.vector = spec["vector"]
            self.fetched = hooks.fetched_type(spec)

    def __str__(self) -> str:
        return self._name

    def __bool__(self) -> bool:
        if self._optional:
            raise ValueError(
                f"jinja cannot tell whether the optional {self} was given; test an "
                f'axis or a derived uniform of "{self} is not None"'
            )
        return True

    def load(self, index: int | str) -> str:
        return elements.load(self._spec, index)

    def store(self, index: int | str, value: object) -> str:
        return elements.store(self._spec, index, value)

    def read(self, index: int | str, scalar: str | None = None) -> str:
        return hooks.read(self._spec, index, scalar, self._functions)

    def write(self, index: int | str, value: object, fetched: str = "") -> str:
        return hooks.write(self._spec, index, value, fetched, self._functions)

    def fetch(self, index: int | str) -> str:
        return hooks.fetch(self._spec, index, self._functions)

    def dim(self, i: int | str) -> str:
        return self._field("shape").at(i)

    def stride(self, i: int | str) -> str:
        if not self._strided and isinstance(i, int) and i in (-1, self.rank - 1):
            return "1u"
        return self._field("strides").at(i)

    def index(self, flat: int | str) -> str:
        lines = ["var wp_rest = wp_flat;", f"var wp_index: {self._indices};"]
        for i in range(self.rank - 1, 0, -1):
            lines.append(f"wp_index[{i}] = wp_rest % {self.dim(i)};")
            lines.append(f"wp_rest /= {self.dim(i)};")
        lines += ["wp_index[0] = wp_rest;", "return wp_index;"]
        signature = f"(wp_flat: u32) -> {self._indices}"
        return f"{self._define('index', signature, lines)}({flat})"

    def offset(self, index: str) -> str:
        terms = (f"wp_index[{i}] * {self.stride(i)}" for i in range(self.rank))
        signature = f"(wp_index: {self._indices}) -> u32"
        body = [f"return {' + '.join(terms)};"]
        return f"{self._define('offset', signature, body)}({index})"

    @property
    def _indices(self) -> str:
        return f"array<u32, {self.rank}>"

    def _field(self, part: str) -> UniformHelper:
        name = f"wp_{self._name}_{part}"
        return UniformHelper(name, "u32", self.rank, self._functions)

    def _define(self, part: str, signature: str, body: list[str]) -> str:
        name = f"wp_{self._name}_{part}"
        lines = "".join(f"  {line}\n" for line in body)
        self._functions[name] = f"fn {name}{signature} {{\n{lines}}}"
        return name
