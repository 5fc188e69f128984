"""A process that holds some trials, and times one whenever it is asked to.

All workers compile at once, and then one runs at a time. A crash costs only the trials
of its own process.
"""

import multiprocessing
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.common.harness import relative_error
from benchmarks.models.cases import Files
from benchmarks.models.sides import Captured, Trial, open_side

# A sample is runs back to back for about this long, so the wait is a small share.
_SAMPLE_SECONDS, _MOST_RUNS = 0.012, 16
_ANSWER_SECONDS = 30


class _Trials:
    def __init__(self, files: Files, trials: Sequence[Trial]) -> None:
        self._files, side = files, open_side(files, trials[0])
        self._captured: dict[Trial, Captured] = {}
        self.faults: dict[Trial, str] = {}
        for trial in trials:
            try:
                self._captured[trial] = side.capture(trial)
                self._seconds(trial, 1)
            except Exception:
                self.faults[trial] = traceback.format_exc()

    def _seconds(self, trial: Trial, runs: int) -> float:
        captured, start = self._captured[trial], time.perf_counter()
        for _ in range(runs):
            captured.launch()
        captured.wait()
        return (time.perf_counter() - start) / runs

    def error(self, trial: Trial) -> float:
        if trial in self.faults:
            raise RuntimeError(self.faults[trial])
        expected = np.load(self._files.expected(trial.batch))
        return relative_error(self._captured[trial].output(), expected)

    def samples(self, trial: Trial, count: int) -> list[float]:
        """The first run pays for the GPU's change of process, and is not kept."""
        self._seconds(trial, 1)
        runs = int(_SAMPLE_SECONDS / self._seconds(trial, 1)) + 1
        return [self._seconds(trial, min(runs, _MOST_RUNS)) for _ in range(count)]

    def profile(self, trial: Trial) -> dict[str, list[float]]:
        return self._captured[trial].profile()


def _serve(pipe: Connection, files: Files, trials: Sequence[Trial]) -> None:
    try:
        held = _Trials(files, trials)
    except Exception:
        pipe.send((traceback.format_exc(), None))
        return
    pipe.send(("", None))
    while True:
        method, *arguments = pipe.recv()
        try:
            pipe.send(("", getattr(held, method)(*arguments)))
        except Exception:
            pipe.send((traceback.format_exc(), None))


class Worker:
    def __init__(self, files: Files, trials: Sequence[Trial]) -> None:
        self.files, self.trials = files, trials
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, files, trials), daemon=True
        )
        self._process.start()
        theirs.close()

    def answer(self, seconds: float) -> Any:
        """The first answer says that the trials are ready."""
        if not self._pipe.poll(max(seconds, 0)):
            self.kill()
            raise TimeoutError("its process gave no answer")
        try:
            fault, value = self._pipe.recv()
        except EOFError:
            raise RuntimeError("its process died") from None
        if fault:
            # A table shows an error's start, and a traceback has the cause at its end.
            raise RuntimeError(fault.strip().splitlines()[-1]) from Exception(fault)
        return value

    def ask(self, method: str, *arguments: object) -> Any:
        self._pipe.send((method, *arguments))
        return self.answer(_ANSWER_SECONDS)

    def kill(self) -> None:
        self._process.kill()

    def join(self) -> None:
        self._process.join()
