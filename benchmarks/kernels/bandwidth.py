"""Memory-bound kernels against a plain copy shader, with ONNX Runtime beside each.

    python -m benchmarks.kernels.bandwidth [--more] [--no-peer] [--json FILE]

Bandwidth is the bytes of a call's inputs and output over its time. Calls alternate
between two sets of tensors, each larger than the GPU's cache. The target is 75% of the
copy, which is timed in turns with each kernel. A miss is shown with its profile.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
from benchmarks.common import ceilings, harness

Array = NDArray[Any]

TARGET = 0.75
CALLS = 16  # in a capture


@dataclass(frozen=True)
class Case:
    """A kernel on x of `[rows, cols]`, and the ONNX operator that does the same.

    `second` is its other input: "matrix", "row" or nothing. `reference` gets some rows
    of the inputs, or with `by_column` some columns, and gives those rows of the result.
    """

    kernel: str
    cols: int
    reference: Callable[..., Array]
    second: str = ""
    operator: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    by_column: bool = False


def row_sums(x: Array) -> Array:
    return np.asarray(x.sum(-1))


def softmax(x: Array) -> Array:
    powers: Array = np.exp(x)
    return np.asarray(powers / np.sum(powers, -1, keepdims=True))


def rms_norm(x: Array, scale: Array) -> Array:
    result: Array = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * scale
    return result


def layer_norm(x: Array, scale: Array) -> Array:
    return rms_norm(x - np.mean(x, -1, keepdims=True), scale)


def cases(dtype: str, *, more: bool) -> Iterator[Case]:
    other, onnx_other = ("f16", 10) if dtype == "f4" else ("f32", 1)
    yield Case("add", 4096, np.add, "matrix", "Add")
    yield Case("cast", 4096, np.copy, "", "Cast", {"to": other}, {"to": onnx_other})
    yield Case("softmax", 4096, softmax, "", "Softmax")
    yield Case("rms_norm", 4096, rms_norm, "row", "SimplifiedLayerNormalization")
    yield Case("sum", 4096, row_sums, "", "ReduceSum", attributes={"keepdims": 0})
    yield Case("transpose", 4096, np.transpose, "", "Transpose", by_column=True)
    if more:
        yield Case("add", 4096, np.add, "row")
        yield from (Case("softmax", n, softmax) for n in (128, 8192, 32768, 131072))
        yield from (Case("rms_norm", n, rms_norm, "row") for n in (576, 16384))
        yield Case("layer_norm", 4096, layer_norm, "row")
        yield from (Case("sum", n, row_sums) for n in (128, 1 << 30))
        yield Case("sum", 4096, lambda x: x.sum(0), args={"axis": 0}, by_column=True)


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.gpu = wgpack.Runtime()
        self.ops = self.gpu.load()
        copy = self.gpu.load(ceilings.probes()).copy
        x = self.noise("f4")
        self.copy, out = self.capture(copy, [x], {})
        self.copy_bytes = 2 * x.nbytes
        if not np.array_equal(out.numpy(), x):
            raise AssertionError("the copy is wrong")

    def noise(self, dtype: str) -> Array:
        # Tiled, which is quick. A prime period keeps the rows different, and small
        # values keep the sum of them all within f16.
        period = np.random.default_rng(0).normal(0, 0.25, 1_000_003).astype(dtype)
        return np.resize(period, (self.args.mib << 20) // period.itemsize)

    def capture(
        self, kernel: wgpack.Kernel, inputs: list[Array], args: dict[str, Any]
    ) -> tuple[wgpack.Capture, wgpack.Tensor]:
        first = [self.gpu.tensor(data) for data in inputs]
        sets = [first, [tensor.copy() for tensor in first]]
        outs = [kernel(*tensors, **args) for tensors in sets]
        with self.gpu.capture() as step:
            for i in range(CALLS):
                kernel(*sets[i % 2], **args, out=outs[i % 2])
        return step, outs[0]

    def repeat(self, run: Callable[[], object], wait: Callable[[], object]) -> None:
        """Queue several runs, so that the host's share hides behind the GPU's."""
        for _ in range(self.args.replays):
            run()
        wait()

    def measure(self, case: Case, flat: Array) -> dict[str, Any]:
        cols = min(case.cols, flat.size)
        x = flat[: flat.size // cols * cols].reshape(-1, cols)
        inputs = [x, *{"matrix": [x[::-1]], "row": [x[-1]], "": []}[case.second]]
        label = f"{case.kernel} f{8 * x.itemsize} {list(x.shape)}"
        label += " + row" if (case.kernel, case.second) == ("add", "row") else ""
        label += " axis 0" if case.args.get("axis") == 0 else ""
        step, out = self.capture(self.ops[case.kernel], inputs, case.args)

        sides = {
            "copy": lambda: self.repeat(self.copy.replay, self.gpu.wait),
            "wgpack": lambda: self.repeat(step.replay, self.gpu.wait),
        }
        if case.operator and not self.args.no_peer:
            run, wait, read = peer_for(case, inputs, out)
            sides["ort"] = lambda: self.repeat(run, wait)
        times = harness.time_sides(sides, per=CALLS * self.args.replays, seconds=0.06)

        count = out.shape[0]
        some = np.unique(np.linspace(0, count - 1, 97).astype(int))
        picked = [
            a if a.ndim == 1 else a[:, some] if case.by_column else a[some]
            for a in inputs
        ]
        expected = case.reference(*(a.astype("f8") for a in picked))
        limit = 1e-3 if 2 in (x.itemsize, out.dtype.itemsize) else 1e-5
        # A long row's probabilities are subnormal in f16, which holds fewer digits.
        spacing = float(np.finfo(out.dtype).smallest_subnormal)
        limit = max(limit, spacing / np.abs(expected).max())
        harness.check(label, out.numpy()[some], expected, limit)

        moved = sum(a.nbytes for a in inputs) + out.nbytes
        speeds = {
            side: (self.copy_bytes if side == "copy" else moved) / t.median / 1e9
            for side, t in times.items()
        }
        result: dict[str, Any] = {
            "case": label,
            "GB/s": {side: round(speed, 1) for side, speed in speeds.items()},
            "of_copy": round(speeds["wgpack"] / speeds["copy"], 3),
            "us": {side: t.micros() for side, t in times.items()},
        }
        if "ort" in sides:
            # The peer may add in f16. Its error is reported, and only nonsense refused.
            result["ort_error"] = harness.check(label, read()[some], expected, 0.1)
        if result["of_copy"] < TARGET:
            result["profile_us"] = harness.profile(step, CALLS)
        return result


def peer_for(
    case: Case, inputs: list[Array], out: wgpack.Tensor
) -> tuple[Callable[[], None], Callable[[], object], Callable[[], Array]]:
    """Return functions that run the same calls on ORT, wait, and read the output."""
    from onnx import helper

    from benchmarks.common import ort_peer

    arrays = {f"in{j}.{s}": a for s in (0, 1) for j, a in enumerate(inputs)}
    arrays["tick"] = np.zeros(1, "f4")
    weights = {"axes": np.array([1])} if case.operator == "ReduceSum" else {}
    nodes = [
        helper.make_node(
            case.operator,
            [*(f"in{j}.{i % 2}" for j in range(len(inputs))), *weights],
            [f"out{i}"],
            **case.attributes,
        )
        for i in range(CALLS)
    ]
    nodes.append(helper.make_node("Neg", ["tick"], ["tock"]))
    outputs: dict[str, ort_peer.Spec] = {"tock": ((1,), "f4")}
    outputs |= {f"out{i}": (out.shape, out.dtype) for i in range(CALLS)}
    specs = {name: (a.shape, a.dtype) for name, a in arrays.items()}
    # Unoptimized, or the equal calls would be merged into one.
    peer = ort_peer.Peer(ort_peer.model(nodes, specs, outputs, weights), optimize=False)
    for name, data in arrays.items():
        peer.bind_input(name, data)
    for name in ("tock", "out0", "out1"):
        peer.bind_output(name, *outputs[name])
    for i in range(2, CALLS):
        peer.binding.bind_ortvalue_output(f"out{i}", peer.values[f"out{i % 2}"])
    for _ in range(3):
        peer.run_and_wait()
    return peer.run, lambda: peer.read("tock"), lambda: peer.read("out0")


def main() -> None:
    parser = argparse.ArgumentParser(description="Bandwidth of the stock kernels.")
    size = harness.PAST_CACHE >> 21
    parser.add_argument("--mib", type=int, default=size, help="the size of one input")
    parser.add_argument("--replays", type=int, default=6, help="in one timing")
    parser.add_argument(
        "--more", action="store_true", help="other shapes too, with no peer"
    )
    parser.add_argument("--no-peer", action="store_true", help="without ONNX Runtime")
    parser.add_argument("--json", type=Path, help="save the results here")
    args = parser.parse_args()

    bench = Bench(args)
    machine = harness.machine(bench.gpu)
    print(machine["device"])
    print(f"{'GB/s':36} {'copy':>7} {'wgpack':>7} {'ORT':>7}  of copy")
    results = []
    for dtype in ("f4", "f2"):
        flat = bench.noise(dtype)
        for case in cases(dtype, more=args.more):
            results.append(result := bench.measure(case, flat))
            speeds = (
                result["GB/s"].get(s, math.nan) for s in ("copy", "wgpack", "ort")
            )
            columns = " ".join(f"{speed:7.1f}" for speed in speeds)
            miss = "  MISS" if "profile_us" in result else ""
            print(f"{result['case']:36} {columns} {result['of_copy']:8.0%}{miss}")
            for key, micros in result.get("profile_us", {}).items():
                print(f"    {micros:9.1f} us  {key}")
    if args.json:
        harness.save(args.json, {"machine": machine, "results": results})


if __name__ == "__main__":
    main()
