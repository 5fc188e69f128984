"""Turn a WAV file into text with Whisper: exported, baked, and decoded with state.

    pip install ".[onnx]" torch transformers
    python examples/transcribe.py speech.wav

Only `bake` needs the builder and PyTorch. An application would run it once, and ship
the two bundles. The encoder hears 30 seconds at a time, and gives the keys and values
that the decoder attends to. The decoder's own cache stays on the GPU.
"""

import json
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import wgpack

MODEL = "openai/whisper-tiny"
FOLDER = Path("build/whisper")
RATE = 16000
SAMPLES = 30 * RATE


def encode(whisper: Any, filters: Any, sound: Any) -> list[Any]:
    """In PyTorch: from sound to each layer's keys and values for cross-attention."""
    import torch

    window = torch.from_numpy(np.hanning(401)[:-1]).float()
    spectra = torch.stft(sound, 400, 160, window=window, return_complex=False)
    levels = (filters @ spectra.square().sum(-1)[..., :-1]).clamp(1e-10).log10()
    features = (torch.maximum(levels, levels.max() - 8) + 4) / 4
    heard = whisper.model.encoder(features).last_hidden_state
    return [
        split(project(heard), layer.encoder_attn)
        for layer in whisper.model.decoder.layers
        for project in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
    ]


