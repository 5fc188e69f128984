"""Check exported decoders, baked with `state`, against ONNX Runtime's CPU provider.

Each tiny one must give its logits at every length up to a full cache, alone and in a
padded batch. Those with real weights must give its greedy tokens. Nothing is timed, so
any adapter will do. PyTorch is needed only for the files that the folder lacks, and
transformers for those and for the real models' tokenizers.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

import wgpack
import wgpack_aot
from benchmarks.common import harness
from benchmarks.common.results import Results
from benchmarks.models.cases import Array
from benchmarks.models.decoders import (
    EXPORTERS,
    POSITIONS,
    REAL,
    TINY,
    Decoder,
    exported,
)

# The largest error, as a share of the largest logit.
TOLERANCES = {"f32": 1e-4, "f16": 2e-2}
PROMPT, REPLY = "The three largest cities in Europe are", 32
# For each conversation, the padding before each row and the tokens of each call.
CONVERSATIONS = [
    ([0], [1] * POSITIONS),
    ([0], [POSITIONS]),
    ([0, 3, 8], [9, *[1] * 20, 2, 17, *[1] * (POSITIONS - 48)]),
]


class Conversation:
    """Ours keeps its cache as state, and ONNX Runtime is given its own in each call."""

    def __init__(
        self,
        decoder: Decoder,
        ours: wgpack.Session,
        theirs: onnxruntime.InferenceSession,
        padding: Sequence[int],
    ) -> None:
        self._ours, self._theirs = ours, theirs
        self._names = {value.name for value in theirs.get_inputs()}
        self._feed = decoder.inputs(len(padding), 0, 0)
        self._mask = (np.arange(POSITIONS) >= np.c_[padding]).astype("i8")
        given = {name: x for name, x in self._feed.items() if "cross" in name}
        self.state = ours.new_state(POSITIONS, len(padding), given)

    def step(self, ids: Array) -> tuple[Array, Array]:
        """Return our logits and theirs."""
        mask = self._mask[:, : self.state.length + ids.shape[1]]
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, self.state.length :]
        new = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        feed = {n: x for n, x in (self._feed | new).items() if n in self._names}
        wanted, *presents = self._theirs.run(None, feed)
        for value, present in zip(
            self._theirs.get_outputs()[1:], presents, strict=True
        ):
            self._feed[value.name.replace("present", "past")] = present
        feed = {name: x for name, x in feed.items() if not name.startswith("past")}
        return self._ours.run(["logits"], feed, state=self.state)[0], wanted


def check(
    gpu: wgpack.Runtime, name: str, source: Path, bundle: Path, precision: str
) -> dict[str, object]:
    state, limit = {"past_*": "present_*"}, TOLERANCES[precision]
    wgpack_aot.build(source, bundle, state=state, f16=precision == "f16")
    sides = wgpack.Session(bundle, runtime=gpu), onnxruntime.InferenceSession(source)
    errors, row = [], dict[str, object]()
    if name in TINY:
        random = np.random.default_rng(0)
        for padding, steps in CONVERSATIONS:
            talk = Conversation(TINY[name], *sides, padding)
            for tokens in steps:
                ids = random.integers(0, TINY[name].vocabulary, (len(padding), tokens))
                label = f"{len(padding)} rows of {talk.state.length} + {tokens} tokens"
                errors.append(harness.check(label, *talk.step(ids), limit))
    else:
        import transformers

        decoder, checkpoint = REAL[name]
        words = transformers.AutoTokenizer.from_pretrained(checkpoint)
        talk, reply = Conversation(decoder, *sides, [0]), list[int]()
        for _ in range(REPLY):
            got, wanted = talk.step(np.array([reply[-1:] or words.encode(PROMPT)]))
            errors.append(harness.check(f"token {len(reply)}", got, wanted, limit))
            reply.append(int(got[0, -1].argmax()))
            if reply[-1] != wanted[0, -1].argmax():
                raise AssertionError(f"token {len(reply)} is not ONNX Runtime's")
        row["reply"] = repr(words.decode(reply))
    return {"calls": len(errors), "error": max(errors)} | row


def main() -> int:
    options, names = argparse.ArgumentParser(description=__doc__), [*TINY, *REAL]
    add = options.add_argument
    add("--folder", type=Path, help="keep the exports here, and reuse them")
    add("--models", nargs="+", choices=names, default=names)
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    add("--precision", choices=list(TOLERANCES), default="f32")
    add("--backend", choices=list(harness.BACKENDS), default="wgpu")
    add("--out", type=Path, default=Path("build/benchmarks"))
    args = options.parse_args()
    gpu = wgpack.Runtime(**harness.BACKENDS[args.backend])
    results = Results(args.out / "decoding.json", harness.machine(gpu))
    for name in args.models:
        for exporter in args.exporters:
            scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            with results.case(f"{name} by {exporter}"), scratch as folder:
                source = exported(name, exporter, args.folder or Path(folder))
                bundle = Path(folder, "decoder.wgpack")
                row = check(gpu, name, source, bundle, args.precision)
                results.add("Decoders", {"model": name, "exporter": exporter} | row)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
