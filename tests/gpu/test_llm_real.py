"""examples/llm on SmolLM2, which is downloaded once. verify.py is the long form."""

import chat
from checkpoint import DEFAULT, Checkpoint
from model import Model
from verify import TOLERANCE, compare

from llm_support import baked


def test_at_8_bits_the_capital_of_france_is_paris(capsys):
    question = "What is the capital of France?"
    assert chat.main(["--bits", "8", "--max-tokens", "8", question]) == 0
    assert "Paris" in capsys.readouterr().out


def test_at_4_bits_logits_and_tokens_agree_with_numpy(gpu):
    checkpoint = Checkpoint(DEFAULT)
    weights = checkpoint.weights(4)
    prompt = checkpoint.tokenizer().encode("Once upon a time there was").ids
    model = Model(gpu, baked(), weights, capacity=16)
    result = compare(model, weights, list(prompt), 4)
    assert result.tokens == result.expected
    assert result.error < TOLERANCE["f32"]
