"""What it costs to move arrays to the GPU and back, each until the GPU is done."""

import sys

import numpy as np

import wgpack
from benchmarks.common import harness
from benchmarks.common.harness import Timing
from benchmarks.common.results import Results, Row, parser, spread


def copy_times(gpu: wgpack.Runtime, nbytes: int, size: str) -> dict[str, Timing]:
    array = harness.noise(nbytes // 4, "f4")
    tensor = gpu.tensor(array)

    def upload() -> wgpack.Tensor:
        made = gpu.tensor(array)
        gpu.wait()
        return made

    times = harness.time_sides({f"{size} up": upload, f"{size} down": tensor.numpy})
    harness.check(size, upload().numpy(), array, 0)
    return times


def call_times(gpu: wgpack.Runtime) -> dict[str, Timing]:
    where = gpu.load().where
    a, b = (harness.noise(1024, "f4", seed) for seed in range(2))
    mask = (a > 0).astype("u4")

    def call() -> np.ndarray:
        return where(gpu.tensor(mask), gpu.tensor(a), gpu.tensor(b)).numpy()

    sides = {"a call with three arrays of 4 KiB in and one out": call}
    times = harness.time_sides(sides)
    harness.check("a call", call(), np.where(mask, a, b), 0)
    return times


def main() -> int:
    args = parser(__doc__).parse_args()
    gpus = harness.runtimes(["wgpu", "Dawn"])
    results = Results(args.out / "transfers.json", harness.machine(gpus["wgpu"]))
    mib = 1 if args.small else 64
    rows: dict[str, Row] = {}
    for backend, gpu in gpus.items():
        with results.case(f"transfers on {backend}"):
            times = copy_times(gpu, 4 << 10, "4 KiB") | call_times(gpu)
            times |= copy_times(gpu, mib << 20, f"{mib} MiB")
            for work, timing in times.items():
                rows.setdefault(work, {"work": work})[backend] = spread(timing)
    for row in rows.values():
        results.add("Uploads and reads, in µs", row)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
