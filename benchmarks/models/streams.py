"""Published models as applications call them: by `Session.run`, each a new shape.

Each side has a process of its own. All warm up together on a few other shapes, and are
then timed one at a time. The card is not spun up, since an application's is not either.
ORT's WebGPU provider gets the options that were right and quickest on a few more
shapes. Outputs are checked against ORT's CPU provider at three shapes of the stream.
"""

import argparse
import contextlib
import functools
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import wgpack
from benchmarks.common.harness import BACKENDS, Timing, geometric_mean, machine
from benchmarks.common.results import FAILURES, Results, Row, parser, spread
from benchmarks.models import callers
from benchmarks.models.callers import ORT, Job, Side
from benchmarks.models.published import PUBLISHED

TIMED = [name for name, model in PUBLISHED.items() if model.shapes]
# How many times ORT's speed we are to have: over all models, and on each.
MEAN_RATIO, LEAST_RATIO = 2.5, 1.5
HIGHER_RATIOS = {"detector": 2, "recognizer": 2}
MOST_MS, MOST_FIRST_CALL = {"voice": 8}, {"detector": 0.8}
# Without a rest, a side would find the card's clock as the side before it left it.
_REST_SECONDS = 2
_LATER_STARTS = 3


@dataclass(frozen=True)
class Caller:
    """A side's process, and the warm-up that was begun in it."""

    side: Side
    process: ProcessPoolExecutor
    warmed: Future[None]


def _processes(count: int = 1) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _bake(job: Job) -> None:
    """The builder keeps its cache beside the bundle, so a second run is quicker."""
    import wgpack_aot

    wgpack_aot.build(job.onnx, job.bundle, **PUBLISHED[job.name].options)


def _expect(job: Job) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(job.onnx, options)
    for shape in job.checked:
        np.savez(job.expected(shape), *session.run(None, job.inputs(shape)))


def _job(name: str, args: argparse.Namespace) -> Job:
    model, home = PUBLISHED[name], args.out / "published"
    few = 1 if args.small else 5
    length = args.length or (3 if args.small else model.length)
    shapes = model.shuffled(small=args.small)
    warm_up, trial, rest = shapes[:few], shapes[few : 2 * few], shapes[2 * few :]
    (home / name).mkdir(parents=True, exist_ok=True)
    onnx = model.fetch(args.models or home)
    return Job(name, onnx, home / name, warm_up, trial, rest[:length])


def _peer_sides(*, small: bool) -> list[Side]:
    from benchmarks.common.ort_peer import PENDING

    values = PENDING[:1] if small else PENDING
    return [Side(ORT, layout, n) for layout in ("NHWC", "NCHW") for n in values]


def _quickest(job: Job, peers: Sequence[Caller], results: Results) -> list[Caller]:
    """Return the quickest of ORT's settings that is right, and end the others."""
    medians: dict[Caller, float] = {}
    for peer in peers:
        row: Row = {"model": PUBLISHED[job.name].title, "side": str(peer.side)}
        try:
            peer.warmed.result()
            times, _ = peer.process.submit(callers.time_calls, job, job.trial).result()
        except (
            Exception
        ) as error:  # It is no failure of ours, if another setting works.
            row["why"] = " ".join(str(error).split())[:200]
            results.add("ORT's settings that fail on a published model", row)
        else:
            medians[peer] = statistics.median(times)
            results.add("_ORT's settings", row | {"ms": medians[peer] * 1e3})
    if peers and not medians:
        results.add(
            FAILURES, {"case": f"{job.name} on ORT", "error": "no setting works"}
        )
    best = sorted(medians, key=medians.__getitem__)[:1]
    for peer in peers:
        if peer not in best:
            peer.process.shutdown()
    return best


def _time_stream(job: Job, caller: Caller) -> Row:
    caller.warmed.result()
    submit = caller.process.submit
    time.sleep(_REST_SECONDS)
    times, error = submit(callers.time_calls, job, job.stream).result()
    row: Row = {"model": PUBLISHED[job.name].title, "side": str(caller.side)}
    row |= {"shapes": len(times), "a new shape": spread(Timing.of(times), 1e-3)}
    row |= {"mean": statistics.fmean(times) * 1e3, "slowest": max(times) * 1e3}
    if caller.side.name != ORT:
        seen, _ = submit(callers.time_calls, job, job.stream, seen=True).result()
        dispatches, seconds = submit(callers.time_dispatches, job).result()
        row["shape seen"] = statistics.median(seen) * 1e3
        row |= {"on the GPU": seconds * 1e3, "dispatches": dispatches}
    return row | {"_error": error, "_seconds": times}


def _time_streams(
    job: Job, sides: Sequence[Caller], results: Results
) -> dict[str, float]:
    """Return each backend's speed, as a multiple of ORT's."""
    medians: dict[str, float] = {}
    for caller in sides:
        with results.case(f"{job.name} on {caller.side}"), caller.process:
            row = _time_stream(job, caller)
            results.add("Published models, arrays in and out, in ms", row)
            medians[caller.side.name] = row["a new shape"]["median"]
    theirs = medians.pop(ORT, None)
    ratios = {backend: theirs / ours for backend, ours in medians.items() if theirs}
    for backend, ours in medians.items():
        work = f"{job.name} with new shapes on {backend}"
        if theirs:
            least = HIGHER_RATIOS.get(job.name, LEAST_RATIO)
            results.target(f"{work}, times ORT's speed", ratios[backend], least)
        if job.name in MOST_MS:
            results.target(f"{work}, ms", ours, MOST_MS[job.name], at_most=True)
    return ratios


