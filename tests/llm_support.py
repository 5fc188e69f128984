"""A tiny random checkpoint for the tests of examples/llm."""

import functools
import json

import ml_dtypes
import numpy as np
import safetensors.numpy
from model import bake

# Each build runs the traces again, which takes seconds.
baked = functools.cache(bake)

WORDS = [f"w{number}" for number in range(101)]
SETTINGS = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": len(WORDS),
    "rope_theta": 500,
    "rms_norm_eps": 1e-2,
}
LAYER = {
    "input_layernorm": (64,),
    "self_attn.q_proj": (192, 64),
    "self_attn.k_proj": (64, 64),
    "self_attn.v_proj": (64, 64),
    "self_attn.o_proj": (64, 192),
    "post_attention_layernorm": (64,),
    "mlp.gate_proj": (160, 64),
    "mlp.up_proj": (160, 64),
    "mlp.down_proj": (64, 160),
}
SHAPES = {
    "model.embed_tokens": (len(WORDS), 64),
    **{f"model.layers.{i}.{name}": s for i in range(2) for name, s in LAYER.items()},
    "model.norm": (64,),
    "lm_head": (len(WORDS), 64),
}
EXTRAS = {
    "Qwen2ForCausalLM": {
        "q_proj.bias": (192,),
        "k_proj.bias": (64,),
        "v_proj.bias": (64,),
    },
    "Qwen3ForCausalLM": {"q_norm.weight": (32,), "k_norm.weight": (32,)},
}
STRETCH = {
    "rope_type": "llama3",
    "factor": 8,
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}


def write_checkpoint(folder, shards=1, **changes):
    rng = np.random.default_rng(7)

    def random(shape):
        if len(shape) == 1:
            return rng.uniform(0.5, 1.5, shape)
        return rng.normal(size=shape) / np.sqrt(shape[1])

    tensors = {
        f"{name}.weight": random(shape).astype(ml_dtypes.bfloat16)
        for name, shape in SHAPES.items()
    }
    for name, shape in EXTRAS.get(changes.get("architectures", [""])[0], {}).items():
        tensors |= {
            f"model.layers.{i}.self_attn.{name}": random(shape) for i in range(2)
        }
    if shards == 1:
        safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    else:
        homes = {name: f"{i % shards}.safetensors" for i, name in enumerate(tensors)}
        for file in set(homes.values()):
            own = {name: x for name, x in tensors.items() if homes[name] == file}
            safetensors.numpy.save_file(own, folder / file)
        index = json.dumps({"weight_map": homes})
        (folder / "model.safetensors.index.json").write_text(index)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    }
    template = (
        "w1 {{ messages[0].content }}{% if add_generation_prompt %} w2{% endif %}"
    )
    for name, content in [
        ("config", SETTINGS | changes),
        ("tokenizer", tokenizer),
        ("tokenizer_config", {"chat_template": template}),
    ]:
        (folder / f"{name}.json").write_text(json.dumps(content))
    return str(folder)


def candidates(logits, how):
    """Return the tokens that sampling may draw, likeliest first, and their chances."""
    order = np.argsort(-logits, kind="stable")[: how.top_k or None]
    weights = np.exp((logits[order].astype("f8") - logits.max()) / how.temperature)
    count = np.searchsorted(weights.cumsum(), how.top_p * weights.sum()) + 1
    return order[:count], weights[:count] / weights[:count].sum()
