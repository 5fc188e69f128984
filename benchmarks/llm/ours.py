"""Our side of decode.py: the model of examples/llm, in f16.

worker.py has imported random_weights, which puts the example on the path.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from model import Model

import wgpack
from benchmarks.llm.random_weights import Array, Config, read


class Ours:
    def __init__(
        self, folder: Path, config: Config, capacity: int, level: int, **runtime: Any
    ) -> None:
        self.gpu = wgpack.Runtime(**runtime)
        self.model = Model(
            self.gpu,
            folder / "llm.wgpack",
            read(config, folder),
            capacity=capacity,
            dtype="f16",
            accuracy_level=level,
        )

    def prefill(self, prompt: Sequence[int]) -> int:
        self.model.reset()
        return self.model.prefill(prompt)

    def decode(self) -> int:
        return self.model.decode()[0]

    def force(self, token: int) -> None:
        self.model.token.write(np.array([token], np.int32))

    def logits(self) -> Array:
        return self.model.logits.numpy()

    def profile(self) -> dict[str, list[float]]:
        spans = defaultdict(list)
        for step in self.model.step.profile():
            spans[step.key].append(step.seconds * 1e6)
        return spans
