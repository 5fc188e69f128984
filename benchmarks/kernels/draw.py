"""The seeded random choices from which a call is made.

Sizes are spread evenly in their logarithm. A third are left as drawn, a third are
rounded as a model's would be, and a third are primes.
"""

import itertools
import math
import random

import numpy as np

from benchmarks.common.harness import noise
from benchmarks.kernels.calls import Array

_HEAD_SIZES = 24, 40, 64, 64, 72, 80, 88, 96, 100, 128, 128, 160, 192, 256


def _is_prime(n: int) -> bool:
    return all(n % d for d in range(2, math.isqrt(n) + 1))


class Draw:
    """One call's random choices. With `small`, every size is tiny."""

    def __init__(self, seed: str, dtype: str, small: bool) -> None:
        self._rng, self.dtype, self._small = random.Random(seed), dtype, small
        self.pick = self._rng.choice

    def size(self, low: float, high: float) -> int:
        low, high = (x**0.5 if self._small else x for x in (low, max(low, high)))
        n = round(math.exp(self._rng.uniform(math.log(low), math.log(high))))
        step = 1 << max(n.bit_length() - 3, 0)
        prime = next(filter(_is_prime, itertools.count(n)))
        return self.pick([n, n // step * step, prime])

    def shape(self, *ranks: int) -> tuple[int, ...]:
        """Return a shape of about 2 ** 19 to 2 ** 24 elements."""
        left, shape = 2 ** self._rng.uniform(19, 24), []
        for _ in range(self.pick(ranks) - 1):
            shape.append(self.size(2, left / 2))
            left = max(left / shape[-1] ** (2 if self._small else 1), 1)
        return tuple(self._rng.sample([*shape, self.size(left, left)], len(shape) + 1))

    def floats(self, *ranks: int) -> Array:
        return noise(self.shape(*ranks), self.dtype)

    def indices(self, count: int, limit: int) -> Array:
        rng = np.random.default_rng(self._rng.getrandbits(32))
        return rng.integers(limit, size=count, dtype=np.int32)

    def product(self) -> tuple[int, int, int]:
        """Return M, K and N. No matrix has much over 2 ** 25 elements."""
        m = self.pick([1, self.size(2, 64), self.size(64, 4096), self.size(64, 4096)])
        k = self.size(64, min(16384, 2**25 / m))
        least = max(2, 2**20 / k / self.pick([1, 1, m]))
        return m, k, self.size(least, 2**25 / max(k, m, 1024))

    def heads(self) -> tuple[int, int, int]:
        """Return the query heads, the key heads and their size."""
        kv_heads, size = self.size(1, 8), self.pick(_HEAD_SIZES)
        return kv_heads * self.pick([1, 1, 2, 3, 4, 7]), kv_heads, size
