"""Telling that a file is not WGSL yet, since some other program must fill it in."""

import re

from .tokens import WgslError

# WGSL has no `#` and no `$`, so outside comments these mean nothing else.
_MARK = re.compile(r"#[ \t]*\w*|\$\{[^}\n]*\}?|\$\w+")
# Two braces may also open two blocks, but no block is only a name or a sum.
_PLACEHOLDER = re.compile(r"\{\{\s*[^\s;{}][^;{}]*\}\}|\{%[^%\n]*%\}")


def refuse_unprocessed(code: str, *, is_template: bool) -> None:
    """Raise WgslError at the first directive or placeholder of a preprocessor."""
    if found := _MARK.search(code):
        other = ", or write this in jinja" if is_template else ""
        advice = f"run that first{other}"
    elif not is_template and (found := _PLACEHOLDER.search(code)):
        advice = "run that first, or rewrite the file as a `template` of jinja"
    else:
        return
    mark = " ".join(found[0].split())
    raise WgslError(
        f"{mark} is not WGSL, so this file needs its preprocessor: {advice}",
        found.start(),
    )
