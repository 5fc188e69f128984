"""Export tiny seeded decoders of `transformers`, through both of PyTorch's exporters.

Each takes its cache as inputs `past_*`, and returns it as `present_*`. The keys and
values of cross-attention are inputs `past_cross_*`, which have no output.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.models.cases import Array

EXPORTERS = "torchscript", "dynamo"
# The positions that a model with a table of them has, and the keys that Gemma's sliding
# layers see.
POSITIONS, WINDOW = 64, 6


def decoder_feed(tokens: Sequence[int], past: int) -> dict[str, Array]:
    """Return a session's feed for one row with no padding, after `past` tokens."""
    total = past + len(tokens)
    return {
        "input_ids": np.array([tokens], "i8"),
        "attention_mask": np.ones((1, total), "i8"),
        "position_ids": np.arange(past, total, dtype="i8")[None],
    }


@dataclass(frozen=True)
class Decoder:
    """An architecture, by its `model_type` in `transformers`, and its sizes."""

    family: str
    layers: int = 3
    heads: int = 4
    key_heads: int = 2
    head_size: int = 32
    inner: int = 256
    vocabulary: int = 320

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def has_encoder(self) -> bool:
        return self.family in ("t5", "whisper")

    def inputs(
        self, batch: int, tokens: int, past: int, source: int = 7
    ) -> dict[str, Array]:
        """Seeded inputs in the graph's order. The first key of each row is padding."""
        rng = np.random.default_rng(past)
        mask = np.ones((batch, past + tokens), "i8")
        mask[:, : min(past, 1)] = 0
        inputs = {
            "input_ids": rng.integers(0, self.vocabulary, (batch, tokens)),
            "attention_mask": mask,
        }
        if self.family == "t5":
            inputs["encoder_attention_mask"] = np.ones((batch, source), "i8")
            inputs["encoder_attention_mask"][1:, -2:] = 0
        else:
            inputs["position_ids"] = np.tile(np.arange(past, past + tokens), (batch, 1))
        lengths = {"past": past} | ({"past_cross": source} if self.has_encoder else {})
        return inputs | {
            f"{cache}_{kind}_{layer}": rng.standard_normal(
                (batch, self.key_heads, length, self.head_size), "f4"
            )
            for cache, length in lengths.items()
            for layer in range(self.layers)
            for kind in ("key", "value")
        }


SMOLLM2 = Decoder("llama", 30, 9, 3, 64, 1536, 49152)
TINY = {
    "llama": Decoder("llama"),
    "qwen3": Decoder("qwen3"),
    "gpt2": Decoder("gpt2", key_heads=4),
    "gemma": Decoder("gemma3_text"),
    "t5": Decoder("t5", key_heads=4),
    "whisper": Decoder("whisper", key_heads=4),
    "gemma2": Decoder("gemma2"),
    "qwen2": Decoder("qwen2"),  # Biases.
    "phi3": Decoder("phi3"),  # One product for q, k and v, and one for the gated unit.
    "neox": Decoder("gpt_neox", key_heads=4),  # A quarter of each head rotates.
}


# Those with real weights, and their names on the Hugging Face hub.
REAL = {
    "smollm2": (SMOLLM2, "HuggingFaceTB/SmolLM2-135M"),
    "distilgpt2": (
        Decoder("gpt2", 6, 12, 12, 64, 3072, 50257),
        "distilbert/distilgpt2",
    ),
}


def exported(name: str, exporter: str, folder: Path) -> Path:
    """Export a decoder, unless the folder has it already."""
    path = folder / f"{name}-{exporter}.onnx"
    if not path.exists():
        from benchmarks.models import spellings

        folder.mkdir(parents=True, exist_ok=True)
        decoder, checkpoint = REAL.get(name) or (TINY[name], None)
        spellings.write_decoder(
            decoder, path, dynamo=exporter == "dynamo", checkpoint=checkpoint
        )
    return path


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--only", nargs="+", choices=[*TINY, *REAL], default=TINY)
    args = options.parse_args()
    for name in args.only:
        for exporter in EXPORTERS:
            print(exported(name, exporter, args.folder), flush=True)


if __name__ == "__main__":
    main()
