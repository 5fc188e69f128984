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
from weights import BLOCK, Array, Config, Layer, Matrix, ModelError, Stretch, Weights

from wgpack_aot import quantize

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA, QWEN2, QWEN3 = (f"{name}ForCausalLM" for name in ("Llama", "Qwen2", "Qwen3"))
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
# Settings that would change the arithmetic, each with the only value implemented.
FIXED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "use_sliding_window": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "quantization_config": None,
}
FLOATS = ("BF16", "F16", "F32", "F64")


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
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise ModelError(f"{path} is cut off or damaged: {error}") from None
        if not isinstance(settings, dict):
            raise ModelError(f"{path} does not hold a JSON object")
        return settings

    def tokenizer(self) -> "tokenizers.CompiledTokenizer":
        path = self.path("tokenizer.json")
        try:
            return tokenizers.Tokenizer.from_file(str(path)).compile()
        except Exception as error:  # The library raises plain Exceptions.
            raise ModelError(f"{path} is cut off or damaged: {error}") from None

    def stop_tokens(self) -> set[int]:
        stop = self._settings.get("eos_token_id")
        tokens = stop if isinstance(stop, list) else [stop]
        return {token for token in tokens if isinstance(token, int)}

    def chat_text(self, prompt: str) -> str:
        """Wrap a user's message in the model's chat template, if it has one."""
        settings = self._json("tokenizer_config.json")
        template = settings.get("chat_template")
        if template is None:
            try:  # Newer checkpoints give it a file.
                template = self.path("chat_template.jinja").read_text(
                    "utf-8", "replace"
                )
            except ModelError:
                return prompt
        # The template is downloaded code, so it runs in jinja's sandbox.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True
        )
        try:
            if isinstance(template, list):
                template = {t["name"]: t["template"] for t in template}["default"]
            return sandbox.from_string(template).render(
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                bos_token=_token_text(settings.get("bos_token")),
                eos_token=_token_text(settings.get("eos_token")),
            )
        except Exception as error:  # Being code, it may raise anything.
            raise ModelError(
                f"the chat template of {self.source} cannot be used: {error}"
            ) from None

    def _files(self) -> tuple[Path, dict[str, tuple[Path, Any]]]:
        """Return what lists the tensors, and the path and the open file of each."""
        try:
            listing = self.path(WEIGHTS)
            paths = [listing]
        except ModelError as error:  # A large model is cut into several files.
            try:
                listing = self.path(INDEX)
            except ModelError:
                raise error from None
            homes = self._json(INDEX).get("weight_map")
            names = homes.values() if isinstance(homes, dict) else [None]
            if not all(isinstance(n, str) and Path(n).name == n for n in names):
                problem = "must map each tensor to a file beside it"
                raise ModelError(f"weight_map in {listing} {problem}") from None
            paths = [self.path(str(name)) for name in dict.fromkeys(names)]
        found: dict[str, tuple[Path, Any]] = {}
        for path in paths:
            try:
                file: Any = safetensors.safe_open(path, framework="np")
            except OSError as error:
                raise ModelError(f"cannot read {path}: {error}") from None
            except safetensors.SafetensorError as error:
                raise ModelError(f"{path} is cut off or damaged: {error}") from None
            found |= dict.fromkeys(file.keys(), (path, file))
        return listing, found

    def weights(
        self, bits: int, progress: Callable[[int, int], None] = lambda done, total: None
    ) -> Weights:
        """Read and quantize the weights. `progress` is told of each finished layer."""
        config, (listing, files) = self.config, self._files()
        (architecture,) = self._settings["architectures"]

        def read(name: str, *shape: int, kind: str = "weight") -> Array:
            name += f".{kind}"
            if name not in files:
                raise ModelError(f"{listing} has no tensor {name}")
            path, file = files[name]
            if (stored := file.get_slice(name).get_dtype()) not in FLOATS:
                raise ModelError(
                    f"{name} in {path} is {stored}, but must be one of "
                    f"{', '.join(FLOATS)}"
                )
            values = np.asarray(file.get_tensor(name), np.float32)
            if not np.isfinite(values).all():
                raise ModelError(f"{name} in {path} holds an infinity or NaN")
            if values.shape != shape:
                raise ModelError(
                    f"{name} in {path} has shape {values.shape}, but config.json "
                    f"implies {shape}"
                )
            return values

        def matrix(name: str, rows: int, columns: int) -> Matrix:
            return Matrix(*quantize(read(name, rows, columns), bits, BLOCK))

        hidden, wide = config.hidden, config.feed_forward
        queries = config.heads * config.head_size
        keys = config.kv_heads * config.head_size
        layers, widths = [], (queries, keys, keys)
        for index in range(config.layers):
            at = f"model.layers.{index}"
            parts = {
                f"{at}.self_attn.{name}": n
                for name, n in zip("qkv", widths, strict=True)
            }
            qkv = [read(f"{part}_proj", rows, hidden) for part, rows in parts.items()]
            bias = gains = None
            if architecture == QWEN2:
                own = [
                    read(f"{part}_proj", n, kind="bias") for part, n in parts.items()
                ]
                bias = np.concatenate(own)
            if architecture == QWEN3:
                own = [read(f"{part}_norm", config.head_size) for part in [*parts][:2]]
                gains = np.stack(own)
            layers.append(
                Layer(
                    attention_norm=read(f"{at}.input_layernorm", hidden),
                    qkv=Matrix(*quantize(np.concatenate(qkv), bits, BLOCK)),
                    out=matrix(f"{at}.self_attn.o_proj", hidden, queries),
                    mlp_norm=read(f"{at}.post_attention_layernorm", hidden),
                    gate=matrix(f"{at}.mlp.gate_proj", wide, hidden),
                    up=matrix(f"{at}.mlp.up_proj", wide, hidden),
                    down=matrix(f"{at}.mlp.down_proj", hidden, wide),
                    qkv_bias=bias,
                    head_gains=gains,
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


def _token_text(token: Any) -> Any:
    """Older checkpoints store a special token as a table."""
    return token.get("content") if isinstance(token, dict) else token or ""


def _parse_config(settings: dict[str, Any]) -> Config:
    found = settings.get("architectures")
    if found not in ([LLAMA], [QWEN2], [QWEN3]):
        raise ModelError(
            f"config.json names the architecture {found}, but only {LLAMA}, {QWEN2} "
            f"and {QWEN3} are supported"
        )
    # Newer checkpoints gather all the rotary settings in the second table.
    for table in ("rope_scaling", "rope_parameters"):
        if not isinstance(rope := settings.get(table) or {}, dict):
            raise ModelError(
                f"{table} in config.json must be an object, but is {rope!r}"
            )
        settings = {**settings, **rope}
    kind = settings.get("rope_type", settings.get("type", "default"))
    if kind not in ("default", "llama3"):
        raise ModelError(
            f"config.json sets rope_type to {kind!r}, but only 'default' and 'llama3' "
            "are supported"
        )
    for name, value in FIXED.items():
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

    def number(name: str, default: float | None = None) -> float:
        value = default if settings.get(name) is None else settings[name]
        if not isinstance(value, int | float) or not value > 0:
            raise ModelError(
                f"{name} in config.json must be a positive number, but is {value!r}"
            )
        return float(value)

    stretch = None
    if kind == "llama3":
        stretch = Stretch(
            factor=number("factor"),
            low=number("low_freq_factor"),
            high=number("high_freq_factor"),
            positions=number("original_max_position_embeddings"),
        )
        if stretch.low >= stretch.high:
            raise ModelError(
                "low_freq_factor in config.json must be under high_freq_factor"
            )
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
        rope_theta=number("rope_theta", 10000),
        stretch=stretch,
        epsilon=number("rms_norm_eps", 1e-6),
    )
