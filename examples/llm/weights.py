"""A Llama-style model's sizes, and its weights in blocks of 4 or 8 bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32


class ModelError(Exception):
    """The checkpoint or the prompt cannot be used. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """Llama 3 slows its slow pairs, to reach past the positions that it first had.

    A pair is slow if it turned under `low` times in those, and fast if over `high`.
    """

    factor: float
    low: float
    high: float
    positions: float


@dataclass(frozen=True, kw_only=True)
class Config:
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    positions: int = 8192
    rope_theta: float = 10000.0
    stretch: Stretch | None = None
    epsilon: float = 1e-5

    def rotary_tables(self, positions: int) -> tuple[Array, Array]:
        """Return the cosines and sines, each [positions, head_size / 2]."""
        rates = self.rope_theta ** (-np.arange(0, self.head_size, 2) / self.head_size)
        if how := self.stretch:
            turns = rates * how.positions / (2 * np.pi)
            rates *= np.interp(turns, [how.low, how.high], [1 / how.factor, 1])
        angles = np.outer(np.arange(positions), rates)
        return np.cos(angles), np.sin(angles)


@dataclass(frozen=True)
class Matrix:
    """Rows of weights as `matmul_nbits` takes them, with its default zero point."""

    codes: Array  # uint8 [rows, blocks, BLOCK * bits / 8]
    scales: Array  # [rows, blocks]

    @property
    def bits(self) -> int:
        return int(self.codes.shape[2]) * 8 // BLOCK


@dataclass(frozen=True, kw_only=True)
class Layer:
    attention_norm: Array
    qkv: Matrix  # the rows of the queries, then the keys, then the values
    out: Matrix
    mlp_norm: Array
    gate: Matrix
    up: Matrix
    down: Matrix
    qkv_bias: Array | None = None  # Qwen2 has it
    head_gains: Array | None = None  # Qwen3 norms each head: a row for q, and one for k


@dataclass(frozen=True, kw_only=True)
class Weights:
    config: Config
    embedding: Matrix
    layers: list[Layer]
    norm: Array
    head: Matrix  # the same object as the embedding, if they are tied