def decode(whisper: Any, ids: Any, *caches: Any) -> list[Any]:
    """In PyTorch: from tokens and both caches to logits and the present."""
    import torch

    def attend(own: Any, x: Any, k: Any, v: Any, mask: Any = None) -> Any:
        q = split(own.q_proj(x), own)
        made = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        return own.out_proj(made.transpose(1, 2).flatten(2))

    decoder, present = whisper.model.decoder, []
    past, heard = iter(caches[: len(caches) // 2]), iter(caches[len(caches) // 2 :])
    before, total = caches[0].shape[2], caches[0].shape[2] + ids.shape[1]
    places = torch.arange(before, total)
    is_seen = torch.arange(total) <= places[:, None]
    x = decoder.embed_tokens(ids) + decoder.embed_positions.weight[places]
    for layer in decoder.layers:
        own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
        for project in own.k_proj, own.v_proj:
            present.append(torch.cat([next(past), split(project(normed), own)], 2))
        x = x + attend(own, normed, present[-2], present[-1], is_seen)
        normed = layer.encoder_attn_layer_norm(x)
        x = x + attend(layer.encoder_attn, normed, next(heard), next(heard))
        x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
    return [whisper.proj_out(decoder.layer_norm(x)), *present]


def split(x: Any, attention: Any) -> Any:
    """Return [1, tokens, width] as [1, heads, tokens, head size]."""
    return x.view(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def export(folder: Path, whisper: Any) -> None:
    import torch
    import transformers

    extractor = transformers.WhisperFeatureExtractor(whisper.config.num_mel_bins)
    filters = torch.from_numpy(extractor.mel_filters.T).float()

    def write(name: str, function: Any, given: dict[str, Any], **more: Any) -> None:
        module = torch.nn.ModuleList([whisper]).eval()
        module.forward = lambda *inputs: function(whisper, *inputs)
        inputs, file = tuple(given.values()), folder / f"{name}.onnx"
        torch.onnx.export(
            module, inputs, file, input_names=[*given], dynamo=False, **more
        )

    layers = range(whisper.config.decoder_layers)
    parts = [f"{kind}_{layer}" for layer in layers for kind in ("key", "value")]
    sound = torch.zeros(1, SAMPLES)
    with torch.no_grad():
        made = zip(parts, encode(whisper, filters, sound), strict=True)
    heard = {f"past_heard_{part}": x for part, x in made}
    past = {
        f"past_{part}": heard[f"past_heard_{part}"][:, :, :3].clone() for part in parts
    }
    folder.mkdir(parents=True, exist_ok=True)
    write(
        "encoder",
        lambda whisper, sound: encode(whisper, filters, sound),
        {"sound": sound},
        output_names=[*heard],
    )
    write(
        "decoder",
        decode,
        {"ids": torch.zeros(1, 2, dtype=torch.int64), **past, **heard},
        output_names=["logits", *(f"present_{part}" for part in parts)],
        dynamic_axes={"ids": {1: "tokens"}} | {name: {2: "past"} for name in past},
    )


def bake(folder: Path, whisper: Any = None, **options: Any) -> None:
    """Bake any Whisper of `transformers`, with the builder's options, such as `f16`."""
    from transformers import WhisperForConditionalGeneration

    import wgpack_aot

    export(folder, whisper or WhisperForConditionalGeneration.from_pretrained(MODEL))
    wgpack_aot.build(folder / "encoder.onnx", folder / "encoder.wgpack", **options)
    # No output matches past_heard_*, so those are given once, and never change.
    options |= {"state": {"past_*": "present_*"}, "last_only": "logits"}
    wgpack_aot.build(folder / "decoder.onnx", folder / "decoder.wgpack", **options)


def read_sound(file: Path) -> NDArray[np.float32]:
    """Return one channel at Whisper's rate."""
    with wave.open(str(file)) as sound:
        channels, width, rate, count, *_ = sound.getparams()
        if width != 2:
            raise SystemExit(f"{file} has samples of {8 * width} bits, and not of 16")
        whole = np.frombuffer(sound.readframes(count), "<i2")
    samples = whole.reshape(-1, channels).mean(axis=1) / 2**15
    if rate != RATE and (length := len(samples) * RATE // rate):
        samples = np.fft.irfft(np.fft.rfft(samples), length) * RATE / rate
    return np.asarray(samples, np.float32)


def read_json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def text_of(tokens: list[int]) -> str:
    """The vocabulary spells the bytes that do not print as letters from U+0100 on."""
    hidden = [n for n in range(256) if n == 32 or not chr(n).isprintable()]
    words = {token: word for word, token in read_json("vocab.json").items()}
    letters = "".join(words.get(token, "") for token in tokens)
    data = letters.translate(dict(enumerate(hidden, 256))).encode("latin-1")
    return data.decode(errors="replace").strip()


def hear(
    encoder: wgpack.Session,
    decoder: wgpack.Session,
    sound: NDArray[np.float32],
    capacity: int,
) -> wgpack.State:
    """Return the decoder's state at the start of up to 30 seconds."""
    padded = np.pad(sound, (0, SAMPLES - len(sound)))[None]
    # As a kernel, the encoder leaves its results on the GPU.
    made = encoder.kernel(encoder.runtime.tensor(padded))
    heard = {out.name: x for out, x in zip(encoder.get_outputs(), made, strict=True)}
    return decoder.new_state(capacity, given=heard)


def tokens_of(
    encoder: wgpack.Session, decoder: wgpack.Session, sound: NDArray[np.float32]
) -> list[int]:
    """Return the likeliest token at each step, for up to 30 seconds."""
    rules = read_json("generation_config.json")
    state = hear(encoder, decoder, sound, rules["max_length"])

    def scores_after(*ids: int) -> Any:
        return decoder.run(["logits"], {"ids": [list(ids)]}, state=state)[0][0, 0]

    scores = scores_after(rules["decoder_start_token_id"])
    language = max(rules["lang_to_id"].values(), key=scores.__getitem__)
    task = rules["task_to_id"]["transcribe"], rules["no_timestamps_token_id"]
    scores, tokens = scores_after(language, *task), list[int]()
    scores[rules["begin_suppress_tokens"]] = -np.inf
    while state.length < rules["max_length"]:
        scores[rules["suppress_tokens"]] = -np.inf
        if (token := int(scores.argmax())) == rules["eos_token_id"]:
            break
        tokens.append(token)
        scores = scores_after(token)
    return tokens


def transcribe(folder: Path, file: Path) -> str:
    sound = read_sound(file)
    encoder, decoder = (
        wgpack.Session(folder / f"{name}.wgpack") for name in ("encoder", "decoder")
    )
    tokens = []
    for start in range(0, len(sound), SAMPLES):
        tokens += tokens_of(encoder, decoder, sound[start : start + SAMPLES])
    return text_of(tokens)


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    if not (FOLDER / "decoder.wgpack").exists():
        bake(FOLDER)
    print(transcribe(FOLDER, Path(sys.argv[1])))


if __name__ == "__main__":
    main()
