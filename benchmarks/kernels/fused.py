"""Traced functions, fused and not, against a plain copy shader and torch.compile.

    python -m benchmarks.kernels.fused [--no-peer]

The method is that of `bandwidth`: a call's bytes are those of x and of its result, and
calls alternate between two sets of tensors. PyTorch compiles each function for its
exact shape, and its calls are replayed from a CUDA graph. The targets are 90% of the
copy for `activate`, in one dispatch, and PyTorch's time for `standardize`.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
import wgpack_aot
from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser
from benchmarks.kernels.bandwidth import CALLS, Array, Bench
from benchmarks.kernels.compilers import torch_side

PEER = "torch.compile"
GAIN = 2.0


def activate(x: Array) -> Array:
    y = x * 2 + 1
    return np.asarray(y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2)


def standardize(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(
        np.tanh(centred * GAIN / np.sqrt(x.var(-1, keepdims=True) + 1e-5))
    )


def in_torch(name: str) -> Callable[[Any], Any]:
    import torch

    def activate(x: Any) -> Any:
        return torch.nn.functional.gelu(x * 2 + 1)

    def standardize(x: Any) -> Any:
        centred = x - x.mean(-1, keepdim=True)
        variance = (centred * centred).mean(-1, keepdim=True)
        return torch.tanh(centred * GAIN / torch.sqrt(variance + 1e-5))

    return activate if name == "activate" else standardize


def measure(
    bench: Bench,
    mine: wgpack.Library,
    function: Callable[[Array], Array],
    x: Array,
    results: Results,
) -> Row:
    name, gpu = function.__name__, bench.gpu
    label = f"`{name}` f{8 * x.itemsize} {list(x.shape)}"
    args = {"gain": GAIN} if function is standardize else {}
    fused, fused_out = bench.capture(mine[name], [x], args)
    unfused, unfused_out = bench.capture(mine[f"{name}_unfused"], [x], args)
    sides = {
        "copy": lambda: bench.repeat(bench.copy.replay, gpu.wait),
        "fused": lambda: bench.repeat(fused.replay, gpu.wait),
        "unfused": lambda: bench.repeat(unfused.replay, gpu.wait),
    }
    readers: dict[str, Callable[[], Array]]
    readers = {"fused": fused_out.numpy, "unfused": unfused_out.numpy}
    if not bench.args.no_peer:
        with results.case(f"{label} in {PEER}"):
            sides[PEER], readers[PEER] = torch_side(in_torch(name), [x], bench)
    per = CALLS * bench.args.replays
    times = harness.time_sides(
        sides, per=per, seconds=0.1, before=ceilings.spin_up(gpu)
    )

    some = np.unique(np.linspace(0, len(x) - 1, 97).astype(int))
    expected = function(x[some].astype("f8"))
    for side, read in readers.items():
        limit = 3e-3 if x.itemsize == 2 else 1e-5
        harness.check(f"{label}, {side}", read()[some], expected, limit)

    micros = {side: timing.median * 1e6 for side, timing in times.items()}
    share = 2 * x.nbytes / micros["fused"] / (bench.copy_bytes / micros.pop("copy"))
    dispatches = len(mine[name].explain(fused_out, **args).dispatches)
    if function is activate:
        results.target(f"{label}, dispatches", dispatches, 1, at_most=True)
        results.target(f"{label}, share of the copy rate", share, 0.9)
    elif PEER in micros and x.shape[1] == 1024:
        results.target(
            f"{label}, speed over {PEER}'s", micros[PEER] / micros["fused"], 1
        )
    return {"case": label, **micros, "dispatches": dispatches, "% of copy": 100 * share}


def run(args: argparse.Namespace) -> int:
    bench = Bench(args)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "traced.wgpack")
        wgpack_aot.build(Path(__file__).parent / "traced", output, cache=False)
        mine = bench.gpu.load(wgpack.Bundle.open(output))
    results = Results(args.out / "fused.json", harness.machine(bench.gpu))
    size = args.mib << 18  # Of f32; 256 MiB are [65536, 1024].
    cases = [
        (f, 1024, dtype) for dtype in ("f4", "f2") for f in (standardize, activate)
    ]
    cases += [(standardize, length, "f4") for length in (128, 8192, 65536)]
    for function, length, dtype in cases:
        with results.case(f"{function.__name__} {dtype}, rows of {length}"):
            x = harness.noise((size // length, length), dtype)
            row = measure(bench, mine, function, x, results)
            results.add("Fused functions, in µs", row)
    return results.finish()


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("--mib", type=int, default=256, help="of one f32 input")
    add("--replays", type=int, default=4, help="in one timing")
    add("--no-peer", action="store_true", help=f"without {PEER}")
    args = options.parse_args()
    if args.small:
        args.mib = args.replays = 1
        args.no_peer = True  # A trial may have no CUDA.
    return run(args)


if __name__ == "__main__":
    sys.exit(main())
