"""Baking a plain shader: rewriting its text into the form that every variant has.

A variant has one entry point called main, its bindings in group 0, and one uniform
block. So what the entry point does not use is dropped, bindings are renumbered, the
uniforms become members of one struct, and overrides become constants. The author's
entry point becomes a function, which a new main calls after zeroing workgroup memory.

No edit adds or removes a line, and new code comes last, so a compiler's line numbers
are the author's.
"""

import math
import re
from collections.abc import Iterator

from wgpack._bundle.verify import MAX_UNIFORM_BYTES
from wgpack._spec.fold import round_up
from wgpack._spec.records import GRID_BLOCK, Binding, Field, Layout

from .._expand.expand import MAX_WORKGROUP_SIZE
from .._expand.jobs import SUBGROUPS_DIRECTIVE, Fault, Job, Place, Rendered, TextureSpec
from .._read.reserved import SUBGROUP_CALLS
from .._wgsl.fields import implied_alignment
from .._wgsl.parser import parse
from .._wgsl.reflect import Shader, line_of, reflect
from .._wgsl.syntax import Declaration, Module
from .._wgsl.tokens import Token, WgslError, spellings
from . import prelude, text, textures
from .bools import with_words_for_bools
from .lengths import ARRAY_LENGTH, with_own_lengths
from .overrides import constant_for, override_value
from .plain_main import ENTRY, GROUP, LANE, OWN_MAIN, builtins_of, entry_point
from .uniforms import uniform_layout
from .workgroup import Filling, WorkgroupMemory

_GENERATED = (ENTRY, OWN_MAIN, "wp_uniforms", "wp_Uniforms", "wp_plan", "wp_Plan")
_STAGE_ATTRIBUTES = ("compute", "workgroup_size", "builtin")


def render_plain(job: Job, file: str, source: str) -> Rendered | Fault:
    try:
        shader = reflect(source)
        sides = _workgroup_size(shader, job)
        builtins_of(shader, job["plain"]["entry"])  # Its errors are in this text too.
        source = _Rewriter(job, shader).rewritten()
        uniforms = _UniformBlock(job)
        if ARRAY_LENGTH in source:
            source = with_own_lengths(parse(source), uniforms.length_of)
        source = with_words_for_bools(parse(source))
        return _complete(job, shader, parse(source), sides, uniforms)
    except WgslError as error:
        return Fault(str(error), ((file, line_of(source, error.position)),))


def locate_plain(file: str, fault: Fault) -> tuple[Place, ...]:
    """Return the author's line for a compiler's, or for what a generated one serves."""
    source = fault.source.removeprefix(SUBGROUPS_DIRECTIVE)
    line = max(fault.line - (source != fault.source), 0)
    if source and line >= line_of(source, source.rfind("struct wp_Uniforms")):
        generated = "".join(source.split("\n")[line - 1 : line])
        block = re.search(r"wp_Block\d+", generated)
        origin = (
            block[0] if block else "wp_Block0" if "wp_Uniforms" in generated else ""
        )
        at = source.find(f"alias {origin} ") if origin else -1
        line = line_of(source, source.find(ENTRY) if at < 0 else at)
    return ((file, line),)


