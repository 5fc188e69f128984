"""`x.read(i)` and `y.write(i, v)`: the accesses where a prologue or an epilogue goes.

In a kernel as it is declared they are plain indexing. In the copy that fusion makes,
the view has a hook: WGSL that defines `wp_hook(index, value)`, through which each bound
element passes on its way in or out.
"""

from .._expand.jobs import ViewSpec, vec

HOOK = "wp_hook"


def read(spec: ViewSpec, index: object, functions: dict[str, str]) -> str:
    element = f"{spec['wgsl_name']}[{index}]"
    return _hooked(spec, index, element, functions) if "hook" in spec else element


def write(
    spec: ViewSpec, index: object, value: object, functions: dict[str, str]
) -> str:
    stored = f"{spec['element']}({value})"
    if "hook" in spec:
        stored = _hooked(spec, index, value, functions)
    return f"{spec['wgsl_name']}[{index}] = {stored};"


def _hooked(
    spec: ViewSpec, index: object, value: object, functions: dict[str, str]
) -> str:
    takes, functions[HOOK] = spec["hook"]
    argument = f"{vec(takes, spec['vector'])}({value})"
    return f"{spec['element']}({HOOK}(u32({index}), {argument}))"
