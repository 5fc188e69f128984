"""The weights of decode.py in a Llama of `transformers`: exported, and then baked."""

from pathlib import Path

import torch
import transformers

import wgpack_aot
from benchmarks.llm.exported import BUNDLE
from benchmarks.llm.random_weights import Config, read
from benchmarks.models.decoders import Decoder
from benchmarks.models.spellings import write_decoder


def _save_checkpoint(config: Config, folder: Path) -> Path:
    from reference import dequantize

    weights = read(config, folder)
    arrays = {"embed_tokens": dequantize(weights.embedding), "norm": weights.norm}
    queries, keys = (n * config.head_size for n in (config.heads, config.kv_heads))
    for index, layer in enumerate(weights.layers):
        qkv = dequantize(layer.qkv)
        own = {
            "input_layernorm": layer.attention_norm,
            "post_attention_layernorm": layer.mlp_norm,
            "self_attn.q_proj": qkv[:queries],
            "self_attn.k_proj": qkv[queries:-keys],
            "self_attn.v_proj": qkv[-keys:],
            "self_attn.o_proj": dequantize(layer.out),
            "mlp.gate_proj": dequantize(layer.gate),
            "mlp.up_proj": dequantize(layer.up),
            "mlp.down_proj": dequantize(layer.down),
        }
        arrays |= {f"layers.{index}.{name}": array for name, array in own.items()}
    sizes = transformers.LlamaConfig(
        vocab_size=config.vocabulary,
        hidden_size=config.hidden,
        intermediate_size=config.feed_forward,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        num_key_value_heads=config.kv_heads,
        head_dim=config.head_size,
        rms_norm_eps=config.epsilon,
        rope_theta=config.rope_theta,
        max_position_embeddings=config.positions,
        tie_word_embeddings=True,
    )
    network = transformers.LlamaForCausalLM(sizes)
    network.model.load_state_dict(
        {f"{name}.weight": torch.tensor(array) for name, array in arrays.items()}
    )
    network.save_pretrained(folder / "checkpoint")
    return folder / "checkpoint"


def export_and_bake(config: Config, folder: Path) -> None:
    if (folder / BUNDLE).exists():
        return
    heads = config.heads, config.kv_heads, config.head_size
    sizes = Decoder("llama", config.layers, *heads, vocabulary=config.vocabulary)
    checkpoint, file = _save_checkpoint(config, folder), folder / "exported.onnx"
    write_decoder(sizes, file, dynamo=False, checkpoint=str(checkpoint))
    wgpack_aot.build(
        file,
        folder / BUNDLE,
        state={"past_*": "present_*"},
        last_only="logits",
        weights="int4",
        f16=True,
    )
