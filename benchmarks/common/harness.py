"""What the benchmarks share: timing, checking outputs and saving results."""

import functools
import json
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack

# Inputs are rotated through this many bytes: several times an H100's 50 MB cache.
PAST_CACHE = 256 << 20
# The ways to make a runtime, by the names that results give them.
BACKENDS: dict[str, dict[str, Any]] = {
    "wgpu": {},
    "Dawn": {"backend": "dawn"},
    "Dawn unchecked": {"backend": "dawn", "robust": False},
}


@dataclass(frozen=True)
class Timing:
    """Seconds for one unit of work: the median, and the 10th and 90th percentiles."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> "Timing":
        low, median, high = np.percentile(list(samples), [10, 50, 90]).tolist()
        return cls(median, low, high)

    def micros(self) -> dict[str, float]:
        return {name: round(s * 1e6, 3) for name, s in vars(self).items()}

    def __str__(self) -> str:
        return (
            f"{self.median * 1e6:.2f} us ({self.low * 1e6:.2f}-{self.high * 1e6:.2f})"
        )


def time_sides(
    sides: Mapping[str, Callable[[], object]],
    *,
    per: int | Mapping[str, int] = 1,
    seconds: float = 0.2,
    rounds: int = 3,
    before: Callable[[], object] = lambda: None,
) -> dict[str, Timing]:
    """Time functions that each do `per` units of work and wait for the GPU.

    The sides take turns for `rounds` rounds, about `seconds` each in all, so that a
    drift in clocks or load falls on all alike. `before` runs ahead of every turn.
    """
    samples: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, run in sides.items():
            units = per if isinstance(per, int) else per[name]
            before()
            run()
            deadline, taken = time.perf_counter() + seconds / rounds, 0
            while taken < 2 or time.perf_counter() < deadline:
                start = time.perf_counter()
                run()
                samples[name].append((time.perf_counter() - start) / units)
                taken += 1
    return {name: Timing.of(times) for name, times in samples.items()}


def runtimes(names: Iterable[str] = BACKENDS) -> dict[str, wgpack.Runtime]:
    return {name: wgpack.Runtime(**BACKENDS[name]) for name in names}


@functools.cache
def _period(dtype: str) -> NDArray[Any]:
    return np.random.default_rng(0).normal(0, 0.25, 1_000_003).astype(dtype)


def noise(shape: int | tuple[int, ...], dtype: str, seed: int = 0) -> NDArray[Any]:
    """Seeded floats. They repeat, which is quick, with a prime period, which keeps
    rows different. They are small, so that the sum of them all stays within f16."""
    return np.resize(np.roll(_period(dtype), 7919 * seed), shape)


def replay_and_wait(gpu: wgpack.Runtime, step: wgpack.Capture) -> Callable[[], None]:
    def run() -> None:
        step.replay()
        gpu.wait()

    return run


def profile(step: wgpack.Capture, calls: int) -> dict[str, float]:
    """GPU microseconds by shader key, for one of a capture's `calls` equal calls."""
    micros: dict[str, float] = defaultdict(float)
    for dispatch in step.profile():
        micros[dispatch.key] += dispatch.seconds * 1e6 / calls
    return {key: round(value, 1) for key, value in micros.items()}


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest error, as a share of the largest expected value."""
    if actual.shape != expected.shape:
        raise AssertionError(f"shape {actual.shape}, but expected {expected.shape}")
    error = np.abs(actual.astype(np.float64) - expected).max()
    return float(error / max(float(np.abs(expected).max()), 1e-30))


def check(
    label: str, actual: NDArray[Any], expected: NDArray[Any], limit: float
) -> float:
    """Return the relative error, or raise if it is over `limit` or not a number."""
    error = relative_error(actual, expected)
    if not error <= limit:
        raise AssertionError(f"{label}: relative error {error:.3g} is over {limit:g}")
    return error


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, values)))


def machine(gpu: wgpack.Runtime) -> dict[str, str]:
    """Name the hardware and the versions that a result was measured with."""
    info = gpu.device.adapter.info
    facts = {key: str(info[key]) for key in ("device", "description", "backend_type")}
    peers = "onnxruntime", "onnxruntime-ep-webgpu", "torch", "ncnn", "ai-edge-litert"
    for package in ("wgpu", "wgpudawn", *peers):
        try:
            facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            facts[package] = "absent"
    return facts


def save(path: Path, results: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")
