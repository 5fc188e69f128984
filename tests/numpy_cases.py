"""Comparing baked NumPy code with NumPy itself, on seeded arrays of several sizes.

A case is a line of Python. Its last statement is the result, and it may use any of
`INPUTS` by name.
"""

import ast
import linecache
import math
import warnings
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.signal
import scipy.special
from scipy import ndimage

import wgpack
import wgpack_aot

SIZES = [
    {"d": 3, "h": 4, "w": 8, "n": 12},
    {"d": 5, "h": 7, "w": 5, "n": 67},
]
_SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 0.5]


def _normal(rng, shape):
    return rng.standard_normal(shape, "f4")


def _integers(low, high, dtype):
    return lambda rng, shape: rng.integers(low, high, shape, dtype)


def _complex(rng, shape):
    return _normal(rng, shape) + 1j * _normal(rng, shape)


# Each input's type, its shape, and how it is drawn.
INPUTS = {
    "a": ("f32", "hw", _normal),
    "b": ("f32", "hw", _normal),
    "t": ("f32", "dhw", _normal),
    "u": ("f32", "h", _normal),
    "v": ("f32", "w", _normal),
    "x": ("f32", "n", _normal),
    "r": ("f32", ("n", 3), _normal),
    "p": ("f32", "hw", lambda rng, shape: rng.uniform(0.1, 0.9, shape).astype("f4")),
    "e": ("f32", "hw", lambda rng, shape: rng.choice(_SPECIAL, shape).astype("f4")),
    "f": ("f32", "hw", lambda rng, shape: rng.choice(_SPECIAL, shape).astype("f4")),
    "i": ("i32", "hw", _integers(-20, 20, "i4")),
    "j": ("i32", "hw", _integers(-4, 5, "i4")),
    "k": ("i32", "n", _integers(0, 3, "i4")),
    "l": ("i32", "n", _integers(-3, 3, "i4")),
    "c": ("u8", "hw", _integers(0, 256, "u1")),
    "s": ("i8", "hw", _integers(-128, 128, "i1")),
    "o": ("u16", "hw", _integers(0, 65536, "u2")),
    "q": ("u32", "hw", _integers(0, 2**32, "u4")),
    "m": ("bool", "hw", lambda rng, shape: rng.random(shape) < 0.5),
    "g": ("bool", "hw", lambda rng, shape: rng.random(shape) < 0.5),
    "y": ("c64", "hw", _complex),
    "z": ("c64", "hw", _complex),
}
_NAMES = {"np": np, "ndimage": ndimage, "scipy": scipy, "math": math, "wgpack": wgpack}
# How results of 64 bits, and bools, leave the GPU.
_LEAVES_AS = {"f8": "f4", "i8": "i4", "u8": "i4", "c16": "c8", "b1": "u4"}


def samples():
    """Return the cases of numpy_samples.txt, by group."""
    groups = {}
    for line in Path(__file__).with_name("numpy_samples.txt").read_text().splitlines():
        form, _, names = line.partition("  # F: ")
        if line.startswith("["):
            cases = groups[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            cases += [form.replace("F", name) for name in names.split()] or [form]
    return groups


def function_of(case):
    """Return a case as a function, and the names of its inputs."""
    *before, last = ast.parse(case).body
    used = {n.id for n in ast.walk(ast.parse(case)) if isinstance(n, ast.Name)}
    names = [name for name in INPUTS if name in used]
    body = "".join(f"{ast.unparse(statement)}; " for statement in before)
    source = f"def case({', '.join(names)}): {body}return {ast.unparse(last)}\n"
    file = f"case_{abs(hash(case))}.py"
    linecache.cache[file] = len(source), None, [source], file
    scope = _NAMES | {"__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    return scope["case"], names


def expressions(case):
    """Return each result of a case as a case of its own, if it has one statement."""
    first, *rest = ast.parse(case).body
    if rest or not isinstance(first.value, ast.Tuple):
        return [case]
    return [ast.unparse(item) for item in first.value.elts]


def _shape(name, sizes):
    return [sizes.get(size, size) for size in INPUTS[name][1]]


def declared(names, fixed=None):
    return {n: {"type": INPUTS[n][0], "shape": _shape(n, fixed or {})} for n in names}


def draw(name, sizes):
    rng = np.random.default_rng([ord(name), *sizes.values()])
    return INPUTS[name][2](rng, _shape(name, sizes))


def tensors(gpu, names, sizes):
    kinds = (INPUTS[name][0].replace("bool", "u32") for name in names)
    return [
        gpu.tensor(draw(n, sizes), kind) for n, kind in zip(names, kinds, strict=True)
    ]


def run(gpu, case, sizes, is_fixed=False):
    """Bake one case, and read its results."""
    function, names = function_of(case)
    bundle = wgpack_aot.bake(function, inputs=declared(names, is_fixed and sizes))
    return [
        x.numpy() for x in _flat(gpu.load(bundle).case(*tensors(gpu, names, sizes)))
    ]


def raises_in_numpy(case, sizes):
    function, names = function_of(case)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*(draw(name, sizes) for name in names))
    except (ArithmeticError, IndexError, RuntimeError, ValueError):
        return True
    return False


def _flat(result):
    if isinstance(result, tuple | list):
        return [item for inner in result for item in _flat(inner)]
    return [result]


def check(gpu, cases, sizes=SIZES, is_fixed=False):
    """Bake the cases as one kernel, and compare each in value, type and shape."""
    functions = [function_of(case) for case in cases]
    names = [n for n in INPUTS if any(n in own for _, own in functions)]
    types = []

    def results(*arrays):
        given = dict(zip(names, arrays, strict=True))
        return [
            (case, np.asarray(item))
            for case, (function, own) in zip(cases, functions, strict=True)
            for item in _flat(function(*(given[name] for name in own)))
        ]

    def batch(*arrays):
        made = [item for _, item in results(*arrays)]
        note(item.dtype for item in made)
        return made

    note = types.extend
    inputs = declared(names, is_fixed and sizes[0])
    kernel, wrong = gpu.load(wgpack_aot.bake(batch, inputs=inputs)).batch, []
    for size in sizes:
        with warnings.catch_warnings(action="ignore"):
            wanted = results(*(draw(name, size) for name in names))
        found = _flat(kernel(*tensors(gpu, names, size)))
        for (case, want), got, dtype in zip(wanted, found, types, strict=True):
            if why := _difference(got.numpy(), dtype, want):
                wrong.append(f"{case}, at {size}: {why}")
    assert not wrong, "\n".join(wrong)


def _difference(got, dtype, want):
    stored = np.dtype(_LEAVES_AS.get(want.dtype.str[1:], want.dtype))
    if (dtype, got.dtype, got.shape) != (want.dtype, stored, want.shape):
        return f"{dtype} as {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    is_right = got == want
    if want.dtype.kind in "fc":
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        tolerance = 2e-3 if want.dtype == "f2" else 1e-5
        floor = tolerance * min(scale, 10)
        is_right = np.isclose(got, want, 10 * tolerance, floor, equal_nan=True)
    return (
        None if is_right.all() else f"{got[~is_right][:4]}, not {want[~is_right][:4]}"
    )
