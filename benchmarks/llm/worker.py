"""One side of decode.py on one model. It is a process of its own, so that its memory
and its time to the first token are its own too."""

import json
import pickle
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from benchmarks.common.driver import finish_compiling
from benchmarks.llm.random_weights import MODELS, Array, prompt_of


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    folder: str
    contexts: list[int]
    tokens: int
    rounds: int

    @property
    def capacity(self) -> int:
        return max(self.contexts) + self.tokens + 8


class Decoder(Protocol):
    def prefill(self, prompt: Sequence[int]) -> int:
        """Start over with a prompt, and read the token that follows."""

    def decode(self) -> int:
        """Take a step, and read its token."""

    def force(self, token: int) -> None:
        """Replace the token that the next step is fed."""

    def logits(self) -> Array: ...

    def profile(self) -> dict[str, list[float]]:
        """Return the microseconds of one step's dispatches, by shader key."""


def _open(job: Job, side: str, settings: dict[str, Any]) -> Decoder:
    folder, config = Path(job.folder), MODELS[job.model]
    if side == "wgpack":
        from benchmarks.llm.ours import Ours

        return Ours(folder, config, job.capacity, **settings)
    if side in ("session", "capture"):
        from benchmarks.llm.exported import ByCapture, BySession

        way = BySession if side == "session" else ByCapture
        return way(folder, job.capacity, **settings)
    from benchmarks.llm.theirs import Theirs

    return Theirs(folder / "llm.onnx", config, job.capacity, **settings)


def work(job: Job, side: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the clock at the first token, and for each context samples and logits."""
    decoder, first, contexts = _open(job, side, settings), None, {}
    for context in job.contexts:
        *prompt, forced = prompt_of(MODELS[job.model], context)
        decoder.prefill(prompt)
        first = first or time.time()
        finish_compiling()
        found: dict[str, Any] = {"prefill": [], "decoding": []}
        for _ in range(4):
            decoder.decode()
        for _ in range(job.rounds):
            start = time.perf_counter()
            decoder.prefill(prompt)
            middle = time.perf_counter()
            for _ in range(job.tokens):
                decoder.decode()
            end = time.perf_counter()
            found["prefill"].append(context / (middle - start))
            found["decoding"].append(job.tokens / (end - middle))
        # Every side is fed the same token, so that a near tie cannot part them.
        decoder.prefill(prompt)
        logits = decoder.logits()
        decoder.force(forced)
        decoder.decode()
        found["logits"] = [logits, decoder.logits()]
        contexts[context] = found | {"profile": decoder.profile()}
    sampling = decoder.sampling() if hasattr(decoder, "sampling") else {}
    return {"first": first, "contexts": contexts, "sampling": sampling}


if __name__ == "__main__":
    fields, side, settings = json.loads(sys.argv[1])
    found = work(Job(**fields), side, settings)
    Path(fields["folder"], "found.pickle").write_bytes(pickle.dumps(found))
