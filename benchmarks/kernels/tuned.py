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
from pathlib import Path

import wgpack
import wgpack_aot
from benchmarks.common.harness import machine, time_sides
from benchmarks.kernels.nbits_work import BLOCK, Ours, Work

TARGET = 1.3
# A small model's sizes. The manifests' tiles were chosen for K in the thousands.
WORKS = [
    Work(m, k, n, rotate_bytes=1)
    for k, n in ((128, 2048), (576, 1536))
    for m in (1, 2, 4, 32, 128)
]


def written(work: Work) -> str:
    blocks = f"{work.n}, {work.k // BLOCK}"
    return f"matmul_nbits(f32[{work.m}, {work.k}], u8[{blocks}, 16], f32[{blocks}])"


def compare(gpu: wgpack.Runtime, tuned: wgpack.Bundle) -> list[float]:
    """Print each product's times, and return the gains of those that changed."""
    kernels = {"plain": gpu.load().matmul_nbits, "tuned": gpu.load(tuned).matmul_nbits}
    gains = []
    for work in WORKS:
        ours, sides, plans = Ours(gpu, work), {}, {}
        for name, kernel in kernels.items():
            out = kernel(ours.a, *ours.weights[0])
            work.error(name, out.numpy(), work.tolerance)
            plans[name] = kernel.explain(ours.a, *ours.weights[0])
            sides[name] = ours.capture(kernel)[1]
        plain, new = time_sides(sides, per=work.count, seconds=0.3, rounds=9).values()
        change = "unchanged"
        if plans["plain"] != plans["tuned"]:
            gains.append(plain.median / new.median)
            change = f"{gains[-1]:.2f} x with {', '.join(plans['tuned'].keys)}"
        print(f"{work}: plain {plain}, tuned {new}: {change}", flush=True)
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
            calls = (f"--call={written(work)}" for work in WORKS)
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
        met, result = not gains, f"{len(gains)} of {len(WORKS)} products changed"
    else:
        best = max(gains, default=1)
        met, result = best >= TARGET, f"the best gain is {best:.2f}, against {TARGET}"
    print(f"{'met' if met else 'missed'}: {result}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
