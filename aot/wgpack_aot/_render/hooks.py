"""`x.read(i)` and `y.write(i, v)`: the accesses where a prologue or an epilogue goes.

In a kernel as it is declared they are plain indexing. In the copy that fusion makes,
the tensor is not bound, and its view has a hook: WGSL that defines a function, which
gives each bound element or takes it.
"""

from .._expand.jobs import ViewSpec, vec

PROLOGUE, EPILOGUE = "wp_prologue", "wp_epilogue"


def read(
    spec: ViewSpec, index: object, scalar: str | None, functions: dict[str, str]
) -> str:
    """With `scalar`, the element comes as that type, and a hook's is not rounded."""
    element = f"{spec['wgsl_name']}[{index}]"
    if "hook" in spec:
        _define(PROLOGUE, spec, functions)
        element = f"{PROLOGUE}(u32({index}))"
    elif scalar is None:
        return element
    return f"{vec(scalar, spec['vector']) if scalar else spec['element']}({element})"


def write(
    spec: ViewSpec, index: object, value: object, functions: dict[str, str]
) -> str:
    if "hook" not in spec:
        return f"{spec['wgsl_name']}[{index}] = {spec['element']}({value});"
    _define(EPILOGUE, spec, functions)
    takes = vec("f32" if spec["scalar"] == "f16" else spec["scalar"], spec["vector"])
    return f"{EPILOGUE}(u32({index}), {takes}({value}));"


def lacking(spec: ViewSpec, words: set[str]) -> str | None:
    """Return the call that a template of these words should have made, if any."""
    if "hook" not in spec:
        return None
    is_prologue = spec["hook"][-1].startswith(f"fn {PROLOGUE}")
    function, call = (PROLOGUE, "read") if is_prologue else (EPILOGUE, "write")
    return None if function in words else f"{spec['name']}.{call}"


def _define(name: str, spec: ViewSpec, functions: dict[str, str]) -> None:
    """A function that both a prologue and an epilogue call is declared once."""
    other = functions.get(PROLOGUE if name == EPILOGUE else EPILOGUE, "")
    functions.setdefault(name, "\n".join(t for t in spec["hook"] if t not in other))
