"""Running the sides of decode.py, each in a process of its own."""

import contextlib
import json
import pickle
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.common.driver import memory_samples, run_with_cache
from benchmarks.common.harness import BACKENDS
from benchmarks.common.results import Results
from benchmarks.llm import llama_cpp
from benchmarks.llm.random_weights import MODELS
from benchmarks.llm.worker import Job

OURS = {name: {"level": 0, **runtime} for name, runtime in BACKENDS.items()}
OURS["wgpu int8"] = {"level": 4}
# The same weights as an exported model: each side's backend, and how it is called.
EXPORTED = {
    f"{backend}, exported{title}": (backend, way)
    for backend in ("wgpu", "Dawn")
    for way, title in (("session", ""), ("capture", " and captured"))
}
ORT, LLAMA = "ORT", "llama.cpp"
PHASES = "prefill", "decoding"


@dataclass
class Run:
    """What a side found in one setting.

    `contexts` has each phase's samples of tokens a second, and maybe the "logits".
    """

    side: str
    setting: str
    contexts: dict[int, dict[str, Any]]
    first_token: float | None = None
    peak_mib: int | None = None
    # For each way to choose a token, the microseconds of its dispatches.
    sampling: dict[str, list[float]] = field(default_factory=dict)

    def speed(self, context: int, phase: str) -> float:
        return float(statistics.median(self.contexts[context][phase]))


class Sides:
    def __init__(self, job: Job, results: Results, timeout: float) -> None:
        self.runs: list[Run] = []
        self._job, self._results, self._timeout = job, results, timeout
        self._folder = Path(job.folder)

    def ours(self, name: str) -> None:
        from model import bake

        with self._case(name):
            if not (bundle := self._folder / "llm.wgpack").exists():
                bake(bundle)
            cache = tempfile.mkdtemp(dir=self._folder)
            self._keep(self._work(name, "", "wgpack", OURS[name], cache))

    def exported(self, name: str) -> None:
        backend, way = EXPORTED[name]
        with self._case(name):
            from benchmarks.llm.export import export_and_bake

            export_and_bake(MODELS[self._job.model], self._folder)
            cache = tempfile.mkdtemp(dir=self._folder)
            self._keep(self._work(name, "", way, BACKENDS[backend], cache))

    def ort(self) -> None:
        """Change one setting at a time, and keep a change that speeds up decoding."""
        best = {"choose": False, "level": 0, "pending": 16}
        cache, most = tempfile.mkdtemp(dir=self._folder), 0.0
        changes: list[Any] = [{}, {"choose": True}, {"level": 4}, {"pending": 64}, None]
        for change in changes:
            # The last try goes on the way that helped, or else the other way.
            last = {"pending": 512 if best["pending"] == 64 else 4}
            trial = best | (last if change is None else change)
            with self._case(f"{ORT} {trial}"):
                run = self._ort(cache, **trial)
                if change != {}:  # The shader cache is no longer empty.
                    run.first_token = None
                self._keep(run)
                if (speed := run.speed(self._job.contexts[0], "decoding")) > most:
                    best, most = trial, speed

    def llama(self, bench: Path, modes: Sequence[str]) -> None:
        job, timeout = self._job, self._timeout
        with self._case(LLAMA):
            llama_cpp.write(job)
            logits = {}
            with self._case(f"{LLAMA}'s logits"):
                logits["logits"] = llama_cpp.logits(bench, job, timeout)
            for mode in modes:
                with self._case(f"{LLAMA}, {mode}"):
                    run = Run(LLAMA, mode, llama_cpp.speeds(bench, job, mode, timeout))
                    # The logits are those of its default mode, which is the first.
                    run.contexts[job.contexts[0]] |= logits
                    logits = {}
                    self._keep(run)

    @contextlib.contextmanager
    def _case(self, label: str) -> Iterator[None]:
        start = time.perf_counter()
        with self._results.case(f"{self._job.model}, {label}"):
            yield
        print(f"  {label} took {time.perf_counter() - start:.1f} s", flush=True)

    def _ort(self, cache: str, *, choose: int, level: int, pending: int) -> Run:
        from benchmarks.llm.graph import build

        job = self._job
        graph = build(MODELS[job.model], job.capacity, choose=bool(choose), level=level)
        (self._folder / "llm.onnx").write_bytes(graph.SerializeToString())
        setting = f"argmax on the {'GPU' if choose else 'host'}, level {level}"
        setting += f", {pending} pending"
        return self._work(ORT, setting, ORT, {"pending": pending}, cache)

    def _work(
        self, name: str, setting: str, side: str, settings: dict[str, Any], cache: str
    ) -> Run:
        task = json.dumps([vars(self._job), side, settings])
        with memory_samples() as used:
            started = time.time()
            run_with_cache("benchmarks.llm.worker", task, cache, self._timeout)
        found = pickle.loads((self._folder / "found.pickle").read_bytes())
        peak = max(used) - used[0] if used else None
        first = found["first"] - started
        return Run(name, setting, found["contexts"], first, peak, found["sampling"])

    def _keep(self, run: Run) -> None:
        self.runs.append(run)
        row = vars(run) | {"model": self._job.model}
        row["contexts"] = {
            context: {key: value for key, value in found.items() if key != "logits"}
            for context, found in run.contexts.items()
        }
        self._results.add("_runs", row)
