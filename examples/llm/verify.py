"""Compare greedy decoding on the GPU with the NumPy model, on real weights."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import reference
from checkpoint import DEFAULT, Checkpoint
from model import Model, bake
from weights import Weights

import wgpack

# The largest error allowed in a logit, as a share of the largest logit.
TOLERANCE = {"f32": 1e-4, "f16": 2e-2}


@dataclass(frozen=True)
class Comparison:
    tokens: list[int]
    expected: list[int]
    error: float


def compare(
    model: Model, weights: Weights, prompt: Sequence[int], count: int
) -> Comparison:
    """Generate from an empty cache, and ask the reference for each next token.

    One pass over the GPU's text is enough: if the reference would choose each token
    after the ones before it, its own greedy text is the same.
    """
    tokens, rows = [], []
    for token in model.generate(prompt, count):
        tokens.append(token)
        rows.append(model.logits.numpy().ravel())
    wanted = reference.logits(weights, [*prompt, *tokens[:-1]])[len(prompt) - 1 :]
    error = np.abs(np.array(rows) - wanted).max() / np.abs(wanted).max()
    return Comparison(tokens, wanted.argmax(-1).tolist(), float(error))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Tell me a story about a fox.")
    parser.add_argument("--bits", type=int, choices=[4, 8], default=8)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--dtype", choices=list(TOLERANCE), default="f32")
    parser.add_argument("--model", default=DEFAULT)
    parser.add_argument("--backend", choices=["wgpu", "dawn"])
    options = parser.parse_args()

    checkpoint = Checkpoint(options.model)
    tokenizer, weights = checkpoint.tokenizer(), checkpoint.weights(options.bits)
    text = checkpoint.chat_text(options.prompt)
    prompt = list(tokenizer.encode(text, add_special_tokens=False).ids)
    capacity = len(prompt) + options.tokens
    gpu = wgpack.Runtime(backend=options.backend)
    model = Model(gpu, bake(), weights, capacity=capacity, dtype=options.dtype)
    result = compare(model, weights, prompt, options.tokens)

    same = sum(a == b for a, b in zip(result.tokens, result.expected, strict=True))
    print(tokenizer.decode(result.tokens))
    print(f"{same} of {options.tokens} tokens are the same")
    print(f"largest error in a logit: {result.error:.1e} of the largest logit")
    agree = same == options.tokens and result.error <= TOLERANCE[options.dtype]
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
