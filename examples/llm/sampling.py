"""Choosing the next token on the GPU: the likeliest, or a seeded draw."""

import dataclasses
import math

from weights import ModelError

import wgpack
from wgpack import Tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling:
    """The scores are divided by `temperature`, then cut to `top_k`, then to `top_p`."""

    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, is_right, wanted in [
            ("temperature", 0 <= self.temperature < math.inf, "0 or more, and finite"),
            ("top_k", self.top_k >= 0, "0 or more"),
            ("top_p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("seed", 0 <= self.seed < 2**64, "from 0 to 2**64 - 1"),
        ]:
            if not is_right:
                value = getattr(self, name)
                raise ModelError(f"{name} must be {wanted}, but is {value}")


GREEDY = Sampling()


class Sampler:
    """Each position has its own random number, so a seed and a prompt fix the reply."""

    def __init__(
        self, ops: wgpack.Library, own: wgpack.Library, how: Sampling, positions: int
    ) -> None:
        self._ops, self._own, self._how = ops, own, how
        self._draws: Tensor | None = None
        if how.temperature > 0 and how.top_k != 1:
            self._draws = ops.random_uniform(shape=positions, seed=how.seed)

    def __call__(self, logits: Tensor, cached: Tensor, fed: int, token: Tensor) -> None:
        """Write to `token` the choice for the position `fed` past `cached`."""
        how = self._how
        if self._draws is None:
            self._ops.argmax(logits, keepdims=True, out=token)
            return
        self._own.pick(
            *self._ops.topk(logits, k=min(how.top_k or logits.size, logits.size)),
            self._draws,
            cached,
            fed=fed,
            temperature=how.temperature,
            top_p=how.top_p,
            token=token,
        )
