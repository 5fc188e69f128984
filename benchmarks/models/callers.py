"""One side of streams.py with one model: it lives in a process of its own."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
from benchmarks.common import harness
from benchmarks.common.driver import SHADER_CACHES
from benchmarks.models.published import PUBLISHED, Array, Shape

ORT = "ORT"
# The largest error, as a share of an output's largest value.
TOLERANCE = 1e-3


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
        with np.load(self.expected(shape)) as expected:
            pairs = zip(outputs, expected.values(), strict=True)
            return max(harness.check(str(shape), *pair, TOLERANCE) for pair in pairs)


@dataclass(frozen=True)
class Side:
    """A backend of ours, or ORT with its options."""

    name: str
    layout: str = ""
    pending: int = 0

    def __str__(self) -> str:
        options = f", {self.layout}, {self.pending} pending" if self.layout else ""
        return self.name + options


class _Ours:
    def __init__(self, job: Job, side: Side) -> None:
        self.gpu = wgpack.Runtime(**harness.BACKENDS[side.name])
        (name,) = wgpack.Bundle.open(job.bundle).kernels()
        self._model = self.gpu.load(job.bundle)[name]

    def upload(self, inputs: Mapping[str, Array]) -> list[wgpack.Tensor]:
        return [self.gpu.tensor(array) for array in inputs.values()]

    def run(self, tensors: Sequence[wgpack.Tensor]) -> Sequence[wgpack.Tensor]:
        outputs = self._model(*tensors)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        return [output.numpy() for output in self.run(self.upload(inputs))]


def _theirs(job: Job, side: Side) -> Callable[[Mapping[str, Array]], list[Array]]:
    from benchmarks.common.ort_peer import plain_session

    options = {"preferredLayout": side.layout}
    options["maxNumPendingDispatches"] = str(side.pending)
    session = plain_session(job.onnx, options)
    return lambda inputs: session.run(None, inputs)


def _open(job: Job, side: Side) -> Callable[[Mapping[str, Array]], list[Array]]:
    return _theirs(job, side) if side.name == ORT else _Ours(job, side)


# What `warm_up` opened, for the later tasks of this process.
_call: Any = None


def warm_up(job: Job, side: Side) -> None:
    global _call
    _call = _open(job, side)
    for shape in job.warm_up:
        _call(job.inputs(shape))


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
            _call(inputs)
        start = time.perf_counter()
        outputs = _call(inputs)
        times.append(time.perf_counter() - start)
        if shape in checked:
            kept[shape] = outputs
        del outputs
    return times, max((job.check(*item) for item in kept.items()), default=0.0)


def time_replay(job: Job) -> harness.Timing:
    """Time a capture of the middle shape, whose values stay on the GPU."""
    tensors = _call.upload(job.inputs(job.middle))
    with _call.gpu.capture() as step:
        outputs = _call.run(tensors)
    sides = {"replay": harness.replay_and_wait(_call.gpu, step)}
    timing = harness.time_sides(sides, rounds=1)["replay"]
    job.check(job.middle, [output.numpy() for output in outputs])
    return timing


def time_first_call(job: Job, side: Side, cache: str) -> tuple[float, float]:
    """Return the seconds to open the device and the model, and those of the first call.

    The driver reads the name of its cache as it loads, so this needs a new process.
    """
    os.environ.update(dict.fromkeys(SHADER_CACHES, cache))
    inputs = job.inputs(job.middle)
    start = time.perf_counter()
    call = _open(job, side)
    opened = time.perf_counter()
    outputs = call(inputs)
    seconds = opened - start, time.perf_counter() - opened
    job.check(job.middle, outputs)
    return seconds
