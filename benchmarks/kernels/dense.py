"""Dense products and attention, beside PyTorch and ONNX Runtime.

A call's tensors stay the same from one repeat to the next, on every side.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from benchmarks.common import harness, held_out, ort_graphs
from benchmarks.common.results import Results, Row, parser, spread
from benchmarks.kernels.calls import (
    PEER_TOLERANCE,
    PYTORCH,
    Call,
    Side,
    measure,
    require,
)
from benchmarks.kernels.products import attention, matmul

# A call, the backends that must each reach its target, the unit and the target.
Target = tuple[Call, list[str], str, float]
_PEER_RUNS = 8


def _targets(small: bool) -> Iterator[Target]:
    side, tokens = (64, 80) if small else (4096, 2048)
    yield matmul(side, side, side, "f2"), ["Dawn", "Dawn unchecked"], "TFLOP/s", 220
    yield matmul(side, side, side, "f4"), ["wgpu"], "TFLOP/s", 38
    yield attention(tokens, 24, 8, 128, "f2"), ["Dawn"], "ms", 0.45
    yield attention(tokens // 2, 8, 8, 256, "f2"), ["wgpu", "Dawn"], "ms", 0.7


def _held_out(small: bool) -> Iterator[tuple[str, Call]]:
    for dtype, name in (("f2", "f16"), ("f4", "f32")):
        for m, k, n in [(40, 48, 56)] if small else held_out.PRODUCTS:
            yield f"dense products in {name}", matmul(m, k, n, dtype)
    for tokens, heads, kv_heads, size in (
        [(20, 4, 2, 64)] if small else held_out.ATTENTION
    ):
        yield "causal attention in f16", attention(tokens, heads, kv_heads, size, "f2")


def _ort(call: Call) -> Side:
    """The graph is one operator, so maxNumPendingDispatches plays no part."""
    outputs: dict[str, ort_graphs.Spec | str]
    if call.kernel == "matmul":
        a, b = call.inputs
        node, shape = (
            helper.make_node("MatMul", ["a", "b"], ["y"]),
            (len(a), b.shape[1]),
        )
        outputs, weights = {"y": (shape, a.dtype)}, [numpy_helper.from_array(b, "b")]
        peer = ort_graphs.bound_peer([node], {"a": a}, outputs, weights)
    else:
        q, k, v, keys, values = call.inputs
        shape, tokens = q.shape, q.shape[1]
        inputs = {"q": q, "k": k, "v": v}
        inputs = {name: a.reshape(1, tokens, -1) for name, a in inputs.items()}
        inputs |= {"keys": keys, "values": values}
        inputs |= {
            "last": np.array([tokens - 1], "i4"),
            "total": np.array([tokens], "i4"),
        }
        outputs = {
            "y": (inputs["q"].shape, q.dtype),
            "keys2": "keys",
            "values2": "values",
        }
        node = helper.make_node(
            "GroupQueryAttention",
            list(inputs),
            list(outputs),
            domain="com.microsoft",
            num_heads=q.shape[2],
            kv_num_heads=k.shape[2],
        )
        peer = ort_graphs.bound_peer([node], inputs, outputs)
    return (
        lambda: peer.run_and_wait(_PEER_RUNS),
        _PEER_RUNS,
        peer.read("y").reshape(shape),
    )


class Bench:
    def __init__(self, args: Any) -> None:
        self.gpus, self._small = harness.runtimes(), args.small
        self.results = Results(
            args.out / "dense.json", harness.machine(self.gpus["wgpu"])
        )

    def time(self, call: Call, title: str) -> Row:
        peers = {}
        with self.results.case(f"ORT, {call}"):
            peers["ORT"] = _ort(call)
        found = measure(call, self.gpus, seconds=0.015, rounds=3, peers=peers)
        row: Row = {"call": str(call)}
        for side in (*self.gpus, *peers, PYTORCH):
            with self.results.case(str(call)):
                require(side, found.errors[side], PEER_TOLERANCE)
                row[side] = spread(found.times[side], 1e-3)
        best = min(found.times[side].median for side in self.gpus)
        row["our best, TFLOP/s"] = call.flop / best / 1e12
        row |= {"_errors": found.errors, "_profiles": found.profiles}
        self.results.add(f"Dense products and attention on {title}, in ms", row)
        return row

    def tuned(self) -> None:
        for call, backends, unit, target in _targets(self._small):
            with self.results.case(str(call)):
                row = self.time(call, "the tuned shapes")
                for backend in backends:
                    ms = row[backend]["median"]
                    figure = ms if unit == "ms" else call.flop / ms / 1e9
                    work = f"{call} on {backend}, {unit}"
                    self.results.target(
                        work,
                        figure,
                        target,
                        at_most=unit == "ms",
                        profile=row["_profiles"][backend],
                    )

    def held_out(self) -> None:
        rows: dict[str, list[Row]] = {}
        for name, call in _held_out(self._small):
            with self.results.case(str(call)):
                row = self.time(call, "held-out shapes")
                rows.setdefault(name, []).append(row)
        for name, found in rows.items():
            for backend in ("wgpu", "Dawn"):
                for peer in ("ORT", PYTORCH):
                    both = [(row[peer], row[backend]) for row in found if peer in row]
                    if ratios := [
                        theirs["median"] / ours["median"] for theirs, ours in both
                    ]:
                        self.results.headline(name, backend, peer, ratios)


def main() -> int:
    args = parser(__doc__, sizes=True).parse_args()
    bench = Bench(args)
    if "tuned" in args.sizes:
        bench.tuned()
    if "held-out" in args.sizes:
        bench.held_out()
    return bench.results.finish()


if __name__ == "__main__":
    sys.exit(main())
