"""llama.cpp's Vulkan backend as a peer, on the same weights written as Q4_0.

`llama-bench` gives the speeds. It shows no output, so this module, run as a process,
gets logits from the library that was installed with it.
"""

import ctypes
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.llm.random_weights import BLOCK, MODELS, Array, prompt_of, read
from benchmarks.llm.worker import Job

FILE = "llm.gguf"
NO_MATRIX_UNITS = "no matrix units"
# Which of the two Vulkan extensions for matrix units is faster depends on the work.
MODES = {
    "coopmat2": {},
    "coopmat": {"GGML_VK_DISABLE_COOPMAT2": "1"},
    NO_MATRIX_UNITS: {"GGML_VK_DISABLE_COOPMAT2": "1", "GGML_VK_DISABLE_COOPMAT": "1"},
}


def _q4_0(codes: Array, scales: Array) -> Array:
    """A block is its scale and 16 bytes, which pair weight i with weight i + 16."""
    blocks = np.empty((*scales.shape, 2 + BLOCK // 2), np.uint8)
    blocks[..., :2] = scales[..., None].view(np.uint8)
    # As words, for speed: NumPy is slow along an axis of 8.
    first, second = np.moveaxis(codes.view(np.uint64), -1, 0)
    low = np.uint64(0x0F0F0F0F0F0F0F0F)
    even, odd = first & low | (second & low) << 4, first >> 4 & low | second & ~low
    pairs = odd.view(np.uint8).astype(np.uint16) << 8 | even.view(np.uint8)
    blocks[..., 2:] = pairs.view(np.uint8).reshape(*scales.shape, -1)
    return blocks.reshape(len(blocks), -1)


def write(job: Job) -> None:
    import gguf

    config, folder = MODELS[job.model], Path(job.folder)
    weights, writer = read(config, folder), gguf.GGUFWriter(folder / FILE, "llama")
    writer.add_block_count(config.layers)
    writer.add_context_length(config.positions)
    writer.add_embedding_length(config.hidden)
    writer.add_feed_forward_length(config.feed_forward)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")

    # llama.cpp rotates neighbours, and our weights are laid out to rotate halves.
    rows = np.arange((config.heads + 2 * config.kv_heads) * config.head_size)
    by_head = rows.reshape(-1, 2, config.head_size // 2)
    q, k, v = np.split(by_head, [config.heads, config.heads + config.kv_heads])
    whole = slice(None)
    norms = {"output_norm": weights.norm}
    matrices: dict[str, tuple[Any, Any]] = {"token_embd": (weights.embedding, whole)}
    for i, layer in enumerate(weights.layers):
        norms[f"blk.{i}.attn_norm"] = layer.attention_norm
        norms[f"blk.{i}.ffn_norm"] = layer.mlp_norm
        matrices |= {
            f"blk.{i}.attn_q": (layer.qkv, q.transpose(0, 2, 1).ravel()),
            f"blk.{i}.attn_k": (layer.qkv, k.transpose(0, 2, 1).ravel()),
            f"blk.{i}.attn_v": (layer.qkv, v.ravel()),
            f"blk.{i}.attn_output": (layer.out, whole),
            f"blk.{i}.ffn_gate": (layer.gate, whole),
            f"blk.{i}.ffn_up": (layer.up, whole),
            f"blk.{i}.ffn_down": (layer.down, whole),
        }

    def convert(name: str) -> Array:
        matrix, rows = matrices[name]
        return _q4_0(matrix.codes[rows], matrix.scales[rows])

    q4_0 = gguf.GGMLQuantizationType.Q4_0
    with ThreadPoolExecutor() as pool:
        for name, blocks in zip(matrices, pool.map(convert, matrices), strict=True):
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=q4_0)
    for name, scale in norms.items():
        writer.add_tensor(f"{name}.weight", scale.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(command: list[Any], timeout: float, **env: str) -> str:
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-150:]}")
    return done.stdout


def speeds(bench: Path, job: Job, mode: str, timeout: float) -> dict[int, Any]:
    """Return samples of tokens a second, by context and then by phase."""
    contexts, batch = ",".join(map(str, job.contexts)), max(job.contexts)
    common = [bench, "-m", Path(job.folder, FILE), "-o", "json", "-r", job.rounds + 1]
    common += ["-ngl", 99, "-fa", 1, "-b", batch, "-ub", batch]
    found: dict[int, Any] = {context: {} for context in job.contexts}
    for phase, size, options in [
        ("prefill", "n_prompt", ["-p", contexts, "-n", 0]),
        ("decoding", "n_depth", ["-p", 0, "-n", job.tokens, "-d", contexts]),
    ]:
        for test in json.loads(_run(common + options, timeout, **MODES[mode])):
            if not test["gpu_info"]:
                raise RuntimeError("llama.cpp found no Vulkan device")
            # Its own warm-up has no context, so the first sample may still compile.
            found[test[size]][phase] = test["samples_ts"][1:]
            found[test[size]]["build"] = test["build_number"]
    return found


def logits(bench: Path, job: Job, timeout: float) -> Array:
    """Return the logits after the first context's prefill, and after one step."""
    places = bench.resolve().parent, bench.resolve().parents[1] / "lib"
    libraries = [path for place in places for path in place.glob("libllama.so*")]
    if not libraries:
        raise RuntimeError(f"there is no libllama.so in {places[0]} or {places[1]}")
    command = [sys.executable, "-m", __name__, libraries[0], json.dumps(vars(job))]
    # Python may load an older C++ library than the one that llama.cpp came with.
    _run(command, timeout, LD_LIBRARY_PATH=_search_path(libraries[0].parent))
    return np.asarray(np.load(Path(job.folder, "llama.npy")))


def _search_path(first: Path) -> str:
    return os.pathsep.join(filter(None, [str(first), os.getenv("LD_LIBRARY_PATH")]))


class _Opaque(ctypes.Structure):
    """Room for a struct that passes from one function to another by value."""

    _fields_ = (("words", ctypes.c_uint32 * 256),)


def _save_logits(library: str, job: Job) -> None:
    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(llama, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    llama, pointer = ctypes.CDLL(library), ctypes.c_void_p
    config, length = MODELS[job.model], job.contexts[0]
    call("backend_init", None)
    path, options = Path(job.folder, FILE), call("model_default_params", _Opaque)
    model = pointer(call("model_load_from_file", pointer, bytes(path), options))
    options = call("context_default_params", _Opaque)
    options.words[0] = options.words[1] = length + 32  # n_ctx and n_batch
    context = pointer(call("init_from_model", pointer, model, options))
    *prompt, forced = prompt_of(config, length)
    found = []
    for tokens in (prompt, [forced]):
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        batch = call("batch_get_one", _Opaque, array, len(tokens))
        if status := call("decode", ctypes.c_int32, context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        last = call("get_logits_ith", ctypes.POINTER(ctypes.c_float), context, -1)
        found.append(last[: config.vocabulary])
    np.save(Path(job.folder, "llama.npy"), found)
    call("free", None, context)
    call("model_free", None, model)


if __name__ == "__main__":
    _save_logits(sys.argv[1], Job(**json.loads(sys.argv[2])))
