"""The benchmark's models: their sizes, their inputs and where their files lie.

Every process imports this, so it imports neither PyTorch nor onnx.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.common.held_out import NETWORKS

Array = NDArray[Any]

BATCH, LENGTH = "batch_size", "sequence_length"
PRECISIONS = "f32", "f16"
# The form of a graph that ORT's transformer optimizer has not seen.
PLAIN = "as exported"
VOCABULARY, POSITIONS = 30522, 512


@dataclass(frozen=True)
class Model:
    """`extent` is the tokens of a text, the side of an image or the frames of a sound.

    Only a transformer has layers, a width and heads.
    """

    name: str
    title: str
    batches: tuple[int, ...]
    extent: int
    layers: int = 0
    width: int = 0
    heads: int = 0
    small: bool = False

    @property
    def is_text(self) -> bool:
        return self.name == "minilm"

    @property
    def forms(self) -> list[str]:
        return [PLAIN, "Attention", "MultiHeadAttention"] if self.layers else [PLAIN]

    @property
    def lengths(self) -> tuple[list[int], list[int]]:
        """A stream's lengths to warm up on, and others to time. Only a text has any."""
        if not self.is_text:
            return [], []
        longest, warm, timed = (40, 2, 4) if self.small else (256, 24, 64)
        drawn = np.random.default_rng(0).permutation(np.arange(8, longest)).tolist()
        drawn.remove(self.extent)
        return drawn[:warm], drawn[warm : warm + timed]

    def shrunk(self) -> "Model":
        sizes = (2, 64, 2) if self.layers else (0, 0, 0)
        return Model(self.name, self.title, (1, 2), 32, *sizes, small=True)

    def label(self, batch: int) -> str:
        size = f"{batch} x {self.extent}" if self.is_text else f"batch {batch}"
        return f"{self.title}, {size}"

    def sizes(self, batch: int) -> dict[str, int]:
        """Return the value of each free dimension."""
        return {BATCH: batch, LENGTH: self.extent} if self.is_text else {BATCH: batch}

    def inputs(self, batch: int, length: int = 0) -> dict[str, Array]:
        """Seeded inputs in the graph's order, with int32 for the graph's int64."""
        if length:
            return replace(self, extent=length).inputs(batch)
        rng, n = np.random.default_rng(batch), self.extent
        if self.is_text:
            mask = np.ones((batch, n), "i4")
            mask[::2, -3:] = 0  # A side that ignores the mask is wrong, but no faster.
            return {
                "input_ids": rng.integers(0, VOCABULARY, (batch, n), "i4"),
                "attention_mask": mask,
                "token_type_ids": rng.integers(0, 2, (batch, n), "i4"),
            }
        shape = (batch, 80, n) if self.name == "whisper" else (batch, 3, n, n)
        # Each channel has a level of its own, or pooling would make all inputs alike.
        levels = rng.standard_normal((*shape[:2], *[1] * len(shape[2:])), "f4")
        return {"x": rng.standard_normal(shape, "f4") + levels / 2}


MODELS = {
    model.name: model
    for model in [
        Model("minilm", "MiniLM-L6", (1, 32), 128, 6, 384, 12),
        Model("resnet", "ResNet-50", (1, 32), 224),
        Model("vit", "ViT-B/16", NETWORKS["vit"], 224, 12, 768, 12),
        Model(
            "whisper", "Whisper-base's encoder", NETWORKS["whisper"], 3000, 6, 512, 8
        ),
        Model("mobilenet", "MobileNetV3-large", NETWORKS["mobilenet"], 224),
    ]
}


@dataclass(frozen=True)
class Files:
    """A model, and what is made of it before anything is timed."""

    model: Model
    folder: Path

    @property
    def onnx(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def module(self) -> Path:
        return self.folder / "model.pt"

    def bundle(self, precision: str) -> Path:
        return self.folder / f"{precision}.wgpack"

    def peer_graph(self, form: str, precision: str) -> Path:
        return self.folder / f"{form}.{precision}.onnx"

    def expected(self, batch: int, length: int = 0) -> Path:
        return self.folder / f"expected.{batch}.{length}.npy"
