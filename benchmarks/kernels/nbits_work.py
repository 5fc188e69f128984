"""A run of 4-bit products whose weights rotate past the cache, for both sides."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
from benchmarks.common.harness import PAST_CACHE, check

BLOCK = 32
# (K, N) of the targets. The first two are also timed with many rows.
SHAPES = [(3072, 8192), (8192, 3072), (3072, 3072), (3072, 200064)]
# Outputs are checked on this many of the first and of the last columns.
_CHECKED = 96


# Each copy of the weights starts this much later in the same noise.
_STRIDE, _MOST_COPIES = 64, 128


@functools.lru_cache(maxsize=1)
def _noise(n: int, k: int, dtype: str) -> NDArray[np.uint8]:
    """Codes and then scales, each with room to start at any copy's offset."""
    rng, room = np.random.default_rng(0), _STRIDE * _MOST_COPIES
    codes = rng.bit_generator.random_raw((n * k // 2 + room) // 8).view(np.uint8)
    scales = (codes[: n * k // BLOCK + room] + np.float32(64)) / 65536
    return np.concatenate([codes, scales.astype(dtype).view(np.uint8)])


@dataclass(frozen=True)
class Work:
    m: int
    k: int
    n: int
    dtype: str = "f4"
    level: int = 0
    rotate_bytes: int = PAST_CACHE

    def __str__(self) -> str:
        kind = "int8" if self.level == 4 else {"f4": "f32", "f2": "f16"}[self.dtype]
        return f"M={self.m} K={self.k} N={self.n} {kind}"

    @property
    def weight_bytes(self) -> int:
        return (
            self.n * self.k // 2
            + self.n * self.k // BLOCK * np.dtype(self.dtype).itemsize
        )

    @property
    def copies(self) -> int:
        return min(-(-self.rotate_bytes // self.weight_bytes), _MOST_COPIES)

    @property
    def count(self) -> int:
        """Products in a run: enough for the wait at its end to be a small share."""
        cycles = -(-4 * self.rotate_bytes // (self.copies * self.weight_bytes))
        return self.copies * (min(cycles, 4) if self.m <= 16 else 1)

    @functools.cached_property
    def a(self) -> NDArray[Any]:
        rng = np.random.default_rng(1)
        return rng.standard_normal((self.m, self.k), "f4").astype(self.dtype)

    @property
    def noise(self) -> NDArray[np.uint8]:
        return _noise(self.n, self.k, self.dtype)

    def places(self, i: int) -> list[tuple[tuple[int, ...], str, int]]:
        """The shape, type and offset in `noise` of a product's codes and scales."""
        shape, start = (self.n, self.k // BLOCK), i % self.copies * _STRIDE
        scales = self.n * self.k // 2 + _STRIDE * _MOST_COPIES + start
        return [((*shape, BLOCK // 2), "u1", start), (shape, self.dtype, scales)]

    def weights(self, i: int) -> list[NDArray[Any]]:
        return [np.ndarray(s, dtype, self.noise, at) for s, dtype, at in self.places(i)]

    def error(self, side: str, out: NDArray[Any], limit: float) -> float:
        """Check the last product of a run against float64."""
        columns = np.r_[:_CHECKED, -_CHECKED:0]
        b, scales = (array[columns] for array in self.weights(self.count - 1))
        levels = np.stack([b & 15, b >> 4], -1).reshape(*scales.shape, BLOCK)
        weights = ((levels - 8.0) * scales[..., None]).reshape(len(columns), self.k)
        expected = self.a.astype("f8") @ weights.T
        return check(f"{side}, {self}", out[:, columns], expected, limit)

    @property
    def tolerance(self) -> float:
        return 2e-2 if self.level == 4 else {"f4": 1e-5, "f2": 2e-3}[self.dtype]


def many_rows(ms: Iterable[int], dtype: str = "f4", level: int = 0) -> list[Work]:
    return [Work(m, k, n, dtype, level) for m in ms for k, n in SHAPES[:2]]


class Ours:
    """The work uploaded to a runtime."""

    def __init__(self, gpu: wgpack.Runtime, work: Work) -> None:
        self._gpu, self._work = gpu, work
        self.a = gpu.tensor(work.a)
        self.weights = [
            [gpu.tensor(array) for array in work.weights(i)] for i in range(work.copies)
        ]
        self._tick = gpu.zeros(1)

    def capture(
        self, kernel: Callable[..., Any]
    ) -> tuple[wgpack.Capture, Callable[[], object], float]:
        """Return a run, a function that replays it and waits, and its error."""
        work = self._work
        # One output for all makes each product wait for the last, as in a model.
        out = self._gpu.zeros((work.m, work.n), np.dtype(work.dtype))
        with self._gpu.capture() as step:
            for i in range(work.count):
                weights = self.weights[i % work.copies]
                kernel(self.a, *weights, accuracy_level=work.level, out=out)

        def run() -> object:
            step.replay()
            return self._tick.numpy()

        run()
        return step, run, work.error("wgpack", out.numpy(), work.tolerance)
