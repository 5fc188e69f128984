"""The cost of a dispatch: a chain of 300 tiny dependent additions, run every way."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import wgpu
from onnx import helper

import wgpack
from benchmarks.common import ort_peer
from benchmarks.common.ceilings import probes
from benchmarks.common.harness import Timing, check, time_sides

CHAIN, SIZE = 300, 256
X = np.arange(SIZE, dtype="f4")
ONES = np.ones(SIZE, "f4")

# Each side runs the chain and reads its result back, which is also how it waits.
Side = Callable[[], Any]

_PLAIN_ADD = """
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(256) fn main(@builtin(local_invocation_index) i: u32) {
  out[i] = a[i] + b[i];
}"""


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


def plain_wgpu(device: Any) -> Side:
    """What one would write by hand: a bind group and a submit for each call."""
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    x, ones, *spares = (
        device.create_buffer_with_data(data=data, usage=usage)
        for data in (X, ONES, X, X)
    )
    module = device.create_shader_module(code=_PLAIN_ADD)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    layout = pipeline.get_bind_group_layout(0)

    def run() -> Any:
        y = x
        for i in range(CHAIN):
            buffers, y = (y, ones, spares[i % 2]), spares[i % 2]
            entries = [{"binding": n, "resource": b} for n, b in enumerate(buffers)]
            encoder = device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(
                0, device.create_bind_group(layout=layout, entries=entries)
            )
            compute.dispatch_workgroups(1)
            compute.end()
            device.queue.submit([encoder.finish()])
        return np.frombuffer(device.queue.read_buffer(y), "f4")

    return run


def peer(capture: bool, pending: int) -> Side:
    nodes = [
        helper.make_node("Add", [f"y{i}", "ones"], [f"y{i + 1}"]) for i in range(CHAIN)
    ]
    session = ort_peer.bound_peer(
        nodes,
        {"y0": X, "ones": ONES},
        {f"y{CHAIN}": ((SIZE,), "f4")},
        capture=capture,
        options={"maxNumPendingDispatches": str(pending)},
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


def ours(gpu: wgpack.Runtime) -> dict[str, Side]:
    forced = wgpack.Runtime(gpu.device, indirect="always")
    return {
        "replay": replayed(gpu),
        "replay, 60 counted": replayed(gpu, counted=True),
        "replay, 60 forced indirect": replayed(forced, counted=True),
        "eager": eager(gpu),
        "plain wgpu-py": plain_wgpu(gpu.device),
    }


def measure(gpu: wgpack.Runtime, seconds: float) -> dict[str, Any]:
    sides = ours(gpu)
    chosen = {}
    for name, capture in (("ort", True), ("ort, no capture", False)):
        # The option belongs to the peer's device, so one session lives at a time.
        trials = {
            pending: timed({name: peer(capture, pending)}, seconds / 4)[name].median
            for pending in (16, 32, 64, 128, 512)
        }
        print(name, {p: round(t * 1e6, 2) for p, t in trials.items()}, flush=True)
        chosen[name] = capture, min(trials, key=trials.__getitem__)
    timings = timed(sides | {"ort": peer(*chosen["ort"])}, seconds)
    timings |= timed({"ort, no capture": peer(*chosen["ort, no capture"])}, seconds)
    timings["already encoded"] = already_encoded(gpu, 100)
    for name, timing in timings.items():
        print(f"{name}: {timing} a dispatch", flush=True)
    return {name: timing.micros() for name, timing in timings.items()}


def guard_or_indirect(device: Any, bounds: list[int]) -> dict[int, dict[str, float]]:
    """Time a dispatch of one live workgroup both ways, for bounds in workgroups."""
    results = {}
    for bound in bounds:
        sides: dict[str, Side] = {}
        for mode in ("never", "always"):
            sides[mode] = _sparse_chain(wgpack.Runtime(device, indirect=mode), bound)
        timings = timed(sides, 0.05)
        results[bound] = {mode: round(t.median * 1e6, 2) for mode, t in timings.items()}
        print(f"bound of {bound} workgroups: {results[bound]}", flush=True)
    return results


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
