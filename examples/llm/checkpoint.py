"""Reading a Hugging Face checkpoint, from the hub or from a folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import jinja2.sandbox
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks it for)
import numpy as np
import safetensors
import tokenizers
from weights import BLOCK, Array, Config, Layer, Matrix, ModelError, Weights, quantize

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARCHITECTURE = "LlamaForCausalLM"
# Settings that would change the arithmetic, each with the only value implemented.
FIXED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_interleaved": False,
}


class Checkpoint:
    """A model's files. The weights are fetched last, so that mistakes show early."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._settings = self._json("config.json")
        self.config = _parse_config(self._settings)

    def path(self, name: str) -> Path:
        folder = Path(self.source)
        if folder.is_dir():
            if not (folder / name).is_file():
                raise ModelError(f"{folder} has no {name}")
            return folder / name
        if folder.is_absolute() or self.source.startswith("."):
            raise ModelError(f"there is no folder {self.source}")
        try:
            return Path(huggingface_hub.hf_hub_download(self.source, name))
        except Exception as error:  # The hub's errors share no base class.
            raise ModelError(
                f"{self.source} is not a folder, and its {name} could not be "
                f"downloaded: {error}"
            ) from error

    def _json(self, name: str) -> dict[str, Any]:
        path = self.path(name)
        try:
            settings = json.loads(path.read_bytes())
        except ValueError as error:
            raise ModelError(f"{path} is cut off or damaged: {error}") from None
        if not isinstance(settings, dict):
            raise ModelError(f"{path} does not hold a JSON object")
        return settings

    def tokenizer(self) -> tokenizers.CompiledTokenizer:
        path = self.path("tokenizer.json")
        try:
            return tokenizers.Tokenizer.from_file(str(path)).compile()
        except Exception as error:  # The library raises plain Exceptions.
            raise ModelError(f"{path} is cut off or damaged: {error}") from None

    def stop_tokens(self) -> set[int]:
        stop = self._settings.get("eos_token_id")
        return {stop} if isinstance(stop, int) else set(stop or ())

    def chat_text(self, prompt: str) -> str:
        """Wrap a user's message in the model's chat template, if it has one."""
        settings = self._json("tokenizer_config.json")
        if "chat_template" not in settings:
            return prompt
        # The template is downloaded code, so it runs in jinja's sandbox.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True
        )
        return sandbox.from_string(settings["chat_template"]).render(
            messages=[{"role": "user", "content": prompt}],
            add_generation_prompt=True,
            bos_token=settings.get("bos_token"),
            eos_token=settings.get("eos_token"),
        )

    def weights(
        self, bits: int, progress: Callable[[int, int], None] = lambda done, total: None
    ) -> Weights:
        """Read and quantize the weights. `progress` is told of each finished layer."""
        config, path = self.config, self.path("model.safetensors")
        try:
            file: Any = safetensors.safe_open(path, framework="np")
        except safetensors.SafetensorError as error:
            raise ModelError(f"{path} is cut off or damaged: {error}") from None
        names = set(file.keys())

        def read(name: str, *shape: int) -> Array:
            name += ".weight"
            if name not in names:
                raise ModelError(f"{path} has no tensor {name}")
            values = np.asarray(file.get_tensor(name), np.float32)
            if values.shape != shape:
                raise ModelError(
                    f"{name} in {path} has shape {values.shape}, but config.json "
                    f"implies {shape}"
                )
            return values

        def matrix(name: str, rows: int, columns: int) -> Matrix:
            return quantize(read(name, rows, columns), bits)

        hidden, wide = config.hidden, config.feed_forward
        queries = config.heads * config.head_size
        keys = config.kv_heads * config.head_size
        layers = []
        for index in range(config.layers):
            at = f"model.layers.{index}"
            qkv = [
                read(f"{at}.self_attn.{name}_proj", rows, hidden)
                for name, rows in [("q", queries), ("k", keys), ("v", keys)]
            ]
            layers.append(
                Layer(
                    attention_norm=read(f"{at}.input_layernorm", hidden),
                    qkv=quantize(np.concatenate(qkv), bits),
                    out=matrix(f"{at}.self_attn.o_proj", hidden, queries),
                    mlp_norm=read(f"{at}.post_attention_layernorm", hidden),
                    gate=matrix(f"{at}.mlp.gate_proj", wide, hidden),
                    up=matrix(f"{at}.mlp.up_proj", wide, hidden),
                    down=matrix(f"{at}.mlp.down_proj", hidden, wide),
                )
            )
            progress(index + 1, config.layers)
        embedding = matrix("model.embed_tokens", config.vocabulary, hidden)
        tied = self._settings.get("tie_word_embeddings", False)
        return Weights(
            config=config,
            embedding=embedding,
            layers=layers,
            norm=read("model.norm", hidden),
            head=embedding if tied else matrix("lm_head", config.vocabulary, hidden),
        )


def _parse_config(settings: dict[str, Any]) -> Config:
    found = settings.get("architectures")
    if found != [ARCHITECTURE]:
        raise ModelError(
            f"config.json names the architecture {found}, but only {ARCHITECTURE} "
            "is supported"
        )
    # Newer checkpoints gather the rotary settings in one table.
    rope = settings.get("rope_parameters") or {}
    settings = {**settings, **rope}
    for name, value in {**FIXED, "rope_type": "default"}.items():
        if settings.get(name, value) != value:
            raise ModelError(
                f"config.json sets {name} to {settings[name]!r}, but only {value!r} "
                "is supported"
            )

    def size(name: str, default: int | None = None, multiple: int = 1) -> int:
        value = default if settings.get(name) is None else settings[name]
        if not isinstance(value, int) or value < 1 or value % multiple:
            wanted = "whole number" if multiple == 1 else f"multiple of {multiple}"
            raise ModelError(
                f"{name} in config.json must be a positive {wanted}, but is {value!r}"
            )
        return value

    hidden, heads = size("hidden_size", multiple=BLOCK), size("num_attention_heads")
    kv_heads = size("num_key_value_heads", heads)
    return Config(
        layers=size("num_hidden_layers"),
        hidden=hidden,
        feed_forward=size("intermediate_size", multiple=BLOCK),
        heads=size("num_attention_heads", multiple=kv_heads),
        kv_heads=kv_heads,
        head_size=size("head_dim", hidden // heads, multiple=BLOCK),
        vocabulary=size("vocab_size"),
        positions=size("max_position_embeddings", 2048),
        rope_theta=float(settings.get("rope_theta", 10000)),
        epsilon=float(settings.get("rms_norm_eps", 1e-6)),
    )
