"""Rank sentences by their similarity to a query, with an ONNX model baked as it is.

    pip install ".[onnx,llm]"
    python examples/embed.py ["a query" ["a sentence" ...]]

Only `bake` needs the builder. An application would run it once, and ship the bundle.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import wgpack

MODEL = "Xenova/all-MiniLM-L6-v2"
BUNDLE = Path("build/minilm.wgpack")
QUERY = "How do I make bread at home?"
SENTENCES = [
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, and bake the loaf in a hot oven.",
    "A graphics card runs thousands of threads at once.",
    "This soup needs two onions and an hour on the stove.",
    "Cats sleep for most of the day.",
]


def bake(bundle: Path) -> None:
    import wgpack_aot

    wgpack_aot.build(hf_hub_download(MODEL, "onnx/model.onnx"), bundle)


def embed(gpu: wgpack.Runtime, bundle: Path, texts: list[str]) -> NDArray[np.float32]:
    """Return a unit vector for each text: the mean of its tokens' vectors."""
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    encoded = tokenizer.compile().encode_batch(texts, padding=tokenizers.Padding())
    ids = np.array([text.ids for text in encoded], "i4")
    mask = np.array([text.attention_mask for text in encoded], "i4")

    model = gpu.load(bundle).model  # The kernel is named after model.onnx.
    tokens = model(gpu.tensor(ids), gpu.tensor(mask), gpu.zeros(ids.shape, "i32"))

    sums = (tokens.numpy() * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def rank(
    gpu: wgpack.Runtime, bundle: Path, query: str, sentences: Sequence[str]
) -> list[tuple[float, str]]:
    vectors = embed(gpu, bundle, [query, *sentences])
    similarities = (vectors[1:] @ vectors[0]).tolist()
    return sorted(zip(similarities, sentences, strict=True), reverse=True)


def main() -> None:
    query, *sentences = sys.argv[1:] or [QUERY]
    if not BUNDLE.exists():
        bake(BUNDLE)
    print(query)
    for score, sentence in rank(
        wgpack.Runtime(), BUNDLE, query, sentences or SENTENCES
    ):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
