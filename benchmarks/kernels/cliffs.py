"""Hunt cliffs: random calls of every kernel family, against PyTorch and the copy rate.

The families take turns, in f32 and f16, until each has made --count calls or --seconds
have passed. A call depends only on the seed, its family and its number, so
`--families F --first N --count 1` repeats one.
"""

import itertools
import statistics
import sys
import time
from collections import defaultdict

from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser
from benchmarks.kernels.calls import DEVICE, PYTORCH, measure
from benchmarks.kernels.draw import Draw
from benchmarks.kernels.families import FAMILIES

CALLS = "_calls"
SLOWER, BEHIND, OF_COPY = "times PyTorch's time", "times its neighbours'", "% of copy"
# A smaller call's time is mostly that of a dispatch, and says little about bandwidth.
_STREAM_BYTES = 16 << 20


def summarize(results: Results, worst: int) -> None:
    """A call's neighbours are those of the same family, type and backend."""
    rows, groups = results.tables.get(CALLS, []), defaultdict(list)
    for row in rows:
        groups[row["_family"], row["_type"], row["backend"]].append(row)
    medians: dict[str, Row] = defaultdict(dict)
    for (family, dtype, backend), group in groups.items():
        ratios = [row[SLOWER] for row in group]
        median = statistics.median(ratios)
        summary = {"median": median, "low": min(ratios), "high": max(ratios)}
        medians[family][f"{dtype}, {backend}"] = summary
        for row in group:
            row[BEHIND] = row[SLOWER] / median
    for family, columns in medians.items():
        count = len({row["case"] for row in rows if row["_family"] == family})
        title = "Times PyTorch's time by family: median (best to worst)"
        results.add(title, {"family": family, "calls": count, **columns})

    streams = [row for row in rows if row[OF_COPY] is not None]
    for title, ranked in {
        "Furthest behind their neighbours": sorted(rows, key=lambda r: -r[BEHIND]),
        "Furthest behind PyTorch": sorted(rows, key=lambda r: -r[SLOWER]),
        "Furthest below the copy rate": sorted(streams, key=lambda r: r[OF_COPY]),
    }.items():
        # A call is listed once, on its worse backend.
        once: dict[str, Row] = {}
        for row in ranked:
            once.setdefault(row["case"], row)
        for row in list(once.values())[:worst]:
            results.add(title, row)


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("--seed", type=int, default=0)
    add("--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    add("--backends", nargs="+", choices=harness.BACKENDS, default=["Dawn", "wgpu"])
    add("--first", type=int, default=0, help="the number of each family's first call")
    add("--count", type=int, default=24, help="calls for each family")
    add("--seconds", type=float, default=50, help="start no call after this")
    add("--worst", type=int, default=10, help="calls in each list")
    args = options.parse_args()
    deadline = time.perf_counter() + args.seconds

    gpus = harness.runtimes(args.backends)
    first = gpus[args.backends[0]]
    copy = ceilings.copy_bandwidth(first, 1 << 20 if args.small else harness.PAST_CACHE)
    facts = {"PyTorch on": DEVICE, "copy GB/s": f"{copy / 1e9:.0f}"}
    facts |= {"seed": str(args.seed)}
    results = Results(args.out / "cliffs.json", harness.machine(first) | facts)
    numbers = range(args.first, args.first + args.count)
    for number, family in itertools.product(numbers, args.families):
        if time.perf_counter() > deadline:
            break
        case, dtype = f"{family} {number}", ("f2", "f4")[number % 2]
        call = FAMILIES[family](Draw(f"{args.seed} {case}", dtype, args.small))
        with results.case(f"{case}: {call}"):
            start = time.perf_counter()
            measured = measure(call, gpus, seconds=0.003, rounds=1)
            peer, moved = measured.times[PYTORCH].median, measured.moved_bytes
            streams = call.streams and (args.small or moved >= _STREAM_BYTES)
            for backend, shaders in measured.profiles.items():
                ours = measured.times[backend].median
                row = {
                    "case": case,
                    "call": str(call),
                    "backend": backend,
                    "µs": ours * 1e6,
                    SLOWER: ours / peer,
                    BEHIND: None,
                    OF_COPY: 100 * moved / ours / copy if streams else None,
                    "variants": ", ".join(f"`{key}`" for key in shaders),
                    "_family": family,
                    "_type": f"f{8 * int(dtype[1])}",
                    "_TFLOP/s": call.flop / ours / 1e12,
                    "_profile": shaders,
                    "_errors": measured.errors,
                    "_seconds": time.perf_counter() - start,
                }
                results.add(CALLS, row)
    summarize(results, args.worst)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
