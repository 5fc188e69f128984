"""One side of streams.py with one model: it lives in a process of its own."""

import math
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import harness
from benchmarks.common.driver import run_with_cache
from benchmarks.models import first_result
from benchmarks.models.published import PUBLISHED, Array, Shape

ORT = "ORT"


@dataclass(frozen=True)
class Job:
    """A model, the folder of its bundle and right outputs, and its distinct shapes."""

    name: str
    onnx: Path
    folder: Path
    warm_up: Sequence[Shape]
    trial: Sequence[Shape]
    stream: Sequence[Shape]

    @property
    def bundle(self) -> Path:
        return self.folder / f"{self.name}.wgpack"

    @property
    def middle(self) -> Shape:
        return sorted(self.stream, key=math.prod)[len(self.stream) // 2]

    @property
    def checked(self) -> set[Shape]:
        return {self.trial[0], self.stream[0], self.middle, self.stream[-1]}

    def inputs(self, shape: Shape) -> dict[str, Array]:
        return PUBLISHED[self.name].inputs(shape)

    def expected(self, shape: Shape) -> Path:
        return self.folder / f"{'x'.join(map(str, shape))}.npz"

    def check(self, shape: Shape, outputs: Sequence[Array]) -> float:
        model = PUBLISHED[self.name]
        with np.load(self.expected(shape)) as expected:
            error = model.error(outputs, list(expected.values()))
        if not error <= model.tolerance:
            raise AssertionError(f"{shape}: the error {error:.3g} is too large")
        return error


@dataclass(frozen=True)
class Side:
    """A backend of ours, or ORT with its options."""

    name: str
    layout: str = ""
    pending: int = 0

    def __str__(self) -> str:
        options = f", {self.layout}, {self.pending} pending" if self.layout else ""
        return self.name + options

    def opening(self, job: Job) -> tuple[Path, Mapping[str, Any]]:
        """Return the arguments of `open_session`."""
        if self.name != ORT:
            return job.bundle, harness.BACKENDS[self.name]
        options = {"preferredLayout": self.layout}
        return job.onnx, options | {"maxNumPendingDispatches": str(self.pending)}


class Start(NamedTuple):
    """Seconds to the first result, and of that call.

    A stall is a later call, from a second after it, that waits for a compilation.
    """

    seconds: float
    call: float
    stalls: int | None


# What `warm_up` opened, for the later tasks of this process.
_session: Any = None


def warm_up(job: Job, side: Side) -> None:
    global _session
    _session = first_result.open_session(*side.opening(job))
    for shape in job.warm_up:
        _session.run(None, job.inputs(shape))


def time_calls(
    job: Job, shapes: Sequence[Shape], *, seen: bool = False
) -> tuple[list[float], float]:
    """Return the seconds of a call with each shape, and the largest error.

    With `seen`, the timed call comes right after another with its shape.
    """
    times, kept, checked = [], {}, job.checked
    for shape in shapes:
        inputs = job.inputs(shape)
        if seen:
            _session.run(None, inputs)
        start = time.perf_counter()
        outputs = _session.run(None, inputs)
        times.append(time.perf_counter() - start)
        if shape in checked:
            kept[shape] = outputs
        del outputs
    return times, max((job.check(*item) for item in kept.items()), default=0.0)


def time_dispatches(job: Job) -> tuple[int, float]:
    """Return the dispatches of the middle shape, and their seconds on the GPU."""
    steps = _session.profile(job.inputs(job.middle))
    return len(steps), sum(step.seconds for step in steps)


def time_start(
    job: Job, side: Side, cache: Path, *, counts_stalls: bool = False
) -> Start:
    task = cache / "task"
    first_call = *side.opening(job), job.inputs(job.middle), counts_stalls
    task.write_bytes(pickle.dumps(first_call) + pickle.dumps(job))
    begun = time.monotonic()
    run_with_cache(first_result.__name__, task, cache)
    opened, first, stalls = pickle.loads(task.with_suffix(".found").read_bytes())
    return Start(first - begun, first - opened, stalls)
