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
        self, folder: Path, config: Config, capacity: int, indirect: Any
    ) -> None:
        self.gpu = wgpack.Runtime(indirect=indirect)
        weights, bundle = read(config, folder), folder / "llm.wgpack"
        self.model = Model(self.gpu, bundle, weights, capacity=capacity, dtype="f16")

    def prefill(self, prompt: Sequence[int]) -> int:
        self.model.reset()
        return self.model.prefill(prompt)

    def decode(self, count: int) -> int:
        return self.model.decode(count)[-1]

    def force(self, token: int) -> None:
        self.model.token.write(np.array([token], np.int32))

    def logits(self) -> Array:
        return self.model.logits.numpy()

    def profile(self) -> str:
        """Time one step's dispatches, each in a pass of its own, and group them."""
        if "timestamp-query" not in self.gpu.device.features:
            return "    no profile: the device has no timestamps\n"
        spans = defaultdict(list)
        for step in self.model.step.profile():
            spans[step.key].append(step.seconds * 1e6)
        lines = [
            f"    {len(times):3} x {sum(times) / len(times):6.1f} us  {key}\n"
            for key, times in spans.items()
        ]
        count, total = sum(map(len, spans.values())), sum(map(sum, spans.values()))
        return "".join(lines) + f"    {count:3} dispatches, {total:.0f} us in all\n"
