"""Letting a shader read an input from the output that takes its place.

WebGPU cannot bind one buffer both as the input and as the output. So each `x[i]` in the
text becomes a call that reads the output instead while an override is on, and the
runtime then binds a stand-in as x. A driver drops the branch that is not taken, so one
source serves every way of calling, and an ordinary call pays nothing.
"""

from collections.abc import Iterator

from wgpack._spec.records import SWAP_OVERRIDE, in_place_override

from .._expand.jobs import Job, ViewSpec
from .._wgsl.parser import parse
from .._wgsl.scopes import free_names
from .._wgsl.tokens import Token, WgslError, tokenize
from . import text

_WORDS = ("f32", "i32", "u32")
_OPENERS = ("(", "=", ",")


def possible(job: Job) -> dict[str, str]:
    """Return the declared inputs that this variant binds as it does their outputs."""
    views = {view["name"]: view for view in job["views"]}
    return {
        source: target
        for source, target in job["in_place"].items()
        if _are_alike(views[source], views[target])
    }


def _are_alike(a: ViewSpec, b: ViewSpec) -> bool:
    castable = a["scalar"] in _WORDS and b["scalar"] in _WORDS
    return a["element"] == b["element"] or (castable and a["vector"] == b["vector"])


def redirect(job: Job, body: str) -> tuple[str, list[str], list[str]]:
    """Return the rewritten body, the declarations that it needs, and the overrides."""
    tensors = [view for view in job["views"] if view["access"]]
    names = [view["name"] for view in tensors]
    declarations, overrides = [f"override {SWAP_OVERRIDE} = false;"], []
    functions = [
        (found, tokenize(body, found.start, found.end))
        for found in parse(body).declarations
        if found.keyword == "fn"
    ]
    uses = [(tokens, i) for f, tokens in functions for i in free_names(f, tokens)]
    edits: list[text.Edit] = []
    for name, output in possible(job).items():
        source, target = tensors[names.index(name)], tensors[names.index(output)]
        own, element = source["wgsl_name"], source["element"]
        edits += (e for t, i in uses if t[i].text == own for e in _edits(t, i))
        instead = f"{target['wgsl_name']}[wp_i]"
        if target["element"].startswith("atomic<"):
            instead = f"atomicLoad(&{instead})"
        if element != target["element"]:
            instead = f"bitcast<{element}>({instead})"
        overrides.append(in_place_override(names.index(name)))
        declarations += [
            f"override {overrides[-1]} = false;",
            f"fn wp_{own}_read(wp_i: u32) -> {element} {{",
            f"  if {overrides[-1]} {{ return {instead}; }}",
            f"  return {own}[wp_i];",
            "}",
        ]
    return text.edit(body, sorted(edits)), declarations, overrides


def _edits(tokens: list[Token], i: int) -> Iterator[text.Edit]:
    """Turn the read that starts at a function's token `i` into a call."""
    earlier, before, token, *after = tokens[i - 2 :]
    is_pointer = before.text == "&" and earlier.text in _OPENERS
    if not after or after[0].text != "[" or is_pointer:
        raise WgslError(
            f"{token.text} is in in_place, so it can only be read as "
            f"{token.text}[index], and not through a pointer",
            token.start,
        )
    depth = 0
    for closer in after:
        depth += (closer.text == "[") - (closer.text == "]")
        if depth == 0:
            yield token.start, after[0].end, f"wp_{token.text}_read(u32("
            yield closer.start, closer.end, "))"
            break
