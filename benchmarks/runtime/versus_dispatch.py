"""The cost of a dispatch: a chain of 300 tiny dependent additions, run every way."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

import wgpack
from benchmarks.common import harness, ort_graphs, ort_peer
from benchmarks.common.ceilings import probes
from benchmarks.common.harness import Timing, check, time_sides
from benchmarks.common.results import Results, parser, spread

CHAIN, SIZE = 300, 256
COUNTED = "with 60 sized by one GPU count"
X = np.arange(SIZE, dtype="f4")
ONES = np.ones(SIZE, "f4")

# Each side runs the chain and reads its result back, which is also how it waits.
Side = Callable[[], Any]


def chain(gpu: wgpack.Runtime, *, counted: bool = False) -> Callable[[], wgpack.Tensor]:
    """Return the chain as a function. With `counted`, a GPU count sizes every fifth."""
    add, add_first = gpu.load().add, gpu.load(probes()).add_first
    x, ones, count = gpu.tensor(X), gpu.tensor(ONES), gpu.tensor([SIZE], "u32")

    def run() -> wgpack.Tensor:
        y = x
        for i in range(CHAIN):
            y = add_first(y, ones, n=count) if counted and i % 5 == 0 else add(y, ones)
        return y

    return run


def replayed(gpu: wgpack.Runtime, *, counted: bool = False) -> Side:
    run = chain(gpu, counted=counted)
    with gpu.capture() as step:
        y = run()

    def replay() -> Any:
        step.replay()
        return y.numpy()

    return replay


def eager(gpu: wgpack.Runtime) -> Side:
    run = chain(gpu)
    return lambda: run().numpy()


def already_encoded(gpu: wgpack.Runtime, runs: int) -> Timing:
    """The floor: submit and wait, with the encoding done beforehand."""
    run = chain(gpu)
    with gpu.capture() as step:
        y = run()
    samples = []
    for _ in range(runs):
        encoder = gpu.device.create_command_encoder()
        step.encode(encoder)
        finished = encoder.finish()
        start = time.perf_counter()
        gpu.device.queue.submit([finished])
        result = y.numpy()
        samples.append((time.perf_counter() - start) / CHAIN)
        check("already encoded", result, X + CHAIN, 0)
    return Timing.of(samples)


def peer(capture: bool, pending: int) -> Side:
    nodes = [
        helper.make_node("Add", [f"y{i}", "ones"], [f"y{i + 1}"]) for i in range(CHAIN)
    ]
    session = ort_graphs.bound_peer(
        nodes,
        {"y0": X, "ones": ONES},
        {f"y{CHAIN}": ((SIZE,), "f4")},
        capture=capture,
        pending=pending,
    )

    def run() -> Any:
        session.run()
        return session.read(f"y{CHAIN}")

    return run


def timed(sides: dict[str, Side], seconds: float) -> dict[str, Timing]:
    timings = time_sides(sides, per=CHAIN, seconds=seconds, rounds=5)
    for name, side in sides.items():
        check(name, side(), X + CHAIN, 0)
    return timings


def chains(results: Results, seconds: float) -> None:
    gpus, sides = harness.runtimes(), dict[str, Side]()
    for backend, gpu in gpus.items():
        forced = wgpack.Runtime(gpu.device, indirect="always")
        sides |= {
            f"replayed;{backend}": replayed(gpu),
            f"{COUNTED};{backend}": replayed(gpu, counted=True),
            f'the same with `indirect="always"`;{backend}': replayed(
                forced, counted=True
            ),
            f"eager;{backend}": eager(gpu),
        }
    # One of the peer's sessions lives at a time, so each takes turns with its own kind.
    timings: dict[str, Timing] = {}
    for way, capture in (("replayed", True), ("eager", False)):
        kind = {
            n: side for n, side in sides.items() if n.startswith("eager") != capture
        }
        with results.case(f"ORT, {way}"):
            kind[f"{way};ORT"] = best_peer(capture, seconds / 4)
        timings |= timed(kind, seconds)
        del kind
    for backend, gpu in gpus.items():
        timings[f"the floor: encoded already;{backend}"] = already_encoded(gpu, 50)

    rows: dict[str, dict[str, Any]] = {}
    for name, timing in timings.items():
        way, side = name.split(";")
        rows.setdefault(way, {"way": way})[side] = spread(timing)
    for row in rows.values():
        results.add("The cost of a dispatch, in µs", row)
    median = {name: timing.median for name, timing in timings.items()}
    for backend in ("wgpu", "Dawn"):
        ratio = median["replayed;ORT"] / median[f"replayed;{backend}"]
        results.target(
            f"replaying {CHAIN} dispatches on {backend}, against ORT", ratio, 1
        )
    ratio = median["replayed;wgpu"] / median[f"{COUNTED};wgpu"]
    results.target(f"that on wgpu {COUNTED}, against without", ratio, 0.8)


def best_peer(capture: bool, seconds: float) -> Side:
    def trial(pending: int) -> float:
        return timed({"ORT": peer(capture, pending)}, seconds)["ORT"].median

    return peer(capture, ort_peer.best_pending(trial, (16, 32, 64, 128, 512)))


def guard_or_indirect(results: Results, bounds: list[int]) -> None:
    """Time a dispatch of one live workgroup both ways, for bounds in workgroups."""
    device = wgpack.Runtime().device
    for bound in bounds:
        sides = {
            "guarded": _sparse_chain(wgpack.Runtime(device, indirect="never"), bound),
            "indirect": _sparse_chain(wgpack.Runtime(device, indirect="always"), bound),
        }
        row = {way: timing.median * 1e6 for way, timing in timed(sides, 0.05).items()}
        results.add("Launching a count, in µs", {"bound, in workgroups": bound, **row})


def _sparse_chain(gpu: wgpack.Runtime, bound: int) -> Side:
    ops, add_first = gpu.load(), gpu.load(probes()).add_first
    y, ones = (gpu.tensor(np.resize(data, bound * SIZE)) for data in (X, ONES))
    spares, count = [gpu.empty(y.shape) for _ in range(2)], gpu.tensor([SIZE], "u32")
    with gpu.capture() as step:
        for i in range(CHAIN):
            y = add_first(y, ones, n=count, out=spares[i % 2])
        head = ops.slice(y, starts=[0], ends=[SIZE], steps=[1])

    def run() -> Any:
        step.replay()
        return head.numpy()

    return run


def main() -> int:
    args = parser(__doc__).parse_args()
    results = Results(args.out / "dispatch.json", harness.machine(wgpack.Runtime()))
    with results.case("chains"):
        chains(results, 0.02 if args.small else 0.15)
    with results.case("counts"):
        guard_or_indirect(results, [1, 16] if args.small else [1, 4096, 16384, 65536])
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
