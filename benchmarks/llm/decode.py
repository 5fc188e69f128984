"""examples/llm against ONNX Runtime's WebGPU provider and llama.cpp's Vulkan backend.

All load the same seeded random 4-bit weights. Each peer runs in several settings, and
every figure of its is that of the best one. llama.cpp runs if --llama-bench is given.
At SmolLM2's sizes a model that PyTorch exports runs too, which needs `transformers`.
"""

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import harness
from benchmarks.common.ceilings import copy_bandwidth
from benchmarks.common.results import Results, Row, parser, spread
from benchmarks.llm import random_weights
from benchmarks.llm.llama_cpp import MODES, NO_MATRIX_UNITS
from benchmarks.llm.random_weights import MODELS, prompt_of
from benchmarks.llm.sides import EXPORTED, LLAMA, ORT, OURS, PHASES, Run, Sides
from benchmarks.llm.worker import Job

PLAIN_LLAMA = f"{LLAMA}, {NO_MATRIX_UNITS}"
TARGETED = "phi4-mini", "tiny"
# Relative error of the logits. The peers sum in f16 or int8; unrelated logits give 1.4.
TOLERANCE = 0.1


def agreeing(job: Job, runs: list[Run], results: Results) -> dict[int, float]:
    """Return the largest error of each run's logits, by its index, if it is small.

    The reference is NumPy for a tiny model, and else ORT's first run, if there is one.
    """
    config, errors = MODELS[job.model], {}
    first = next((run for run in runs if run.side == ORT), runs[0])
    expected: dict[int, Any] = {
        c: found.get("logits") for c, found in first.contexts.items()
    }
    if job.model == "tiny":
        import reference

        weights = random_weights.read(config, Path(job.folder))
        expected = {
            c: reference.logits(weights, prompt_of(config, c))[-2:]
            for c in job.contexts
        }
    for index, run in enumerate(runs):
        with results.case(f"{job.model}, {run.side} {run.setting}"):
            error = np.array([0.0])
            for context, found in run.contexts.items():
                if "logits" in found:
                    right = np.asarray(expected[context], np.float64)
                    gap, size = found["logits"] - right, np.linalg.norm(right, axis=1)
                    error = np.append(error, np.linalg.norm(gap, axis=1) / size)
            if not error.max() < TOLERANCE:
                raise AssertionError(f"the logits differ by {error.max():.3g}")
            errors[index] = float(error.max())
    return errors


