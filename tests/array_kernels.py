"""Baking one expression of the array layer."""

_TRACE = """
    import numpy as np
    from wgpack_aot._array import elementwise, moves, places, ranks
    from wgpack_aot._array.builder import ArrayBuilder
    from wgpack_aot._array.values import BOOL, HostValue

    def f(ops, {names}):
        g = ArrayBuilder([{names}][0].tracer)
        {names}, = (g.result(t, t.dtype) for t in [{names}])
        return g.tensor({result})
"""


def array_kernel(gpu, bake, result, fusion=True, **inputs):
    """Each input is a type and then its sizes."""
    lines = ['trace = "f.py:f"', f"fusion = {str(fusion).lower()}"]
    for name, (type_, *shape) in inputs.items():
        lines.append(f'inputs.{name} = {{ type = "{type_}", shape = {shape} }}')
    source = _TRACE.format(names=", ".join(inputs), result=result)
    files = {"manifests/f.toml": "\n".join(lines), "templates/f.py": source}
    return gpu.load(bake(files)).f
