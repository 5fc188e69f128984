"""Run application.py for each side: its start, its memory and its stream of lengths."""

import os
import pickle
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common.driver import memory_samples, run_with_cache
from benchmarks.common.harness import BACKENDS, Timing, relative_error
from benchmarks.common.results import Results, Row, spread
from benchmarks.models.cases import Files
from benchmarks.models.sides import Trial
from benchmarks.models.timing import require


class Application:
    """One side with one model, and a shader cache of its own."""

    def __init__(self, files: Files, trial: Trial, timeout: float) -> None:
        self.files, self.trial, self._timeout = files, trial, timeout
        self._folder = Path(tempfile.mkdtemp(dir=files.folder))
        self._task = self._folder / "task"
        opening: dict[str, Any]
        if trial.side in BACKENDS:
            opening = {"path": files.bundle(trial.precision), "kernel": files.onnx.stem}
            opening["runtime"] = BACKENDS[trial.side]
        else:
            opening = {"path": files.peer_graph(trial.form, trial.precision)}
            opening["provider"] = {"preferredLayout": trial.layout}
        self._task.write_bytes(pickle.dumps((files, opening)))

    def run(self) -> dict[str, Any]:
        module = "benchmarks.models.application"
        start = time.monotonic()  # All processes share this clock.
        run_with_cache(module, self._task, self._folder, self._timeout)
        found: dict[str, Any] = pickle.loads((self._folder / "task.found").read_bytes())
        for shape, output in found["outputs"].items():
            expected = np.load(self.files.expected(*shape))
            require(self.trial, relative_error(output, expected))
        return found | {"first": found["first"] - start}


def measure(applications: Sequence[Application], results: Results) -> None:
    # A first run of all at once fills their shader caches, and is not kept.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        first_runs = [pool.submit(application.run) for application in applications]
    for application, first_run in zip(applications, first_runs, strict=True):
        trial = application.trial
        row: Row = {"model": application.files.model.title}
        row |= {"precision": trial.precision, "side": trial.side}
        with results.case(f"{', '.join(row.values())}, as an application"):
            first_run.result()
            with memory_samples() as used:
                found = application.run()
            start = {
                "process start to first result, s": found["first"],
                "peak host memory, MiB": found["host"],
                "peak GPU memory, MiB": max(used) - used[0] if used else None,
            }
            results.add("A whole model's start and memory", row | start)
            if stream := found["stream"]:
                row["a new length"] = spread(Timing.of(stream), 1e-3)
                row["mean"] = statistics.fmean(stream) * 1e3
                results.add("A stream of changing lengths, in ms", row)