class Summary:
    """The tables of one model, from the runs whose logits agree."""

    def __init__(self, job: Job, runs: list[Run], results: Results) -> None:
        self._job, self._results = job, results
        errors = agreeing(job, runs, results)
        self._sides: dict[str, list[Run]] = {}
        for run in (runs[index] for index in errors):
            self._sides.setdefault(run.side, []).append(run)
            if run.setting == NO_MATRIX_UNITS:
                self._sides[PLAIN_LLAMA] = [run]
        self._errors = {
            side: max(error for i, error in errors.items() if runs[i].side == side)
            for side in self._sides.keys() - {PLAIN_LLAMA}
        }

    def _best(self, side: str, context: int, phase: str) -> Run:
        return max(self._sides[side], key=lambda run: run.speed(context, phase))

    def _ratio(self, side: str, peer: str, context: int, phase: str) -> float:
        ours, theirs = (self._best(s, context, phase) for s in (side, peer))
        return ours.speed(context, phase) / theirs.speed(context, phase)

    def _first_token(self, side: str) -> float | None:
        return self._sides[side][0].first_token

    def tables(self, bandwidth: float) -> None:
        job, add = self._job, self._results.add
        for phase in PHASES:
            for context in job.contexts:
                row: Row = {"sizes of": job.model, "context": f"{context:,}"}
                for side in self._sides:
                    best = self._best(side, context, phase)
                    row[side] = spread(
                        harness.Timing.of(best.contexts[context][phase]), 1
                    )
                    row[f"_{side}"] = best.setting
                if phase == "decoding":
                    size = random_weights.bytes_per_token(MODELS[job.model], context)
                    row["bandwidth allows"] = bandwidth / size
                add(f"A language model's {phase}, in tokens a second", row)
        for side in self._sides:
            if side != PLAIN_LLAMA:
                row = {"sizes of": job.model, "side": side}
                row["process start to first token, s"] = self._first_token(side)
                row["peak GPU memory, MiB"] = self._sides[side][0].peak_mib
                row["logits' error, %"] = 100 * self._errors[side] or None
                add("A language model's start and memory", row)

    def targets(self) -> None:
        job, sides, target = self._job, self._sides, self._results.target
        name, short, long = f"{job.model}'s sizes", min(job.contexts), max(job.contexts)
        if job.model != "held-out" and {"Dawn", ORT} <= sides.keys():
            ours, theirs = self._first_token("Dawn"), self._first_token(ORT)
            if ours and theirs:
                target(
                    f"{name}, first token on Dawn, against {ORT}", theirs / ours, 1.3
                )
        if job.model not in TARGETED:
            return
        for backends, phase, peer, contexts, least in [
            (["Dawn"], "prefill", LLAMA, [long], 1.15),
            (["Dawn unchecked"], "prefill", LLAMA, [long], 1.15),
            (["Dawn"], "prefill", LLAMA, [short], 1.0),
            (["wgpu", "wgpu int8"], "prefill", PLAIN_LLAMA, [long], 1.0),
            (["wgpu", "Dawn"], "decoding", LLAMA, job.contexts, 1.35),
            (["Dawn unchecked"], "decoding", LLAMA, job.contexts, 1.35),
        ]:
            ran = [backend for backend in backends if backend in sides]
            for context in contexts if ran and peer in sides else ():
                ratio, best = max(
                    (self._ratio(b, peer, context, phase), b) for b in ran
                )
                work = f"{name}, {phase} at {context:,} on {best}, against {peer}"
                step = sides[best][0].contexts[context]["profile"]
                profile = {key: sum(micros) for key, micros in step.items()}
                target(
                    work, ratio, least, profile=profile if phase == "decoding" else None
                )

    def exported_targets(self) -> None:
        job, long = self._job, max(self._job.contexts)
        for side in (side for side in EXPORTED if side in self._sides):
            (backend, way), (run,) = EXPORTED[side], self._sides[side]
            step = run.contexts[long]["profile"]
            profile = {key: sum(micros) for key, micros in step.items()}
            target = functools.partial(self._results.target, profile=profile)
            name = f"{job.model}'s sizes on {side}"
            if way == "session":
                speed = run.speed(long, "decoding")
                target(f"{name}, tokens a second at {long:,}", speed, 700)
            phases = [("decoding", 0.95)] * (way == "capture")
            phases += [("prefill", 0.9)] * (backend == "Dawn")
            for phase, least in phases if backend in self._sides else ():
                ratio = self._ratio(side, backend, long, phase)
                target(
                    f"{name}, {phase} at {long:,}, against the example", ratio, least
                )

    def sampling(self) -> None:
        for side, (run, *_) in self._sides.items():
            name = f"{self._job.model}'s sizes"
            for way, micros in run.sampling.items():
                row: Row = {"sizes of": self._job.model, "side": side, "choice": way}
                row |= {"dispatches": len(micros), "GPU µs": sum(micros)}
                self._results.add("Choosing a token", row)
            if side == "Dawn" and self._job.model in TARGETED:
                most = max(map(len, run.sampling.values()))
                work = f"{name}, dispatches that sample a token"
                self._results.target(work, most, 10, at_most=True)

    def headlines(self) -> None:
        contexts = self._job.contexts
        for phase in PHASES:
            for side in ("wgpu", "Dawn"):
                for peer in (ORT, LLAMA):
                    if {side, peer} <= self._sides.keys():
                        ratios = [self._ratio(side, peer, c, phase) for c in contexts]
                        work = f"a language model's {phase}"
                        self._results.headline(work, side, peer, ratios)


def compare(model: str, args: Any, results: Results, bandwidth: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(
            model=model,
            folder=folder,
            contexts=args.contexts,
            tokens=args.tokens,
            rounds=args.rounds,
        )
        random_weights.write(MODELS[model], Path(folder))
        sides = Sides(job, results, args.timeout)
        # To save time, the sides that only one target needs run only for that.
        spared = () if model in TARGETED else ("wgpu int8", NO_MATRIX_UNITS)
        for side in (side for side in args.sides if side not in spared):
            if side in OURS:
                sides.ours(side)
            elif side in EXPORTED:
                if model in ("smollm2", "tiny"):
                    sides.exported(side)
            elif side == ORT:
                sides.ort()
            elif args.llama_bench and model != "smollm2":
                sides.llama(args.llama_bench, [m for m in MODES if m not in spared])
        summary = Summary(job, sides.runs, results)
    summary.tables(bandwidth)
    summary.targets()
    summary.exported_targets()
    summary.sampling()
    if model in ("held-out", "tiny"):
        summary.headlines()


def main() -> int:
    options = parser(__doc__)
    add, everyone = options.add_argument, [*OURS, *EXPORTED, ORT, LLAMA]
    add("--models", nargs="+", choices=list(MODELS), default=list(MODELS)[1:])
    add("--contexts", nargs="+", type=int, default=[128, 2048])
    add("--sides", nargs="+", choices=everyone, default=everyone)
    add("--llama-bench", type=Path, help="the program, built with Vulkan")
    add("--tokens", type=int, default=32, help="decoded in each round")
    add("--rounds", type=int, default=3, help="the median is reported")
    add("--timeout", type=float, default=90, help="seconds for each process")
    args = options.parse_args()
    if args.small:
        args.models, args.contexts, args.tokens, args.rounds = ["tiny"], [24], 2, 1

    # Both stay open, so that no side's first token pays for starting the driver, or
    # for Python's compiling of a library.
    gpu, _ = harness.runtimes(["wgpu", "Dawn"]).values()
    if ORT in args.sides:
        import benchmarks.llm.theirs  # noqa: F401
    bandwidth = copy_bandwidth(gpu, 1 << 20 if args.small else harness.PAST_CACHE)
    results = Results(args.out / "llm.json", harness.machine(gpu))
    for model in args.models:
        print(model, flush=True)
        with results.case(model):
            compare(model, args, results, bandwidth)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
