"""matmul_nbits beside ONNX Runtime's MatMulNBits, with 4 bits and blocks of 32.

For each type, the first product of one row and the first of many pick the peer's best
maxNumPendingDispatches for the others. At one row, the peer also gets accuracy_level=4,
and counts with the faster of its two levels.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from onnx import helper

import wgpack
from benchmarks.common import ceilings, harness, held_out, ort_graphs, ort_peer
from benchmarks.common.harness import geometric_mean, profile, time_sides
from benchmarks.common.results import Results, Row, parser, spread
from benchmarks.kernels.nbits_work import BLOCK, SHAPES, Ours, Work

ROWS = 16, 128, 1024
# A type's dtype and accuracy level, and the backends that it runs on.
TYPES = {
    "f32": ("f4", 0, ["wgpu"]),
    "int8": ("f4", 4, ["wgpu"]),
    "f16": ("f2", 0, list(harness.BACKENDS)),
}
# The least mean ratio on the tuned shapes, by whether M is 1, type and backend.
TARGETS = {
    (True, "f32", "wgpu"): 2.0,
    (True, "f16", "wgpu"): 1.3,
    (False, "f32", "wgpu"): 1.3,
    (False, "int8", "wgpu"): 1.0,
    (False, "f16", "Dawn"): 1.0,
}
# ONNX Runtime may sum f16 in f16. Its error is published beside ours.
_PEER_F16_TOLERANCE = 0.1


def _peer(work: Work, pending: int) -> tuple[Callable[[], None], float]:
    weights = [
        ort_graphs.external(f"{name}{i}", (shape, dtype), "noise", offset)
        for i in range(work.copies)
        for name, (shape, dtype, offset) in zip("bs", work.places(i), strict=True)
    ]
    nodes, inputs = [], {}
    for i in range(work.count):
        # An input for each cycle keeps the optimizer from merging equal products.
        a, copy = f"a{i // work.copies}", i % work.copies
        inputs[a] = work.a
        nodes.append(
            helper.make_node(
                "MatMulNBits",
                [a, f"b{copy}", f"s{copy}"],
                [f"y{i}"],
                domain="com.microsoft",
                K=work.k,
                N=work.n,
                bits=4,
                block_size=BLOCK,
                accuracy_level=work.level,
            )
        )
    outputs = {f"y{i}": ((work.m, work.n), work.dtype) for i in range(work.count)}
    with tempfile.TemporaryDirectory() as folder:
        work.noise.tofile(Path(folder, "noise"))
        peer = ort_graphs.bound_peer(
            nodes, inputs, outputs, weights, folder=Path(folder), pending=pending
        )
    limit = _PEER_F16_TOLERANCE if work.dtype == "f2" else max(work.tolerance, 1e-4)
    return peer.run_and_wait, work.error("ORT", peer.read(f"y{work.count - 1}"), limit)


class Bench:
    def __init__(self, small: bool) -> None:
        self.gpus, self._small = harness.runtimes(), small
        self._pending: dict[tuple[str, int], int] = {}

    def works(self, tuned: bool) -> Iterator[tuple[str, Work]]:
        """Held-out shapes take the held-out rows in turn."""
        if tuned:
            sizes = [(1, *s) for s in SHAPES] + [
                (m, *s) for m in ROWS for s in SHAPES[:2]
            ]
        else:
            sizes = [(1, *s) for s in held_out.WEIGHTS]
            sizes += [
                (m, *s) for m, s in zip(held_out.ROWS, held_out.WEIGHTS, strict=True)
            ]
        if self._small:
            sizes = [(1, 128, 192), (20, 128, 192)]
        for kind, (dtype, level, _) in TYPES.items():
            for m, k, n in sizes:
                if (m > 1 and tuned) or kind != "int8":
                    work = Work(m, k, n, dtype, level)
                    yield kind, replace(work, rotate_bytes=1) if self._small else work

    def measure(self, kind: str, work: Work) -> Row:
        before = ceilings.spin_up(self.gpus["wgpu"])

        def trial(pending: int) -> float:
            side = {"ORT": _peer(work, pending)[0]}
            return time_sides(side, seconds=0.02, rounds=1, before=before)["ORT"].median

        group = kind, min(work.m, 2)
        if group not in self._pending:
            self._pending[group] = ort_peer.best_pending(trial)
        sides: dict[str, Callable[[], object]] = {}
        errors, steps = {}, {}
        for name in TYPES[kind][2]:
            ours, kernel = (
                Ours(self.gpus[name], work),
                self.gpus[name].load().matmul_nbits,
            )
            steps[name], sides[name], errors[name] = ours.capture(kernel)
        peers = {
            f"ORT {level}": level for level in ([0, 4] if work.m == 1 else [work.level])
        }
        for name, level in peers.items():
            sides[name], errors[name] = _peer(
                replace(work, level=level), self._pending[group]
            )
        times = time_sides(sides, per=work.count, seconds=0.03, rounds=2, before=before)
        peer = min(peers, key=lambda name: times[name].median)

        row: Row = {"M": work.m, "K": work.k, "N": work.n}
        row |= {name: spread(times[name]) for name in steps} | {
            "ORT": spread(times[peer])
        }
        row |= {f"ratio, {n}": times[peer].median / times[n].median for n in steps}
        return row | {
            "ORT's level": peers[peer],
            "error": max(errors[name] for name in steps),
            "ORT's error": errors[peer],
            "_pending": self._pending[group],
            "_profiles": {
                name: profile(step, work.count) for name, step in steps.items()
            },
        }


def compare(bench: Bench, results: Results, tuned: bool) -> None:
    ratios = defaultdict(list)
    shapes = "the tuned shapes" if tuned else "held-out shapes"
    for kind, work in bench.works(tuned):
        with results.case(str(work)):
            row = bench.measure(kind, work)
            results.add(f"4-bit products in {kind} on {shapes}, in µs", row)
            for backend in {"wgpu", "Dawn"}.intersection(TYPES[kind][2]):
                ratios[work.m == 1, kind, backend].append(row[f"ratio, {backend}"])
    for (single, kind, backend), found in sorted(ratios.items(), reverse=True):
        rows = ROWS if tuned else held_out.ROWS
        size = "1 row" if single else f"{min(rows)} to {max(rows):,} rows"
        name = f"4-bit products of {size} in {kind}"
        if not tuned:
            results.headline(name, backend, "ORT", found)
        elif least := TARGETS.get((single, kind, backend)):
            results.target(
                f"{name} on {backend}, against ORT", geometric_mean(found), least
            )


def _ceilings(gpu: wgpack.Runtime, small: bool) -> Row:
    nbytes, threads = (1 << 20, 256) if small else (harness.PAST_CACHE, 1 << 21)
    return {
        "a copy shader, GB/s": ceilings.copy_bandwidth(gpu, nbytes) / 1e9,
        "multiply-adds in f32, TFLOP/s": ceilings.f32_rate(gpu, threads) / 1e12,
    }


def main() -> int:
    args = parser(__doc__, sizes=True).parse_args()
    bench = Bench(args.small)
    results = Results(args.out / "nbits.json", harness.machine(bench.gpus["wgpu"]))
    results.add("The card's ceilings", _ceilings(bench.gpus["wgpu"], args.small))
    for sizes in args.sizes:
        compare(bench, results, tuned=sizes == "tuned")
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
