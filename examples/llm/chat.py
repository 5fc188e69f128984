"""Chat with a small language model, on any GPU that wgpu reaches."""

import argparse
import sys
import time

from checkpoint import DEFAULT, Checkpoint
from model import Model, bake, check_room
from sampling import GREEDY, Sampling
from weights import ModelError

import wgpack


def note(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, but is {text}")
    return int(text)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("prompt", help="what to ask")
    add("--bits", type=int, choices=[4, 8], default=8, help="of each weight")
    add("--max-tokens", type=positive, default=256, help="the longest reply")
    add("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    add("--top-k", type=int, default=0, help="draw among so many tokens; 0 for all")
    add("--top-p", type=float, default=1.0, help="draw among this much probability")
    add("--seed", type=int, default=0, help="of the draws")
    add("--context", type=positive, default=2048, help="tokens that the cache holds")
    add("--dtype", choices=["f32", "f16"], default="f32", help="of the activations")
    add("--backend", choices=["wgpu", "dawn"], default="wgpu", help="of WebGPU")
    add("--model", default=DEFAULT, help="a folder, or a name on the Hugging Face hub")
    return parser.parse_args(argv)


def chat(options: argparse.Namespace) -> None:
    try:
        options.prompt.encode()
    except UnicodeError:
        raise ModelError("the prompt holds bytes that are not text") from None
    sampling = Sampling(
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        seed=options.seed,
    )
    if sampling.temperature == 0 and sampling != GREEDY:
        note("--top-k, --top-p and --seed have no effect without --temperature.")
    note(f"Reading {options.model}")
    checkpoint = Checkpoint(options.model)
    tokenizer = checkpoint.tokenizer()
    text = checkpoint.chat_text(options.prompt)
    prompt = list(tokenizer.encode(text, add_special_tokens=False).ids)
    capacity = min(options.context, checkpoint.config.positions)
    check_room(len(prompt), 0, capacity)

    try:
        weights = checkpoint.weights(
            options.bits,
            lambda done, total: note(f"\rQuantizing layer {done} of {total}", end=""),
        )
    finally:
        note("")
    note("Baking kernels")
    bundle, gpu = bake(), wgpack.Runtime(backend=options.backend)
    note(f"Running on {gpu.device.adapter.info['device']}\n")
    model = Model(
        gpu, bundle, weights, capacity=capacity, dtype=options.dtype, sampling=sampling
    )

    stream = tokenizer.decode_stream(skip_special_tokens=True)
    stop = checkpoint.stop_tokens()
    times = [time.perf_counter()]
    for token in model.generate(prompt, options.max_tokens):
        times.append(time.perf_counter())
        if token in stop:
            break
        print(stream.step(token) or "", end="", flush=True)
    print()

    report = f"\n{len(prompt)} prompt tokens in {times[1] - times[0]:.2f} s"
    report += f", {len(times) - 1} reply tokens"
    # The second token waits for the driver to compile the decoding kernels.
    if len(times) > 3:
        report += f" at {(len(times) - 3) / (times[-1] - times[2]):.1f} tokens a second"
    note(report)
    if model.length == capacity and token not in stop:
        note(f"The reply filled the cache of {capacity} tokens; see --context.")


def main(argv: list[str] | None = None) -> int:
    try:
        chat(parse(argv))
    except (ModelError, wgpack.Error) as error:
        note(f"error: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
