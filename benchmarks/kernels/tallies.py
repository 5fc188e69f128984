"""Scatters and ranks against CuPy, and layers on volumes against PyTorch, in f32.

    python -m benchmarks.kernels.tallies [--no-peer] [--only NAME ...]

Our calls are replayed, and a peer's are queued. Every side is checked on the host.
Our convolutions include their transposes to and from channels-last.
"""

import argparse
import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import wgpack
import wgpack_aot
from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser
from benchmarks.kernels.bandwidth import CALLS, Array, Bench
from benchmarks.kernels.compilers import Side

# Each of these takes NumPy or CuPy as `xp`.


def histogram(xp: Any, pixels: Any) -> Any:
    return xp.bincount(pixels, minlength=256)


def update_at(name: str, xp: Any, x: Any, indices: Any, updates: Any) -> Any:
    getattr(xp, name).at(x := x.copy(), indices, updates)
    return x


def percentiles(xp: Any, x: Any) -> Any:
    return xp.percentile(x, xp.asarray([2, 98]), axis=1)


def median_filter(size: int, xp: Any, x: Any) -> Any:
    scipy = "scipy" if xp.__name__ == "numpy" else "cupyx.scipy"
    return __import__(f"{scipy}.ndimage", fromlist=["*"]).median_filter(x, size)


# These take NumPy or torch.


def conv(xp: Any, x: Any, w: Any) -> Any:
    if xp is not np:
        return xp.nn.functional.conv3d(x, w, padding=1)
    wider = np.pad(x[0], [(0, 0), *[(1, 1)] * 3])
    moved = np.lib.stride_tricks.sliding_window_view(wider, x.shape[2:], (1, 2, 3))
    taps = itertools.product(range(3), repeat=3)
    terms = (np.tensordot(w[..., i, j, k], moved[:, i, j, k], 1) for i, j, k in taps)
    return functools.reduce(np.add, terms)[None]


def max_pool(xp: Any, x: Any) -> Any:
    if xp is not np:
        return xp.nn.functional.max_pool3d(x, 2)
    n = x.shape[-1] // 2
    return x.reshape(1, -1, n, 2, n, 2, n, 2).max((3, 5, 7))


class Case(NamedTuple):
    label: str
    kernel: str
    function: Callable[..., Any]
    inputs: list[Array]
    stock_args: dict[str, Any] | None = None  # A stock kernel's peer is PyTorch.
    has_peer: bool = True


def cases(shrink: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return rng.standard_normal(shape, "f4")

    n, side = (1 << 24) // shrink**3, 256 // shrink
    pixels = (normal(2160 // shrink, 3840 // shrink) * 30 + 128).astype("u1")
    yield Case("histogram of a 4K image", "histogram", histogram, [pixels.ravel()])
    for name, rows in itertools.product(("add", "maximum"), (16, 4096, 1 << 20)):
        given = [normal(rows), rng.integers(0, rows, n, "i4"), normal(n)]
        label = f"`{name}.at`, 2²⁴ updates of {rows:,} places"
        yield Case(label, f"{name}_at", functools.partial(update_at, name), given)
    for rows in 1, 256, n // 16:
        x = normal(rows, max(n // rows, 2))
        label = f"two percentiles of {rows:,} x {x.shape[1]:,}"
        # On one row so long, CuPy 14.2 reads out of bounds, which ends its context.
        yield Case(label, "percentiles", percentiles, [x], has_peer=rows > 1)
    of_27, of_25 = (functools.partial(median_filter, size) for size in (3, 5))
    yield Case("median of 3³ in 256³", "median_27", of_27, [normal(side, side, side)])
    yield Case("median of 5² in a 4K image of bytes", "median_25", of_25, [pixels])
    for channels, columns, edge in (1, 16, 96), (32, 32, 64), (128, 128, 16):
        x = normal(1, channels, *[edge // shrink] * 3)
        label = f"conv of 3³, {channels} to {columns} channels, {edge}³"
        w = normal(columns, channels, 3, 3, 3)
        yield Case(label, "conv", conv, [x, w], {"pads": (1,) * 6})
    x = normal(1, 32, *[96 // shrink] * 3)
    window = {"kernel_shape": (2, 2, 2), "strides": (2, 2, 2)}
    yield Case("max_pool of 2³, 32 channels, 96³", "max_pool", max_pool, [x], window)


def peer_side(case: Case, bench: Bench) -> Side:
    xp = importlib.import_module("torch" if case.stock_args else "cupy")
    if case.stock_args:
        xp.backends.cudnn.allow_tf32, xp.backends.cudnn.benchmark = False, True
        given, wait = [xp.tensor(x).cuda() for x in case.inputs], xp.cuda.synchronize
    else:
        given, wait = [*map(xp.asarray, case.inputs)], xp.cuda.Device().synchronize
    out = case.function(xp, *given)

    def calls() -> None:
        for _ in range(CALLS):
            case.function(xp, *given)

    def read() -> Array:
        return np.asarray(out.cpu() if case.stock_args else out.get())

    return lambda: bench.repeat(calls, wait), read


def kernel_of(bench: Bench, case: Case) -> wgpack.Kernel:
    if case.stock_args:
        return bench.ops[case.kernel]

    def baked(*arrays: Any) -> Any:
        return case.function(np, *arrays)

    inputs = {
        f"x{i}": {
            "type": f"{x.dtype.kind}{8 * x.itemsize}",
            "shape": [f"n{i}_{axis}" for axis in range(x.ndim)],
        }
        for i, x in enumerate(case.inputs)
    }
    return bench.gpu.load(wgpack_aot.bake(baked, inputs=inputs)).baked


def measure(bench: Bench, case: Case) -> Row:
    gpu, kernel = bench.gpu, kernel_of(bench, case)
    step, out = bench.capture(kernel, case.inputs, case.stock_args or {})
    sides: dict[str, Side]
    sides = {"wgpack": (lambda: bench.repeat(step.replay, gpu.wait), out.numpy)}
    if case.has_peer and not bench.args.no_peer:
        sides["peer"] = peer_side(case, bench)
    runs = {name: run for name, (run, _) in sides.items()}
    per = CALLS * bench.args.replays
    times = harness.time_sides(runs, per=per, seconds=0.1, before=ceilings.spin_up(gpu))
    # A million f32 that are added one by one, as a peer's are, lose several digits.
    limit = 1e-3 if case.kernel == "add_at" else 1e-5
    limit *= case.kernel in ("add_at", "conv", "percentiles")  # The others are exact.
    wide = (x.astype("f8") if x.dtype == "f4" else x for x in case.inputs)
    expected = case.function(np, *wide)
    for name, (_, read) in sides.items():
        harness.check(f"{case.label}, {name}", read(), expected, limit)
    micros = {name: timing.median * 1e6 for name, timing in times.items()}
    return {"case": case.label, **micros, "_profile": harness.profile(step, CALLS)}


def run(args: argparse.Namespace) -> int:
    bench = Bench(args)
    results = Results(args.out / "tallies.json", harness.machine(bench.gpu))
    for case in cases(8 if args.small else 1):
        if not args.only or case.kernel in args.only:
            with results.case(case.label):
                row = measure(bench, case)
                results.add("Scatters, ranks and volumes, in µs", row)
    return results.finish()


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--replays", type=int, default=1, help="in one timing")
    options.add_argument("--no-peer", action="store_true")
    options.add_argument("--only", nargs="+", help="the names of some kernels")
    args = options.parse_args(namespace=argparse.Namespace(mib=1))
    args.no_peer |= args.small  # A trial may have no CUDA.
    return run(args)


if __name__ == "__main__":
    sys.exit(main())
