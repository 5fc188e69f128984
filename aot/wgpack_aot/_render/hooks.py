"""`x.read(i)` and `y.write(i, v)`: the accesses where a prologue or an epilogue goes.

In a kernel as it is declared they are plain indexing. In the copy that fusion makes,
the tensor is not bound, and its view has a hook: WGSL that defines a function, which
gives each bound element or takes it.
"""

from .._expand.jobs import ViewSpec, vec

PROLOGUE, EPILOGUE = "prologue", "epilogue"  # How those functions' names end.
# Likewise for the function that makes an epilogue's loads, and for its result's type.
FETCH, FETCHED = "fetch", "Fetched"


def read(
    spec: ViewSpec, index: object, scalar: str | None, functions: dict[str, str]
) -> str:
    """With `scalar`, the element comes as that type, and a hook's is not rounded."""
    element = f"{spec['wgsl_name']}[{index}]"
    if "hook" in spec:
        element = f"{_defined(spec, functions)}(u32({index}))"
    elif scalar is None:
        return element
    return f"{vec(scalar, spec['vector']) if scalar else spec['element']}({element})"


def fetched_type(spec: ViewSpec) -> str:
    """Where there is nothing to fetch, a zero stands for it."""
    if "hook" not in spec:
        return "u32"
    name = _function(spec).removesuffix(EPILOGUE) + FETCHED
    return name if name in spec["hook"][-1] else "u32"


def fetch(spec: ViewSpec, index: object, functions: dict[str, str]) -> str:
    if fetched_type(spec) == "u32":
        return "0u"
    return f"{_defined(spec, functions).removesuffix(EPILOGUE)}{FETCH}(u32({index}))"


def write(
    spec: ViewSpec,
    index: object,
    value: object,
    fetched: object,
    functions: dict[str, str],
) -> str:
    if "hook" not in spec:
        return f"{spec['wgsl_name']}[{index}] = {spec['element']}({value});"
    takes = vec("f32" if spec["scalar"] == "f16" else spec["scalar"], spec["vector"])
    arguments = f"u32({index}), {takes}({value})"
    if fetched_type(spec) != "u32":
        arguments += f", {fetched or fetch(spec, index, functions)}"
    return f"{_defined(spec, functions)}({arguments});"


def lacking(spec: ViewSpec, words: set[str]) -> str | None:
    """Return the call that a template of these words should have made, if any."""
    if "hook" not in spec:
        return None
    function = _function(spec)
    call = "read" if function.endswith(PROLOGUE) else "write"
    return None if function in words else f"{spec['name']}.{call}"


def _function(spec: ViewSpec) -> str:
    return spec["hook"][-1].removeprefix("fn ").partition("(")[0]


def _defined(spec: ViewSpec, functions: dict[str, str]) -> str:
    """Return the hook's name. A function that several hooks call is declared once."""
    name, ends = _function(spec), (PROLOGUE, EPILOGUE)
    others = "\n".join(text for n, text in functions.items() if n.endswith(ends))
    functions.setdefault(name, "\n".join(t for t in spec["hook"] if t not in others))
    return name
