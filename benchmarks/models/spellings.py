"""Swin-T and a Llama as their libraries spell them, exported with seeded weights."""

import warnings
from pathlib import Path
from typing import Any

import torch

from benchmarks.models.cases import BATCH
from benchmarks.models.llama import Llama
from benchmarks.models.networks import Module, export, tensors


def write_swin(path: Path, *, small: bool) -> None:
    import timm

    torch.manual_seed(0)
    sizes = {"depths": (2, 2, 2, 2), "embed_dim": 24} if small else {}
    network = timm.create_model("swin_tiny_patch4_window7_224", **sizes)
    export(network, {"x": torch.zeros(2, 3, 224, 224).numpy()}, [BATCH], path)


class _WithPast(Module):  # type: ignore[misc]
    """The cache goes in and out as plain tensors, as in Optimum's exports."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> Any:
        import transformers

        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.network(ids, mask, positions, cache, use_cache=True).logits
        return logits, *(x for own in cache.layers for x in (own.keys, own.values))


def write_llama(llama: Llama, path: Path, *, dynamo: bool) -> None:
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=llama.vocabulary,
        hidden_size=llama.heads * llama.head_size,
        intermediate_size=llama.inner,
        num_hidden_layers=llama.layers,
        num_attention_heads=llama.heads,
        num_key_value_heads=llama.key_heads,
        tie_word_embeddings=True,
        initializer_range=0.04,
    )
    network = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for name, gain in network.named_parameters():
        if "norm" in name:
            gain.uniform_(0.7, 1.3)
    inputs = llama.inputs(2, 3, 5)
    ids, mask, positions, *past = tensors(inputs)
    free = [{0: BATCH, 1: "tokens"}, {0: BATCH, 1: "total"}, {0: BATCH, 1: "tokens"}]
    cached = [{0: BATCH, 2: "past"} for _ in past]
    sizes: dict[str, Any] = (
        {"dynamic_shapes": (*free, cached)}
        if dynamo
        else {"dynamic_axes": dict(zip(inputs, free + cached, strict=True))}
    )
    present = [name.replace("past", "present") for name in list(inputs)[3:]]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _WithPast(network).eval(),
            (ids, mask, positions, past),
            str(path),
            dynamo=dynamo,
            opset_version=18,
            input_names=list(inputs),
            output_names=["logits", *present],
            verbose=False,
            **sizes,
        )
