"""Check and time every side's captured runs of some models."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.common.harness import BACKENDS, Timing
from benchmarks.common.results import Results
from benchmarks.models.cases import PRECISIONS, Files, Model
from benchmarks.models.sides import Trial, processes
from benchmarks.models.worker import Worker

# The largest error, as a share of the largest value.
_TOLERANCES = {"f32": 1e-4, "f16": 2e-2}
# Peers may add in f16, so only nonsense is refused.
_PEER_TOLERANCE = 0.1
_ROUNDS, _SAMPLES = 3, 2


@dataclass
class Entry:
    """A trial whose output is right."""

    worker: Worker
    trial: Trial
    error: float
    samples: list[float] = field(default_factory=list)
    profile: dict[str, list[float]] = field(default_factory=dict)

    @property
    def timing(self) -> Timing:
        return Timing.of(self.samples)


@dataclass
class Case:
    """Each side's quickest right trial of a model, at one batch and precision."""

    model: Model
    batch: int
    precision: str
    best: dict[str, Entry] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.model.label(self.batch)}, {self.precision}"

    def ratio(self, side: str, peer: str) -> float:
        return self.best[peer].timing.median / self.best[side].timing.median


def require(trial: Trial, error: float) -> None:
    limit = _TOLERANCES[trial.precision] if trial.side in BACKENDS else _PEER_TOLERANCE
    if not error <= limit:
        raise AssertionError(f"relative error {error:.3g} is over {limit:g}")


class Crew:
    """The workers that are alive. Nothing is timed while one of them still compiles."""

    def __init__(self, results: Results, timeout: float) -> None:
        self._results, self._timeout = results, timeout
        self._starting: list[Worker] = []
        self._ready: list[Worker] = []

    def start(self, files: Files, sides: Iterable[str]) -> None:
        groups = (trials for side in sides for trials in processes(files, side))
        self._starting += [Worker(files, trials) for trials in groups if trials]

    def ready(self, files: Files) -> list[Worker]:
        """Wait for all workers, and return those of one model."""
        deadline = time.perf_counter() + self._timeout
        while self._starting:
            worker = self._starting.pop()
            title, first = worker.files.model.title, worker.trials[0]
            with self._results.case(
                f"{title}, {first.precision}, opening {first.side}"
            ):
                worker.answer(deadline - time.perf_counter())
                self._ready.append(worker)
        return [worker for worker in self._ready if worker.files == files]

    def dismiss(self, files: Files) -> None:
        leaving = self.ready(files)
        self._ready = [worker for worker in self._ready if worker not in leaving]
        for worker in leaving:
            worker.kill()
        for worker in leaving:
            worker.join()


def _choose(case: Case, workers: Sequence[Worker], results: Results) -> None:
    """Keep each side's quickest right trial. Every trial's figures go in the JSON."""
    right: dict[str, list[tuple[float, Entry]]] = defaultdict(list)
    for worker, trial in ((w, trial) for w in workers for trial in w.trials):
        if (trial.batch, trial.precision) == (case.batch, case.precision):
            with results.case(f"{case}, {trial.side} {trial.setting}"):
                error = worker.ask("error", trial)
                seconds = statistics.median(worker.ask("samples", trial, _SAMPLES))
                row = {"case": str(case), "side": trial.side, "setting": trial.setting}
                results.add("_trials", row | {"ms": seconds * 1e3, "error": error})
                require(trial, error)
                right[trial.side].append((seconds, Entry(worker, trial, error)))
    for side, found in right.items():
        case.best[side] = min(found, key=lambda pair: pair[0])[1]


def _time(case: Case, results: Results, spin_up: Callable[[], None]) -> None:
    """The sides take turns, so that a drift in clocks falls on all alike."""
    for turn in range(_ROUNDS):
        spin_up()
        entries, case.best = case.best, {}
        for side, entry in entries.items():
            with results.case(f"{case}, {side}"):
                entry.samples += entry.worker.ask("samples", entry.trial, _SAMPLES)
                if turn == _ROUNDS - 1:
                    entry.profile = entry.worker.ask("profile", entry.trial)
                case.best[side] = entry


def measure(
    files: Files, crew: Crew, results: Results, spin_up: Callable[[], None]
) -> Iterator[Case]:
    try:
        workers = crew.ready(files)
        for precision in PRECISIONS:
            for batch in files.model.batches:
                case = Case(files.model, batch, precision)
                spin_up()
                _choose(case, workers, results)
                _time(case, results, spin_up)
                yield case
    finally:
        crew.dismiss(files)
