"""The debug bake: making a finished shader check its indices and write to a log.

Each index `i` becomes `wp_check(u32(i), count, n)`, which logs message n if the index
is out of bounds, and returns the nearest one that is not. Counts of tensors come from
their exact sizes in bytes, which the runtime passes, since bindings are rounded up.
Edits stay within their lines and declarations go last, so that lines keep their
numbers. The messages, with the template's lines in them, go into the bundle.
"""

import os
from pathlib import Path

from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.records import LOG_ENTRY_WORDS, LOG_PRINTS, LOG_VALUES, Message

from .._expand.jobs import Fault, Job, Place, Rendered
from .._read.templates import STOCK, Templates
from .._wgsl.accesses import TEXEL_CALLS, Access, AccessFinder
from .._wgsl.parser import parse
from .._wgsl.syntax import Declaration
from .._wgsl.tokens import WgslError, locate, tokenize
from .._wgsl.types import ArrayType, PlainType, StructType, Type, Types
from . import faults, log, printf, text
from .jinja import Outcome, render_all
from .lines import LineTracer

_DECLARATIONS = """\
fn wp_write(wp_entry: u32, wp_message: u32, wp_given: array<u32, {values}>) {{
  var wp_values = wp_given;
  let wp_at = wp_entry * {words}u;
  atomicStore(&wp_log[wp_at], wp_facts[0].x);
  atomicStore(&wp_log[wp_at + 1u], wp_message);
  for (var wp_i = 0u; wp_i < {values}u; wp_i++) {{
    atomicStore(&wp_log[wp_at + 2u + wp_i], wp_values[wp_i]);
  }}
}}
fn wp_print(wp_message: u32, wp_values: array<u32, {values}>) {{
  let wp_line = atomicAdd(&wp_log[1], 1u);
  if wp_line < {prints}u {{ wp_write(2u + wp_line, wp_message, wp_values); }}
}}
fn wp_check(wp_index: u32, wp_count: u32, wp_message: u32) -> u32 {{
  if wp_index >= wp_count {{ wp_fault(wp_message, 0u, wp_index, wp_count); }}
  return min(wp_index, max(wp_count, 1u) - 1u);
}}
"""
_AXES = (("x", "width"), ("y", "height"), ("z", "depth"))


def render_with_checks(templates: Templates, jobs: list[Job]) -> list[Outcome]:
    """As `render_all`, and add checks for the jobs that ask for them."""
    tracer, outcomes = LineTracer(templates), []
    for job, (result, used) in zip(jobs, render_all(templates, jobs), strict=True):
        if job.get("debug") and not isinstance(result, Fault):
            result = _Instrumenter(job, result, tracer).run()
        outcomes.append((result, used))
    return outcomes


