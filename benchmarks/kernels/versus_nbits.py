"""matmul_nbits beside ONNX Runtime's MatMulNBits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

import wgpack
from benchmarks.common import ort_peer
from benchmarks.common.ceilings import spin_up
from benchmarks.common.harness import profile, time_sides
from benchmarks.kernels.nbits_work import BLOCK, Ours, Work

# ONNX Runtime may sum f16 in f16. Its error is published beside ours.
_PEER_F16_TOLERANCE = 0.1


def _peer(work: Work) -> tuple[Callable[[], None], float]:
    weights, inputs = {}, {"tick": np.zeros(1, "f4")}
    for i in range(work.copies):
        weights[f"b{i}"], weights[f"scales{i}"] = work.weights(i)
    nodes = []
    for i in range(work.count):
        # An input for each cycle keeps the optimizer from merging equal products.
        a, copy = f"a{i // work.copies}", i % work.copies
        inputs[a] = work.a
        nodes.append(
            helper.make_node(
                "MatMulNBits",
                [a, f"b{copy}", f"scales{copy}"],
                [f"y{i}"],
                domain="com.microsoft",
                K=work.k,
                N=work.n,
                bits=4,
                block_size=BLOCK,
                accuracy_level=work.level,
            )
        )
    nodes.append(helper.make_node("Neg", ["tick"], ["tock"]))
    outputs: dict[str, ort_peer.Spec] = {"tock": ((1,), "f4")}
    outputs |= {f"y{i}": ((work.m, work.n), work.dtype) for i in range(work.count)}
    peer = ort_peer.bound_peer(nodes, inputs, outputs, weights)
    limit = _PEER_F16_TOLERANCE if work.dtype == "f2" else max(work.tolerance, 1e-4)
    return peer.run_and_wait, work.error("ORT", peer.read(f"y{work.count - 1}"), limit)


def measure(runtimes: dict[str, wgpack.Runtime], work: Work) -> dict[str, Any]:
    """Time one product on each runtime and on the peer."""
    sides: dict[str, Callable[[], object]] = {}
    errors, steps = {}, {}
    for name, gpu in runtimes.items():
        ours, kernel = Ours(gpu, work), gpu.load().matmul_nbits
        steps[name], sides[name], errors[name] = ours.capture(kernel)
    sides["ort"], errors["ort"] = _peer(work)
    before = spin_up(runtimes["wgpack"])
    timings = time_sides(sides, per=work.count, seconds=0.1, before=before)
    ratios = {name: timings["ort"].median / timings[name].median for name in runtimes}
    shown = (f"{name} {t} error {errors[name]:.1e}" for name, t in timings.items())
    print(work, *shown, *(f"{r:.2f}x" for r in ratios.values()), sep=" | ", flush=True)
    return {
        "work": str(work),
        "flop": 2 * work.m * work.k * work.n,
        "weight_bytes": work.weight_bytes,
        "micros": {name: timing.micros() for name, timing in timings.items()},
        "errors": errors,
        "profile": {name: profile(step, work.count) for name, step in steps.items()},
        "ratios": ratios,
    }
