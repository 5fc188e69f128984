"""Putting the generated declarations and entry point around a template's text.

The text is stripped of comments, tidied and checked. What it mentions then decides the
rest: which helper functions, structs and derived uniforms the shader has, and which
features it needs.
"""

import functools
import re

from wgpack._bundle.verify import MAX_UNIFORM_BYTES
from wgpack._spec.records import GRID_BLOCK, Binding

from .._expand.jobs import Fault, Job, Rendered, UniformSpec
from .._read.reserved import BARRIERS, RAW_BUILTINS, SUBGROUP_CALLS
from .._support.errors import suggest
from .._wgsl import tokens
from .._wgsl.parser import DIRECTIVES, parse
from .._wgsl.preprocessors import refuse_unprocessed
from .._wgsl.syntax import Module
from . import elements, grid, hooks, in_place, prelude, text, textures
from .bools import with_words_for_bools
from .lengths import ARRAY_LENGTH, lengths_in_template, with_own_lengths
from .uniforms import uniform_layout
from .workgroup import Filling, UnknownSize, WorkgroupMemory

GRID_FIELDS = ("x", "y", "z", "workgroups", "threads")
_HALF_TYPE = re.compile(r"f16|(vec[234]|mat[234]x[234])h")
_SUBGROUP_WORDS = SUBGROUP_CALLS | {"subgroup_size", "subgroup_lane"}

# Several steps look at one body, and few of them change it.
_parsed = functools.lru_cache(maxsize=1)(parse)


class Refusal(Exception):
    """The builder's own objection to a template's text, at a position in `body`."""

    def __init__(self, message: str, body: str = "", at: int | None = None) -> None:
        line, column = (0, 0) if at is None else tokens.locate(body, at)
        self.fault = Fault(message, line=line, column=column, source=body)


