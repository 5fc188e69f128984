"""How traces scale, on functions of 1,000 and 10,000 calls.

    python -m benchmarks.trace_scale

Every build is a whole `wgpack build` command. "again" is a second one, which traces
anew and finds every shader in the cache, so that compiling them does not hide the rest.
Each bundle is then run, and compared with NumPy. Exits with 1 on a miss. POSIX only.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import wgpack

from .build_scale import Cost, build

MOST = 13
WIDTH = 16
MANIFEST = f"""
trace = "deep.py:deep"
inputs.x = {{ type = "f32", shape = ["rows", {WIDTH}] }}
"""
# Five calls a layer, and an array of its own, which no other layer shares.
FUNCTION = """
import numpy as np

def deep(ops, x):
    rng = np.random.default_rng(0)
    for _ in range({layers}):
        y = ops.tanh(x @ rng.normal(0, 0.001, ({width}, {width})))
        x = x + (y - ops.mean(y, keepdims=True))
    return x
"""


def reference(x: np.ndarray, layers: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    for _ in range(layers):
        y = np.tanh(x @ rng.normal(0, 0.001, (WIDTH, WIDTH)))
        x = x + (y - y.mean(1, keepdims=True))
    return x


def build_twice(root: Path, calls: int) -> dict[str, Cost]:
    text = FUNCTION.format(layers=calls // 5, width=WIDTH)
    for name, content in [
        ("manifests/deep.toml", MANIFEST),
        ("templates/deep.py", text),
    ]:
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(content)
    return {"cold": build(root), "again": build(root)}


def first_call(root: Path, calls: int) -> Cost:
    gpu, x = wgpack.Runtime(), np.random.default_rng(1).normal(size=(3, WIDTH))
    wall, cpu = time.perf_counter(), time.process_time()
    got = gpu.load(root / "out.wgpack").deep(gpu.tensor(x)).numpy()
    cost = Cost(time.perf_counter() - wall, time.process_time() - cpu)
    np.testing.assert_allclose(got, reference(x, calls // 5), atol=1e-3)
    return cost


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        roots = {calls: Path(folder, str(calls)) for calls in (1_000, 10_000)}
        # A child's peak memory starts at ours, so no device is made until these end.
        small, large = (build_twice(root, calls) for calls, root in roots.items())
        for (calls, root), costs in zip(roots.items(), (small, large), strict=True):
            for name, cost in (costs | {"first call": first_call(root, calls)}).items():
                memory = f"{cost.megabytes:6.0f} MB" if cost.megabytes else ""
                times = f"{cost.wall:8.2f} s{cost.cpu:8.2f} s CPU"
                print(f"{calls:6,} {name:12}{times}{memory}")
    ratios = {
        f"{name}, {what}": vars(large[name])[what] / vars(small[name])[what]
        for name in small
        for what in ("wall", "cpu", "megabytes")
    }
    for name, ratio in ratios.items():
        print(
            f"{name:20}{ratio:6.1f} times, at most {MOST}{' MISSED' * (ratio > MOST)}"
        )
    return int(max(ratios.values()) > MOST)


if __name__ == "__main__":
    sys.exit(main())
