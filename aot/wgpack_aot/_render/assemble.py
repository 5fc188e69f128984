"""Putting the generated declarations and entry point around a template's text."""

import re

from wgpack._bundle.verify import MAX_UNIFORM_BYTES
from wgpack._spec.layout import uniform_layout
from wgpack._spec.records import Binding

from .._expand.jobs import Fault, Job, Rendered, UniformSpec
from .._read.reserved import BARRIERS, RAW_BUILTINS, SUBGROUP_CALLS
from .._support.errors import suggest
from . import prelude, wgsl

GRID_FIELDS = ("x", "y", "z", "workgroups", "threads")
_DIRECTIVE = re.compile(
    r"(?<![@\w])(?:(enable|requires)\s+([\w\s,]+)|diagnostic\s*\([^()]*\)\s*);"
)
_MEMBER = re.compile(r"\buniforms\s*\.\s*(\w+)")
_BINDING = r"@\s*binding\b"
_HALF_TYPE = re.compile(r"f16|(vec[234]|mat[234]x[234])h")
_HALF_LITERAL = re.compile(r"[\d.]h\b")
_HALF_NUMBER = re.compile(r"(?<![\w.])\.?\d[\w.+-]*?(?<=[\d.])h\b")
_SUBGROUP_WORDS = SUBGROUP_CALLS | {"subgroup_size", "subgroup_lane"}


class Refusal(Exception):
    """The builder's own objection to a template's text."""

    def __init__(self, message: str, body: str = "", pattern: str = "") -> None:
        found = re.search(pattern, body) if pattern else None
        before = body[: found.start()].split("\n") if found else []
        column = len(before[-1]) + 1 if before else 0
        self.fault = Fault(message, line=len(before), column=column, source=body)


def assemble(job: Job, text: str, functions: dict[str, str]) -> Rendered:
    """Complete the rendered `text`, adding those of `functions` that it calls."""
    body = wgsl.strip_comments(text)
    words = wgsl.words(body)
    extensions: set[str] = set()
    directives: list[str] = []
    if words & {"enable", "requires", "diagnostic"}:
        for found in _DIRECTIVE.finditer(body):
            if found[1] == "enable":
                extensions |= wgsl.words(found[2])
            else:
                directives.append(" ".join(found[0].split()))
        body = _DIRECTIVE.sub("", body)
    body = wgsl.tidy(body)
    _check(job, body, words)
    memory = _workgroup_memory(job, body)

    helpers = [code for name, code in functions.items() if name in words]
    members = _members(job, body, helpers)
    planned = job["grid_values"]
    if planned:
        body = _MEMBER.sub(
            lambda m: f"wp_plan.{m[1]}" if m[1] in planned else m[0], body
        )
    head = "\n".join(prelude.entry_point(job, words))
    body = body.replace(f"{prelude.MAIN} {{", head)

    tensors = [view for view in job["views"] if view["access"]]
    bindings = [
        Binding(name=t["name"], kind=t["access"] or "read", stride=t["stride"])
        for t in tensors
    ]
    variables = [f"{t['wgsl_name']}: array<{t['element']}>" for t in tensors]
    lines: list[str] = []
    for name, fields in job["structs"].items():
        if name in words or any(t["scalar"] == name for t in tensors):
            lines += prelude.struct(name, fields)
    fields = [
        f"{name}: {prelude.uniform_type(u['type'], u['length'])}"
        for name, u in members.items()
    ]
    lines += prelude.struct("wp_Uniforms", fields or ["wp_unused: u32"])
    bindings.append(Binding(name="uniforms", kind="uniform", stride=0))
    variables.append("uniforms: wp_Uniforms")
    layout = uniform_layout(
        (u["name"], u["type"], u["length"]) for u in members.values()
    )
    if layout["size"] > MAX_UNIFORM_BYTES:
        raise Refusal(
            f"the uniforms take {layout['size']} bytes, and the limit is "
            f"{MAX_UNIFORM_BYTES}; pass long ones as tensors"
        )
    plan = None
    if planned is not None:
        grid = {f"grid.{name}": f"wp_{name}" for name in GRID_FIELDS}
        plan = uniform_layout((name, "u32", 1) for name in [*grid, *planned])
        fields = [f"{name}: u32" for name in [*grid.values(), *planned]]
        lines += prelude.struct("wp_Plan", fields)
        bindings.append(Binding(name="plan", kind="uniform", stride=0))
        variables.append("wp_plan: wp_Plan")
    lines += prelude.variables(bindings, variables) + helpers

    if _uses_f16(words | wgsl.words("\n".join(lines)), body):
        extensions.add("f16")
    if words & _SUBGROUP_WORDS:
        extensions.add("subgroups")
    features = {"shader-f16" if e == "f16" else e.replace("_", "-") for e in extensions}
    enables = [f"enable {name};" for name in sorted(extensions - {"subgroups"})]
    return {
        "source": "\n".join([*enables, *dict.fromkeys(directives), *lines, body, ""]),
        "subgroups": "subgroups" in extensions,
        "features": sorted(features.union(job["needs"])),
        "workgroup_size": job["workgroup_size"],
        "workgroup_memory": memory,
        "bindings": bindings,
        "uniforms": layout,
        "grid_block": plan,
    }


