"""The benchmark's models as timm and transformers make them, and their export."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from benchmarks.models.cases import Array, Files, Model

# mypy runs without PyTorch, so its classes are of no known type.
Module: Any = nn.Module


class FirstResult(Module):  # type: ignore[misc]
    """A model of transformers', with tensors in and one tensor out."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any, mask: Any = None) -> Any:
        return self.network(x, **({} if mask is None else {"attention_mask": mask}))[0]


def _made(model: Model) -> Any:
    """Of a model that has a decoder too, only the encoder is kept."""
    if model.network.islower():
        import timm

        return timm.create_model(model.network, **model.config)
    import transformers

    kind = getattr(transformers, model.network)
    network = kind(kind.config_class(**model.config))
    # Eager PyTorch would work out such a weight, as wav2vec's, again in each run.
    for part in filter(parametrize.is_parametrized, list(network.modules())):
        parametrize.remove_parametrizations(part, "weight")
    return FirstResult(network.encoder if hasattr(network, "decoder") else network)


def _as_if_trained(network: Any, model: Model) -> None:
    """Redraw the first weights where they would hide a fault, or amplify rounding.

    Zeros and ones also let an exporter drop or merge work that a trained model has.
    """
    norms = []
    for part in network.modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.affine:
            # timm starts the last norm of a residual branch at zero. After training,
            # such a branch adds little, and most other units are active.
            is_last = not part.weight.any()
            part.weight.uniform_(*((0.1, 0.3) if is_last else (0.5, 1)))
            part.bias.uniform_(0, 0.2 if is_last else 1)
            part.momentum = 1.0
            norms.append(part)
        elif isinstance(part, nn.Linear):
            # With smaller weights, attention would be nearly a plain mean.
            part.weight.normal_(0, part.in_features**-0.5)
    for weights in network.parameters():
        if weights.numel() > 1 and weights.min() == weights.max():
            weights += torch.randn_like(weights) / 10
    if norms:
        # One batch gives each norm its statistics, which keeps every value within f16.
        for part in norms:
            part.train()
        network(*tensors(model.inputs(8)))


def tensors(inputs: Mapping[str, Array]) -> tuple[Any, ...]:
    made = map(torch.from_numpy, inputs.values())
    return tuple(t if t.is_floating_point() else t.long() for t in made)


def export(
    network: Any, inputs: Mapping[str, Array], free: list[str], path: Path
) -> None:
    """`free` names the leading dimensions of every input. None may be 1 in `inputs`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tensors(inputs),
            path,
            input_names=list(inputs),
            output_names=["y"],
            dynamic_shapes=[dict(enumerate(free))] * len(inputs),
            external_data=False,
            verbose=False,
        )


def load(files: Files) -> Any:
    network = _made(files.model)
    network.load_state_dict(torch.load(files.weights))
    return network.eval().requires_grad_(False)


def write(files: Files) -> None:
    """Save a model's weights for PyTorch, and all of it as ONNX."""
    model = files.model
    torch.manual_seed(0)
    torch.set_num_threads(2)  # The other models are exported at the same time.
    with torch.no_grad():
        network = _made(model).eval()
        _as_if_trained(network, model)
    torch.save(network.state_dict(), files.weights)
    export(network, model.inputs(2), list(model.sizes(2)), files.onnx)