class _Instrumenter:
    def __init__(self, job: Job, shader: Rendered, tracer: LineTracer) -> None:
        self._job, self._shader, self._tracer = job, shader, tracer
        self._module = parse(shader["source"])
        self._types = Types(self._module)
        self._messages: list[Message] = [*shader.get("log", ())]
        self._edits: list[text.Edit] = []
        self._helpers: dict[str, None] = {}
        # To save a branch, a stock product reads the zero that an absent bias binds.
        is_stock = job["template"].startswith(STOCK)
        optional = (view["wgsl_name"] for view in job["views"] if view["optional"])
        self._may_stand_in = set(optional if is_stock else ())
        # The generated functions that take an index, and the tensor of each.
        self._accessors = {
            f"wp_{view['wgsl_name']}_{verb}": view
            for view in job["views"]
            for verb in ("read", "load", "store")
        }

    def run(self) -> Rendered:
        source = self._shader["source"]
        names = {name: view["wgsl_name"] for name, view in self._accessors.items()}
        finder = AccessFinder(self._module, names)
        for function in self._module.declarations:
            is_own = function.name == faults.BODY or not function.name.startswith("wp_")
            if function.body is not None and is_own:
                for access in finder.find(function):
                    self._check(access)
        for token in tokenize(source) if printf.PREFIX in source else ():
            if token.text.startswith(printf.PREFIX):
                spelled = token.text.removeprefix(printf.PREFIX)
                place = self._places(token.start)[0]
                message = printf.message_of(spelled, f"{place}: ")
                call = f"wp_print({self._number(message)}, "
                self._edits.append((token.start, token.end + 1, call))
        if not self._edits:
            return self._shader
        declarations = log.declarations(self._shader) + _DECLARATIONS.format(
            words=LOG_ENTRY_WORDS, values=LOG_VALUES, prints=LOG_PRINTS
        )
        edited = text.edit(source, sorted(self._edits, key=lambda edit: edit[:2]))
        return {
            **self._shader,
            "source": "".join([edited, "\n", declarations, *self._helpers]),
            "log": self._messages,
            "without_checks": source,
        }

    def _check(self, access: Access) -> None:
        if access.call in TEXEL_CALLS:
            self._check_texel(access)
            return
        try:
            bound = self._bound(access)
        except WgslError:
            return  # A compiler will explain it.
        if bound:
            count, items = bound
            label = access.memory.label.removeprefix("wp_uniforms.")
            problem = f"is out of bounds for {label}, which has "
            number = self._fault(access, "index ", f" {problem}", f" {items}")
            self._wrap(access, "wp_check(u32(", f"), {count}, {number})")

    def _bound(self, access: Access) -> tuple[str, str] | None:
        """Return WGSL for the count that an index must be under, and what it counts."""
        type, variable = access.memory.type, access.memory.variable
        if access.call and not access.call.endswith("_read"):
            assert variable is not None
            name = self._accessors[access.call]["type"]
            return f"{self._bytes(variable)} / {ITEMSIZE[name]}u", f"of {name}"
        if isinstance(type, ArrayType) and type.length is None:
            if variable is None:
                return None
            count = self._count(variable, type)
            if variable.name in self._may_stand_in:
                count = f"max({count}, 1u)"
            return count, f"of {_spell(type.element)}"
        if access.index.form == "literal":
            return None  # The compiler checks it.
        if isinstance(type, ArrayType) and type.length:
            return self._length(type), f"of {_spell(type.element)}"
        if isinstance(type, PlainType) and type.columns > 1:
            return f"{type.columns}u", "columns"
        if isinstance(type, PlainType) and type.rows > 1:
            return f"{type.rows}u", "components"
        return None

    def _length(self, array: ArrayType) -> str:
        assert array.length is not None
        if array.length.form == "literal":
            return f"u32({array.length.text})"
        # At module scope, no local name can hide one that the length uses.
        name = f"wp_length_{array.length.start}"
        length = self._module.text(array.length)
        self._helpers[f"fn {name}() -> u32 {{ return u32({length}); }}\n"] = None
        return f"{name}()"

    def _count(self, variable: Declaration, array: ArrayType) -> str:
        """Return WGSL for the length of the array that ends a binding."""
        stride = self._types.measure(array.element).stride
        start = sum(self._types.measure(self._types.of(variable)).offsets[-1:])
        size = self._bytes(variable)
        if start:
            return f"u32({size} > {start}u) * ({size} - {start}u) / {stride}u"
        # A word that holds a few narrow elements counts, though it is not full.
        return f"{size} / {stride}u + u32({size} % {stride}u != 0u)"

    def _bytes(self, variable: Declaration) -> str:
        if not variable.attributes.get("binding"):
            raise WgslError("only a binding has a size", variable.start)
        place = 1 + self._types.constants.integer(variable.attributes["binding"][0])
        return f"wp_facts[{place // 4}][{place % 4}]"

    def _check_texel(self, access: Access) -> None:
        texture = access.memory.label
        rank = {"2d": 2, "3d": 3}.get(access.memory.kind.rpartition("_")[2])
        if rank is None:
            return
        # The messages of the axes have consecutive numbers.
        problem = f" is out of bounds for {texture}, whose"
        first, *_ = [
            self._fault(access, f"{axis} = ", f"{problem} {extent} is ", "")
            for axis, extent in _AXES[:rank]
        ]
        type, name = f"vec{rank}<u32>", f"wp_check_{rank}d"
        checks = (
            f"wp_check(wp_at[{i}], wp_size[{i}], wp_first + {i}u)" for i in range(rank)
        )
        head = f"fn {name}(wp_at: {type}, wp_size: {type}, wp_first: u32) -> {type}"
        self._helpers[f"{head} {{ return {type}({', '.join(checks)}); }}\n"] = None
        size = f"textureDimensions({texture})"
        self._wrap(access, f"{name}({type}(", f"), {size}, {first})")

    def _wrap(self, access: Access, before: str, after: str) -> None:
        start, end = access.index.start, access.index.end
        self._edits += [(start, start, before), (end, end, after)]

    def _fault(self, access: Access, first: str, middle: str, last: str) -> str:
        """Add a message about an index and a count, and return WGSL for its number."""
        # The bracket, since the index itself may come from another line's macro.
        place, *callers = self._places(access.index.start - 1)
        last += "".join(f"\n  from {caller}" for caller in callers)
        # Signed, since 0u - 1u is easier to recognize as -1.
        parts = [f"{place}: {first}", middle, last]
        return self._number({"parts": parts, "types": "du"})

    def _number(self, message: Message) -> str:
        self._messages.append(message)
        return f"{len(self._messages) - 1}u"

    def _places(self, position: int) -> list[str]:
        source = self._shader["source"]
        line, column = locate(source, position)
        spot = Fault("", line=line, column=column, source=source)
        return list(map(self._spell_place, self._tracer.locate(self._job, spot)))

    def _spell_place(self, place: Place) -> str:
        """Spell a place from the project's root, as a bundle holds no other paths."""
        file, line = Path(place[0]), place[1]
        templates = self._tracer.templates
        if file.is_relative_to(templates.own):
            name = f"templates/{file.relative_to(templates.own).as_posix()}"
        else:
            name = STOCK + file.relative_to(templates.stock).as_posix()
        name = os.fsencode(name).decode(errors="replace")
        return f"{name}:{line}" if line else name


def _spell(type: Type) -> str:
    if isinstance(type, StructType):
        return type.name
    return (
        f"array<{_spell(type.element)}>" if isinstance(type, ArrayType) else str(type)
    )
