"""The sides of decode.py that run an exported model, which export.py has baked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wgpack
from benchmarks.llm.ours import by_key
from benchmarks.llm.random_weights import Array
from benchmarks.models.decoders import decoder_feed

BUNDLE = "exported.wgpack"


class BySession:
    """Each token is a `Session.run`, whose logits the host reads."""

    def __init__(self, folder: Path, capacity: int, **runtime: Any) -> None:
        self._gpu = wgpack.Runtime(**runtime)
        self._session = wgpack.Session(folder / BUNDLE, runtime=self._gpu)
        self._state, self._token = self._session.new_state(capacity), 0

    def prefill(self, prompt: Sequence[int]) -> int:
        self._state.reset()
        return self._run(prompt)

    def decode(self) -> int:
        return self._run([self._token])

    def force(self, token: int) -> None:
        self._token = token

    def logits(self) -> Array:
        return self._logits.ravel()

    def profile(self) -> dict[str, list[float]]:
        feed = decoder_feed([0], self._state.length)
        return by_key(self._session.profile(feed, self._state))

    def _run(self, tokens: Sequence[int]) -> int:
        feed = decoder_feed(tokens, self._state.length)
        (self._logits,) = self._session.run(None, feed, state=self._state)
        self._token = int(self._logits.argmax())
        return self._token


class ByCapture:
    """Each token is a replay, which chooses the next on the GPU."""

    def __init__(self, folder: Path, capacity: int, **runtime: Any) -> None:
        self._gpu = gpu = wgpack.Runtime(**runtime)
        session = wgpack.Session(folder / BUNDLE, runtime=gpu)
        self._kernel, self._ops = session.kernel, gpu.load()
        self._state, self._mask = (
            session.new_state(capacity),
            gpu.full((1, capacity), 1),
        )
        self._token, self._position = (gpu.zeros((1, 1), "i32") for _ in range(2))
        with gpu.capture() as self._step:
            self._replayed = self._logits = self._next(self._token, self._position)
            self._position += 1

    def prefill(self, prompt: Sequence[int]) -> int:
        self._state.reset()
        fed = (self._gpu.tensor([items]) for items in (prompt, range(len(prompt))))
        self._position.write([[len(prompt)]])
        self._logits = self._next(*fed)
        return int(self._token.item())

    def decode(self) -> int:
        self._step.replay()
        self._logits = self._replayed
        return int(self._token.item())

    def force(self, token: int) -> None:
        self._token.write([[token]])

    def logits(self) -> Array:
        return self._logits.numpy().ravel()

    def profile(self) -> dict[str, list[float]]:
        return by_key(self._step.profile())

    def _next(self, tokens: wgpack.Tensor, positions: wgpack.Tensor) -> wgpack.Tensor:
        logits: wgpack.Tensor = self._kernel(
            tokens, self._mask, positions, **self._state.tensors
        )
        self._ops.argmax(logits, out=self._token)
        return logits
