"""Time one call of a stock kernel beside PyTorch, and check both.

Each side repeats the call in a capture or a CUDA graph, on the same tensors, often
enough for the wait at its end to be a small share. The oracle is PyTorch's function in
float64.
"""

import functools
import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import wgpack
from benchmarks.common.ceilings import spin_up
from benchmarks.common.harness import Timing, profile, replay_and_wait, time_sides

Array = NDArray[Any]
# A function that runs a side and waits, how many calls that makes, and their result.
Side = tuple[Callable[[], object], int, Any]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Our f32 is not rounded to TF32, so neither is the peer's.
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False
PYTORCH = "PyTorch"
_MOST_REPEATS = 200
# The largest error, as a share of the largest value, by the result's type.
_TOLERANCES = {"float32": 1e-4, "float16": 5e-3}
# Peers may add in f16, so only nonsense is refused.
PEER_TOLERANCE = 0.1
_spin_up = functools.cache(spin_up)


@dataclass(frozen=True)
class Call:
    """A kernel's arguments, and the PyTorch function that does the same.

    `convert` turns the inputs into that function's arguments, and is not timed.
    """

    kernel: str
    inputs: Sequence[Array]
    peer: Callable[..., Any]
    args: Mapping[str, Any] = field(default_factory=dict)
    convert: Callable[..., Sequence[Any]] = lambda *tensors: tensors
    flop: int = 0
    tolerance: float | None = None
    # Whether its work is to read all of its inputs once, so that a copy is its limit.
    streams: bool = True
    # Stands for the inputs' shapes, where those are hard to read.
    sizes: str = ""
    # What of a result is compared, where the sides may rightly differ.
    compared: Callable[[Any], Any] = lambda result: result

    def __str__(self) -> str:
        bits = 8 * next((a.itemsize for a in self.inputs if a.dtype.kind == "f"), 4)
        shapes = [str(list(a.shape)) for a in self.inputs]
        if self.sizes:
            shapes = [self.sizes]
        elif len(shapes) > 2 and len(set(shapes)) == 1:
            shapes = [f"{len(shapes)} of {shapes[0]}"]
        args = [f"{name}={value}" for name, value in self.args.items()]
        return f"{self.kernel} f{bits} {' '.join(shapes + args)}"


@dataclass
class Measured:
    times: dict[str, Timing]
    errors: dict[str, float]
    # For each runtime, GPU microseconds by shader key.
    profiles: dict[str, dict[str, float]]
    moved_bytes: int


def _repeated(record: Callable[[int], Side], seconds: float) -> Side:
    """Record a call often enough for a run to take about `seconds`.

    A lone call's time is mostly the wait, so it takes a second try to get there.
    """
    side = record(1)
    for _ in range(2):
        run, repeats, _ = side
        run()  # The first run may compile.
        start = time.perf_counter()
        run()
        wanted = int(repeats * seconds / (time.perf_counter() - start))
        if min(wanted, _MOST_REPEATS) < 2 * repeats:
            break
        side = record(min(wanted, _MOST_REPEATS))
    return side


@functools.cache
def _stock(gpu: wgpack.Runtime) -> wgpack.Library:
    return gpu.load()


def _ours(
    gpu: wgpack.Runtime, call: Call, seconds: float
) -> tuple[Side, dict[str, float]]:
    kernel = _stock(gpu)[call.kernel]
    tensors = [gpu.tensor(array) for array in call.inputs]
    results = kernel(*tensors, **call.args)
    # One output for all makes each call wait for the last, as in a CUDA stream.
    results = results if isinstance(results, tuple) else (results,)
    names = kernel.explain(*tensors, **call.args).outputs
    outputs = dict(zip(names, results, strict=True))
    steps = []

    def record(repeats: int) -> Side:
        with gpu.capture() as step:
            for _ in range(repeats):
                kernel(*tensors, **call.args, **outputs)
        steps.append(step)
        return replay_and_wait(gpu, step), repeats, results[0]

    return _repeated(record, seconds), profile(steps[0], 1)