class _Rewriter:
    def __init__(self, job: Job, shader: Shader) -> None:
        self._job, self._spec, self._shader = job, job["plain"], shader
        self._used = shader.used_by(self._spec["entry"])
        paths = self._spec["paths"]
        # The uniforms that a planner may work out, and their members in the grid block.
        self._counted = {
            paths[name]: f"wp_plan.wp_{i}"
            for i, name in enumerate(job["grid_values"] or ())
            if name in paths
        }

    def rewritten(self) -> str:
        module = self._shader.module
        edits = [*self._directives(), *self._uses()]
        for found in module.declarations:
            if found.name in _GENERATED:
                message = f"the name {found.name} is kept for generated code"
                raise WgslError(message, found.start)
            if found.name in self._used:
                edits += self._declaration(found)
            elif self._needs_pipeline(found):
                edits.append((found.start, found.end, ""))
            elif found.name == "main":
                edits.append(self._rename(found, OWN_MAIN))
        lines = text.edit_within_lines(module.code, edits).rstrip().split("\n")
        return "\n".join(line.rstrip() for line in lines)

    def _needs_pipeline(self, found: Declaration) -> bool:
        """Say whether it is more than what a const_assert could use."""
        if found.keyword in ("fn", "var"):
            return True
        used = self._shader.used_by(found.name).values()
        return any(other.keyword == "override" for other in used)

    def _directives(self) -> Iterator[text.Edit]:
        for found in self._shader.module.directives:
            if found.keyword == "enable" and "subgroups" in found.arguments:
                others = [name for name in found.arguments if name != "subgroups"]
                yield found.start, found.end, " ".join(f"enable {n};" for n in others)

    def _declaration(self, found: Declaration) -> Iterator[text.Edit]:
        spec, tokens = self._spec, self._shader.tokens(found.name)
        bindings = [*spec["bindings"], *spec["textures"].values(), *spec["samplers"]]
        keyword = next(token for token in tokens if token.text == found.keyword)
        if found.name in self._spec["blocks"]:
            assert found.type is not None
            number = list(self._spec["blocks"]).index(found.name)
            yield found.start, found.type.start, f"alias wp_Block{number} = "
        elif found.name in self._spec["structs"]:
            types = self._shader.types
            members = zip(types.struct(found).members, found.members, strict=True)
            for member, written in members:
                yield written.start, written.start, implied_alignment(types, member)
        elif found.keyword == "override":
            yield constant_for(self._shader, found, self._job["values"])
        elif found.name in bindings:
            number = bindings.index(found.name)
            yield found.start, keyword.start, f"@group(0) @binding({number}) "
        if found.name == self._spec["entry"]:
            yield self._rename(found, ENTRY)
            yield from _without_stage(
                [t for t in tokens if t.start < (found.body or 0)]
            )
        elif found.name == "main" and found.name not in self._spec["blocks"]:
            yield self._rename(found, OWN_MAIN)

    def _rename(self, found: Declaration, name: str) -> text.Edit:
        tokens = self._shader.tokens(found.name)
        token = next(token for token in tokens if token.text == found.name)
        return token.start, token.end, name

    def _uses(self) -> Iterator[text.Edit]:
        functions = [n for n, found in self._used.items() if found.keyword == "fn"]
        for tokens, i in self._shader.mentions(functions):
            token = tokens[i]
            if token.text in self._spec["blocks"]:
                yield self._uniform(tokens, i)
            elif token.text == "main":
                yield token.start, token.end, OWN_MAIN

    def _uniform(self, tokens: list[Token], i: int) -> text.Edit:
        name, start = tokens[i].text, tokens[i].start
        path = tokens[i : i + (3 if tokens[i + 1].text == "." else 1)]
        if name in self._counted:
            return start, tokens[i].end, self._counted[name]
        if counted := self._counted.get("".join(token.text for token in path)):
            return start, path[-1].end, counted
        if len(path) == 1 and any(p.startswith(f"{name}.") for p in self._counted):
            if tokens[i - 1].text == "&":
                raise WgslError(
                    f"a member of {name} may be on the GPU, so {name} cannot be used "
                    "through a pointer",
                    start,
                )
            return start, tokens[i].end, f"wp_{name}_whole()"
        return start, tokens[i].end, f"wp_uniforms.{name}"

    def copies(self) -> Iterator[str]:
        """Yield a function for each uniform struct, which gives it with its counts."""
        for number, name in enumerate(self._spec["blocks"]):
            own = {p: v for p, v in self._counted.items() if p.startswith(f"{name}.")}
            if own:
                yield f"fn wp_{name}_whole() -> wp_Block{number} {{"
                yield f"  var wp_copy = wp_uniforms.{name};"
                for path, value in own.items():
                    yield f"  wp_copy{path.removeprefix(name)} = {value};"
                yield from ["  return wp_copy;", "}"]


