"""What `python3 build.py` runs once it has baked: a sequence sized on the GPU."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import wgpack

from .. import build
from .._support.output import status_of


def check(first_kernels: Path) -> int:
    gpu = wgpack.Runtime()
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "first.wgpack")
        build(first_kernels, bundle, cache=False)
        ops, mine = gpu.load(), gpu.load(bundle)

    data = np.arange(1, 1001, dtype="f4")
    x, count = gpu.tensor(data), gpu.zeros((1,), "u32")
    with gpu.capture() as step:
        y = mine.scale_then_negate(ops.add(x, x), count, alpha=3.0)

    adapter = gpu.device.adapter.info["device"]
    counts = [0, 1, 700, 5000]
    for n in counts:
        count.write(np.array([n], "u4"))
        step.replay()
        wrong = np.count_nonzero(y.numpy() != np.where(data <= n, -6, 6) * data)
        if wrong:
            print(
                f"on {adapter}, a replay with a GPU count of {n} got {wrong} of "
                f"{data.size} values wrong",
                file=sys.stderr,
            )
            return 1
    print(f"replayed add, scale, negate with GPU counts {counts} on {adapter}: right")
    return 0


if __name__ == "__main__":
    sys.exit(status_of(lambda: check(Path(sys.argv[1]))))
