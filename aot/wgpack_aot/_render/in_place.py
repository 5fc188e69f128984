"""Letting a shader read an input from the output that takes its place.

WebGPU cannot bind one buffer both as the input and as the output. So each `x[i]` in the
text becomes a call that reads the output instead while an override is on, and the
runtime then binds a stand-in as x. A driver drops the branch that is not taken, so one
source serves every way of calling, and an ordinary call pays nothing.
"""

from collections.abc import Iterator

from wgpack._spec.records import SWAP_OVERRIDE, in_place_override

from .._expand.jobs import Job, ViewSpec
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
    tokens = tokenize(body)
    edits: list[text.Edit] = []
    for name, output in possible(job).items():
        source, target = tensors[names.index(name)], tensors[names.index(output)]
        own, element = source["wgsl_name"], source["element"]
        edits += _edits(tokens, own)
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


def _edits(tokens: list[Token], name: str) -> Iterator[text.Edit]:
    words = ["", *(token.text for token in tokens), ""]
    for i in _uses(words, name):
        token = tokens[i - 1]
        is_pointer = words[i - 1] == "&" and words[i - 2] in _OPENERS
        if words[i + 1] != "[" or is_pointer:
            raise WgslError(
                f"{name} is in in_place, so it can only be read as {name}[index], and "
                "not through a pointer",
                token.start,
            )
        depth = 0
        for closer in tokens[i:]:
            depth += (closer.text == "[") - (closer.text == "]")
            if depth == 0:
                yield token.start, tokens[i].end, f"wp_{name}_read(u32("
                yield closer.start, closer.end, "))"
                break


def _uses(words: list[str], name: str) -> Iterator[int]:
    """Yield where a module-scope name is used, less where a local one hides it."""
    braces = parens = 0
    # The depth of the block at whose end the hiding stops, and of one that is to start.
    hidden: int | None = None
    declared: int | None = None
    for i, word in enumerate(words):
        braces += (word == "{") - (word == "}")
        parens += (word == "(") - (word == ")")
        if word == "}":
            hidden = None if hidden is not None and braces < hidden else hidden
            declared = None  # It was a member of a struct.
        elif word in (";", "{") and declared is not None:
            # Until here the name was the outer one, as in `let x = x[i];`.
            hidden, declared = declared, None
        elif word == name and words[i - 1] != "." and hidden is None:
            keyword = words[i - 1] in ("let", "var", "const", ">")
            if words[i + 1] == ":" or (keyword and words[i + 1] == "="):
                # A parameter or a loop's counter belongs to the block that follows.
                declared = braces + (parens > 0)
            else:
                yield i