class _UniformBlock:
    """The shader's uniforms, and then the size of each tensor that it measures."""

    def __init__(self, job: Job) -> None:
        self._spec = spec = job["plain"]
        self.members = [
            f"@align({alignment}) {name}: wp_Block{i}"
            for i, (name, alignment) in enumerate(spec["blocks"].items())
        ]
        counted = job["grid_values"] or ()
        fields = [f for f in spec["uniforms"]["fields"] if f["name"] not in counted]
        self.layout = Layout(size=spec["uniforms"]["size"], fields=fields)
        self._sizes: list[str] = []

    def length_of(self, variable: str, at: int) -> str | None:
        variable = "main" if variable == OWN_MAIN else variable
        if variable not in self._spec["arrays"]:
            return None
        binding, member = self._spec["bindings"][variable], f"wp_{variable}_size"
        if member not in self._sizes:
            self._add(member, f"{binding['name']}.size", at)
        # The size counts the binding's strides, which divide both of these.
        head, item = (n // binding["stride"] for n in self._spec["arrays"][variable])
        size = f"wp_uniforms.{member}"
        return f"(({size} - {head}u) / {item}u)" if head else size

    def _add(self, member: str, field: str, at: int) -> None:
        blocks = self._spec["blocks"]
        alignment = max(blocks.values(), default=16)
        offset = (self._spec["uniforms"]["size"] if blocks else 0) + 4 * len(
            self._sizes
        )
        if offset >= MAX_UNIFORM_BYTES:
            raise WgslError(
                f"{ARRAY_LENGTH} needs 4 bytes beside the uniforms, which already take "
                f"the limit of {MAX_UNIFORM_BYTES:,}; make one a storage buffer",
                at,
            )
        first = "" if self._sizes else f"@align({alignment}) "
        self._sizes.append(member)
        self.members.append(f"{first}{member}: u32")
        self.layout["fields"].append(
            Field(name=field, type="u32", length=1, offset=offset)
        )
        self.layout["size"] = round_up(offset + 4, alignment)


def _without_stage(head: list[Token]) -> Iterator[text.Edit]:
    """Remove the attributes that only an entry point may have."""
    for i, token in enumerate(head[:-2]):
        if token.text == "@" and head[i + 1].text in _STAGE_ATTRIBUTES:
            last, depth = i + 1, 0
            for j in range(i + 2, len(head)) if head[i + 2].text == "(" else ():
                depth += (head[j].text == "(") - (head[j].text == ")")
                if depth == 0:
                    last = j
                    break
            yield token.start, head[last].end, ""


def _complete(
    job: Job, written: Shader, module: Module, sides: list[int], uniforms: _UniformBlock
) -> Rendered:
    """Add the generated code to `module`, which is the rewritten text."""
    spec, threads = job["plain"], math.prod(sides)
    memory = WorkgroupMemory(module, ENTRY)
    size = memory.size(job["workgroup_memory"])
    filling: Filling | None
    if job["workgroup_start"] == "zeroed":
        filling = memory.zeroing(threads, LANE)
    else:
        group = " + ".join(f"{GROUP}.{axis}" for axis in "xyz")
        filling = memory.poisoning(threads, LANE, group)

    lines = prelude.struct("wp_Uniforms", uniforms.members or ["wp_unused: u32"])
    handles, features = _bind_handles(job, module)
    bindings = [*spec["bindings"].values(), *handles]
    bindings.append(prelude.block_binding(spec["needs_storage"]))
    blocks = ["wp_uniforms: wp_Uniforms"]
    counted, grid_block = job["grid_values"], None
    if counted is not None:
        names = ["grid.x", "grid.y", "grid.z", *counted]
        grid_block = uniform_layout((name, "u32", 1) for name in names)
        fields = [f"wp_{name}: u32" for name in [*"xyz", *range(len(counted))]]
        lines += [*prelude.struct("wp_Plan", fields), *_Rewriter(job, written).copies()]
        bindings.append(Binding(name=GRID_BLOCK, kind="uniform", stride=0))
        blocks.append("wp_plan: wp_Plan")
    own = [""] * (len(bindings) - len(blocks))  # Those are declared where they were.
    lines += prelude.variables(bindings, own + blocks)[len(own) :]
    lines += filling.declarations if filling else []
    first = filling.statement if filling else None
    lines += entry_point(written, spec["entry"], sides, first, counted is not None)

    extensions = _extensions(written, spec["entry"])
    features |= {
        "shader-f16" if e == "f16" else e.replace("_", "-") for e in extensions
    }
    return {
        "source": "\n".join([module.code, *lines, ""]),
        "subgroups": "subgroups" in extensions,
        "features": sorted(features.union(job["needs"])),
        "workgroup_size": threads,
        "workgroup_memory": size,
        "poison": filling is not None and job["workgroup_start"] == "overwritten",
        "bindings": bindings,
        "uniforms": uniforms.layout,
        "grid_block": grid_block,
        "in_place": {},
        "unfolded": sides,
    }


def _bind_handles(job: Job, module: Module) -> tuple[list[Binding], set[str]]:
    spec, declared = job["plain"], {t["name"]: t for t in job["textures"]}
    used: list[TextureSpec] = [
        {**declared[name], "wgsl_name": variable}
        for name, variable in spec["textures"].items()
    ]
    samplers = {name: job["samplers"][name] for name in spec["samplers"]}
    return textures.bind(used, samplers, spellings(module.code))


def _workgroup_size(shader: Shader, job: Job) -> list[int]:
    entry, values = job["plain"]["entry"], job["values"]
    given = {}
    for name, found in shader.used_by(entry).items():
        if found.keyword == "override" and name in values:
            type = shader.override_type(found)
            given[name] = override_value(found, type, values[name]), type
    sides = shader.workgroup_size(entry, given)
    if math.prod(sides) > MAX_WORKGROUP_SIZE:
        raise WgslError(
            f"a workgroup of {' x '.join(map(str, sides))} has more than "
            f"{MAX_WORKGROUP_SIZE} threads",
            shader.module.names[entry].start,
        )
    return sides


def _extensions(shader: Shader, entry: str) -> set[str]:
    """Return those that are enabled, and subgroups, which wgpu has no directive for."""
    enables = [d for d in shader.module.directives if d.keyword == "enable"]
    words = {tokens[i].text for tokens, i in shader.mentions(shader.used_by(entry))}
    builtins = [name for name in builtins_of(shader, entry) if "subgroup" in name]
    found = {name for directive in enables for name in directive.arguments}
    if builtins or (words & SUBGROUP_CALLS).difference(shader.module.names):
        found.add("subgroups")
    return found
