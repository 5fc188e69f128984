"""Seeded random 4-bit weights in one file, which every side of decode.py loads."""

import math
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import held_out

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "llm"
sys.path.append(str(EXAMPLE))

from weights import BLOCK, Array, Config, Layer, Matrix, Weights  # noqa: E402

__all__ = ["BLOCK", "Array", "Config"]  # passed on from the example

FILE = "weights.bin"
MODELS = {
    "tiny": Config(
        layers=2,
        hidden=384,
        feed_forward=512,
        heads=6,
        kv_heads=2,
        head_size=64,
        vocabulary=768,
    ),
    "smollm2": Config(
        layers=30,
        hidden=576,
        feed_forward=1536,
        heads=9,
        kv_heads=3,
        head_size=64,
        vocabulary=49152,
        rope_theta=1e5,
    ),
    "phi4-mini": Config(
        layers=32,
        hidden=3072,
        feed_forward=8192,
        heads=24,
        kv_heads=8,
        head_size=128,
        vocabulary=200064,
    ),
    "held-out": Config(**held_out.MODEL),
}
CODE_SPREAD = math.sqrt(sum((code - 8) ** 2 for code in range(16)) / 16)

# Where an array lies in the file: offset, shape and type.
Place = tuple[int, tuple[int, ...], np.dtype]


def _arrays(config: Config) -> Iterator[tuple[str, tuple[int, ...], float | None]]:
    """Yield each array's name, shape and typical magnitude (None for codes).

    The magnitudes keep activations near 1 through all layers, and attention sharp
    enough to show in the logits.
    """

    def matrix(
        name: str, rows: int, columns: int, gain: float
    ) -> Iterator[tuple[str, tuple[int, ...], float | None]]:
        yield f"{name}.codes", (rows, columns // BLOCK, BLOCK // 2), None
        size = gain / CODE_SPREAD / math.sqrt(columns)
        yield f"{name}.scales", (rows, columns // BLOCK), size

    hidden, wide = config.hidden, config.feed_forward
    queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
    yield from matrix("embedding", config.vocabulary, hidden, math.sqrt(hidden))
    yield "norm", (hidden,), 1 / math.sqrt(hidden)
    for layer in range(config.layers):
        yield f"{layer}.attention_norm", (hidden,), 1
        yield from matrix(f"{layer}.qkv", queries + 2 * keys, hidden, 1.3)
        yield from matrix(f"{layer}.out", hidden, queries, 0.3)
        yield f"{layer}.mlp_norm", (hidden,), 1
        yield from matrix(f"{layer}.gate", wide, hidden, 1)
        yield from matrix(f"{layer}.up", wide, hidden, 1)
        yield from matrix(f"{layer}.down", hidden, wide, 0.3)


def nbytes(place: Place) -> int:
    return math.prod(place[1]) * place[2].itemsize


def layout(config: Config) -> dict[str, Place]:
    places: dict[str, Place] = {}
    end = 0
    for name, shape, size in _arrays(config):
        places[name] = end, shape, np.dtype(np.uint8 if size is None else np.float16)
        end += -(-nbytes(places[name]) // 4096) * 4096
    return places


def write(config: Config, folder: Path) -> None:
    places = layout(config)

    def fill(index: int) -> None:
        name, shape, size = arrays[index]
        rng, count = np.random.default_rng(index), math.prod(shape)
        if size is None:
            data = rng.bit_generator.random_raw(count // 8).view(np.uint8)
            # Each block has the lowest code, so quantizing its values gives it back.
            data[:: BLOCK // 2] &= 0xF0
        else:
            # Random signs cancel the codes' mean of -0.5.
            spread = rng.random(count, np.float32) - 0.5
            data = ((spread + np.copysign(np.float32(0.75), spread)) * size).astype(
                "f2"
            )
        with (folder / FILE).open("r+b") as file:
            file.seek(places[name][0])
            file.write(data.data)

    arrays = list(_arrays(config))
    (folder / FILE).touch()
    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(len(arrays))))


def read(config: Config, folder: Path) -> Weights:
    data, places = np.memmap(folder / FILE, mode="r"), layout(config)

    def array(name: str) -> Array:
        offset, shape, dtype = places[name]
        return np.ndarray(shape, dtype, data, offset)

    def matrix(name: str) -> Matrix:
        return Matrix(array(f"{name}.codes"), array(f"{name}.scales"))

    layers = [
        Layer(
            attention_norm=array(f"{i}.attention_norm"),
            mlp_norm=array(f"{i}.mlp_norm"),
            qkv_bias=None,
            head_gains=None,
            **{n: matrix(f"{i}.{n}") for n in ["qkv", "out", "gate", "up", "down"]},
        )
        for i in range(config.layers)
    ]
    tied = matrix("embedding")
    return Weights(
        config=config, embedding=tied, layers=layers, norm=array("norm"), head=tied
    )


def prompt_of(config: Config, context: int) -> list[int]:
    """Return `context` tokens, and one more for the first step."""
    rng = np.random.default_rng(context)
    return [int(token) for token in rng.integers(config.vocabulary, size=context + 1)]


def bytes_per_token(config: Config, context: int) -> int:
    """What decoding one token must read: every weight, and the f16 caches."""
    cached = 2 * config.layers * config.kv_heads * context * config.head_size
    return sum(map(nbytes, layout(config).values())) + 2 * cached
