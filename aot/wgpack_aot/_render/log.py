"""A shader's side of the log, which `fault` and a debug bake write to."""

from wgpack._spec.fold import ceil_div
from wgpack._spec.records import LOG_ENTRY_WORDS

from .._expand.jobs import Rendered

# The first thread to fault leaves its message, and every one adds to the count.
_DECLARATIONS = """\
@group(0) @binding({log}) var<storage, read_write> wp_log: array<atomic<u32>>;
@group(0) @binding({facts}) var<uniform> wp_facts: array<vec4<u32>, {vectors}>;
fn wp_fault(wp_message: u32, wp_from: u32, wp_a: u32, wp_b: u32) {{
  atomicAdd(&wp_log[2], 1u);
  if atomicExchange(&wp_log[0], 1u) == 0u {{
    atomicStore(&wp_log[3], wp_from);
    atomicStore(&wp_log[{words}], wp_facts[0].x);
    atomicStore(&wp_log[{words} + 1], wp_message);
    atomicStore(&wp_log[{words} + 2], wp_a);
    atomicStore(&wp_log[{words} + 3], wp_b);
  }}
}}
"""


def declarations(shader: Rendered) -> str:
    """Return the log's two bindings and `wp_fault`, unless the shader has them."""
    if "log" in shader:
        return ""
    bindings = len(shader["bindings"])
    return _DECLARATIONS.format(
        log=bindings,
        facts=bindings + 1,
        vectors=ceil_div(1 + bindings, 4),
        words=LOG_ENTRY_WORDS,
    )
