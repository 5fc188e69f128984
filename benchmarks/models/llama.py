"""The sizes of an exported Llama, which are SmolLM2-135M's, and its inputs."""

from dataclasses import dataclass

import numpy as np

from benchmarks.models.cases import Array


@dataclass(frozen=True)
class Llama:
    layers: int = 30
    heads: int = 9
    key_heads: int = 3
    head_size: int = 64
    inner: int = 1536
    vocabulary: int = 49152

    def inputs(self, batch: int, tokens: int, past: int) -> dict[str, Array]:
        """Seeded inputs in the graph's order. The first key of each row is padding."""
        rng = np.random.default_rng(past)
        mask = np.ones((batch, past + tokens), "i8")
        mask[:, : min(past, 1)] = 0
        cache = batch, self.key_heads, past, self.head_size
        return {
            "input_ids": rng.integers(0, self.vocabulary, (batch, tokens)),
            "attention_mask": mask,
            "position_ids": np.tile(np.arange(past, past + tokens), (batch, 1)),
        } | {
            f"past_{kind}_{layer}": rng.standard_normal(cache, "f4")
            for layer in range(self.layers)
            for kind in ("key", "value")
        }
