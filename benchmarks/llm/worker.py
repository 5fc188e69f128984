"""One side of decode.py on one model. It is a process of its own, so that its memory
and its time to the first token are its own too."""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from benchmarks.llm.random_weights import MODELS, Array, prompt_of


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    side: str
    folder: str
    contexts: list[int]
    capacity: int
    tokens: int
    rounds: int
    indirect: str
    started: float


class Decoder(Protocol):
    def prefill(self, prompt: Sequence[int]) -> int:
        """Start over with a prompt, and read the token that follows."""

    def decode(self, count: int) -> int:
        """Take `count` steps, and read the last token."""

    def force(self, token: int) -> None:
        """Replace the token that the next step is fed."""

    def logits(self) -> Array: ...

    def profile(self) -> str: ...


def report(side: str, text: str) -> None:
    print(f"  {side:8} {text}", flush=True)


def open_decoder(job: Job) -> Decoder:
    folder, config = Path(job.folder), MODELS[job.model]
    if job.side == "wgpack":
        from benchmarks.llm.ours import Ours

        return Ours(folder, config, job.capacity, job.indirect)
    from benchmarks.llm.theirs import Theirs

    return Theirs(folder / f"{job.side}.onnx", config, job.capacity)


def time_rounds(
    decoder: Decoder, prompt: list[int], job: Job
) -> dict[str, list[float]]:
    """Seconds for a prefill, and for a token if each is read or only the last."""
    times = defaultdict(list)
    for _ in range(job.rounds):
        for name, batch in [("each", 1), ("last", job.tokens)]:
            start = time.perf_counter()
            decoder.prefill(prompt)
            middle = time.perf_counter()
            for _ in range(job.tokens // batch):
                decoder.decode(batch)
            times[name].append((time.perf_counter() - middle) / job.tokens)
            times["prefill"].append(middle - start)
    return times


def work(job: Job) -> None:
    decoder = open_decoder(job)
    for context in job.contexts:
        *prompt, forced = prompt_of(MODELS[job.model], context)
        decoder.prefill(prompt)
        if context == job.contexts[0]:
            first = time.time() - job.started
            report(job.side, f"first token {first:.2f} s after the process started")
        for _ in range(4):
            decoder.decode(1)
        times = time_rounds(decoder, prompt, job)
        seconds = {name: statistics.median(spans) for name, spans in times.items()}
        report(
            job.side,
            f"context {context}: {1 / seconds['each']:.1f} tokens/s "
            f"({1 / max(times['each']):.1f} to {1 / min(times['each']):.1f}), "
            f"{1 / seconds['last']:.1f} reading only the last; "
            f"prefill {context / seconds['prefill']:.0f} tokens/s",
        )
        # Both sides are fed the same token, so that a near tie cannot part them.
        decoder.prefill(prompt)
        logits = decoder.logits()
        decoder.force(forced)
        decoder.decode(1)
        path = Path(job.folder, f"{job.side}-{context}.npz")
        np.savez(path, logits=[logits, decoder.logits()], seconds=seconds["each"])
        print(decoder.profile(), end="", flush=True)


if __name__ == "__main__":
    work(Job(**json.loads(sys.argv[1])))
