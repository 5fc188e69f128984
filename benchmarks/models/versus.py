"""Whole ONNX models, baked, beside ONNX Runtime's WebGPU provider and PyTorch.

All sides run the same seeded weights. ORT and PyTorch run in several settings, and
each figure of theirs is that of the quickest one whose output is right. PyTorch runs in
a CUDA graph, as it is, and in f16 also through torch.compile with frozen weights.
For our own times and profiles alone:
--models minilm resnet --sides wgpu Dawn --captured-only
"""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wgpack
from benchmarks.common import harness
from benchmarks.common.ceilings import spin_up
from benchmarks.common.results import Results, Row, parser, shaders, spread
from benchmarks.models import starts, timing
from benchmarks.models.cases import MODELS, Files
from benchmarks.models.prepare import prepare
from benchmarks.models.sides import COMPILED, ORT, PYTORCH
from benchmarks.models.timing import Case

SIDES = "wgpu", "Dawn", ORT, PYTORCH, COMPILED
BACKEND = {"f32": "wgpu", "f16": "Dawn"}
# A precision, a peer, and the mean and the lowest ratio to it that must be reached.
TARGETS = [("f32", ORT, 2.4, 1.8), ("f16", ORT, 2.5, 1), ("f16", COMPILED, 0.7, None)]
_SHOWN_SHADERS = 4
# The models whose start, memory and stream of lengths are measured too.
_APPLICATIONS = "minilm", "resnet"
# A model keeps about this many cores busy while its sides compile.
_CORES_A_MODEL = 4


def _slowest(case: Case, side: str) -> dict[str, float]:
    """Return the GPU microseconds of the slowest shaders, and of all the others."""
    spans = case.best[side].profile
    totals = sorted(((sum(spans[key]), key) for key in spans), reverse=True)
    shown = {f"{len(spans[key])} x {key}": us for us, key in totals[:_SHOWN_SHADERS]}
    rest = totals[_SHOWN_SHADERS:]
    return shown | ({"the rest": sum(us for us, _ in rest)} if rest else {})


def tabulate(case: Case, results: Results) -> None:
    best, side = case.best, BACKEND[case.precision]
    row: Row = {"model": case.model.label(case.batch), "precision": case.precision}
    row |= {s: spread(best[s].timing, 1e-3) if s in best else None for s in SIDES}
    print(f"  {case}:", *(f"{s} {row[s]['median']:.3f}" for s in best), flush=True)
    if {side, ORT} <= best.keys():
        row |= {"against ORT": case.ratio(side, ORT)}
        row |= {"ORT's setting": best[ORT].trial.setting}
    if {side, COMPILED} <= best.keys():
        row |= {f"against {COMPILED}": case.ratio(side, COMPILED)}
    row["_errors"] = {s: entry.error for s, entry in best.items()}
    row["_profiles"] = {s: entry.profile for s, entry in best.items() if entry.profile}
    results.add(f"{'Tuned' if case.model.tuned else 'Held-out'} models, in ms", row)
    if side in best:
        row = {"case": f"{case} on {side}"}
        row["dispatches"] = sum(map(len, best[side].profile.values()))
        row["error"] = best[side].error
        row["GPU µs"] = shaders(_slowest(case, side))
        results.add("Profiles of whole models", row)


def _compared(cases: Sequence[Case], precision: str, peer: str) -> list[Case]:
    sides = {BACKEND[precision], peer}
    return [c for c in cases if c.precision == precision and sides <= c.best.keys()]


def targets(cases: Sequence[Case], results: Results) -> None:
    for precision, peer, mean, lowest in TARGETS:
        side, found = BACKEND[precision], _compared(cases, precision, peer)
        if not (ratios := [case.ratio(side, peer) for case in found]):
            continue
        work = f"{len(found)} cases of whole models in {precision} on {side}"
        measured = harness.geometric_mean(ratios)
        results.target(f"{work}, mean against {peer}", measured, mean)
        if lowest:
            profile = _slowest(found[ratios.index(min(ratios))], side)
            label = f"{work}, lowest against {peer}"
            results.target(label, min(ratios), lowest, profile=profile)


def headlines(cases: Sequence[Case], results: Results) -> None:
    for precision, side in BACKEND.items():
        for peer in (ORT, PYTORCH, COMPILED):
            if found := _compared(cases, precision, peer):
                ratios = [case.ratio(side, peer) for case in found]
                results.headline(f"whole models in {precision}", side, peer, ratios)


class Bench:
    def __init__(self, args: Any, folder: Path) -> None:
        self._args, self._start = args, time.perf_counter()
        gpu = wgpack.Runtime()
        self._spin = spin_up(gpu)
        self.results = Results(args.out / "models.json", harness.machine(gpu))
        self._crew = timing.Crew(self.results, args.timeout)
        models = (MODELS[name] for name in args.models)
        self.files = {
            m.name: Files(m.shrunk(), folder / f"small-{m.name}")
            if args.small
            else Files(m, folder / m.name)
            for m in models
        }

    def _done(self, work: str) -> None:
        print(f"{time.perf_counter() - self._start:.0f} s: {work} done", flush=True)

    def prepare(self) -> None:
        """torch.compile takes longest, so it starts on each model once that is made."""
        sides = self._args.sides
        early = [side for side in sides if side == COMPILED]
        prepare(
            list(self.files.values()),
            self.results,
            lambda files: self._crew.start(files, early),
            peers=ORT in sides,
        )
        self._done("exporting and baking")

    def captured(self) -> list[Case]:
        models, cases = list(self.files.values()), []
        sides = [side for side in self._args.sides if side != COMPILED]
        at_once = max(1, (os.cpu_count() or 1) // _CORES_A_MODEL)
        for i, files in enumerate(models):
            for each in () if i % at_once else models[i : i + at_once]:
                self._crew.start(each, sides)
            with self.results.case(files.model.title):
                for case in timing.measure(files, self._crew, self.results, self._spin):
                    tabulate(case, self.results)
                    cases.append(case)
            self._done(files.model.title)
        return cases

    def applications(self, cases: Sequence[Case]) -> None:
        """ORT gets the form and the layout that were quickest at the smallest batch."""
        applications = [
            starts.Application(
                self.files[case.model.name], case.best[side].trial, self._args.timeout
            )
            for case in cases
            if case.batch == min(case.model.batches)
            for side in (BACKEND[case.precision], ORT)
            if side in case.best
        ]
        starts.measure(applications, self.results)
        self._done("starts and streams")


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--captured-only", action="store_true", help="skip starts, memory and streams")
    add("--folder", type=Path, help="keep the models here, and reuse their exports")
    add("--timeout", type=float, default=180, help="seconds for a process to compile")
    args = options.parse_args()
    if args.small:
        args.timeout *= 10  # A software adapter compiles slowly.
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, args.folder or Path(folder))
        bench.prepare()
        cases = bench.captured()
        targets(cases, bench.results)
        headlines([case for case in cases if not case.model.tuned], bench.results)
        if not args.captured_only:
            bench.applications([c for c in cases if c.model.name in _APPLICATIONS])
    return bench.results.finish()


if __name__ == "__main__":
    sys.exit(main())
