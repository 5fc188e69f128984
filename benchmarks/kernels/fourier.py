"""Fourier transforms beside cuFFT, through CuPy.

    python -m benchmarks.kernels.fourier [--no-peer]

Calls alternate between two sets of tensors. Ours are replayed from a capture, with a
call for each axis. cuFFT runs a plan for the exact shape into outputs that exist, and
is also timed as `cupy.fft` calls it. Every side is checked against NumPy in f64.
"""

import argparse
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import wgpack
from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser
from benchmarks.kernels.bandwidth import Array

CALLS, REPLAYS = 8, 4  # In a capture, and in a timing.
# What makes a timing's calls and waits for them, and what reads a result.
Side = tuple[Callable[[], None], Callable[[], Array]]


class Case(NamedTuple):
    shape: tuple[int, ...]
    rank: int  # How many of the last axes are transformed.
    is_real: bool = False
    target: float | None = None  # As a share of cuFFT's speed.

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape)))[-self.rank :]

    @property
    def label(self) -> str:
        name = "r" * self.is_real + ("fft", "fft2", "fftn")[self.rank - 1]
        return f"`{name}` of {' x '.join(f'{n:,}' for n in self.shape)}"

    def signal(self) -> Array:
        if self.is_real:
            return harness.noise(self.shape, "f4")
        return harness.noise((*self.shape, 2), "f4").view("c8")[..., 0]

    def by(self, fft: Any, x: Any) -> Any:
        """Transform x with NumPy's module or CuPy's."""
        return (fft.rfftn if self.is_real else fft.fftn)(x, axes=self.axes)


CASES = [
    Case((2048, 2048), 2, target=0.5),
    Case((2048, 2048), 2, is_real=True),
    Case((1080, 1920), 2),
    Case((2160, 3840), 2, is_real=True),
    Case((128, 128, 256), 3),
    Case((4096, 1024), 1),
    Case((1 << 22,), 1),
    Case((16384, 400), 1, is_real=True),
    Case((4096, 1001), 1),
    Case((4096, 1009), 1),
    Case((1_000_003,), 1),
]


def ours(gpu: wgpack.Runtime, ops: wgpack.Library, case: Case, x: Array) -> Side:
    def transform(tensor: wgpack.Tensor, out: wgpack.Tensor | None = None) -> Any:
        for axis in reversed(case.axes):
            kernel = ops.rfft if tensor.dtype == "f4" else ops.fft
            tensor = kernel(
                tensor, axis=axis, out=out if axis == case.axes[0] else None
            )
        return tensor

    sets = [gpu.tensor(x) for _ in range(2)]
    outs = [transform(tensor) for tensor in sets]
    with gpu.capture() as step:
        for i in range(CALLS):
            transform(sets[i % 2], outs[i % 2])

    def run() -> None:
        for _ in range(REPLAYS):
            step.replay()
        gpu.wait()

    return run, outs[0].numpy


def cupys(case: Case, x: Array, is_planned: bool) -> Side:
    cupy = importlib.import_module("cupy")
    sets = [cupy.asarray(x) for _ in range(2)]
    outs = [case.by(cupy.fft, array) for array in sets]
    if is_planned:
        kind = "R2C" if case.is_real else "C2C"
        get_plan = importlib.import_module("cupyx.scipy.fft").get_fft_plan
        plan = get_plan(sets[0], axes=case.axes, value_type=kind)
        outs = [cupy.zeros(out.shape, out.dtype) for out in outs]

    def run() -> None:
        for i in range(CALLS * REPLAYS):
            if is_planned:
                plan.fft(sets[i % 2], outs[i % 2], -1)  # -1 is forward.
            else:
                outs[i % 2] = case.by(cupy.fft, sets[i % 2])
        cupy.cuda.Device().synchronize()

    return run, lambda: cupy.asnumpy(outs[0])


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        gpus = harness.runtimes(["wgpu", "Dawn"])
        self.sides: dict[str, Callable[[Case, Array], Side]] = {
            name: functools.partial(ours, gpu, gpu.load()) for name, gpu in gpus.items()
        }
        if not (args.no_peer or args.small):  # A trial may have no CUDA.
            self.sides["cuFFT"] = functools.partial(cupys, is_planned=True)
            self.sides["cupy.fft"] = functools.partial(cupys, is_planned=False)
        self._spin_up = ceilings.spin_up(gpus["wgpu"])
        self.results = Results(args.out / "fourier.json", harness.machine(gpus["wgpu"]))

    def measure(self, case: Case) -> None:
        x = case.signal()
        wanted = case.by(np.fft, x.astype("f8" if case.is_real else "c16"))
        runs, errors = {}, {}
        for name, make in self.sides.items():
            with self.results.case(label := f"{case.label}, {name}"):
                run, read = make(case, x)
                run()
                parts = [np.ravel(z).view(z.real.dtype) for z in (read(), wanted)]
                errors[name] = harness.check(label, parts[0], parts[1], 2e-6)
                runs[name] = run
        self._spin_up()
        times = harness.time_sides(runs, per=CALLS * REPLAYS, seconds=0.06)
        micros = {name: timing.median * 1e6 for name, timing in times.items()}
        row: Row = {"case": case.label, **micros}
        if peers := [micros[name] for name in micros if name.startswith("cu")]:
            row["ratio"] = min(peers) / max(micros["wgpu"], micros["Dawn"])
            if case.target:
                work = f"{case.label} against cuFFT, on the slower backend"
                self.results.target(work, row["ratio"], case.target)
        row |= {"our error": errors["wgpu"], "cuFFT's": errors.get("cuFFT")}
        self.results.add("Fourier transforms, in µs", row)


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--no-peer", action="store_true")
    args = options.parse_args()
    bench = Bench(args)
    for case in CASES:
        if args.small:
            case = case._replace(shape=tuple(round(n**0.5) for n in case.shape))
        with bench.results.case(case.label):
            bench.measure(case)
    return bench.results.finish()


if __name__ == "__main__":
    sys.exit(main())
