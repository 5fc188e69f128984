"""Compiling 32 cold pipelines one by one, and with `Runtime.warm`'s threads."""

import os
import subprocess
import sys
import time

import wgpack
from benchmarks.common.harness import Timing, machine
from benchmarks.common.results import Results, parser, spread

PIPELINES = 32
_NO_CACHES = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}


def _cold_seconds(parallel: bool) -> tuple[float, float]:
    """Time a process's first, trivial pipeline, and then the 32."""
    gpu, bundle = wgpack.Runtime(), wgpack.Bundle.open()
    ops = gpu.load(bundle)
    # A shader that can work in place is several pipelines.
    single = [k for k in bundle.keys() if "in_place" not in bundle._variant(k)]  # noqa: SIM118
    distinct = {bundle.source(key): key for key in single}
    # Spread over the library, less what only Dawn can compile.
    keys = [key for text, key in distinct.items() if "subgroup_matrix" not in text]
    shortest = distinct[min(distinct, key=len)]
    keys.remove(shortest)
    start = time.perf_counter()
    gpu.warm(ops, [shortest])
    first = time.perf_counter() - start

    keys = keys[:: len(keys) // PIPELINES][:PIPELINES]
    compiled, create = [], gpu.device.create_compute_pipeline

    def counted(**options: object) -> object:
        compiled.append(options["label"])
        return create(**options)

    gpu.device.create_compute_pipeline = counted
    start = time.perf_counter()
    gpu.warm(ops, keys, **({} if parallel else {"threads": 1}))
    seconds = time.perf_counter() - start
    if len(compiled) != PIPELINES:
        raise AssertionError(f"{len(compiled)} pipelines were made, not {PIPELINES}")
    return first, seconds


def measure(rounds: int) -> dict[str, Timing]:
    """Time each way in new processes, with the driver's disk cache off."""
    samples: dict[str, list[float]] = {"first": [], "serial": [], "parallel": []}
    for _ in range(rounds):
        for way in ("serial", "parallel"):
            command = [sys.executable, "-m", "benchmarks.runtime.warm_up", "--way", way]
            printed = subprocess.check_output(command, env=os.environ | _NO_CACHES)
            for name, seconds in zip(("first", way), printed.split(), strict=True):
                samples[name].append(float(seconds))
    return {way: Timing.of(times) for way, times in samples.items()}


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=2)
    options.add_argument("--way", choices=["serial", "parallel"], help="time it here")
    args = options.parse_args()
    if args.way:
        print(*_cold_seconds(args.way == "parallel"))
        return 0
    results = Results(args.out / "warm.json", machine(wgpack.Runtime()))
    times = measure(1 if args.small else args.rounds)
    names = "a process's first pipeline", f"{PIPELINES} more, one by one", "with `warm`"
    row = {n: spread(t, 1e-3) for n, t in zip(names, times.values(), strict=True)}
    results.add("Warming up, in ms", row)
    ratio = times["serial"].median / times["parallel"].median
    results.target(f"warming {PIPELINES} pipelines, against one by one", ratio, 4)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
