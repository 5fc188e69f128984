"""The sampler of examples/llm, against NumPy."""

import numpy as np
import pytest
from sampling import Sampler, Sampling
from weights import ModelError

from llm_support import baked, candidates

WAYS = [
    Sampling(temperature=1),
    Sampling(temperature=0.7, top_k=40, seed=1),
    Sampling(temperature=1.5, top_p=0.6, seed=2),
    Sampling(temperature=2, top_k=3000, top_p=0.9, seed=2**63),
]


@pytest.fixture(scope="module")
def own(gpu):
    return gpu.load(baked())


@pytest.fixture
def draw(gpu, ops, own):
    """Return the tokens for the first positions, and the step that chose them."""

    def tokens(logits, how, count):
        sampler = Sampler(ops, own, how, count)
        scores, position = gpu.tensor(logits, "f32"), gpu.zeros((1,), "u32")
        token, chosen = gpu.zeros((1,), "i32"), []
        with gpu.capture() as step:
            sampler(scores, position, 0, token)
        for i in range(count):
            position.write([i])
            step.replay()
            chosen.append(token.item())
        return np.array(chosen), step

    return tokens


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("vocabulary", [1, 33, 200_064])
def test_each_token_is_where_its_draw_falls(ops, draw, how, vocabulary):
    logits = np.random.default_rng(vocabulary).normal(0, 3, vocabulary).astype("f4")
    tokens, step = draw(logits, how, 5)
    order, chances = candidates(logits, how)
    ends = chances.cumsum()
    numbers = ops.random_uniform(shape=5, seed=how.seed).numpy()
    for token, number in zip(tokens, numbers, strict=True):
        place = order.tolist().index(token)
        # The GPU's sums are f32.
        assert ends[place] - chances[place] - 1e-5 <= number <= ends[place] + 1e-5
    assert len(step.profile()) <= 10


def test_the_distribution(draw):
    logits = np.array([0, 2, -np.inf, 1, 1.5, -1, 0.5, -0.5, -3], "f4")
    how, count = Sampling(temperature=1.3, top_k=6, top_p=0.9, seed=7), 1000
    order, chances = candidates(logits, how)
    assert order.tolist() == [1, 4, 3, 6, 0]
    counts = np.bincount(draw(logits, how, count)[0], minlength=9)[order]
    assert counts.sum() == count
    # Chi-squared with four degrees of freedom passes 18.5 once in a thousand.
    assert ((counts - count * chances) ** 2 / (count * chances)).sum() < 18.5


@pytest.mark.parametrize(
    ("logits", "how", "possible"),
    [
        ([0, np.nan, 0, -np.inf], Sampling(temperature=1), {0, 2}),
        ([0, np.inf, 9], Sampling(temperature=1), {1}),
        ([1, 1.001, 0], Sampling(temperature=1e-300), {1}),
        ([1, 1.001, 0], Sampling(temperature=9, top_p=1e-60), {1}),
        ([0, 0, 0, 0], Sampling(temperature=1, top_p=0.5), {0, 1}),
        ([0, 0, 0], Sampling(temperature=1, top_k=99), {0, 1, 2}),
    ],
)
def test_edges(draw, logits, how, possible):
    assert set(draw(logits, how, 24)[0].tolist()) == possible


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", np.nan),
        ("top_k", -1),
        ("top_p", 0),
        ("seed", -1),
    ],
)
def test_refusals(name, value):
    with pytest.raises(ModelError, match=f"^{name} must be .*, but is {value}$"):
        Sampling(**{name: value})