def _pytorch(call: Call, tensors: Sequence[Any], seconds: float) -> Side:
    arguments = call.convert(*tensors)
    # Outside the graph, where the libraries may still load and plan.
    result = call.peer(*arguments)
    if DEVICE == "cpu":
        return lambda: call.peer(*arguments), 1, result

    def record(repeats: int) -> Side:
        graph, result = cuda_graph(lambda: call.peer(*arguments), repeats)

        def run() -> object:
            graph.replay()
            torch.cuda.synchronize()
            return arguments  # A graph does not keep its inputs alive.

        return run, repeats, result

    return _repeated(record, seconds)


def cuda_graph(function: Callable[[], Any], repeats: int = 1) -> tuple[Any, Any]:
    """Return a graph of some calls, and the result that a replay fills."""
    graph, stream = torch.cuda.CUDAGraph(), _stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function()
        stream.synchronize()
        gc.disable()  # Freeing a dead graph would spoil the capture.
        graph.capture_begin()
        try:
            for _ in range(repeats):
                result = function()
        finally:
            gc.enable()
            graph.capture_end()
    return graph, result


@functools.cache
def _stream() -> Any:
    """Graphs cannot be captured on the default stream."""
    return torch.cuda.Stream()


def _to_torch(array: Array) -> Any:
    """Masks, the only u32 tensors here, are bool in PyTorch."""
    array = array != 0 if array.dtype == np.uint32 else array
    return torch.from_numpy(np.asarray(array, order="C")).to(DEVICE, copy=True)


def _error(call: Call, result: Any, expected: Any) -> float:
    if not torch.is_tensor(result):
        result = _to_torch(np.asarray(result))
    if result.shape != expected.shape:
        raise AssertionError(f"shape {result.shape}, but expected {expected.shape}")
    result, expected = call.compared(result), call.compared(expected)
    largest = expected.abs().max().clamp(min=1e-30)
    error = (result.double() - expected).abs().max()
    if result.dtype == torch.float16:
        # Such values as a long row's probabilities are subnormal, with fewer digits.
        error = (error - 2**-24).clamp(min=0)
    return float(error / largest)


def require(side: str, error: float, limit: float) -> None:
    if not error <= limit:
        raise AssertionError(f"{side}: error {error:.3g} is over {limit:g}")


def measure(
    call: Call,
    gpus: Mapping[str, wgpack.Runtime],
    *,
    seconds: float,
    rounds: int,
    peers: Mapping[str, Side] | None = None,
) -> Measured:
    """Time each side in `rounds` turns, of two runs that take about `seconds` each.

    The errors of `peers` are left for the caller to judge.
    """
    tensors = [_to_torch(array) for array in call.inputs]
    wide = (t.double() if t.is_floating_point() else t for t in tensors)
    expected = call.peer(*call.convert(*wide)).double()
    sides, profiles = {PYTORCH: _pytorch(call, tensors, seconds), **(peers or {})}, {}
    for name, gpu in gpus.items():
        sides[name], profiles[name] = _ours(gpu, call, seconds)
    _spin_up(next(iter(gpus.values())))()
    times = time_sides(
        {name: side[0] for name, side in sides.items()},
        per={name: side[1] for name, side in sides.items()},
        seconds=0,
        rounds=rounds,
    )
    errors = {name: _error(call, side[2], expected) for name, side in sides.items()}
    result = sides[next(iter(gpus))][2]
    tolerance = call.tolerance or _TOLERANCES.get(result.dtype.name, 0)
    for name in (PYTORCH, *gpus):
        require(name, errors[name], tolerance if name in gpus else PEER_TOLERANCE)
    moved = result.nbytes + sum(array.nbytes for array in call.inputs)
    if DEVICE == "cuda":
        del sides
        torch.cuda.empty_cache()  # Dead graphs' pools would fill the card.
    return Measured(times, errors, profiles, moved)
