"""wgpack beside ONNX Runtime's WebGPU provider, in one run, against every target.

    python -m benchmarks.compare [GROUP ...] [--small] [--out FOLDER]

Every output is checked. Medians, spreads and ratios go to compare.json, and a chart
of them to compare.png.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import wgpack
from benchmarks.common import ceilings
from benchmarks.common.harness import PAST_CACHE, geometric_mean, machine, save
from benchmarks.kernels import versus_nbits
from benchmarks.kernels.nbits_work import SHAPES, Work, many_rows
from benchmarks.runtime import versus_dispatch, warm_up

ROWS = (16, 128, 1024)
# No tile was tuned on these.
OTHER_SHAPES = [(4096, 11008), (2048, 5632), (1536, 8960)]


@dataclass(frozen=True)
class Verdict:
    """How many times faster ours is, and how many it should be."""

    name: str
    ratio: float
    target: float | None = None

    def __str__(self) -> str:
        text = f"{self.name:52} {self.ratio:6.2f}x"
        if self.target is None:
            return text
        met = "meets" if self.ratio >= self.target else "MISSES"
        return f"{text}  {met} {self.target:g}"


class Comparison:
    def __init__(self, small: bool) -> None:
        self.small = small
        self.gpu = wgpack.Runtime()
        self.results: dict[str, Any] = {"machine": machine(self.gpu)}

    def limits(self) -> Iterator[Verdict]:
        nbytes, threads = (1 << 20, 256) if self.small else (PAST_CACHE, 1 << 21)
        self.results["limits"] = {
            "copy GB/s": ceilings.copy_bandwidth(self.gpu, nbytes) / 1e9,
            "f32 TFLOP/s": ceilings.f32_rate(self.gpu, threads) / 1e12,
        }
        print(self.results["limits"], flush=True)
        yield from ()

    def dispatch(self) -> Iterator[Verdict]:
        times = versus_dispatch.measure(self.gpu, 0.02 if self.small else 0.5)
        bounds = [1, 16] if self.small else [1, 4096, 16384, 65536]
        self.results["dispatch"] = times
        self.results["guard"] = versus_dispatch.guard_or_indirect(
            self.gpu.device, bounds
        )
        for ours, other, target in [
            ("replay", "ort", 1.0),
            ("replay, 60 counted", "replay", 1 / 1.25),
            ("eager", "plain wgpu-py", 5.0),
            ("eager", "ort, no capture", None),
        ]:
            ratio = times[other]["median"] / times[ours]["median"]
            yield Verdict(f"{ours} against {other}", ratio, target)

    def decode(self) -> Iterator[Verdict]:
        for dtype, name, target in [("f4", "f32", 2.0), ("f2", "f16", 1.3)]:
            ratios = self._products([Work(1, k, n, dtype) for k, n in SHAPES])["wgpack"]
            yield Verdict(f"M=1 {name}, mean", geometric_mean(ratios), target)
            yield Verdict(f"M=1 {name}, worst", min(ratios), 1.0)

    def wide(self) -> Iterator[Verdict]:
        for level, name, target in [(0, "f32", 1.3), (4, "int8", 1.0)]:
            ratios = self._products(many_rows(ROWS, "f4", level))["wgpack"]
            yield Verdict(f"M=16 to 1024 {name}, mean", geometric_mean(ratios), target)

    def half(self) -> Iterator[Verdict]:
        ratios = self._products(many_rows(ROWS, "f2"), dawn=True)
        name = "M=16 to 1024 f16 on {}, mean"
        yield Verdict(name.format("Dawn"), geometric_mean(ratios["dawn"]), 1.0)
        yield Verdict(name.format("wgpu"), geometric_mean(ratios["wgpack"]))

    def other(self) -> Iterator[Verdict]:
        for m in (1, 256):
            ratios = self._products([Work(m, k, n) for k, n in OTHER_SHAPES])["wgpack"]
            yield Verdict(f"M={m} f32, other shapes, mean", geometric_mean(ratios))

    def warm(self) -> Iterator[Verdict]:
        times = warm_up.measure(rounds=1 if self.small else 5)
        self.results["warm"] = {way: t.micros() for way, t in times.items()}
        first, serial, parallel = (t.median for t in times.values())
        yield Verdict("warm-up against one by one", serial / parallel, 4.0)
        with_first = (first + serial) / (first + parallel)
        yield Verdict("the same, with the process's first pipeline", with_first)

    @functools.cached_property
    def _dawn(self) -> wgpack.Runtime:
        return wgpack.Runtime(backend="dawn", robust=False)

    def _products(
        self, works: list[Work], *, dawn: bool = False
    ) -> dict[str, list[float]]:
        runtimes = {"wgpack": self.gpu} | ({"dawn": self._dawn} if dawn else {})
        if self.small:
            works = [replace(w, k=128, n=192, rotate_bytes=1) for w in works[:2]]
        rows = [versus_nbits.measure(runtimes, work) for work in works]
        self.results.setdefault("products", []).extend(rows)
        return {name: [row["ratios"][name] for row in rows] for name in runtimes}


GROUPS: dict[str, Callable[[Comparison], Iterator[Verdict]]] = {
    name: getattr(Comparison, name)
    for name in ("limits", "dispatch", "decode", "wide", "other", "half", "warm")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"some of: {', '.join(GROUPS)}")
    add("--small", action="store_true", help="a quick trial run on tiny shapes")
    add("--out", type=Path, default=Path("build/benchmarks"))
    add("--no-chart", action="store_true", help="needs no matplotlib")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"no group is called {min(unknown)}")

    comparison, verdicts = Comparison(args.small), list[Verdict]()
    print(comparison.results["machine"], flush=True)
    for name in args.groups or GROUPS:
        verdicts += GROUPS[name](comparison)
        comparison.results["verdicts"] = [vars(verdict) for verdict in verdicts]
        save(args.out / "compare.json", comparison.results)
    print(*verdicts, sep="\n")
    if not args.no_chart:
        from benchmarks.common import chart

        chart.draw(comparison.results, args.out / "compare.png")


if __name__ == "__main__":
    main()
