"""What a tuning table does to stock products, on its own adapter or on another.

    python -m benchmarks.kernels.tuned [--save FILE]   tune here: some must gain 1.3 x
    python -m benchmarks.kernels.tuned --table FILE    tuned elsewhere: none may change

Either way the stock library is baked with the table, and timed afresh against the plain
one, with outputs checked against float64.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
import wgpack_aot
from benchmarks.common.harness import check, machine, replay_and_wait, time_sides
from benchmarks.kernels.nbits_work import Work

TARGET = 1.3
_TYPES = {"float32": "f32", "uint8": "u8"}


@dataclass(frozen=True)
class TunedProduct:
    kernel: str
    inputs: list[NDArray[Any]]
    verify: Callable[[NDArray[Any]], object]

    def __str__(self) -> str:
        tensors = (f"{_TYPES[a.dtype.name]}{list(a.shape)}" for a in self.inputs)
        return f"{self.kernel}({', '.join(tensors)})"


def dense(m: int, k: int, n: int) -> TunedProduct:
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), "f4"), rng.standard_normal((k, n), "f4")
    wanted = a.astype("f8") @ b
    return TunedProduct("matmul", [a, b], lambda y: check("matmul", y, wanted, 1e-5))


def quantized(m: int, k: int, n: int) -> TunedProduct:
    work = Work(m, k, n, rotate_bytes=1)
    inputs = [work.a, *work.weights(0)]
    return TunedProduct("matmul_nbits", inputs, lambda y: work.error("ours", y, 1e-5))


# Small enough for a software adapter.
PRODUCTS = [
    *(dense(*sizes) for sizes in ((8, 512, 512), (256, 256, 256))),
    *(quantized(m, 576, 576) for m in (1, 2, 128)),
]


def compare(gpu: wgpack.Runtime, tuned: wgpack.Bundle) -> list[float]:
    """Print each product's times, and return the gains of those that changed."""
    libraries: dict[str, Any] = {"plain": gpu.load(), "tuned": gpu.load(tuned)}
    gains = []
    for product in PRODUCTS:
        inputs, sides, plans = [gpu.tensor(a) for a in product.inputs], {}, {}
        for name, library in libraries.items():
            plans[name] = library[product.kernel].explain(*inputs)
            with gpu.capture() as step:
                out = library[product.kernel](*inputs)
            step.replay()
            product.verify(out.numpy())
            sides[name] = replay_and_wait(gpu, step)
        plain, new = time_sides(sides, seconds=0.3, rounds=9).values()
        change = "unchanged"
        if plans["plain"] != plans["tuned"]:
            gains.append(plain.median / new.median)
            change = f"{gains[-1]:.2f} x, by {'; '.join(plans['tuned'].tuned)}"
        print(f"{product}: plain {plain}, tuned {new}\n  {change}", flush=True)
    return gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--save", type=Path, help="keep the table in this file")
    either.add_argument("--table", type=Path, help="a table from another adapter")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = args.table or args.save or Path(folder, "here.tuning.toml")
        if not args.table:
            command = [sys.executable, "-m", "wgpack_aot", "tune", "--stock"]
            calls = (f"--call={product}" for product in PRODUCTS)
            subprocess.run(
                [*command, "--no-cache", f"--output={table}", *calls], check=True
            )
        output = Path(folder, "tuned.wgpack")
        print(wgpack_aot.build(None, output, tuning=table))
        tuned = wgpack.Bundle.open(output)
    if tuned.digest == wgpack.Bundle.open().digest:
        sys.exit("missed: the table changes no choice on any adapter")
    gpu = wgpack.Runtime()
    print(machine(gpu))
    gains = compare(gpu, tuned)
    if args.table:
        met, result = not gains, f"{len(gains)} of {len(PRODUCTS)} products changed"
    else:
        best = max(gains, default=1)
        met, result = best >= TARGET, f"the best gain is {best:.2f}, against {TARGET}"
    print(f"{'met' if met else 'missed'}: {result}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
