"""The forms that checkpoints take in the wild, and what examples/llm makes of them."""

import json

import chat
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from checkpoint import Checkpoint

from llm_support import write_checkpoint

TEMPLATE = "{{ bos_token + '[' + messages[0].content }}]"


def refusal(capsys, folder, prompt="w5"):
    assert chat.main(["--model", str(folder), prompt]) == 1
    return capsys.readouterr().err.splitlines()[-1].removeprefix("error: ")


@pytest.mark.parametrize(
    ("settings", "file", "text"),
    [
        ({"chat_template": TEMPLATE, "bos_token": "<s>"}, None, "<s>[hi]"),
        ({"chat_template": TEMPLATE, "bos_token": {"content": "<s>"}}, None, "<s>[hi]"),
        ({"chat_template": [{"name": "default", "template": TEMPLATE}]}, None, "[hi]"),
        ({}, TEMPLATE, "[hi]"),
        ({"chat_template": None}, None, "hi"),
    ],
)
def test_chat_templates(tmp_path, settings, file, text):
    folder = write_checkpoint(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    if file:
        (tmp_path / "chat_template.jinja").write_text(file)
    assert Checkpoint(folder).chat_text("hi") == text


@pytest.mark.parametrize("template", ["{% if", "{{ unknown() }}", [], 3])
def test_a_broken_chat_template(tmp_path, capsys, template):
    write_checkpoint(tmp_path)
    settings = json.dumps({"chat_template": template})
    (tmp_path / "tokenizer_config.json").write_text(settings)
    assert refusal(capsys, tmp_path).startswith(
        f"the chat template of {tmp_path} cannot be used: "
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rope_theta", "x"),
        ("rope_theta", 0),
        ("rms_norm_eps", []),
        ("rope_parameters", "x"),
        ("partial_rotary_factor", 0.5),
        ("quantization_config", {"quant_method": "fp8"}),
    ],
)
def test_an_unusable_setting_is_named(tmp_path, capsys, name, value):
    message = refusal(capsys, write_checkpoint(tmp_path, **{name: value}))
    assert name in message
    assert repr(value) in message


@pytest.mark.parametrize(
    ("dtype", "value", "fault"),
    [
        ("i1", 1, "is I8, but must be one of BF16, F16, F32, F64"),
        (
            ml_dtypes.float8_e4m3fn,
            1,
            "is F8_E4M3, but must be one of BF16, F16, F32, F64",
        ),
        ("f4", np.nan, "holds an infinity or NaN"),
    ],
)
def test_unusable_weights(tmp_path, capsys, dtype, value, fault):
    write_checkpoint(tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    name = "model.layers.0.input_layernorm.weight"
    safetensors.numpy.save_file(tensors | {name: np.full(64, value, dtype)}, path)
    assert refusal(capsys, tmp_path) == f"{name} in {path} {fault}"


def test_an_error_after_progress_starts_its_own_line(tmp_path, capsys):
    write_checkpoint(tmp_path, num_hidden_layers=3)
    assert refusal(capsys, tmp_path).startswith(str(tmp_path))


def test_a_prompt_that_is_not_text(tmp_path, capsys):
    assert refusal(capsys, write_checkpoint(tmp_path), "caf\udce9") == (
        "the prompt holds bytes that are not text"
    )