def _time_starts(job: Job, sides: Sequence[Side], results: Results) -> dict[str, Row]:
    """Each side starts with an empty driver cache, and then with what that left."""
    rows: dict[str, Row] = {}
    for side in sides:
        row: Row = {"model": PUBLISHED[job.name].title, "side": str(side)}
        case = results.case(f"{job.name} on {side}, a start")
        with case, tempfile.TemporaryDirectory() as cache:
            start = functools.partial(callers.time_start, job, side, Path(cache))
            first = start(counts_stalls=side.name != ORT)
            later = statistics.median(start().seconds for _ in range(_LATER_STARTS))
            row |= {"empty cache": first.seconds, "its first call": first.call}
            row |= {"stalls": first.stalls, "filled cache": later}
            results.add("From the start of a process to its first result, in s", row)
            rows[side.name] = row
    return rows


def _start_targets(starts: Mapping[str, Mapping[str, Row]], results: Results) -> None:
    """`starts` has each side's row, for each model."""
    target = functools.partial(results.target, at_most=True)
    for backend in BACKENDS:
        own = {name: rows for name, rows in starts.items() if backend in rows}
        if own:
            stalls = sum(rows[backend]["stalls"] for rows in own.values())
            target(f"stalls in {len(own)} models on {backend}", stalls, 0)
        for name in own.keys() & MOST_FIRST_CALL:
            work = f"{name}'s first call on {backend}, with an empty driver cache, s"
            target(work, own[name][backend]["its first call"], MOST_FIRST_CALL[name])
        compared = [rows for rows in own.values() if ORT in rows]
        for column in ("empty cache", "filled cache") if compared else ():
            share = max(rows[backend][column] / rows[ORT][column] for rows in compared)
            target(f"the latest start on {backend} over ORT's, {column}", share, 1)


def _start(
    jobs: Sequence[Job], sides: Sequence[Side], stack: contextlib.ExitStack
) -> Mapping[str, list[Caller]]:
    """Bake and warm up, and return each model's callers once all are idle."""
    started: dict[str, list[Caller]] = {job.name: [] for job in jobs}

    def start(job: Job, side: Side) -> None:
        process = stack.enter_context(_processes())
        warmed = process.submit(callers.warm_up, job, side)
        started[job.name].append(Caller(side, process, warmed))

    ours = [side for side in sides if side.name != ORT]
    with _processes(2 * len(jobs)) as pool:
        bakes = [(job, pool.submit(_bake, job)) for job in jobs if ours]
        references = [pool.submit(_expect, job) for job in jobs]
        for job in jobs:
            for side in sides:
                if side not in ours:
                    start(job, side)
        for job, bake in bakes:
            bake.result()
            for side in ours:
                start(job, side)
        for reference in references:
            reference.result()
    wait([caller.warmed for own in started.values() for caller in own])
    return started


def main() -> int:
    options = parser(__doc__)
    add, usual = options.add_argument, ["wgpu", "Dawn", ORT]
    add("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(TIMED)}")
    add("--backends", nargs="+", choices=[*BACKENDS, ORT], default=usual)
    add("--length", type=int, help="the most shapes in a stream")
    add("--models", type=Path, metavar="FOLDER", help="where the .onnx files are kept")
    add("--starts", nargs="*", metavar="NAME", default=TIMED, help="time starts")
    args = options.parse_args()
    if unknown := {*args.names, *args.starts} - set(TIMED):
        options.error(f"no model is called {min(unknown)}")
    if args.length is not None and args.length < 1:
        options.error("--length must be 1 or more")

    results = Results(args.out / "streams.json", machine(wgpack.Runtime()))
    jobs = [_job(name, args) for name in dict.fromkeys(args.names or TIMED)]
    sides = [Side(name) for name in args.backends if name != ORT]
    sides += _peer_sides(small=args.small) if ORT in args.backends else []
    with contextlib.ExitStack() as stack:
        started = _start(jobs, sides, stack)
        ratios: dict[str, list[float]] = {}
        starts: dict[str, dict[str, Row]] = {}
        for job in jobs:
            ours = [caller for caller in started[job.name] if caller.side.name != ORT]
            peers = [caller for caller in started[job.name] if caller not in ours]
            chosen = ours + _quickest(job, peers, results)
            for backend, ratio in _time_streams(job, chosen, results).items():
                ratios.setdefault(backend, []).append(ratio)
            if job.name in args.starts:
                timed = [caller.side for caller in chosen]
                starts[job.name] = _time_starts(job, timed, results)
    _start_targets(starts, results)
    for backend, own in ratios.items():
        work = f"the mean of {len(own)} models on {backend}, times ORT's speed"
        results.target(work, geometric_mean(own), MEAN_RATIO)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
