"""Our side of decode.py: the model of examples/llm, in f16.

worker.py has imported random_weights, which puts the example on the path.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from model import Model
from sampling import GREEDY, Sampler, Sampling

import wgpack
from benchmarks.llm.random_weights import Array, Config, read

WAYS = {
    "greedy": GREEDY,
    "top-k 40, top-p 0.95": Sampling(temperature=0.8, top_k=40, top_p=0.95),
    "top-p 0.95": Sampling(temperature=0.8, top_p=0.95),
}


def by_key(steps: list[wgpack.StepTime]) -> dict[str, list[float]]:
    spans = defaultdict(list)
    for step in steps:
        spans[step.key].append(step.seconds * 1e6)
    return spans


class Ours:
    def __init__(
        self, folder: Path, config: Config, capacity: int, level: int, **runtime: Any
    ) -> None:
        self.gpu, self._bundle = wgpack.Runtime(**runtime), folder / "llm.wgpack"
        self.model = Model(
            self.gpu,
            self._bundle,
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
        return by_key(self.model.step.profile())

    def sampling(self) -> dict[str, list[float]]:
        """Return the microseconds of each dispatch that chooses a token, by the way."""
        gpu, model, found = self.gpu, self.model, {}
        position = gpu.zeros((1,), "u32")
        for way, how in WAYS.items():
            sampler = Sampler(gpu.load(), gpu.load(self._bundle), how, 1)
            with gpu.capture() as step:
                sampler(model.logits, position, 0, model.token)
            step.replay()
            found[way] = [span.seconds * 1e6 for span in step.profile()]
        return found
