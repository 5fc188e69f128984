"""The benchmark's models in PyTorch with seeded weights, and their export.

The transformers are written out here, because ORT's optimizer fuses no attention in
what today's `transformers` exports. It does in this older spelling, which published
files such as Xenova/all-MiniLM-L6-v2 have.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.models.cases import POSITIONS, VOCABULARY, Array, Files, Model

# mypy runs without PyTorch, so its classes are of no known type.
Module: Any = nn.Module


class Layer(Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        width = model.width
        self.heads, self.head_size = model.heads, width // model.heads
        self.norm_first = not model.is_text
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def attend(self, x: Any, bias: Any) -> Any:
        batch, tokens, _ = x.shape
        q, k, v = (
            project(x).view(batch, tokens, self.heads, self.head_size).transpose(1, 2)
            for project in (self.q, self.k, self.v)
        )
        if torch.jit.is_tracing():
            scores = q @ k.transpose(2, 3) / self.head_size**0.5
            mixed = (scores if bias is None else scores + bias).softmax(-1) @ v
        else:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, bias)
        width = self.heads * self.head_size
        return self.out(mixed.transpose(1, 2).reshape(batch, tokens, width))

    def forward(self, x: Any, bias: Any = None) -> Any:
        if self.norm_first:
            x = self.attend(self.norm1(x), bias) + x
            return self.feed(self.norm2(x)) + x
        x = self.norm1(self.attend(x, bias) + x)
        return self.norm2(self.feed(x) + x)


class Bert(Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.words, self.types, self.positions = (
            nn.Embedding(rows, model.width) for rows in (VOCABULARY, 2, POSITIONS)
        )
        self.register_buffer("places", torch.arange(POSITIONS)[None])
        self.norm = nn.LayerNorm(model.width)
        self.layers = nn.ModuleList(Layer(model) for _ in range(model.layers))

    def forward(self, ids: Any, mask: Any, types: Any) -> Any:
        places = self.places[:, : ids.shape[1]]
        x = self.norm(self.words(ids) + self.types(types) + self.positions(places))
        bias = (1.0 - mask[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, bias)
        return x


class Vit(Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        width, tokens = model.width, (model.extent // 16) ** 2 + 1
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.first = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, tokens, width))
        self.layers = nn.Sequential(*(Layer(model) for _ in range(model.layers)))
        self.norm, self.classes = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, x: Any) -> Any:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.first.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.classes(self.norm(self.layers(x))[:, 0])


class Whisper(Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        width = model.width
        self.stem = nn.Sequential(
            nn.Conv1d(80, width, 3, padding=1),
            nn.GELU(),
            nn.Conv1d(width, width, 3, stride=2, padding=1),
            nn.GELU(),
        )
        self.positions = nn.Parameter(torch.randn(1, model.extent // 2, width))
        self.layers = nn.Sequential(*(Layer(model) for _ in range(model.layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Any) -> Any:
        return self.norm(self.layers(self.stem(x).transpose(1, 2) + self.positions))


def _transformer(model: Model) -> Any:
    network: Any = {"minilm": Bert, "vit": Vit, "whisper": Whisper}[model.name](model)
    for part in network.modules():
        if isinstance(part, nn.LayerNorm):
            part.weight.uniform_(0.7, 1.3)
            part.bias.normal_(0, 0.1)
        elif isinstance(part, Layer):
            # With PyTorch's first weights, attention would be nearly a plain mean.
            part.q.weight *= 2
            part.k.weight *= 2
    return network


def _convolutional(model: Model) -> Any:
    import timm

    if model.name == "resnet":
        sizes = {"layers": (2, 1, 1, 1), "channels": (16,) * 4} if model.small else {}
        network = timm.create_model("resnet50", **sizes)
    else:
        size = "small_050" if model.small else "large_100"
        network = timm.create_model(f"mobilenetv3_{size}")
    for name, part in network.named_modules():
        if isinstance(part, nn.BatchNorm2d):
            # As after training, a residual branch adds little and most units are
            # active. Otherwise the layers would amplify rounding errors.
            part.weight.uniform_(*((0.1, 0.3) if name.endswith("bn3") else (0.5, 1)))
            part.bias.uniform_(0, 0.2 if name.endswith("bn3") else 1)
            part.momentum = 1.0
    # One batch gives each norm its statistics, which keeps every value within f16.
    network.train()(torch.from_numpy(model.inputs(8)["x"]))
    return network


def tensors(inputs: Mapping[str, Array]) -> tuple[Any, ...]:
    made = map(torch.from_numpy, inputs.values())
    return tuple(t if t.is_floating_point() else t.long() for t in made)


def export(
    network: Any, inputs: Mapping[str, Array], free: list[str], path: Path
) -> None:
    """`free` names the leading dimensions of every input."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tensors(inputs),
            str(path),
            dynamo=False,
            opset_version=17,
            input_names=list(inputs),
            output_names=["y"],
            dynamic_axes={name: dict(enumerate(free)) for name in inputs}
            | {"y": dict(enumerate(free))},
        )


def write(files: Files) -> None:
    """Save a model as a PyTorch module and as ONNX."""
    model = files.model
    torch.manual_seed(0)
    torch.set_num_threads(3)  # The other models are exported at the same time.
    with torch.no_grad():
        network = (_transformer if model.layers else _convolutional)(model)
    torch.save(network.eval().requires_grad_(False), files.module)
    export(network, model.inputs(1), list(model.sizes(1)), files.onnx)
