"""The model on the GPU: a traced call a layer for prompts, a captured step a token."""

import dataclasses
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Block:
    """One layer's tensors."""

    attention_norm: Tensor
    qkv: Packed
    out: Packed
    mlp_norm: Tensor
    gate_up: Packed
    down: Packed
    caches: tuple[Tensor, Tensor]
    qkv_bias: Tensor | None
    head_gains: Tensor | None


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
        self._accuracy_level = accuracy_level

        self._embedding = self._matrix(weights.embedding)
        tied = weights.head is weights.embedding
        self._head = self._embedding if tied else self._matrix(weights.head)
        self._norm = self._floats(weights.norm)
        self._tables = [self._floats(t) for t in config.rotary_tables(capacity)]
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
            self._decode()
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
        config, ops, count = self.config, self._ops, tokens.size
        x = ops.gather_nbits(*self._embedding, tokens, bits=self._bits)
        due = 1
        for done, block in enumerate(blocks):
            if done == due:
                # The GPU starts early, and each batch keeps it busy during the next.
                self._gpu.flush()
                due += 1 + due // 2
            x = self._own.prefill_layer(
                x,
                *self._tables,
                self._length,
                block.attention_norm,
                *block.qkv,
                *block.out,
                block.mlp_norm,
                *block.gate_up,
                *block.down,
                *block.caches,
                block.qkv_bias,
                block.head_gains,
                heads=config.heads,
                past=self.length,
                epsilon=config.epsilon,
                bits=self._bits,
                accuracy_level=self._accuracy_level,
            )
        self._choose(ops.slice(x, starts=(count - 1,), ends=(count,)), fed=count)

    def _decode(self) -> None:
        """One token's work. Every input and the length are read on the GPU."""
        own, epsilon = self._own, self.config.epsilon
        x = self._ops.gather_nbits(*self._embedding, self.token, bits=self._bits)
        for block in self._blocks:
            q, k, v = self._heads(x, block)
            mixed = self._ops.attention(q, k, v, *block.caches, past=self._length)
            own.project_add(mixed, *block.out, x)
            gated = own.project_swiglu(
                x, *block.gate_up, block.mlp_norm, epsilon=epsilon
            )
            own.project_add(gated, *block.down, x)
        self._choose(x, fed=1)

    def _heads(self, x: Tensor, block: Block) -> Any:
        """Return one token's q, k and v. A bias or norms take one more dispatch."""
        own, heads, epsilon = self._own, self.config.heads, self.config.epsilon
        projection = x, *block.qkv, block.attention_norm
        place, extras = (
            (*self._tables, self._length),
            (block.qkv_bias, block.head_gains),
        )
        if all(extra is None for extra in extras):
            return own.project_heads(*projection, *place, heads=heads, epsilon=epsilon)
        joint = own.project_normed(*projection, epsilon=epsilon).reshape(1, -1)
        return own.split_heads(joint, *place, *extras, heads=heads, epsilon=epsilon)

    def _choose(self, x: Tensor, *, fed: int) -> None:
        self._own.project_normed(
            x, *self._head, self._norm, epsilon=self.config.epsilon, out=self.logits
        )
        self._sample(self.logits, self._length, fed, self.token)
        self._own.advance(self.token, self._length, self._history, fed=fed)

    def _floats(self, values: Array) -> Tensor:
        return self._gpu.tensor(values, self._dtype)

    def _matrix(self, matrix: Matrix) -> Packed:
        return self._gpu.tensor(matrix.codes), self._floats(matrix.scales)

    def _block(self, layer: Layer) -> Block:
        config = self.config
        cache = (1, config.kv_heads, self.capacity, config.head_size)
        rows, bias, gains = _paired_rows(config), layer.qkv_bias, layer.head_gains
        within = rows[: config.head_size]
        return Block(
            attention_norm=self._floats(layer.attention_norm),
            qkv=self._matrix(Matrix(layer.qkv.codes[rows], layer.qkv.scales[rows])),
            qkv_bias=None if bias is None else self._floats(bias[rows]),
            head_gains=None if gains is None else self._floats(gains[:, within]),
            out=self._matrix(layer.out),
            mlp_norm=self._floats(layer.mlp_norm),
            gate_up=self._matrix(_interleave(layer.gate, layer.up)),
            down=self._matrix(layer.down),
            caches=(
                self._gpu.empty(cache, self._dtype),
                self._gpu.empty(cache, self._dtype),
            ),
        )


def _paired_rows(config: Config) -> Array:
    """Order qkv's rows so that those which rotate together go to one thread.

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
