"""The benchmark's models: their sizes, their inputs and where their files lie.

Every process imports this, so it imports neither PyTorch nor onnx.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BATCH, LENGTH = "batch_size", "sequence_length"
PRECISIONS = "f32", "f16"
# The forms of a graph for ORT, which peer_graphs.py describes.
PLAIN, FUSED, PACKED = "as exported", "fused", "packed"
# Every text model has at least these tokens. The first few are special in some.
_TOKENS = 10, 1000


@dataclass(frozen=True)
class Model:
    """A network of timm's or of transformers', and the shape of one of its inputs.

    `network` is a name of timm's, or a class of transformers', and `config` goes to
    `create_model` or to that class's configuration. An input of integers is a text,
    and comes with a mask. `small` replaces `shape` and some of `config` for --small.
    """

    name: str
    title: str
    batches: tuple[int, ...]
    network: str
    shape: tuple[int, ...]
    config: Mapping[str, Any] = field(default_factory=dict, compare=False)
    small: Mapping[str, Any] = field(default_factory=dict, compare=False)
    is_text: bool = False
    # Whether kernels were tuned on it. The headline figures are from the others.
    tuned: bool = False
    is_small: bool = False

    @property
    def lengths(self) -> tuple[list[int], list[int]]:
        """A stream's lengths to warm up on, and others to time. Only a text has any."""
        if not self.is_text:
            return [], []
        longest, warm, timed = (40, 2, 4) if self.is_small else (256, 24, 64)
        drawn = np.random.default_rng(0).permutation(np.arange(8, longest)).tolist()
        drawn = [length for length in drawn if length != self.shape[0]]
        return drawn[:warm], drawn[warm : warm + timed]

    def shrunk(self) -> "Model":
        config = {**self.config, **self.small}
        shape = config.pop("shape", self.shape)
        return replace(self, batches=(1, 2), shape=shape, config=config, is_small=True)

    def label(self, batch: int) -> str:
        size = f"{batch} x {self.shape[0]}" if self.is_text else f"batch {batch}"
        return f"{self.title}, {size}"

    def sizes(self, batch: int) -> dict[str, int]:
        """Return the value of each free dimension."""
        return {BATCH: batch, LENGTH: self.shape[0]} if self.is_text else {BATCH: batch}

    def inputs(self, batch: int, length: int = 0) -> dict[str, Array]:
        """Seeded inputs in the graph's order, with int32 for the graph's int64."""
        rng = np.random.default_rng(batch)
        shape = (batch, length) if length else (batch, *self.shape)
        if self.is_text:
            mask = np.ones(shape, "i4")
            mask[::2, -3:] = 0  # A side that ignores the mask is wrong, but no faster.
            ids = rng.integers(*_TOKENS, shape, "i4")
            return {"input_ids": ids, "attention_mask": mask}
        # Each channel has a level of its own, or pooling would make all inputs alike.
        levels = rng.standard_normal((*shape[:2], *[1] * len(shape[2:])), "f4")
        return {"x": rng.standard_normal(shape, "f4") + levels / 2}


_IMAGE, _SMALL_IMAGE = (3, 224, 224), (3, 32, 32)
MODELS = {
    model.name: model
    for model in [
        Model(
            "minilm",
            "MiniLM-L6",
            (1, 32),
            "BertModel",
            (128,),
            {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536},
            {"shape": (32,), "num_hidden_layers": 2, "hidden_size": 96},
            is_text=True,
            tuned=True,
        ),
        Model(
            "resnet",
            "ResNet-50",
            (1, 32),
            "resnet50",
            _IMAGE,
            small={"shape": _SMALL_IMAGE, "layers": (2, 1, 1, 1), "channels": [16] * 4},
            tuned=True,
        ),
        Model(
            "vit",
            "ViT-B/16",
            (1, 16),
            "vit_base_patch16_224",
            _IMAGE,
            small={"shape": _SMALL_IMAGE, "img_size": 32, "depth": 2, "embed_dim": 96},
            tuned=True,
        ),
        Model(
            "whisper",
            "Whisper-base's encoder",
            (1, 4),
            "WhisperModel",
            (80, 3000),
            {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8}
            | {"encoder_ffn_dim": 2048, "decoder_layers": 0},
            {"shape": (80, 32), "max_source_positions": 16}
            | {"d_model": 64, "encoder_layers": 2, "encoder_ffn_dim": 128},
            tuned=True,
        ),
        Model(
            "mobilenet",
            "MobileNetV3-large",
            (1, 32),
            "mobilenetv3_large_100",
            _IMAGE,
            small={"shape": _SMALL_IMAGE},
            tuned=True,
        ),
        Model(
            "efficientnet",
            "EfficientNet-B0",
            (1, 32),
            "efficientnet_b0",
            _IMAGE,
            small={"shape": _SMALL_IMAGE},
        ),
        Model(
            "roberta",
            "DistilRoBERTa",
            (1, 16),
            "RobertaModel",
            (256,),
            {"num_hidden_layers": 6},
            {"shape": (32,), "num_hidden_layers": 2, "hidden_size": 96},
            is_text=True,
        ),
        Model(
            "wav2vec",
            "wav2vec 2.0 base",
            (1, 4),
            "Wav2Vec2Model",
            (160_000,),
            small={"shape": (4000,), "num_hidden_layers": 1, "conv_dim": (32,) * 7}
            | {"hidden_size": 96, "intermediate_size": 128},
        ),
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
    def weights(self) -> Path:
        return self.folder / "model.pt"

    def bundle(self, precision: str) -> Path:
        return self.folder / f"{precision}.wgpack"

    def peer_graph(self, form: str, precision: str) -> Path:
        return self.folder / f"{form}.{precision}.onnx"

    def forms(self) -> list[str]:
        """Those that were made, in the order of how much they fuse."""
        forms = PLAIN, FUSED, PACKED
        return [form for form in forms if self.peer_graph(form, "f16").exists()]

    def expected(self, batch: int, length: int = 0) -> Path:
        return self.folder / f"expected.{batch}.{length}.npy"