def assemble(
    job: Job, printed: str, functions: dict[str, str], printings: list[list[str]]
) -> Rendered:
    """Complete what a template printed, adding those of `functions` that it calls.

    `printings` is what each file printed on the way, as `text.drop_repeats` takes it.
    """
    body = text.tidy(tokens.blank_comments(printed))
    spelled = tokens.spellings(body)
    words = set(spelled)
    extensions: set[str] = set()
    directives: list[str] = []
    if words.intersection(DIRECTIVES):
        body, extensions, directives = _lift_directives(body)
    _check(job, body, words)
    body = text.drop_repeats(body, printings)
    if ARRAY_LENGTH in words or {"workgroup", "bool"} <= words:
        body = _with_portable_memory(job, body, words)
        spelled = tokens.spellings(body)
    if "override" in words:
        _check_overrides(_parsed(body))
    memory, filling = job["workgroup_memory"] or 0, None
    if "workgroup" in words:
        memory, filling = _workgroup_memory(job, body)

    job, accessors = elements.bind(job, words)
    body = "\n".join([body, *accessors])
    helpers = [code for name, code in functions.items() if name in words]
    members = _members(job, body, spelled + tokens.spellings("\n".join(helpers)))
    grid_values = job["grid_values"]
    if grid_values:
        body = text.move_members(body, grid_values, "uniforms", "wp_plan")
    overrides: list[str] = []
    if overwritten := in_place.possible(job):
        try:
            body, readers, overrides = in_place.redirect(job, body)
        except tokens.WgslError as error:
            raise Refusal(str(error), body, error.position) from None
        helpers += readers
    first = filling.statement if filling else None
    head = prelude.entry_point(job, words, first, overrides)
    body = body.replace(prelude.MAIN_HEAD, "\n".join(head))

    unbound = [view for view in job["views"] if "unbound" in view]
    helpers += (
        f"var<private> {t['wgsl_name']}: array<{t['element']}, 1>;" for t in unbound
    )
    tensors = [view for view in job["views"] if view["access"] and view not in unbound]
    bindings = [
        Binding(name=t["name"], kind=t["access"] or "read", stride=t["stride"])
        for t in tensors
    ]
    variables = [f"{t['wgsl_name']}: array<{t['element']}>" for t in tensors]
    samplers = {name: s for name, s in job["samplers"].items() if name in words}
    handles, texture_features = textures.bind(job["textures"], samplers, spelled)
    bindings += handles
    variables += textures.declarations(job["textures"], samplers)
    fields = [prelude.uniform_member(name, u) for name, u in members.items()]
    lines = _structs(job, words | {t["scalar"] for t in tensors}, fields)
    lines += prelude.struct("wp_Uniforms", fields or ["wp_unused: u32"])
    composites = (u["composite"] for u in members.values() if "composite" in u)
    bindings.append(prelude.block_binding(any(c["needs_storage"] for c in composites)))
    variables.append("uniforms: wp_Uniforms")
    layout = uniform_layout(
        (u["composite"]["field"], u["composite"]["alignment"])
        if "composite" in u
        else (u["name"], u["type"], u["length"])
        for u in members.values()
    )
    if layout["size"] > MAX_UNIFORM_BYTES:
        raise Refusal(
            f"the uniforms take {layout['size']} bytes, and the limit is "
            f"{MAX_UNIFORM_BYTES}; pass long ones as tensors"
        )
    grid_block = None
    if grid_values is not None:
        folded = {f"grid.{name}": f"wp_{name}" for name in GRID_FIELDS}
        grid_block = uniform_layout(
            (name, "u32", 1) for name in [*folded, *grid_values]
        )
        fields = [f"{name}: u32" for name in [*folded.values(), *grid_values]]
        lines += prelude.struct("wp_Plan", fields)
        bindings.append(Binding(name=GRID_BLOCK, kind="uniform", stride=0))
        variables.append("wp_plan: wp_Plan")
    lines += prelude.variables(bindings, variables) + helpers
    lines += filling.declarations if filling else []

    if _uses_f16(words.union(tokens.spellings("\n".join(lines)))):
        extensions.add("f16")
    if words & _SUBGROUP_WORDS:
        extensions.add("subgroups")
    features = {"shader-f16" if e == "f16" else e.replace("_", "-") for e in extensions}
    enables = [f"enable {name};" for name in sorted(extensions - {"subgroups"})]
    return {
        "source": "\n".join([*enables, *dict.fromkeys(directives), *lines, body, ""]),
        "subgroups": "subgroups" in extensions,
        "features": sorted(features.union(job["needs"], texture_features)),
        "workgroup_size": job["workgroup_size"],
        "workgroup_memory": memory,
        "poison": filling is not None and job["workgroup_start"] == "overwritten",
        "bindings": bindings,
        "uniforms": layout,
        "grid_block": grid_block,
        "in_place": overwritten,
    }


def _structs(job: Job, words: set[str], uniforms: list[str]) -> list[str]:
    """Declare the structs that are among the words, in the uniforms or in those."""
    structs = job["structs"]
    used, pending = words & structs.keys(), list(uniforms) if structs else []
    pending += [member for name in used for member in structs[name]]
    while pending:
        type = tokens.spellings(pending.pop().partition(":")[2])
        for name in structs.keys() & set(type) - used:
            used.add(name)
            pending += structs[name]
    declared = (
        prelude.struct(n, members) for n, members in structs.items() if n in used
    )
    return [line for lines in declared for line in lines]


def _lift_directives(body: str) -> tuple[str, set[str], list[str]]:
    """Return the body less its directives, the extensions enabled, and the others."""
    found = list(text.directives(body))
    extensions = {name for d in found if d.keyword == "enable" for name in d.arguments}
    others = [
        " ".join(body[d.start : d.end].split()) for d in found if d.keyword != "enable"
    ]
    rest = text.edit(body, [(d.start, d.end, "") for d in found])
    return text.tidy(rest), extensions, others


