"""A stack of convolutions, as in an upscaler, beside ncnn and LiteRT.

Eighteen convolutions of 3 x 3, with ReLUs between them, take a 512 x 512 colour image
through 64 channels and back to three. A call takes an f32 array and gives one, in the
engine's own layout. Each setting is timed in a process of its own, and checked against
ONNX Runtime's CPU provider. ncnn's figure is that of its quickest kind of convolution.
"""

import itertools
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import wgpack
from benchmarks.common import harness
from benchmarks.common.harness import BACKENDS, Timing
from benchmarks.common.results import Results, Row, parser, spread
from benchmarks.models import stack_sides
from benchmarks.models.cases import PRECISIONS, Array
from benchmarks.models.sides import Trial
from benchmarks.models.timing import require

SETTINGS = {
    "wgpu": [""],
    "Dawn": [""],
    "ncnn": ["Winograd 4 x 4", "Winograd 2 x 2", "direct"],
    "LiteRT": [""],
}
# For each precision, its backend and the milliseconds that it may take.
TARGETS = {"f32": ("wgpu", 6.5), "f16": ("Dawn", 3.0)}


@dataclass(frozen=True)
class Stack:
    folder: Path
    depth: int = 18
    side: int = 512

    def layers(self) -> stack_sides.Layers:
        """The weights are scaled so that values neither grow nor fade."""
        rng, channels = np.random.default_rng(0), [3, *[64] * (self.depth - 1), 3]
        return [
            (
                rng.normal(0, (2 / 9 / taken) ** 0.5, (made, taken, 3, 3)).astype("f4"),
                rng.normal(0, 0.05, made).astype("f4"),
            )
            for taken, made in itertools.pairwise(channels)
        ]

    def image(self) -> Array:
        return np.random.default_rng(1).random((1, 3, self.side, self.side), "f4")

    def prepare(self) -> Array:
        """Bake, and return what every side must give."""
        import onnxruntime

        import wgpack_aot

        file, x = self.folder / "stack.onnx", self.image()
        stack_sides.write_onnx(self.layers(), x.shape, file)
        for name in PRECISIONS:
            wgpack_aot.build(file, self.folder / f"{name}.wgpack", f16=name == "f16")
        return np.asarray(onnxruntime.InferenceSession(file).run(None, {"x": x})[0])

    def measure(self, trial: Trial) -> tuple[Timing, Array]:
        x, folder, precision = self.image(), self.folder, trial.precision
        if trial.side in BACKENDS:
            run = stack_sides.open_ours(folder / f"{precision}.wgpack", trial.side)
        elif trial.side == "ncnn":
            run = stack_sides.open_ncnn(self.layers(), folder, precision, trial.form)
        else:
            x = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
            run = stack_sides.open_litert(self.layers(), x.shape, folder, precision)
        run(np.zeros_like(x))
        for _ in range(2):  # The first pass brings the card to its full clock.
            timing = harness.time_sides({"": lambda: run(x)}, seconds=0.4)[""]
        y = np.array(run(x))
        return timing, y.transpose(0, 3, 1, 2) if trial.side == "LiteRT" else y


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--sides", nargs="+", choices=SETTINGS, default=SETTINGS)
    args, spawn = options.parse_args(), multiprocessing.get_context("spawn")
    results = Results(args.out / "stack.json", harness.machine(wgpack.Runtime()))
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(Path(folder), 3, 32) if args.small else Stack(Path(folder))
        expected = stack.prepare()
        work = f"{stack.depth} convolutions on {stack.side} x {stack.side}"
        for precision, side in itertools.product(PRECISIONS, args.sides):
            right: list[Row] = []
            for setting in SETTINGS[side]:
                trial = Trial(side, precision, 1, setting)
                label = f"{work}, {precision}, {side} {setting}"
                with results.case(label), ProcessPoolExecutor(1, spawn) as process:
                    timing, y = process.submit(stack.measure, trial).result()
                    error = harness.relative_error(y, expected)
                    row: Row = {"precision": precision, "side": side}
                    row |= {"setting": setting, "ms": spread(timing, 1e-3)}
                    results.add("_trials", row := row | {"error": error})
                    require(trial, error)
                    right.append(row)
            if right:
                best = min(right, key=lambda row: row["ms"]["median"])
                results.add("A stack of convolutions, arrays in and out", best)
                if side == TARGETS[precision][0]:
                    ms, most = best["ms"]["median"], TARGETS[precision][1]
                    label = f"{work} in {precision} on {side}, ms"
                    results.target(label, ms, most, at_most=True)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
