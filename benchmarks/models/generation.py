"""Exported decoders with `state`, beside ONNX Runtime's WebGPU provider (ORT).

Whisper-base hears 30 seconds and decodes 100 tokens, as examples/transcribe.py does.
OLMo 2, which nothing was tuned on, decodes 256 at the width and depth of GPT-2. Weights
are seeded, and all sides are fed the same tokens, one in each call. The host reads each
token's logits and finds the largest. All logits, and the keys that the encoder gives
the first layer, are checked against `transformers`.

ORT runs graphs that are written by hand in its fused operators, and captured, with its
caches in place on the GPU, at the best of its limits on pending dispatches.

The last table follows a token of OLMo 2 as its cache fills. The host's time runs from
the start of `Session.run` until all is submitted, and the host begins to wait.
The copies include the logits on their way to the host.
"""

import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import wgpack
from benchmarks.common import harness
from benchmarks.common.harness import Timing
from benchmarks.common.results import Results, Row, parser, spread
from benchmarks.models.cases import PRECISIONS, Array
from benchmarks.models.generation_jobs import JOBS, Job, Ours, Side, Theirs
from benchmarks.models.sides import ORT, Trial
from benchmarks.models.timing import require
from wgpack._gpu.queue import Queue
from wgpack._ops import Dispatch

SIDES = "wgpu", "Dawn", ORT
# For each precision, the backend that must do Whisper's job twice as fast as ORT.
BACKENDS, TARGET = {"f32": "wgpu", "f16": "Dawn"}, 2
_TOKENS_A_LENGTH = 24


def _timed(side: Side) -> Callable[[], object]:
    return lambda: [logits.argmax() for logits in side()]


def _error(job: Job, name: str, side: Side, expected: list[Array]) -> float:
    """ORT captures in its first runs, so only a later one is worth checking."""
    _timed(side)()
    found = [np.concatenate(list(side()), 1)]
    found += [side.heard()] if job.sizes.has_encoder else []
    error = float(np.max(list(map(harness.relative_error, found, expected))))
    require(Trial(name, job.precision, 1), error)
    return error


def _best_peer(job: Job, results: Results, *, small: bool) -> Theirs:
    from benchmarks.common.ort_peer import PENDING, best_pending

    def seconds(pending: int) -> float:
        run = _timed(Theirs(job, pending))
        median = harness.time_sides({ORT: run}, rounds=1)[ORT].median
        row = {"model": job.title, "precision": job.precision, "pending": pending}
        results.add("_trials", row | {"ms": median * 1e3})
        return median

    return Theirs(job, best_pending(seconds, PENDING[: 2 if small else None]))


def _profile(job: Job, ours: Ours) -> dict[str, float]:
    """Return a token's GPU microseconds, by shader."""
    steps = ours.decoder.profile(ours.feed(3, 0), ours.start())
    counts, micros = Counter(step.key for step in steps), dict[str, float]()
    for step in steps:
        key = f"{counts[step.key]} x {step.key}"
        micros[key] = micros.get(key, 0) + step.seconds * 1e6
    return micros


def compare(
    job: Job, expected: list[Array], sides: dict[str, Side], results: Results
) -> None:
    label, errors = f"{job.title}, {job.count} tokens, {job.precision}", {}
    for name, side in sides.items():
        with results.case(f"{label}, {name}"):
            errors[name] = _error(job, name, side, expected)
    timings = harness.time_sides({name: _timed(sides[name]) for name in errors})
    for name, timing in timings.items():
        row: Row = {"work": label, "side": name, "ms": spread(timing, 1e-3)}
        first = {name: lambda side=sides[name]: next(side())}
        row["to the first logits"] = harness.time_sides(first)[name].median * 1e3
        row["error"] = errors[name]
        if isinstance(side := sides[name], Ours):
            row["_profile"] = _profile(job, side)
            if ORT in timings:
                row["against ORT"] = ratio = timings[ORT].median / timing.median
                if job.sizes.has_encoder and name == BACKENDS[job.precision]:
                    work = f"{label} on {name}, against {ORT}"
                    results.target(work, ratio, TARGET, profile=row["_profile"])
        results.add("Decoders with state, in ms", row)


def growth(job: Job, ours: Ours, capacity: int, results: Results) -> None:
    """Watch the runtime's queue, at some lengths of one cache."""
    session, (heads, size) = ours.decoder, (job.sizes.key_heads, job.sizes.head_size)
    names = [name for name in job.sizes.inputs(1, 1, 0) if name.startswith("past")]

    def spy(method: str, **more: Any) -> Any:
        more = {"side_effect": getattr(Queue, method)} | more
        return mock.patch.object(Queue, method, autospec=True, **more)

    def finish_read(*arguments: Any, wait: Any = Queue.finish_read) -> Any:
        submitted.append(time.perf_counter())
        return wait(*arguments)

    for length in 0, capacity // 16, capacity // 4, capacity - 2 * _TOKENS_A_LENGTH:
        past = harness.noise((1, heads, length, size), "f4")
        state = session.new_state(capacity, given=dict.fromkeys(names, past))
        for _ in range(6):  # From then on, each run encodes just the next one.
            session.run(None, ours.feed(3, state.length), state=state)
        with spy("record") as record, spy("write") as write:
            session.run(None, ours.feed(3, state.length), state=state)
        commands = [c for call in record.call_args_list for c in call.args[1]]
        copies = [c.value for c in commands if not isinstance(c, Dispatch)]
        host, whole, submitted = [], [], list[float]()
        with mock.patch.object(Queue, "finish_read", finish_read):
            for _ in range(_TOKENS_A_LENGTH):
                feed, start = ours.feed(3, state.length), time.perf_counter()
                session.run(None, feed, state=state)
                whole.append(time.perf_counter() - start)
                host.append(submitted[-1] - start)
        row: Row = {"precision": job.precision, "backend": BACKENDS[job.precision]}
        row |= {"cache": f"{length:,} of {capacity:,}"}
        row |= {
            "host, µs": spread(Timing.of(host)),
            "token, µs": spread(Timing.of(whole)),
        }
        row |= {"dispatches": len(commands) - len(copies), "bytes copied": sum(copies)}
        row["bytes uploaded"] = sum(len(call.args[2]) for call in write.call_args_list)
        results.add("A token's cost as its cache fills", row)


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=JOBS, default=JOBS)
    options.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    args, spawn = options.parse_args(), multiprocessing.get_context("spawn")
    results = Results(args.out / "generation.json", harness.machine(wgpack.Runtime()))
    gpus = harness.runtimes(side for side in args.sides if side != ORT)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        jobs = [
            replace(job, precision=precision, folder=Path(folder, name, precision))
            for name in args.models
            for job in [JOBS[name].shrunk() if args.small else JOBS[name]]
            for precision in PRECISIONS
        ]
        with ProcessPoolExecutor(mp_context=spawn) as pool:
            tasks = {job: pool.submit(job.prepare) for job in jobs}
        for job, task in tasks.items():
            with results.case(label := f"{job.title}, {job.precision}"):
                expected, sides = task.result(), dict[str, Side]()
                sides |= (ours := {name: Ours(job, gpu) for name, gpu in gpus.items()})
                if ORT in args.sides:
                    with results.case(f"{label}, opening {ORT}"):
                        sides[ORT] = _best_peer(job, results, small=args.small)
                compare(job, expected, sides, results)
                own = ours.get(BACKENDS[job.precision])
                if own and not job.sizes.has_encoder:
                    growth(job, own, 128 if args.small else 4096, results)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