def _check(job: Job, body: str, words: set[str]) -> None:
    if "/*" in body:
        raise Refusal("this comment is never closed", body, r"/\*")
    if not body.replace("\n", "").isprintable():
        char = next(c for c in body.replace("\n", "") if not c.isprintable())
        message = f"the invisible character U+{ord(char):04X} is not WGSL"
        raise Refusal(message, body, re.escape(char))
    if body.count(f"{prelude.MAIN} {{") != 1:
        raise Refusal("a template needs exactly one {% call main() %} block")
    if "binding" in words and re.search(_BINDING, body):
        message = "the builder writes every binding; declare this one in the manifest"
        raise Refusal(message, body, _BINDING)
    for word in sorted(words & RAW_BUILTINS):
        raise Refusal(
            f"{word} is wrong once a grid is folded; use workgroup_idx, local_idx "
            "or global_idx",
            body,
            rf"\b{word}\b",
        )
    if job["unit"] == "threads" and words & BARRIERS:
        for word in sorted(wgsl.reachable_words(body, prelude.MAIN) & BARRIERS):
            raise Refusal(
                f"{word} needs every thread of a workgroup, but 'threads' turns the "
                "surplus away; launch this program by 'workgroups'",
                body,
                rf"\b{word}\b",
            )


def _workgroup_memory(job: Job, body: str) -> int:
    if job["workgroup_memory"] is not None:
        return job["workgroup_memory"]
    try:
        return wgsl.workgroup_memory(body)
    except wgsl.UnknownSize as error:
        raise Refusal(
            f"cannot work out the size of {error}; if its type is right, state the "
            "program's workgroup_memory in the manifest",
            body,
            rf"\bvar\s*<\s*workgroup\s*>\s*{error}\b",
        ) from None


def _members(job: Job, body: str, helpers: list[str]) -> dict[str, UniformSpec]:
    """Return the uniform block's members, by their names in WGSL."""
    declared = {uniform["name"]: uniform for uniform in job["uniforms"]}
    known = [*declared, *(job["grid_values"] or ())]
    mentioned = set(_MEMBER.findall("\n".join([body, *helpers])))
    members = {name: u for name, u in declared.items() if not u["derived"]}
    for view in job["views"]:
        declared |= prelude.view_fields(view)
    members |= {name: u for name, u in declared.items() if name in mentioned}
    for name in sorted(mentioned.difference(members, known)):
        raise Refusal(
            f"the manifest declares no uniform {name!r}{suggest(name, known)}",
            body,
            rf"\buniforms\s*\.\s*{name}\b",
        )
    if job["grid_values"] is None:
        for name in ("workgroups", "threads")[: 1 + (job["unit"] == "threads")]:
            members[f"wp_{name}"] = UniformSpec(
                name=f"grid.{name}", type="u32", length=1, derived=True
            )
    return members


def _uses_f16(words: set[str], body: str) -> bool:
    if any(_HALF_TYPE.fullmatch(word) for word in words if word[-1] in "6h"):
        return True
    return bool(_HALF_LITERAL.search(body) and _HALF_NUMBER.search(body))
