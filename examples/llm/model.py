"""The model on the GPU: a traced call a layer, and a captured step a token."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sampling import GREEDY, Sampler, Sampling
from weights import Array, Config, Layer, Matrix, ModelError, Weights

import wgpack
from wgpack import Tensor

Packed = tuple[Tensor, Tensor]  # a matrix's codes and scales
Block = dict[str, Tensor]  # a layer's own tensors, as templates/decoder.py names them


def bake(output: Path | None = None) -> Path:
    """Build the bundle of this folder's kernels. Only what has changed is redone."""
    import wgpack_aot  # Only here, as running the model needs no builder.

    folder = Path(__file__).parent
    output = output or folder / "llm.wgpack"
    wgpack_aot.build(folder, output)
    return output


def check_room(count: int, length: int, capacity: int) -> None:
    if count == 0:
        raise ModelError("the prompt is empty")
    if length + count > capacity:
        raise ModelError(
            f"the prompt has {count} tokens, but the cache has room for only "
            f"{capacity - length}"
        )


class Model:
    """One conversation.

    `logits` holds the latest scores, and `token` what `sampling` chose among them,
    which the next step is fed. Write to `token` to choose otherwise. With
    `accuracy_level=4`, a prefill's products may quantize their inputs to int8.
    """

    def __init__(
        self,
        gpu: wgpack.Runtime,
        bundle: Path,
        weights: Weights,
        *,
        capacity: int,
        dtype: str = "f32",
        accuracy_level: int = 0,
        sampling: Sampling = GREEDY,
    ) -> None:
        self.config = config = weights.config
        self.capacity = capacity
        self.length = 0  # how many tokens the cache holds, once the GPU catches up
        self._gpu, self._ops, self._own = gpu, gpu.load(), gpu.load(bundle)
        self._dtype, self._bits = dtype, weights.embedding.bits
        # The levels from 1 to 3 change nothing, and are not baked.
        self._accuracy_level = 0 if 0 < accuracy_level < 4 else accuracy_level

        self._embedding = self._matrix(weights.embedding)
        tied = weights.head is weights.embedding
        self._head = self._embedding if tied else self._matrix(weights.head)
        self._norm = self._floats(weights.norm)
        self._rotations = self._floats(np.stack(config.rotary_tables(capacity), -1))
        self._blocks = [self._block(layer) for layer in weights.layers]

        self.logits = gpu.zeros((config.vocabulary,), "f32")
        self.token = gpu.zeros((1,), "i32")
        self._length = gpu.zeros((1,), "u32")
        self._history = gpu.zeros((capacity + 1,), "i32")
        self._sample = Sampler(self._ops, self._own, sampling, capacity + 1)
        self._is_compiled = False

    @functools.cached_property
    def step(self) -> wgpack.Capture:
        """One token's work, captured when it is first needed."""
        with self._gpu.capture() as step:
            # The token and the length, which is also its position, are read on the GPU.
            x = self._embedded(self.token)
            for block in self._blocks:
                x = self._layer(x, self._length, block, past=self._length)
            self._choose(x, fed=1)
        return step

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yield `count` tokens, or as many as the cache has room for."""
        yield self.prefill(prompt)
        for _ in range(min(count - 1, self.capacity - self.length)):
            yield self.decode()[0]

    def prefill(self, tokens: Sequence[int]) -> int:
        """Add tokens to the cache, all at once, and return the one that follows."""
        config, count = self.config, len(tokens)
        check_room(count, self.length, self.capacity)
        if not 0 <= min(tokens) <= max(tokens) < config.vocabulary:
            raise ModelError(f"tokens must be from 0 to {config.vocabulary - 1}")

        fed = self._gpu.tensor(tokens)
        if not self._is_compiled:
            # A capture compiles its shaders in parallel. This one is never replayed.
            with self._gpu.capture():
                self._prefill(fed, self._blocks[:1])
            self._is_compiled = True
        self._prefill(fed, self._blocks)
        self.length += count
        return int(self.token.item())

    def decode(self, count: int = 1) -> list[int]:
        """Return the next `count` tokens. Nothing is read back until the last."""
        if self.length == 0:
            raise ModelError("there is no prompt to continue")
        if not 0 <= count <= self.capacity - self.length:
            raise ModelError(
                f"cannot decode {count} tokens: the cache has room for "
                f"{self.capacity - self.length}"
            )
        for _ in range(count):
            self.step.replay()
        self.length += count
        if count == 1:
            return [int(self.token.item())]
        history = self._history.numpy()[: self.length + 1]
        return [int(token) for token in history[len(history) - count :]]

    def reset(self) -> None:
        """Forget the conversation."""
        self.length = 0
        self._length.write(np.zeros(1, np.uint32))

    def _prefill(self, tokens: Tensor, blocks: Sequence[Block]) -> None:
        x, past, count = self._embedded(tokens), self.length, tokens.size
        positions = self._gpu.tensor(np.arange(past, past + count), "u32")
        due = 1
        for done, block in enumerate(blocks):
            if done == due:
                # The GPU starts early, and each batch keeps it busy during the next.
                self._gpu.flush()
                due += 1 + due // 2
            x = self._layer(x, positions, block, past, self._accuracy_level)
        self._choose(self._ops.slice(x, starts=(count - 1,), ends=(count,)), fed=count)

    def _embedded(self, tokens: Tensor) -> Tensor:
        return self._ops.gather_nbits(*self._embedding, tokens, bits=self._bits)

    def _layer(
        self,
        x: Tensor,
        positions: Tensor,
        block: Block,
        past: int | Tensor,
        accuracy_level: int = 0,
    ) -> Any:
        return self._own.layer(
            x,
            positions,
            self._rotations,
            **block,
            heads=self.config.heads,
            past=past,
            epsilon=self.config.epsilon,
            accuracy_level=accuracy_level,
        )

    def _choose(self, x: Tensor, *, fed: int) -> None:
        self._own.scores(
            x, self._norm, *self._head, epsilon=self.config.epsilon, out=self.logits
        )
        self._sample(self.logits, self._length, fed, self.token)
        self._own.advance(self.token, self._length, self._history, fed=fed)

    def _floats(self, values: Array) -> Tensor:
        return self._gpu.tensor(values, self._dtype)

    def _matrix(self, matrix: Matrix) -> Packed:
        return self._gpu.tensor(matrix.codes), self._floats(matrix.scales)

    def _block(self, layer: Layer) -> Block:
        config, rows = self.config, _paired_rows(self.config)
        cache = (1, config.kv_heads, self.capacity, config.head_size)
        block = {
            name: self._gpu.empty(cache, self._dtype) for name in ("keys", "values")
        }
        block["attention_norm"] = self._floats(layer.attention_norm)
        block["mlp_norm"] = self._floats(layer.mlp_norm)
        for name, matrix in [
            ("qkv", Matrix(layer.qkv.codes[rows], layer.qkv.scales[rows])),
            ("merge", layer.out),
            ("gate_up", _interleave(layer.gate, layer.up)),
            ("down", layer.down),
        ]:
            block[name], block[f"{name}_scales"] = self._matrix(matrix)
        if layer.qkv_bias is not None:
            block["qkv_bias"] = self._floats(layer.qkv_bias[rows])
        if layer.head_gains is not None:
            gains = layer.head_gains.repeat([config.heads, config.kv_heads], 0)
            block["head_gains"] = self._floats(gains[:, rows[: config.head_size]])
        return block


def _paired_rows(config: Config) -> Array:
    """Order qkv's rows so that those which rotate together are neighbours.

    Queries and keys are reordered alike, which leaves their dot products unchanged.
    """
    order = np.arange((config.heads + 2 * config.kv_heads) * config.head_size)
    rotated = (config.heads + config.kv_heads) * config.head_size
    halves = order[:rotated].reshape(-1, 2, config.head_size // 2)
    return np.concatenate([halves.transpose(0, 2, 1).ravel(), order[rotated:]])


def _interleave(even: Matrix, odd: Matrix) -> Matrix:
    def rows(a: Array, b: Array) -> Array:
        return np.stack([a, b], 1).reshape(-1, *a.shape[1:])

    return Matrix(rows(even.codes, odd.codes), rows(even.scales, odd.scales))
