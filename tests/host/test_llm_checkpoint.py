"""Loading and quantizing in examples/llm, and what it says to bad input."""

import chat
import numpy as np
import pytest
from checkpoint import Checkpoint
from weights import ModelError

from llm_support import write_checkpoint


def test_tied_embeddings_are_quantized_once(tmp_path):
    untied = Checkpoint(write_checkpoint(tmp_path)).weights(4)
    assert not np.array_equal(untied.head.codes, untied.embedding.codes)
    tied = Checkpoint(write_checkpoint(tmp_path, tie_word_embeddings=True)).weights(4)
    assert tied.head is tied.embedding


def refusal(capsys, *argv):
    assert chat.main(list(argv)) == 1
    return capsys.readouterr().err.splitlines()[-1]


def test_a_prompt_longer_than_the_cache(tmp_path, capsys):
    argv = "--model", write_checkpoint(tmp_path), "--context", "4", "w5 w6 w7"
    assert refusal(capsys, *argv) == (
        "error: the prompt has 5 tokens, but the cache has room for only 4"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"architectures": ["GPT2LMHeadModel"]},
            "config.json names the architecture ['GPT2LMHeadModel'], but only "
            "LlamaForCausalLM, Qwen2ForCausalLM and Qwen3ForCausalLM are supported",
        ),
        (
            {"attention_bias": True},
            "config.json sets attention_bias to True, but only False is supported",
        ),
        (
            {"rope_parameters": {"rope_type": "llama3"}},
            "factor in config.json must be a positive number, but is None",
        ),
        (
            {"rope_scaling": {"type": "yarn"}},
            "config.json sets rope_type to 'yarn', but only 'default' and 'llama3' are "
            "supported",
        ),
        (
            {"hidden_size": 72},
            "hidden_size in config.json must be a positive multiple of 32, but is 72",
        ),
        (
            {"vocab_size": None},
            "vocab_size in config.json must be a positive whole number, but is None",
        ),
    ],
)
def test_an_unsupported_model(tmp_path, capsys, change, message):
    folder = write_checkpoint(tmp_path, **change)
    assert refusal(capsys, "--model", folder, "w5") == f"error: {message}"


def test_a_faulty_index_of_files(tmp_path, capsys):
    argv = "--model", write_checkpoint(tmp_path, shards=2), "w5"
    (tmp_path / "1.safetensors").unlink()
    assert refusal(capsys, *argv) == f"error: {tmp_path} has no 1.safetensors"
    for homes in ("3", '{"a": "inner/0.safetensors"}'):
        index = tmp_path / "model.safetensors.index.json"
        index.write_text(f'{{"weight_map": {homes}}}')
        assert refusal(capsys, *argv).endswith("each tensor to a file beside it")


def test_a_missing_folder(tmp_path, capsys):
    absent = tmp_path / "absent"
    assert refusal(capsys, "--model", str(absent), "w5") == (
        f"error: there is no folder {absent}"
    )


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file(tmp_path, capsys, name):
    write_checkpoint(tmp_path)
    (tmp_path / name).unlink()
    assert refusal(capsys, "--model", str(tmp_path), "w5") == (
        f"error: {tmp_path} has no {name}"
    )


@pytest.mark.parametrize(
    ("name", "keep"),
    [
        *[("model.safetensors", keep) for keep in (0, 4, 100, 50_000, -1)],
        ("config.json", 30),
        ("tokenizer.json", 30),
    ],
)
def test_a_cut_off_file(tmp_path, capsys, name, keep):
    write_checkpoint(tmp_path)
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:keep])
    assert refusal(capsys, "--model", str(tmp_path), "w5").startswith(
        f"error: {path} is cut off or damaged: "
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"num_hidden_layers": 3},
            "{} has no tensor model.layers.2.self_attn.q_proj.weight",
        ),
        (
            {"intermediate_size": 128},
            "model.layers.0.mlp.gate_proj.weight in {} has shape (160, 64), but "
            "config.json implies (128, 64)",
        ),
    ],
)
def test_weights_that_contradict_the_config(tmp_path, change, message):
    with pytest.raises(ModelError) as caught:
        Checkpoint(write_checkpoint(tmp_path, **change)).weights(8)
    assert str(caught.value) == message.format(tmp_path / "model.safetensors")