def _check(job: Job, body: str, words: set[str]) -> None:
    if tokens.UNCLOSED_COMMENT in words:
        at = text.find(body, tokens.UNCLOSED_COMMENT)
        raise Refusal("this comment is never closed", body, at)
    if not body.replace("\n", "").isprintable():
        char = next(c for c in body.replace("\n", "") if not c.isprintable())
        message = f"the invisible character U+{ord(char):04X} is not WGSL"
        raise Refusal(message, body, body.index(char))
    try:
        refuse_unprocessed(body, is_template=True)
    except tokens.WgslError as error:
        raise Refusal(str(error), body, error.position) from None
    if body.count(prelude.MAIN_HEAD) != 1:
        raise Refusal("a template needs exactly one {% call main() %} block")
    if "binding" in words and (at := text.find(body, "@", "binding")) is not None:
        message = "the builder writes every binding; declare this one in the manifest"
        raise Refusal(message, body, at)
    for view in job["views"]:
        if call := hooks.lacking(view, words):
            raise Refusal(f"the manifest's [fusion] needs the template to use {call}")
    for word in sorted(words & RAW_BUILTINS):
        raise Refusal(
            f"{word} is wrong once a grid is folded; use workgroup_idx, local_idx "
            "or global_idx, or list the grid's sides for group_id, local_id and "
            "global_id",
            body,
            text.find(body, word),
        )
    if job["unit"] == "threads" and words & BARRIERS:
        for word in sorted(_parsed(body).reachable(prelude.MAIN) & BARRIERS):
            raise Refusal(
                f"{word} needs every thread of a workgroup, but 'threads' turns the "
                "surplus away; launch this program by 'workgroups'",
                body,
                text.find(body, word),
            )


def _with_portable_memory(job: Job, body: str, words: set[str]) -> str:
    """Replace `arrayLength`, and bools in workgroup memory."""
    try:
        if ARRAY_LENGTH in words:
            body = with_own_lengths(_parsed(body), lengths_in_template(job, words))
        return with_words_for_bools(_parsed(body))
    except tokens.WgslError as error:
        raise Refusal(str(error), body, error.position) from None


def _check_overrides(module: Module) -> None:
    used = module.reachable(prelude.MAIN)
    for found in module.declarations:
        if found.keyword == "override" and found.value is None and found.name in used:
            raise Refusal(
                f"the override {found.name} has no value, and a call cannot give it "
                "one; write one here, or use an axis or a uniform",
                module.code,
                found.start,
            )


def _workgroup_memory(job: Job, body: str) -> tuple[int, Filling | None]:
    """Return the bytes of workgroup memory, and the code that fills it."""
    threads = job["workgroup_size"]
    try:
        memory = WorkgroupMemory(_parsed(body), prelude.MAIN)
        size = memory.size(job["workgroup_memory"])
        if job["workgroup_start"] == "zeroed":
            return size, memory.zeroing(threads, "local_idx")
        return size, memory.poisoning(threads, "local_idx", "workgroup_idx")
    except UnknownSize as error:
        advice = "if its type is right, state the program's workgroup_memory"
        message = f"{error}; {advice} in the manifest"
        raise Refusal(message, body, error.position) from None
    except tokens.WgslError as error:
        raise Refusal(str(error), body, error.position) from None


def _members(job: Job, body: str, spelled: list[str]) -> dict[str, UniformSpec]:
    """Return the uniform block's members, by their names in WGSL."""
    declared = {uniform["name"]: uniform for uniform in job["uniforms"]}
    known = [*declared, *(job["grid_values"] or ())]
    mentioned = set(text.members(spelled, "uniforms").values())
    mentioned.update(grid.uniforms(job))
    members = {name: u for name, u in declared.items() if not u["derived"]}
    for view in job["views"]:
        declared |= prelude.view_fields(view)
    members |= {name: u for name, u in declared.items() if name in mentioned}
    for name in sorted(mentioned.difference(members, known)):
        raise Refusal(
            f"the manifest declares no uniform {name!r}{suggest(name, known)}",
            body,
            text.find(body, "uniforms", ".", name),
        )
    if job["grid_values"] is None:
        counts_threads = job["unit"] == "threads" and not job["workgroup_sides"]
        for name in ("workgroups", "threads")[: 1 + counts_threads]:
            members[f"wp_{name}"] = UniformSpec(
                name=f"grid.{name}", type="u32", length=1, derived=True
            )
    return members


def _uses_f16(words: set[str]) -> bool:
    return any(
        _HALF_TYPE.fullmatch(word) or (word[-1] == "h" and tokens.is_number(word))
        for word in words
        if word[-1] in "6h"
    )
