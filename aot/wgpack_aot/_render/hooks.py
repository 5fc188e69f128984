"""`x.read(i)` and `y.write(i, v)`: the accesses where a prologue or an epilogue goes.

In a kernel as it is declared they are plain indexing. In the copy that fusion makes,
the view has a hook: WGSL that defines `wp_hook(index, value)`, through which each bound
element passes on its way in or out.
"""

from .._expand.jobs import ViewSpec, vec

HOOK = "wp_hook"


def read(
    spec: ViewSpec, index: object, scalar: str | None, functions: dict[str, str]
) -> str:
    """With `scalar`, the element comes as that type, and a hook's is not rounded."""
    element = f"{spec['wgsl_name']}[{index}]"
    if "hook" in spec:
        element = _hooked(spec, index, element, functions)
    elif scalar is None:
        return element
    return f"{vec(scalar, spec['vector']) if scalar else spec['element']}({element})"


def write(
    spec: ViewSpec, index: object, value: object, functions: dict[str, str]
) -> str:
    if "hook" in spec:
        value = _hooked(spec, index, value, functions)
    return f"{spec['wgsl_name']}[{index}] = {spec['element']}({value});"


def _hooked(
    spec: ViewSpec, index: object, value: object, functions: dict[str, str]
) -> str:
    takes, functions[HOOK] = spec["hook"]
    argument = f"{vec(takes, spec['vector'])}({value})"
    return f"{HOOK}(u32({index}), {argument})"
