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
from benchmarks.common.held_out import NETWORKS
from benchmarks.common.results import Results, Row, parser, shaders, spread
from benchmarks.models import starts, timing
from benchmarks.models.cases import MODELS, Files
from benchmarks.models.prepare import prepare
from benchmarks.models.sides import COMPILED, ORT, PYTORCH
from benchmarks.models.timing import Case

SIDES = "wgpu", "Dawn", ORT, PYTORCH, COMPILED
# For each precision, its backend and the mean ratio to ORT that it must reach.
TARGETS = {"f32": ("wgpu", 1.7), "f16": ("Dawn", 2.5)}
AGAINST_COMPILED = 0.7
_SHOWN_SHADERS = 4
# A model keeps about this many cores busy while its sides compile.
_CORES_A_MODEL = 8


def _slowest(case: Case, side: str) -> dict[str, float]:
    """Return the GPU microseconds of the slowest shaders, and of all the others."""
    spans = case.best[side].profile
    totals = sorted(((sum(spans[key]), key) for key in spans), reverse=True)
    shown = {f"{len(spans[key])} x {key}": us for us, key in totals[:_SHOWN_SHADERS]}
    rest = totals[_SHOWN_SHADERS:]
    return shown | ({"the rest": sum(us for us, _ in rest)} if rest else {})


def tabulate(case: Case, results: Results) -> None:
    best, side = case.best, TARGETS[case.precision][0]
    tuned = case.model.name not in NETWORKS
    row: Row = {"model": case.model.label(case.batch), "precision": case.precision}
    row |= {s: spread(best[s].timing, 1e-3) if s in best else None for s in SIDES}
    print(f"  {case}:", *(f"{s} {row[s]['median']:.3f}" for s in best), flush=True)
    if {side, ORT} <= best.keys():
        row |= {"against ORT": case.ratio(side, ORT)}
        row |= {"ORT's setting": best[ORT].trial.setting}
    row["_errors"] = {s: entry.error for s, entry in best.items()}
    row["_profiles"] = {s: entry.profile for s, entry in best.items() if entry.profile}
    results.add(f"{'Tuned' if tuned else 'Held-out'} models, in ms", row)
    if side in best:
        row = {"case": f"{case} on {side}"}
        row["dispatches"] = sum(map(len, best[side].profile.values()))
        row["error"] = best[side].error
        row["GPU µs"] = shaders(_slowest(case, side))
        results.add("Profiles of whole models", row)


def _compared(cases: Sequence[Case], precision: str, peer: str) -> list[Case]:
    sides = {TARGETS[precision][0], peer}
    return [c for c in cases if c.precision == precision and sides <= c.best.keys()]


def targets(cases: Sequence[Case], results: Results) -> None:
    for precision, (side, least) in TARGETS.items():
        found = _compared(cases, precision, ORT)
        if ratios := [case.ratio(side, ORT) for case in found]:
            work = f"{len(found)} cases of whole models in {precision} on {side}"
            mean = harness.geometric_mean(ratios)
            results.target(f"{work}, mean against {ORT}", mean, least)
            worst = found[ratios.index(min(ratios))]
            results.target(
                f"{work}, lowest against {ORT}",
                min(ratios),
                1,
                profile=_slowest(worst, side),
            )


def compiled_target(cases: Sequence[Case], results: Results) -> None:
    side = TARGETS["f16"][0]
    if found := _compared(cases, "f16", COMPILED):
        work = f"{len(found)} cases of whole models in f16 on {side}"
        mean = harness.geometric_mean(case.ratio(side, COMPILED) for case in found)
        results.target(f"{work}, mean against {COMPILED}", mean, AGAINST_COMPILED)


def headlines(cases: Sequence[Case], results: Results) -> None:
    for precision, (side, _) in TARGETS.items():
        for peer in (ORT, PYTORCH, COMPILED):
            if found := _compared(cases, precision, peer):
                ratios = [case.ratio(side, peer) for case in found]
                results.headline(f"whole models in {precision}", side, peer, ratios)


class Bench:
    def __init__(self, args: Any, folder: Path) -> None:
        self._args, self._start = args, time.perf_counter()
        self._gpu = wgpack.Runtime()
        self.results = Results(args.out / "models.json", harness.machine(self._gpu))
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
        prepare(list(self.files.values()), self.results, peers=ORT in self._args.sides)
        self._done("exporting and baking")

    def captured(self, names: Sequence[str]) -> list[Case]:
        args, cases = self._args, []
        at_once = max(1, (os.cpu_count() or 1) // _CORES_A_MODEL)
        for start in range(0, len(names), at_once):
            group = names[start : start + at_once]
            models = [self.files[name] for name in group]
            with self.results.case(" and ".join(group)):
                for case in timing.measure(
                    models, args.sides, self.results, spin_up(self._gpu), args.timeout
                ):
                    tabulate(case, self.results)
                    cases.append(case)
            self._done(" and ".join(group))
        return cases

    def applications(self, cases: Sequence[Case]) -> None:
        """ORT gets the form and the layout that were quickest at the smallest batch."""
        applications = [
            starts.Application(
                self.files[case.model.name], case.best[side].trial, self._args.timeout
            )
            for case in cases
            if case.batch == min(case.model.batches)
            for side in (TARGETS[case.precision][0], ORT)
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
        cases = bench.captured([name for name in args.models if name not in NETWORKS])
        targets(cases, bench.results)
        held_out = bench.captured([name for name in args.models if name in NETWORKS])
        headlines(held_out, bench.results)
        compiled_target(cases + held_out, bench.results)
        if not args.captured_only:
            bench.applications(cases)
    return bench.results.finish()


if __name__ == "__main__":
    sys.exit(main())
