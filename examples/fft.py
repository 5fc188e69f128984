"""An FFT of any power of two as one kernel, checked against NumPy.

The kernel is a loop in loop-kernels/manifests/fft.toml. It is baked on the spot, which
needs wgpack's `aot` extra.
"""

import tempfile
from pathlib import Path

import numpy as np

import wgpack
import wgpack_aot

gpu = wgpack.Runtime()
with tempfile.TemporaryDirectory() as folder:
    bundle = Path(folder, "loops.wgpack")
    wgpack_aot.build(Path(__file__).parent / "loop-kernels", bundle)
    fft = gpu.load(bundle.read_bytes()).fft

rng = np.random.default_rng(0)
for n in (1, 2, 8, 1024, 65536):
    signal = (rng.normal(size=(3, n)) + 1j * rng.normal(size=(3, n))).astype("c8")
    x, expected = gpu.tensor(signal), np.fft.fft(signal.astype("c16"))
    error = np.abs(fft(x).numpy() - expected).max() / np.abs(expected).max()
    print(f"{n} points: {len(fft.explain(x).dispatches)} dispatches, error {error:.1e}")
