"""The Gaussian blur of examples/imaging on a 4K image, beside CuPy's gaussian_filter.

    python -m benchmarks.kernels.blur

Every side makes a call for each of enough images to pass the cache, each into an output
that exists, and then waits. The target is on plain calls, as CuPy's are; a replay shows
the GPU's share. CuPy is also timed on f32 copies of the images, and the faster counts.
"""

import importlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
import wgpack_aot
from benchmarks.common import harness
from benchmarks.common.ceilings import spin_up
from benchmarks.common.results import Results, Row, parser, spread

EXAMPLE = Path(__file__).parents[2] / "examples" / "imaging"
# In levels. Ours rounds once. CuPy truncates to the image's type after each pass.
OUR_TOLERANCE, CUPY_TOLERANCE = 0.55, 2.05

Side = Callable[[], object]


def import_example(folder: Path) -> Any:
    package = shutil.copytree(EXAMPLE / "src" / "imaging", folder / "imaging")
    wgpack_aot.build(EXAMPLE, package / "kernels.wgpack")
    sys.path.insert(0, str(folder))
    return importlib.import_module("imaging")


def reference(image: NDArray[Any], sigma: float) -> NDArray[Any]:
    radius = int(4 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    result = np.pad(image.astype("f8"), radius, "symmetric")
    for axis in 0, 1:
        windows = np.lib.stride_tricks.sliding_window_view(result, len(weights), axis)
        result = np.einsum("yxk,k->yx", windows, weights / weights.sum())
    return result


def require(side: str, actual: NDArray[Any], wanted: NDArray[Any], most: float) -> None:
    harness.check(side, actual, wanted, most / float(wanted.max()))


def ours(
    gpu: wgpack.Runtime, filters: Any, image: NDArray[Any], sigma: float, count: int
) -> tuple[Side, Side, Callable[[], NDArray[Any]]]:
    """Return plain calls, their replay, and a reader of the last output."""
    first = gpu.tensor(image, image.dtype)
    pairs = [(first.copy(), gpu.empty(image.shape, image.dtype)) for _ in range(count)]

    def issue() -> None:
        for source, out in pairs:
            filters.blur(source, sigma, out)

    def call() -> None:
        issue()
        gpu.wait()

    with gpu.capture() as step:
        issue()
    return call, harness.replay_and_wait(gpu, step), pairs[-1][1].numpy


def cupys(
    image: NDArray[Any], sigma: float, count: int
) -> tuple[Side, Callable[[], NDArray[Any]]]:
    cupy = importlib.import_module("cupy")
    ndimage = importlib.import_module("cupyx.scipy.ndimage")
    first = cupy.asarray(image)
    pairs = [(first.copy(), cupy.zeros_like(first)) for _ in range(count)]

    def call() -> None:
        for source, out in pairs:
            ndimage.gaussian_filter(source, sigma, output=out)
        cupy.cuda.Device().synchronize()

    return call, lambda: cupy.asnumpy(pairs[-1][1])


class Bench:
    def __init__(self, args: Any, imaging: Any) -> None:
        self._gpus, self._small = harness.runtimes(["wgpu", "Dawn"]), args.small
        self._filters = {name: imaging.Filters(g) for name, g in self._gpus.items()}
        machine = harness.machine(self._gpus["wgpu"])
        self.results = Results(args.out / "blur.json", machine)

    def time(self, label: str, image: NDArray[Any], sigma: float) -> None:
        count = 2 if self._small else harness.PAST_CACHE // (2 * image.nbytes) + 1
        wanted = reference(image, sigma)
        sides: dict[str, Side] = {}
        for name, gpu in self._gpus.items():
            call, replay, read = ours(gpu, self._filters[name], image, sigma, count)
            call()
            require(name, read(), wanted, OUR_TOLERANCE)
            sides |= {name: call, f"{name}, replayed": replay}
        for name, given in ("CuPy", image), ("CuPy on f32", image.astype("f4")):
            with self.results.case(f"{name}, {label}"):
                call, read = cupys(given, sigma, count)
                call()
                require(name, read(), wanted, CUPY_TOLERANCE)
                sides[name] = call
        before = spin_up(self._gpus["wgpu"])
        times = harness.time_sides(sides, per=count, seconds=0.05, before=before)
        row: Row = {"image": label} | {n: spread(t) for n, t in times.items()}
        best = min(times[f"{name}, replayed"].median for name in self._gpus)
        row["our best, GB/s"] = 2 * image.nbytes / best / 1e9
        self.results.add("A Gaussian blur, in µs", row)
        if peers := [t.median for name, t in times.items() if name.startswith("CuPy")]:
            ratio = min(peers) / max(times[name].median for name in self._gpus)
            work = f"blur of {label}, CuPy's time over our slower backend's"
            self.results.target(work, ratio, 1)


def main() -> int:
    args = parser(__doc__).parse_args()
    height, width = (48, 136) if args.small else (2160, 3840)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, import_example(Path(folder)))
    # The last has rows that do not start on a word.
    for bits, sigma, less in (8, 2, 0), (16, 1, 0), (16, 2, 0), (16, 4, 0), (16, 2, 1):
        shape = height, width - less
        image = np.random.default_rng(0).integers(0, 2**bits, shape, f"u{bits // 8}")
        label = f"{shape[1]} x {height} u{bits}, sigma {sigma}"
        with bench.results.case(label):
            bench.time(label, image, sigma)
    return bench.results.finish()


if __name__ == "__main__":
    sys.exit(main())
