"""Baking functions that a test module defines, and comparing them with eager calls."""

import inspect

import numpy as np


def add_trace(files, **inputs):
    """Bake the function. An input is a shape, or a table to add to its declaration."""

    def note(function):
        lines = [f"trace = '{function.__name__}.py:{function.__name__}'"]
        for name, given in inputs.items():
            table = {"shape": given} if isinstance(given, list) else given
            if table.get("type") == "T":
                lines.append("axes.T = ['f32', 'f16']" * (len(lines) == 1))
            for key, value in {"type": "f32", **table}.items():
                lines.append(f"inputs.{name}.{key} = {value!r}")
        source = inspect.getsource(function)
        files[f"manifests/{function.__name__}.toml"] = "\n".join(lines)
        files[f"templates/{function.__name__}.py"] = (
            "import wgpack\n" + source[source.index("def ") :]
        )
        return function

    return note


def comparer(gpu, ops, mine, files):
    """Return what compares a function baked and eager, and names its dispatches."""

    class Both:
        def __getattr__(self, name):
            return mine[name] if f"manifests/{name}.toml" in files else ops[name]

    def run(function, *inputs, dtype="f4", tolerance=1e-5):
        rng, kernel = np.random.default_rng(0), mine[function.__name__]
        arrays = [
            rng.normal(size=given).astype(dtype) if type(given) is tuple else given
            for given in inputs
        ]
        first, second = ([gpu.tensor(a, a.dtype) for a in arrays] for _ in range(2))
        got, wanted = kernel(*first), function(Both(), *second)
        if not isinstance(got, tuple):
            got, wanted = [got], [wanted]
        for a, b in zip([*got, *first], [*wanted, *second], strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            np.testing.assert_allclose(a.numpy(), b.numpy(), tolerance, tolerance)
        return [dispatch.kernel for dispatch in kernel.explain(*first).dispatches]

    return run
