"""Decoding speed of examples/llm against ONNX Runtime's WebGPU provider.

Both load one file of seeded random 4-bit weights and run in f16, each in a process of
its own. `ort` keeps the whole step on the GPU; `ort-host` picks each token on the
host, as onnxruntime-genai does. Ratios are against the faster of the two.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import wgpack
from benchmarks.common.ceilings import copy_bandwidth
from benchmarks.common.harness import PAST_CACHE, machine
from benchmarks.llm import random_weights
from benchmarks.llm.random_weights import MODELS, Array, prompt_of
from benchmarks.llm.worker import Job, report

SIDES = ["wgpack", "ort", "ort-host"]
SHADER_CACHES = ["__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"]
TARGET = 1.5
# Relative error of the logits. ONNX Runtime sums in f16; unrelated logits give 1.4.
TOLERANCE = 0.1


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(MODELS), default=["smollm2", "phi4-mini"])
    add("--contexts", nargs="+", type=int, default=[128, 2048])
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--tokens", type=int, default=64, help="decoded in each round")
    add("--rounds", type=int, default=3, help="the median is reported")
    add("--indirect", choices=["auto", "always", "never"], default="auto")
    add("--timeout", type=float, default=300, help="seconds for each process")
    return parser.parse_args()


@contextlib.contextmanager
def watch_memory(side: str) -> Iterator[None]:
    """Report how far the first NVIDIA card's memory rises, sampled every 100 ms."""
    if not shutil.which("nvidia-smi"):
        yield
        return
    query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    command = ["nvidia-smi", *query, "--loop-ms=100"]
    before = subprocess.run(command[:-1], capture_output=True, text=True).stdout
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield
        finally:
            sampler.terminate()
        samples = [int(s) for s in sampler.communicate()[0].split() if s.isdigit()]
    if samples and before.strip().isdigit():
        report(side, f"peak GPU memory {max(samples) - int(before)} MiB")
    else:
        report(side, "peak GPU memory is unknown: nvidia-smi gave no figures")


def run_side(options: argparse.Namespace, model: str, side: str, folder: Path) -> None:
    capacity = max(options.contexts) + options.tokens + 8
    # What ships with an application, the bundle or the graph, is made beforehand.
    if side == "wgpack":
        from model import bake

        bake(folder / "llm.wgpack")
    else:
        from benchmarks.llm.graph import build

        graph = build(MODELS[model], capacity, choose=side == "ort")
        (folder / f"{side}.onnx").write_bytes(graph.SerializeToString())
    # An empty shader cache, so that no side's first token profits from an earlier run.
    env = os.environ | dict.fromkeys(SHADER_CACHES, tempfile.mkdtemp(dir=folder))
    with watch_memory(side):
        job = Job(
            model=model,
            side=side,
            folder=str(folder),
            contexts=options.contexts,
            capacity=capacity,
            tokens=options.tokens,
            rounds=options.rounds,
            indirect=options.indirect,
            started=time.time(),
        )
        command = [sys.executable, "-m", "benchmarks.llm.worker", json.dumps(vars(job))]
        subprocess.run(command, check=True, env=env, timeout=options.timeout)


def agree(name: str, ours: Array, theirs: Array) -> bool:
    theirs = theirs.astype(np.float64)
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    close = bool((errors < TOLERANCE).all())
    print(
        f"    logits {'agree with' if close else 'DIFFER from'} {name}: relative "
        f"error {errors[0]:.4f} after prefill, {errors[1]:.4f} after a step"
    )
    return close


def compare(model: str, context: int, folder: Path, bandwidth: float) -> bool:
    """Print the floor and the ratio, and return whether the logits agree."""
    config = MODELS[model]
    size = random_weights.bytes_per_token(config, context)
    print(
        f"  context {context}: a token reads {size / 1e6:.0f} MB, "
        f"a floor of {size / bandwidth * 1e3:.3f} ms"
    )
    paths = {side: folder / f"{side}-{context}.npz" for side in SIDES}
    results = {side: np.load(path) for side, path in paths.items() if path.exists()}
    ours = results.pop("wgpack", None)
    if ours is None:
        return True
    if results:
        best = min(float(result["seconds"]) for result in results.values())
        ratio = best / ours["seconds"]
        print(
            f"    {ours['seconds'] * 1e3:.3f} ms a token against {best * 1e3:.3f}: "
            f"{ratio:.2f} times the speed, {'meets' if ratio >= TARGET else 'MISSES'} "
            f"{TARGET}"
        )
    others = {side: result["logits"] for side, result in results.items()}
    if size < 1e8 and context <= 256:
        import reference

        weights = random_weights.read(config, folder)
        others["NumPy"] = reference.logits(weights, prompt_of(config, context))[-2:]
    verdicts = [agree(name, ours["logits"], theirs) for name, theirs in others.items()]
    return all(verdicts)


def main() -> int:
    options = parse()
    with wgpack.Runtime() as gpu:
        most = gpu.device.limits["max-storage-buffer-binding-size"]
        bandwidth = copy_bandwidth(gpu, min(PAST_CACHE, most))
        print(machine(gpu), f"copies {bandwidth / 1e9:.0f} GB/s", sep="\n")
    sound = True
    for model in options.models:
        print(model, flush=True)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            random_weights.write(MODELS[model], folder)
            for side in options.sides:
                try:
                    run_side(options, model, side, folder)
                except Exception as error:  # The other sides' figures are still of use.
                    report(side, f"FAILED: {error}")
                    sound = False
            for context in options.contexts:
                sound &= compare(model, context, folder, bandwidth)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
