"""`fault`: how a template makes the next read or wait raise an error.

As `printf` does, it leaves a call to a function whose name spells the message. Each
such call then becomes a note in the thread's private memory, and a new `main` writes
that note to the log once the old one returns. A check in an unrolled loop
therefore costs a comparison and a move, and no branch.
"""

import re

from .._expand.jobs import Rendered
from . import log, printf

PREFIX = "wp_fault_"
# Fused code sets this to say which of its calls' lines is running.
LINE = "wp_line"
BODY = "wp_body"
_VALUES = 2
_CALL = re.compile(rf"\b{PREFIX}([0-9a-f]*)\(")
_HEAD = re.compile(
    r"^@compute @workgroup_size\(\d+\)\nfn main\(\n(.*?)^\) {$", re.M | re.S
)
_BUILTIN = re.compile(r"@builtin\(\w+\) (\w+)")
# `wp_noted` has the line in its upper half, and the message's number plus one. The
# first note stands, since it may be what causes the others. But one with no values is
# written without that test, which would cost a product's epilogue up to a tenth.
_NOTING = f"""\
var<private> {LINE}: u32;
var<private> wp_noted: u32;
var<private> wp_values: vec2<u32>;
fn wp_note(wp_message: u32, wp_is_bare: bool, wp_given: array<u32, 2>) {{
  if wp_is_bare || wp_noted == 0u {{
    wp_noted = ({LINE} << 16u) + wp_message + 1u;
    wp_values = vec2(wp_given[0], wp_given[1]);
  }}
}}
"""
_ENDING = """
  {body}({arguments});
  if wp_noted != 0u {{
    wp_fault((wp_noted & 0xffffu) - 1u, wp_noted >> 16u, wp_values.x, wp_values.y);
  }}
}}
"""


def fault(format: str, /, *values: object) -> str:
    """Return a statement."""
    return printf.statement("fault", PREFIX, _VALUES, format, values)


def with_faults(shader: Rendered) -> Rendered:
    """Connect a finished shader's calls of `fault`, if it has any, to the log."""
    source = shader["source"]
    if not (formats := list(dict.fromkeys(_CALL.findall(source)))):
        return shader
    messages = [printf.message_of(format, "") for format in formats]

    def note(call: re.Match[str]) -> str:
        number = formats.index(call[1])
        return f"wp_note({number}u, {str(not messages[number]['types']).lower()}, "

    source = _CALL.sub(note, source)
    head = _HEAD.search(source)
    assert head is not None
    parameters = _BUILTIN.sub(r"\1", head[1])
    arguments = ", ".join(_BUILTIN.findall(head[1]))
    parts = [
        source.replace(head[0], f"fn {BODY}(\n{parameters}) {{"),
        log.declarations(shader),
        _NOTING,
        head[0],
        _ENDING.format(body=BODY, arguments=arguments),
    ]
    return {**shader, "source": "".join(parts), "log": messages, "faults": True}
