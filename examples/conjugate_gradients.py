"""Conjugate gradients that stop on the GPU, checked against SciPy.

The solver is the Python function in loop-kernels/templates/solvers.py. It is baked on
the spot into one kernel for every size, which needs wgpack's `aot` extra.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse.linalg import cg

import wgpack
import wgpack_aot

gpu = wgpack.Runtime()
with tempfile.TemporaryDirectory() as folder:
    bundle = Path(folder, "loops.wgpack")
    wgpack_aot.build(Path(__file__).parent / "loop-kernels", bundle)
    solve = gpu.load(bundle.read_bytes()).solve

rng = np.random.default_rng(0)
for n in (1, 30, 500):
    m, b = rng.normal(size=(n, n)), rng.normal(size=(n, 1))
    a = m @ m.T / n + np.eye(n)
    x, turns = solve(gpu.tensor(a), gpu.tensor(b), rtol=1e-4)
    iterates: list[object] = []
    expected, _ = cg(a, b, rtol=1e-4, callback=iterates.append)
    error = np.abs(x.numpy()[:, 0] - expected).max() / np.abs(expected).max()
    print(
        f"{n} unknowns: {turns.item():.0f} turns, SciPy {len(iterates)}, "
        f"error {error:.1e}"
    )
