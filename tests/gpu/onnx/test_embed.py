"""examples/embed.py on all-MiniLM-L6-v2, which is downloaded once and baked once."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

EXAMPLE = Path(__file__).parents[3] / "examples" / "embed.py"
embed = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("embed") / "build" / "minilm.wgpack"
    embed.bake(path)
    return path


def padded_batch(batch, length):
    """The first row is full, and each other ends somewhere, the last after a token."""
    rng = np.random.default_rng(length)
    ends = rng.integers(1, length + 1, (batch, 1))
    ends[-1], ends[0] = 1, length
    mask = (np.arange(length) < ends).astype("i8")
    return {
        "input_ids": rng.integers(1000, 30000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, mask.shape),
    }


def test_padded_batches_agree_with_onnx_runtime(gpu, bundle):
    model = gpu.load(bundle).model
    peer = onnxruntime.InferenceSession(hf_hub_download(embed.MODEL, "onnx/model.onnx"))
    for shape in [(1, 1), (1, 7), (5, 19), (2, 67)]:
        inputs = padded_batch(*shape)
        actual = model(*(gpu.tensor(a.astype("i4")) for a in inputs.values())).numpy()
        (expected,) = peer.run(None, inputs)
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=1e-4, err_msg=str(shape), strict=True
        )


def test_any_size_takes_at_most_60_dispatches(gpu, bundle):
    model, counts = gpu.load(bundle).model, {}
    for batch in (1, 2, 3, 8, 32):
        for length in (1, 2, 5, 16, 33, 128, 257, 512):
            ids = gpu.empty((batch, length), "i32")
            counts[batch, length] = len(model.explain(ids, ids, ids).dispatches)
    assert {size: count for size, count in counts.items() if count > 60} == {}


def test_baking_and_cooking_are_nearest_to_bread(gpu, bundle):
    ranked = embed.rank(gpu, bundle, embed.QUERY, embed.SENTENCES)
    (best, first), (_, second), (third, _), *_ = ranked
    assert "dough" in first and "soup" in second
    assert best > 0.4 and third < 0.15
