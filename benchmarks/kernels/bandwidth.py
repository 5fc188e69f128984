"""Memory-bound kernels against a plain copy shader, with ONNX Runtime beside each.

    python -m benchmarks.kernels.bandwidth [--no-peer]

Bandwidth is the bytes of a call's inputs and output over its time. Calls alternate
between two sets of tensors, each larger than the GPU's cache. The target is 75% of the
copy, which is timed in turns with each kernel. A miss is shown with its profile.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
from benchmarks.common import ceilings, harness
from benchmarks.common.results import Results, Row, parser, shaders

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


def cases(dtype: str) -> Iterator[Case]:
    other, onnx_other = ("f16", 10) if dtype == "f4" else ("f32", 1)
    yield Case("add", 4096, np.add, "matrix", "Add")
    yield Case("cast", 4096, np.copy, "", "Cast", {"to": other}, {"to": onnx_other})
    yield Case("softmax", 4096, softmax, "", "Softmax")
    yield Case("rms_norm", 4096, rms_norm, "row", "SimplifiedLayerNormalization")
    yield Case("sum", 4096, row_sums, "", "ReduceSum", attributes={"keepdims": 0})
    yield Case("transpose", 4096, np.transpose, "", "Transpose", by_column=True)
    # Other shapes, with no peer.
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
        self._pending: int | None = None
        copy = self.gpu.load(ceilings.probes()).copy
        x = self.noise("f4")
        self.copy, out = self.capture(copy, [x], {})
        self.copy_bytes = 2 * x.nbytes
        if not np.array_equal(out.numpy(), x):
            raise AssertionError("the copy is wrong")

    def noise(self, dtype: str) -> Array:
        return harness.noise((self.args.mib << 20) // int(dtype[1]), dtype)

    def capture(
        self, kernel: wgpack.Kernel, inputs: list[Array], args: dict[str, Any]
    ) -> tuple[wgpack.Capture, wgpack.Tensor]:
        first = [self.gpu.tensor(data, data.dtype) for data in inputs]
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

    def best_peer(self, case: Case, inputs: list[Array], out: wgpack.Tensor) -> Any:
        """All graphs here are as long, so the first one picks the peer's setting."""
        from benchmarks.common.ort_peer import best_pending

        def trial(pending: int) -> float:
            peer = peer_for(case, inputs, out, pending)
            side = {"ORT": lambda: peer.run_and_wait(self.args.replays)}
            return harness.time_sides(side, seconds=0.02)["ORT"].median

        self._pending = self._pending or best_pending(trial)
        return peer_for(case, inputs, out, self._pending)

    def measure(self, case: Case, flat: Array) -> Row:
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
            peer = self.best_peer(case, inputs, out)
            sides["ORT"] = lambda: peer.run_and_wait(self.args.replays)
        times = harness.time_sides(sides, per=CALLS * self.args.replays, seconds=0.02)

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
        share = speeds["wgpack"] / speeds["copy"]
        row: Row = {"case": label, **speeds, "% of copy": 100 * share}
        if "ORT" in sides:
            # The peer may add in f16, so only nonsense is refused.
            harness.check(label, peer.read("out0")[some], expected, 0.1)
        if share < TARGET:
            row["GPU µs of a miss"] = shaders(harness.profile(step, CALLS))
        return row


def peer_for(case: Case, inputs: list[Array], out: wgpack.Tensor, pending: int) -> Any:
    """Return a session that makes the same calls."""
    from onnx import helper, numpy_helper

    from benchmarks.common.ort_graphs import Spec, bound_peer

    arrays = {f"in{j}.{s}": a for s in (0, 1) for j, a in enumerate(inputs)}
    axes = [numpy_helper.from_array(np.array([1]), "axes")]
    weights = axes if case.operator == "ReduceSum" else []
    nodes = [
        helper.make_node(
            case.operator,
            [
                *(f"in{j}.{i % 2}" for j in range(len(inputs))),
                *(w.name for w in weights),
            ],
            [f"out{i}"],
            **case.attributes,
        )
        for i in range(CALLS)
    ]
    outputs: dict[str, Spec | str] = {
        f"out{i}": (out.shape, out.dtype) if i < 2 else f"out{i % 2}"
        for i in range(CALLS)
    }
    # Unoptimized, or the equal calls would be merged into one.
    return bound_peer(nodes, arrays, outputs, weights, optimize=False, pending=pending)


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("--mib", type=int, default=harness.PAST_CACHE >> 21, help="of one input")
    add("--replays", type=int, default=6, help="in one timing")
    add("--no-peer", action="store_true", help="without ONNX Runtime")
    args = options.parse_args()
    if args.small:
        args.mib = args.replays = 1

    bench = Bench(args)
    results = Results(args.out / "bandwidth.json", harness.machine(bench.gpu))
    for dtype in ("f4", "f2"):
        flat = bench.noise(dtype)
        for case in cases(dtype):
            with results.case(f"{case.kernel} {dtype}, rows of {case.cols}"):
                results.add("Memory-bound kernels, in GB/s", bench.measure(case, flat))
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
