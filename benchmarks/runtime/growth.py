"""Memory that must not grow: with a loop's turns, and as a decoder's caches lengthen.

Each loop runs in a new process, whose peak of resident memory only Linux tells.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import wgpu

import wgpack
from benchmarks.common import harness
from benchmarks.common.resident import peak_mib
from benchmarks.common.results import Results, Row, parser

LOOPS = Path(__file__).with_name("loops")
STOPS_AFTER = 50
MB = 1e6
# As in Whisper tiny's decoder: keys and values for each of four layers.
CACHES, HEADS, HEAD_SIZE = 8, 6, 64


def _buffer_bytes() -> int:
    buffers = wgpu.diagnostics.object_counts.get_dict()["Buffer"]
    return int(buffers.get("resource_mem", 0))


def growing_caches(gpu: wgpack.Runtime, tokens: int) -> Row:
    """Make each cache anew and one longer for each token, as an exported model does."""
    concat = gpu.load().concat
    whole = harness.noise((CACHES, HEADS, tokens + 1, HEAD_SIZE), "f4")
    caches = [gpu.tensor(first) for first in whole[:, :, :1]]
    samples = []
    for token in range(1, tokens + 1):
        news = map(gpu.tensor, whole[:, :, token : token + 1])
        caches = [concat(*pair, axis=1) for pair in zip(caches, news, strict=True)]
        caches[-1][0][token].numpy()  # A decoder reads each token before the next.
        samples.append(_buffer_bytes())
    harness.check("the caches", np.stack([cache.numpy() for cache in caches]), whole, 0)
    row: Row = {"tokens": tokens, "the caches at the end": whole.nbytes / MB}
    row["buffers after one token"] = samples[0] / MB
    return row | {"buffers at their peak": max(samples) / MB}


def run_loop(backend: str, bundle: str, name: str, count: int) -> Row:
    gpu = wgpack.Runtime(**harness.BACKENDS[backend])
    kernel = gpu.load(bundle)[name]
    if name == "numbered_turns":
        expected = np.arange(count)
    else:
        expected = np.full(
            64, count if name == "same_turns" else min(count, STOPS_AFTER)
        )
    x = gpu.tensor(np.zeros(expected.shape, "f4"))
    kernel(x, turns=min(count, 3)).numpy()  # This compiles the shaders.
    before, start = peak_mib(), time.perf_counter()
    result = kernel(x, turns=count).numpy()
    row: Row = {"s": time.perf_counter() - start}
    for column, mib in {"MB after 3 turns": before, "peak MB": peak_mib()}.items():
        row[column] = mib and mib * 2**20 / MB
    harness.check(name, result, expected, 0)
    return row


def _in_new_process(*arguments: object) -> Row:
    command = [sys.executable, "-m", "benchmarks.runtime.growth", "--loop"]
    command += map(str, arguments)
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"exit status {done.returncode}: {why}")
    return dict(json.loads(done.stdout))


def measure_loops(
    backends: list[str], counts: dict[str, int], results: Results
) -> None:
    import wgpack_aot  # Here, so that a loop's process does not hold it.

    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "loops.wgpack")
        wgpack_aot.build(LOOPS, bundle)
        for name, count in counts.items():
            for backend in backends:
                work = f"`{name}` with a count of {count:,} on {backend}"
                with results.case(work):
                    row: Row = {"loop": f"`{name}`", "count": f"{count:,}"}
                    row["backend"] = backend
                    row |= _in_new_process(backend, bundle, name, count)
                    results.add("Long loops and the host's memory", row)
                    if peak := row["peak MB"]:
                        results.target(f"{work}, peak MB", peak, 500, at_most=True)


def main() -> int:
    options = parser(__doc__)
    add, usual = options.add_argument, ["wgpu", "Dawn"]
    add("--backends", nargs="+", choices=list(harness.BACKENDS), default=usual)
    add("--turns", type=int, help="of the two loops that run to their end")
    fields = "BACKEND", "BUNDLE", "NAME", "COUNT"
    add("--loop", nargs=4, metavar=fields, help="run one loop here")
    args = options.parse_args()
    if args.loop:
        backend, bundle, name, count = args.loop
        print(json.dumps(run_loop(backend, bundle, name, int(count))))
        return 0
    with wgpack.Runtime() as gpu:
        results = Results(args.out / "growth.json", harness.machine(gpu))
        with results.case("growing caches"):
            row = growing_caches(gpu, 30 if args.small else 300)
            results.add("Growing caches and the GPU's memory on wgpu, in MB", row)
    turns = args.turns or (1000 if args.small else 400_000)
    counts = dict.fromkeys(["same_turns", "numbered_turns"], turns)
    counts["stopped_early"] = 1000 if args.small else 10**9
    measure_loops(args.backends, counts, results)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
