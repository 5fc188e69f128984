"""examples/llm on a tiny random model, against its NumPy reference."""

from dataclasses import replace

import chat
import numpy as np
import pytest
import reference
from checkpoint import Checkpoint
from model import Model
from sampling import Sampling
from verify import TOLERANCE, compare
from weights import ModelError

import wgpack
from backends import backend
from llm_support import STRETCH, WORDS, baked, candidates, write_checkpoint
from runtime_support import watching

CAPACITY = 131
TEXT = np.random.default_rng(3).integers(len(WORDS), size=CAPACITY).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="module")
def weights(folder):
    return Checkpoint(folder).weights(4)


@pytest.fixture(scope="module")
def bundle():
    return baked()


@pytest.fixture
def baked_once(monkeypatch):
    monkeypatch.setattr(chat, "bake", baked)


@pytest.fixture
def model(gpu, bundle, weights):
    return Model(gpu, bundle, weights, capacity=CAPACITY)


@pytest.mark.parametrize("indirect", ["always", "auto"])
def test_every_length_up_to_a_full_cache(gpu, bundle, weights, indirect):
    gpu = wgpack.Runtime(gpu.device, indirect=indirect)
    model = Model(gpu, bundle, weights, capacity=CAPACITY)
    # The first prompt is decoded until the cache is full; it leaves stale slots behind.
    lengths = [(1, 1000), *[(n, 3) for n in (2, 21, 22, 31, 32, 33, 64, 65, 130, 131)]]
    for length, count in lengths:
        model.reset()
        result = compare(model, weights, TEXT[:length], count)
        assert len(result.tokens) == min(count, CAPACITY - length + 1)
        assert result.tokens == result.expected
        assert result.error < TOLERANCE["f32"]


@pytest.mark.parametrize(("bits", "dtype"), [(8, "f32"), (4, "f16"), (8, "f16")])
def test_other_types(gpu, bundle, folder, bits, dtype):
    weights = Checkpoint(folder).weights(bits)
    model = Model(gpu, bundle, weights, capacity=CAPACITY, dtype=dtype)
    assert compare(model, weights, TEXT[:30], 6).error < TOLERANCE[dtype]


@pytest.mark.parametrize(
    ("changes", "dtype"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "f32"),
        ({"architectures": ["Qwen3ForCausalLM"]}, "f32"),
        ({"architectures": ["Qwen3ForCausalLM"]}, "f16"),
        ({"rope_scaling": STRETCH, "shards": 3}, "f32"),
    ],
)
def test_other_architectures(gpu, bundle, weights, tmp_path, changes, dtype):
    own = Checkpoint(write_checkpoint(tmp_path, **changes)).weights(4)
    model = Model(gpu, bundle, own, capacity=CAPACITY, dtype=dtype)
    assert compare(model, own, TEXT[:30], 4).error < TOLERANCE[dtype]
    plain, changed = (reference.logits(w, TEXT[:30]) for w in (weights, own))
    assert np.abs(plain - changed).max() > 0.1


@pytest.mark.parametrize(("name", "each"), [("Llama", 5), ("Qwen2", 5), ("Qwen3", 6)])
def test_the_dispatches_of_a_token(gpu, bundle, tmp_path, name, each):
    folder = write_checkpoint(tmp_path, architectures=[f"{name}ForCausalLM"])
    model = Model(gpu, bundle, Checkpoint(folder).weights(4), capacity=CAPACITY)
    keys = [step.key for step in model.step.profile() if "@plan" not in step.key]
    # The embedding comes first. Then the scores, their argmax and `advance` follow.
    assert len(keys) == 2 * each + 4


def test_qwen3_norms_heads_whose_squares_pass_f16(gpu, bundle, tmp_path):
    folder = write_checkpoint(tmp_path, architectures=["Qwen3ForCausalLM"])
    own = Checkpoint(folder).weights(4)
    for layer in own.layers:
        layer.qkv.scales[: 8 * 32] *= 1024  # Those of q and of k.
    model = Model(gpu, bundle, own, capacity=CAPACITY, dtype="f16")
    assert compare(model, own, TEXT[:30], 3).error < TOLERANCE["f16"]


def test_a_prefill_in_int8(gpu, bundle, weights):
    model = Model(gpu, bundle, weights, capacity=CAPACITY, accuracy_level=4)
    assert TOLERANCE["f32"] < compare(model, weights, TEXT[:30], 3).error < 0.05


def test_many_tokens_with_no_readback(model, weights, monkeypatch):
    tokens = [*TEXT[:20], model.prefill(TEXT[:20])]
    reads, read = [], wgpack.Tensor.numpy
    monkeypatch.setattr(wgpack.Tensor, "numpy", lambda t: reads.append(t) or read(t))
    tokens += model.decode(50)
    assert len(reads) == 1
    wanted = reference.logits(weights, tokens[:-1]).argmax(-1)
    assert tokens[20:] == wanted[19:].tolist()


