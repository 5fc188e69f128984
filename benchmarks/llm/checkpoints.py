"""Check examples/llm against `transformers`, on tiny seeded checkpoints that it saves.

Their matrices lie on the steps of 4 bits, so the example's rounding changes nothing and
both sides run the same model. Nothing is timed, so any adapter will do.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import wgpack
from benchmarks.common import harness
from benchmarks.common.results import Results, Row, parser
from benchmarks.llm.random_weights import BLOCK

PROMPT, REPLY = 70, 20
SIZES: dict[str, Any] = {
    "vocab_size": 203,
    "hidden_size": 192,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
}
# With so few positions, each of the three bands of the scaled rotation has some pairs.
STRETCH = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama": ("llama", {}),
    "Llama 3": ("llama", {"rope_parameters": STRETCH, "tie_word_embeddings": True}),
    "Qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "Qwen3": ("qwen3", {"head_dim": 128}),
}


def seeded(kind: str, settings: dict[str, Any]) -> Any:
    config = transformers.AutoConfig.for_model(kind, **SIZES, **settings)
    network = transformers.AutoModelForCausalLM.from_config(config)
    rng = np.random.default_rng(0)
    for parameter in network.parameters():
        values = rng.uniform(0.5, 1.5, tuple(parameter.shape))
        if values.ndim == 2:
            values = rng.integers(-7, 8, values.shape) / 64
            values[:, ::BLOCK] = rng.choice([-8, 8], values[:, ::BLOCK].shape) / 64
        parameter.data = torch.tensor(values, dtype=torch.float32)
    return network.eval()


def check(gpu: wgpack.Runtime, bundle: Path, family: str, folder: str) -> Row:
    from checkpoint import Checkpoint
    from model import Model
    from verify import TOLERANCE

    network, row = seeded(*FAMILIES[family]), Row(checkpoint=family)
    network.save_pretrained(folder, max_shard_size="500KB")
    weights = Checkpoint(folder).weights(4)
    prompt = np.random.default_rng(1).integers(SIZES["vocab_size"], size=PROMPT)
    for dtype, limit in TOLERANCE.items():
        model = Model(gpu, bundle, weights, capacity=PROMPT + REPLY, dtype=dtype)
        tokens, logits = prompt.tolist(), []
        for token in model.generate(prompt.tolist(), REPLY):
            tokens.append(token)
            logits.append(model.logits.numpy())
        with torch.no_grad():
            wanted = network(torch.tensor([tokens[:-1]])).logits[0, PROMPT - 1 :]
        error = harness.check(dtype, np.array(logits), wanted.numpy(), limit)
        row[f"error in {dtype}"] = error
    return row


def main() -> int:
    from model import bake

    options = parser(__doc__)
    options.add_argument("--backend", choices=list(harness.BACKENDS), default="wgpu")
    args = options.parse_args()
    gpu, bundle = wgpack.Runtime(**harness.BACKENDS[args.backend]), bake()
    results = Results(args.out / "checkpoints.json", harness.machine(gpu))
    for family in FAMILIES:
        with results.case(family), tempfile.TemporaryDirectory() as folder:
            results.add("Checkpoints", check(gpu, bundle, family, folder))
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
