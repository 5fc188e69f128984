"""Seeded random functions, baked with and without fusion, eagerly and in NumPy.

WGPACK_FUSION_SEEDS=0:100 tries more of them.
"""

import os
import random
import types

import numpy as np
import pytest

import wgpack
from backends import backend
from wgpack._testing.devices import runtime_for

SEEDS = range(*map(int, os.environ.get("WGPACK_FUSION_SEEDS", "0:6").split(":")))
SIZES = [(0, 4), (3, 0), (1, 1), (5, 1), (1, 8), (7, 13), (150, 132)]
INPUTS = {
    "x": ["rows", "n"],
    "y": ["rows", "n"],
    "w": ["n"],
    "r": ["rows", 1],
    "m": ["n", "n"],
}

# A and B are any earlier values, and F one of x's shape. Tests and casts read only
# inputs, which are exact, so that no rounding can change their answers.
LINES = [
    *("A + B", "A - B", "A * B", "A * 0.5 + B", "1 - A", "A * gain", "-A"),
    *("ops.tanh(A)", "ops.sigmoid(A)", "ops.relu(A)", "ops.maximum(A, B)"),
    *("A / (ops.abs(B) + 1)", "ops.sqrt(A * A + 1)", "ops.clip(A, max=0.5)"),
    "A + x.shape[1] / 100",
    "ops.where(x < w, A, B)",
    "ops.where(ops.logical_not(r > 0.25), A, 2)",
    "A + ops.cast(ops.cast(y * 4, to='i32') - 1, to='f32')",
    "ops.tanh(F.reshape(x.shape[0] * x.shape[1])).reshape(x.shape) + A",
    "ops.sum(F, keepdims=True) / (x.shape[1] + 1)",
    "F - ops.mean(F, keepdims=True)",
    "ops.tanh(ops.sum(F * y)).reshape(x.shape[0], 1)",
    "ops.sum(F * A, axis=0) / (x.shape[0] + 1)",
    "ops.tanh(F @ m / (x.shape[1] + 1) + A)",
]


def source(seed):
    rng, values, lines = random.Random(seed), ["w", "r", "x", "y"], []
    for i in range(rng.randrange(4, 12)):
        a, b = rng.choice(values[-2:]), rng.choice(values)
        full = a if a in "xy" else f"({a} + x)"
        line = rng.choice(LINES).replace("A", a).replace("B", b).replace("F", full)
        lines.append(f"    v{i} = {line}\n")
        values.append(f"v{i}")
    results = ", ".join([values[-1], *rng.sample(values[4:-1], 2)])
    return (
        f"def f(ops, x, y, w, r, m, *, gain):\n{''.join(lines)}    return {results}\n"
    )


NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in ("tanh", "maximum", "abs", "sqrt", "where")},
    logical_not=np.logical_not,
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    relu=lambda x: np.maximum(x, 0),
    clip=lambda x, max: np.minimum(x, max),
    cast=lambda x, to: x.astype({"i32": "i4", "f32": "f8"}[to]),
    sum=lambda x, axis=-1, keepdims=False: x.sum(axis, keepdims=keepdims),
    mean=lambda x, keepdims: x.sum(-1, keepdims=keepdims) / max(x.shape[-1], 1),
)


@pytest.fixture(scope="module")
def bundle(bake):
    declared = "".join(
        f"inputs.{name} = {{ type = 'f32', shape = {shape} }}\n"
        for name, shape in INPUTS.items()
    )
    files = {}
    for seed in SEEDS:
        manifest = f"trace = 'f{seed}.py:f'\nuniforms.gain.type = 'f32'\n{declared}"
        files[f"templates/f{seed}.py"] = source(seed)
        files[f"manifests/fused{seed}.toml"] = manifest
        files[f"manifests/plain{seed}.toml"] = f"fusion = false\n{manifest}"
    return wgpack.Bundle.open(bake(files))


@pytest.fixture(scope="module")
def tiny():
    return runtime_for("tiny", backend())


@pytest.mark.parametrize("seed", SEEDS)
def test_all_ways_agree(gpu, ops, tiny, bundle, seed):
    scope = {}
    exec(source(seed), scope)
    fused, plain = (gpu.load(bundle)[f"{way}{seed}"] for way in ("fused", "plain"))
    rng = np.random.default_rng(seed)
    for rows, n in SIZES:
        sizes = {"rows": rows, "n": n, 1: 1}
        shapes = ([sizes[size] for size in shape] for shape in INPUTS.values())
        arrays = [rng.uniform(-1, 1, shape).astype("f4") for shape in shapes]
        expected = scope["f"](NUMPY, *(a.astype("f8") for a in arrays), gain=1.5)
        tensors = list(map(gpu.tensor, arrays))
        ways = {
            "fused": fused(*tensors, gain=1.5),
            "unfused": plain(*tensors, gain=1.5),
            "eager": scope["f"](ops, *tensors, gain=1.5),
        }
        if rows > 100:  # Enough for its grids to fold.
            kernel = tiny.load(bundle)[f"fused{seed}"]
            ways["tiny"] = kernel(*map(tiny.tensor, arrays), gain=1.5)
        for way, results in ways.items():
            for got, wanted in zip(results, expected, strict=True):
                assert got.shape == wanted.shape
                message = f"{way} at {rows} x {n}:\n{source(seed)}"
                np.testing.assert_allclose(
                    got.numpy(), wanted, 1e-4, 1e-4, err_msg=message
                )
    counts = [len(k.explain(*tensors, gain=1.5).dispatches) for k in (fused, plain)]
    assert counts[0] < counts[1]
