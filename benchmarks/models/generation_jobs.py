"""The work of generation.py: its models, their files, and each side's way to do it."""

import runpy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
import wgpack_aot
from benchmarks.common.driver import finish_compiling
from benchmarks.common.harness import noise
from benchmarks.models.cases import Array
from benchmarks.models.decoders import Decoder, decoder_feed

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "transcribe.py"))
# The positions of Whisper's decoder, which the example's state has room for.
_WHISPER_CAPACITY = 448


@dataclass(frozen=True)
class Job:
    """Some tokens of a model in one precision, and the folder of its files."""

    title: str
    sizes: Decoder
    count: int
    precision: str = "f32"
    folder: Path = Path()

    def shrunk(self) -> "Job":
        return replace(self, sizes=Decoder(self.sizes.family, 2, 2, 2, 64), count=6)

    @property
    def capacity(self) -> int:
        return _WHISPER_CAPACITY if self.sizes.has_encoder else self.count

    def tokens(self) -> list[int]:
        rng = np.random.default_rng(0)
        return list(map(int, rng.integers(3, self.sizes.vocabulary, self.count)))

    def sound(self) -> Array:
        """Noise that swells and fades, so that no two frames are alike."""
        swell = np.sin(np.arange(EXAMPLE["SAMPLES"], dtype="f4") / 5000) ** 2
        return np.asarray(noise(EXAMPLE["SAMPLES"], "f4") * swell)

    def prepare(self) -> list[Array]:
        """Write both sides' files. Return the logits of `transformers`, and any keys
        of its first cross-attention: seeded logits depend little on the sound."""
        import torch
        import transformers

        from benchmarks.models import fused_graphs, spellings

        warnings.simplefilter("ignore")
        torch.set_num_threads(4)  # The other jobs are prepared at the same time.
        self.folder.mkdir(parents=True)
        sizes, f16, ids = (
            self.sizes,
            self.precision == "f16",
            torch.tensor([self.tokens()]),
        )
        dtype = "f2" if f16 else "f4"
        if sizes.has_encoder:
            network = spellings.seeded(
                sizes,
                encoder_layers=sizes.layers,
                encoder_ffn_dim=sizes.inner,
                max_target_positions=self.capacity,
            ).eval()
            for layer in network.model.decoder.layers:
                # Or it would take a plain mean, whatever the sound.
                layer.encoder_attn.q_proj.weight *= 4
            EXAMPLE["bake"](self.folder, network, f16=f16)
            extractor = transformers.WhisperFeatureExtractor()
            graph = fused_graphs.whisper_encoder(
                network, sizes, extractor.mel_filters, dtype
            )
            (self.folder / "fused_encoder.onnx").write_bytes(graph)
            graph = fused_graphs.whisper_decoder(network, sizes, self.capacity, dtype)
            heard = extractor(
                self.sound(), sampling_rate=EXAMPLE["RATE"], return_tensors="pt"
            )
            made = network(heard.input_features, decoder_input_ids=ids)
            cross = network.model.decoder.layers[0].encoder_attn
            keys = [
                EXAMPLE["split"](cross.k_proj(made.encoder_last_hidden_state), cross)
            ]
        else:
            spellings.write_decoder(
                sizes, file := self.folder / "decoder.onnx", dynamo=False
            )
            state = {"past_*": "present_*"}
            bundle = file.with_suffix(".wgpack")
            wgpack_aot.build(file, bundle, state=state, last_only="logits", f16=f16)
            network = spellings.seeded(sizes).eval()
            graph = fused_graphs.olmo(network, sizes, self.capacity, dtype)
            made, keys = network(ids), []
        (self.folder / "fused_decoder.onnx").write_bytes(graph)
        return [np.asarray(x) for x in (made.logits, *keys)]


JOBS = {
    "whisper": Job("Whisper-base", Decoder("whisper", 6, 8, 8, 64, 2048, 51865), 100),
    "olmo": Job("OLMo 2, 152M", Decoder("olmo2", 12, 12, 12, 64, 3072, 50304), 256),
}


class Ours:
    def __init__(self, job: Job, gpu: wgpack.Runtime) -> None:
        self._job, self._tokens, self._sound = job, job.tokens(), job.sound()
        self.decoder = wgpack.Session(job.folder / "decoder.wgpack", runtime=gpu)
        if job.sizes.has_encoder:
            self._encoder = wgpack.Session(job.folder / "encoder.wgpack", runtime=gpu)
        finish_compiling()

    def start(self) -> wgpack.State:
        state: wgpack.State = (
            EXAMPLE["hear"](
                self._encoder, self.decoder, self._sound, self._job.capacity
            )
            if self._job.sizes.has_encoder
            else self.decoder.new_state(self._job.capacity)
        )
        return state

    def heard(self) -> Array:
        return self.start().tensors["past_heard_key_0"].numpy()

    def feed(self, token: int, length: int) -> dict[str, Any]:
        if self._job.sizes.has_encoder:
            return {"ids": [[token]]}
        return decoder_feed([token], length)

    def __call__(self) -> Iterator[Array]:
        state = self.start()
        for length, token in enumerate(self._tokens):
            yield self.decoder.run(["logits"], self.feed(token, length), state=state)[0]


class Theirs:
    """Both graphs are captured. Only sound and tokens go up, and logits come down."""

    def __init__(self, job: Job, pending: int) -> None:
        self._tokens, self._sound = job.tokens(), job.sound()
        self._values: dict[str, Any] = {}
        self._encoder = None
        if job.sizes.has_encoder:
            self._encoder = self._open(job.folder / "fused_encoder.onnx", pending)
        self._decoder = self._open(job.folder / "fused_decoder.onnx", pending)

    def _open(self, file: Path, pending: int) -> Any:
        from benchmarks.common.ort_peer import Peer

        peer, types = Peer(file, pending=pending), {"float": "f4", "float16": "f2"}
        for listed, bind in (
            (peer.session.get_inputs(), peer.binding.bind_ortvalue_input),
            (peer.session.get_outputs(), peer.binding.bind_ortvalue_output),
        ):
            for value in listed:
                if (name := value.name.replace("present", "past")) not in self._values:
                    dtype = types.get(value.type[len("tensor(") : -1], "i4")
                    self._values[name] = peer.allocate(name, value.shape, dtype)
                bind(value.name, self._values[name])
        return peer

    def heard(self) -> Array:
        return np.asarray(self._encoder and self._encoder.read("past.heard0.k"))

    def __call__(self) -> Iterator[Array]:
        if self._encoder:
            self._encoder.write("sound", self._sound[None])
            self._encoder.run()
        for length, token in enumerate(self._tokens):
            step = {"token": [[token]], "last": [length], "total": [length + 1]}
            self._decoder.write_all({k: np.array(v, "i4") for k, v in step.items()})
            self._decoder.run()
            yield self._decoder.read("logits")


# A call does the job from its start, and yields each token's logits.
Side = Ours | Theirs
