"""Process start to the result of a first `add`, on each backend.

Every sample is a new process, timed from just before it is started. A first round is
left out, so that files and the driver's shader cache are warm, as on a second use.
"""

import subprocess
import sys
import time
from itertools import pairwise

import wgpack
from benchmarks.common import results
from benchmarks.common.harness import Timing, machine

STAGES = ("Python", "NumPy", "wgpack", "the device", "the first add")
# On every platform that wgpack supports, all processes share the monotonic clock.
_PROGRAM = """
import sys, time
marks = [time.monotonic()]
import numpy
marks.append(time.monotonic())
from wgpack import Runtime
marks.append(time.monotonic())
gpu = Runtime(backend=sys.argv[1])
marks.append(time.monotonic())
result = gpu.load().add(gpu.tensor([1.0, 2.0]), 3).numpy()
marks.append(time.monotonic())
assert result.tolist() == [4, 5], result
print(*marks)
"""


def seconds_by_stage(backend: str) -> dict[str, float]:
    start = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-P", "-c", _PROGRAM, backend])
    marks = [start, *map(float, printed.split())]
    spans = (end - begin for begin, end in pairwise(marks))
    return {"in all": marks[-1] - start, **dict(zip(STAGES, spans, strict=True))}


def main() -> int:
    options = results.parser(__doc__).parse_args()
    with wgpack.Runtime() as gpu:
        saved = results.Results(options.out / "start_up.json", machine(gpu))
    samples: dict[str, list[dict[str, float]]] = {}
    for backend in ("wgpu", "dawn"):
        with saved.case(backend):
            seconds_by_stage(backend)
            samples[backend] = []
    # In turns, so that a change in the machine's load falls on both.
    for _ in range(1 if options.small else 7):
        for backend, taken in samples.items():
            taken.append(seconds_by_stage(backend))
    for backend, taken in samples.items():
        row = {
            stage: results.spread(Timing.of(s[stage] for s in taken), 1e-3)
            for stage in taken[0]
        }
        saved.add("Process start to a first `add`, ms", {"backend": backend, **row})
    return saved.finish()


if __name__ == "__main__":
    sys.exit(main())
