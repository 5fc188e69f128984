"""Swin-T and decoders as their libraries spell them, exported with seeded weights."""

import warnings
from pathlib import Path
from typing import Any

import torch

from benchmarks.models.cases import BATCH
from benchmarks.models.decoders import POSITIONS, WINDOW, Decoder
from benchmarks.models.networks import Module, export, tensors


def write_swin(path: Path, *, small: bool) -> None:
    import timm

    torch.manual_seed(0)
    sizes = {"depths": (2, 2, 2, 2), "embed_dim": 24} if small else {}
    network = timm.create_model("swin_tiny_patch4_window7_224", **sizes)
    export(network, {"x": torch.zeros(2, 3, 224, 224).numpy()}, [BATCH], path)


class _WithPast(Module):  # type: ignore[misc]
    """The cache goes in and out as plain tensors, as in Optimum's exports."""

    def __init__(self, decoder: Decoder, network: Any) -> None:
        super().__init__()
        self.decoder, self.network = decoder, network

    def forward(self, ids: Any, mask: Any, third: Any, past: list[Any]) -> Any:
        """`third` is T5's mask of the encoder's tokens, and any other's positions."""
        import transformers

        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        layers = self.decoder.layers
        for pair in range(len(past) // 2):
            cache = own if pair < layers else cross
            cache.update(past[2 * pair], past[2 * pair + 1], pair % layers)
        if self.decoder.has_encoder:
            # Only its shape is read, since its keys and values are given.
            encoded = past[-1].transpose(1, 2).flatten(2)
            name = "attention_mask" if self.decoder.family == "t5" else None
            given = {
                "decoder_input_ids": ids,
                "decoder_attention_mask": mask,
                name or "decoder_position_ids": third,
                "encoder_outputs": (encoded,),
                "past_key_values": transformers.EncoderDecoderCache(own, cross),
            }
        else:
            given = {
                "input_ids": ids,
                "attention_mask": mask,
                "position_ids": third,
                "past_key_values": own,
            }
        logits = self.network(**given, use_cache=True).logits
        return logits, *(x for layer in own.layers for x in (layer.keys, layer.values))


def _sizes(decoder: Decoder) -> dict[str, Any]:
    """Return the keys of an architecture's configuration."""
    layers, heads, inner = decoder.layers, decoder.heads, decoder.inner
    if decoder.family == "t5":
        return {
            "d_model": decoder.width,
            "d_kv": decoder.head_size,
            "d_ff": inner,
            "num_layers": 1,
            "num_decoder_layers": layers,
            "num_heads": heads,
            "relative_attention_num_buckets": 8,
            "relative_attention_max_distance": 20,
        }
    if decoder.family == "whisper":
        return {
            "d_model": decoder.width,
            "encoder_layers": 1,
            "decoder_layers": layers,
            "encoder_attention_heads": heads,
            "decoder_attention_heads": heads,
            "decoder_ffn_dim": inner,
            "max_target_positions": POSITIONS,
            "decoder_start_token_id": 1,
            "init_std": 0.04,
        }
    sizes: dict[str, Any] = {
        "hidden_size": decoder.width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "tie_word_embeddings": True,
        "initializer_range": 0.04,
    }
    if decoder.family == "gpt2":
        return sizes | {"n_inner": inner, "n_positions": POSITIONS}
    if decoder.family.startswith("gemma"):
        kinds = "sliding_attention", "full_attention"
        sizes |= {
            "sliding_window": WINDOW,
            "layer_types": [kinds[layer % 2] for layer in range(layers)],
            "query_pre_attn_scalar": decoder.head_size,
        }
    return sizes | {
        "intermediate_size": inner,
        "num_key_value_heads": decoder.key_heads,
        "head_dim": decoder.head_size,
    }


def seeded(decoder: Decoder, **more: Any) -> Any:
    """`more` are further keys of its configuration."""
    import transformers

    torch.manual_seed(0)
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        decoder.family,
        vocab_size=decoder.vocabulary,
        **tokens,
        **_sizes(decoder) | more,
    )
    maker = {
        "t5": transformers.AutoModelForSeq2SeqLM,
        "whisper": transformers.AutoModelForSpeechSeq2Seq,
    }.get(decoder.family, transformers.AutoModelForCausalLM)
    network = maker.from_config(config).requires_grad_(False)
    # Gains start as ones and biases as zeros, which would hide a fault in either.
    for vector in network.parameters():
        if vector.ndim == 1:
            vector += torch.empty_like(vector).uniform_(-0.3, 0.3)
    return network


def write_decoder(
    decoder: Decoder, path: Path, *, dynamo: bool, checkpoint: str | None = None
) -> None:
    """Export with seeded weights, or with those of a checkpoint of these sizes."""
    import transformers

    network = (
        transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")
        if checkpoint
        else seeded(decoder)
    )
    inputs = decoder.inputs(2, 3, 5)
    ids, mask, third, *past = tensors(inputs)
    axes = {"attention_mask": {1: "total"}, "encoder_attention_mask": {1: "source"}}
    for name in list(inputs)[3:]:
        axes[name] = {2: "source" if "cross" in name else "past"}
    free = [{0: BATCH} | axes.get(name, {1: "tokens"}) for name in inputs]
    sizes: dict[str, Any] = (
        {"dynamic_shapes": (*free[:3], free[3:])}
        if dynamo
        else {"dynamic_axes": dict(zip(inputs, free, strict=True))}
    )
    own = list(inputs)[3 : 3 + 2 * decoder.layers]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _WithPast(decoder, network).eval(),
            (ids, mask, third, past),
            str(path),
            dynamo=dynamo,
            opset_version=18,
            input_names=list(inputs),
            output_names=["logits", *(name.replace("past", "present") for name in own)],
            verbose=False,
            external_data=False,
            **sizes,
        )