def test_a_sampled_reply(gpu, ops, bundle, weights):
    how = Sampling(temperature=0.8, top_k=20, top_p=0.9, seed=3)
    model = Model(gpu, bundle, weights, capacity=CAPACITY, sampling=how)
    reply = [model.prefill(TEXT[:9]), *model.decode(20)]
    scores = reference.logits(weights, TEXT[:9] + reply[:-1])[8:]
    draws = ops.random_uniform(shape=30, seed=3).numpy()[9:]
    for token, logits, draw in zip(reply, scores, draws, strict=True):
        order, chances = candidates(logits, how)
        assert token == order[np.searchsorted(chances.cumsum(), draw)]
    assert reply != scores.argmax(-1).tolist()


def test_chat_samples_by_its_seed(folder, capsys, baked_once):
    def reply(*options):
        common = ["--model", folder, "--backend", backend(), "--bits", "4"]
        status = chat.main([*common, "--context", "12", *options, "w8 w9"])
        return capsys.readouterr()[status]

    warm = "--temperature", "2", "--top-k", "50", "--top-p", "0.95"
    assert reply(*warm) == reply(*warm) != reply(*warm, "--seed", "1")
    assert reply("--top-p", "2").endswith("at most 1, but is 2.0\n")


def test_a_second_prompt_continues_the_first(model, weights):
    model.prefill(TEXT[:20])
    model.token.write([TEXT[20]])
    model.decode()
    model.prefill(TEXT[21:50])
    wanted = reference.logits(weights, TEXT[:50])[-1]
    np.testing.assert_allclose(model.logits.numpy(), wanted, atol=1e-4)


def test_a_repeated_prompt_makes_no_bind_groups(gpu, bundle, weights):
    fresh = wgpack.Runtime(gpu.device)
    model = Model(fresh, bundle, weights, capacity=CAPACITY)
    first = model.prefill(TEXT[:20])
    with watching(fresh._engine.core.backend, "bind_group") as made:
        for _ in range(3):
            model.reset()
            assert model.prefill(TEXT[:20]) == first
    assert len(made["bind_group"]) == 0


@pytest.mark.parametrize("indirect", ["always", "auto"])
def test_nothing_is_created_after_the_first_decoded_token(
    gpu, bundle, weights, indirect, monkeypatch
):
    made = []
    kinds = ["buffer", "bind_group", "compute_pipeline", "shader_module"]
    for kind in kinds:
        # The runtime makes bind groups without the device's method.
        is_raw = kind == "bind_group"
        owner = type(gpu._engine.core.backend if is_raw else gpu.device)
        method = kind if is_raw else f"create_{kind}"
        create = getattr(owner, method)

        def counted(*args, kind=kind, create=create, **kwargs):
            made.append(kind)
            return create(*args, **kwargs)

        monkeypatch.setattr(owner, method, counted)

    fresh = wgpack.Runtime(gpu.device, indirect=indirect)
    model = Model(fresh, bundle, weights, capacity=CAPACITY)
    model.prefill(TEXT[:5])
    model.decode()
    assert set(made) == set(kinds)
    made.clear()
    while model.length < CAPACITY:
        model.decode()
    assert made == []


def test_refusals_leave_the_model_usable(model, weights):
    def refusal(call, argument):
        with pytest.raises(ModelError) as caught:
            call(argument)
        return str(caught.value)

    assert refusal(model.decode, 1) == "there is no prompt to continue"
    assert refusal(model.prefill, []) == "the prompt is empty"
    assert refusal(model.prefill, [101]) == "tokens must be from 0 to 100"
    token = model.prefill(TEXT[:129])
    assert refusal(model.prefill, TEXT[:3]) == (
        "the prompt has 3 tokens, but the cache has room for only 2"
    )
    assert refusal(model.decode, 3) == (
        "cannot decode 3 tokens: the cache has room for 2"
    )
    wanted = reference.logits(weights, [*TEXT[:129], token])[-1].argmax()
    assert model.decode() == [wanted]


def test_weights_of_the_wrong_size_are_refused(gpu, bundle, weights):
    first = weights.layers[0]
    for changes, message in [
        ({"down": replace(first.down, scales=first.down.scales[1:])}, "of down_scales"),
        ({"out": first.down}, "dimension 1 of merge must be"),
        ({"mlp_norm": first.mlp_norm[:8]}, "of mlp_norm must be hidden = 64"),
    ]:
        wrong = replace(weights, layers=[replace(first, **changes)])
        with pytest.raises(wgpack.Error, match=message):
            Model(gpu, bundle, wrong, capacity=4).prefill([1])


def test_chat_reads_a_folder_and_stops_at_a_full_cache(
    folder, weights, capsys, baked_once
):
    options = ["--backend", backend(), "--bits", "4", "--context", "9"]
    assert chat.main(["--model", folder, *options, "w8 w9"]) == 0
    out, err = capsys.readouterr()
    reply = [WORDS.index(word) for word in out.split()]
    wanted = reference.logits(weights, [1, 8, 9, 2, *reply[:-1]]).argmax(-1)
    assert reply == wanted[3:].tolist()
    assert len(reply) == 6
    assert "tokens a second" in err
    assert err.endswith("The reply filled the cache of 9 tokens; see --context.\n")
