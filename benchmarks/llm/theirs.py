"""The peer of decode.py: ONNX Runtime's WebGPU provider, with graph capture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from benchmarks.common.ort_peer import Peer
from benchmarks.llm.random_weights import Array, Config

STATE = {"tokens": (1, 1), "last": (1,), "total": (1,)}


class Theirs:
    """Decodes with the graph in `path`, whose caches stay in place on the GPU.

    If the graph chooses the token, a step needs nothing from the host. If not, the host
    reads the logits and uploads the next inputs, as onnxruntime-genai does.
    """

    def __init__(self, path: Path, config: Config, capacity: int, pending: int) -> None:
        self._session = Peer(path, pending=pending).session
        self.chooses = any(o.name == "next.last" for o in self._session.get_outputs())
        self._uncaptured = ort.RunOptions()
        self._uncaptured.add_run_config_entry("gpu_graph_id", "-1")

        cache = (1, config.kv_heads, capacity, config.head_size)
        self._caches = {
            f"{layer}.{name}": self._empty(cache, np.float16)
            for layer in range(config.layers)
            for name in ("key", "value")
        }
        self._logits = self._empty((1, 1, config.vocabulary), np.float16)
        self._state = {name: self._empty(s, np.int32) for name, s in STATE.items()}
        self._step = self._bind(self._state["tokens"])
        self._length = 0

    def prefill(self, prompt: Sequence[int]) -> int:
        tokens = self._empty((1, len(prompt)), np.int32)
        self._length = len(prompt)
        self._feed(tokens, prompt, self._length - 1)
        self._session.run_with_iobinding(self._bind(tokens), self._uncaptured)
        return self._token()

    def decode(self) -> int:
        self._session.run_with_iobinding(self._step)
        self._length += 1
        return self._token()

    def force(self, token: int) -> None:
        self._feed(self._state["tokens"], [token], self._length)

    def logits(self) -> Array:
        return self._read(self._logits).ravel()

    def profile(self) -> dict[str, list[float]]:
        return {}

    def _token(self) -> int:
        if self.chooses:
            return int(self._read(self._state["tokens"]).item())
        # NumPy compares f16 slowly. The largest logit is positive, and positive floats
        # are ordered as their bits are.
        token = int(self.logits().view(np.int16).argmax())
        self.force(token)
        return token

    def _feed(self, target: ort.OrtValue, tokens: Sequence[int], last: int) -> None:
        arrays = [np.array(a, np.int32) for a in ([tokens], [last], [last + 1])]
        ort.copy_tensors(
            [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays],
            [target, self._state["last"], self._state["total"]],
        )

    def _read(self, value: ort.OrtValue) -> Array:
        dtype = np.float16 if value is self._logits else np.int32
        array = np.empty(value.shape(), dtype)
        ort.copy_tensors([value], [ort.OrtValue.ortvalue_from_numpy(array)])
        return array

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> ort.OrtValue:
        return self._session.create_ortvalue_from_shape_and_type(shape, dtype, "webgpu")

    def _bind(self, tokens: ort.OrtValue) -> ort.IOBinding:
        binding = self._session.io_binding()
        for name, value in {**self._state, "tokens": tokens}.items():
            binding.bind_ortvalue_input(name, value)
        for name, cache in self._caches.items():
            binding.bind_ortvalue_input(f"past.{name}", cache)
            binding.bind_ortvalue_output(f"present.{name}", cache)
        binding.bind_ortvalue_output("logits", self._logits)
        if self.chooses:
            for name, value in self._state.items():
                binding.bind_ortvalue_output(f"next.{name}", value)
        return binding
