"""The stock kernels on 8- and 16-bit elements, against a plain copy shader.

    python -m benchmarks.kernels.narrow

The method is that of `bandwidth`, and the target is 70% of the copy. A call's bytes are
those of its inputs and output, except that a crop reads only as much as it writes.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.common import harness
from benchmarks.common.results import Results, Row, parser, shaders
from benchmarks.kernels.bandwidth import CALLS, Array, Bench

TARGET = 0.70
ALL = 2**31


@dataclass(frozen=True)
class NarrowCase:
    label: str
    kernel: str
    inputs: list[Array]
    reference: Callable[..., Array]
    args: dict[str, Any] = field(default_factory=dict)


def cases(flat: Array) -> Iterator[NarrowCase]:
    """`flat` is random elements, of which each case takes as many as fit its shape."""

    def shaped(*last: int, share: int = 1) -> Array:
        rows = flat.size // share // int(np.prod(last))
        rows = rows - 1 | 1 if last[0] % 2 else rows // 4 * 4
        return flat[: rows * int(np.prod(last))].reshape(rows, *last)

    def cut(label: str, x: Array, *cuts: tuple[int, int, int]) -> NarrowCase:
        args = dict(
            zip(("starts", "ends", "steps"), zip(*cuts, strict=True), strict=True)
        )
        index = tuple(slice(*each) for each in cuts)
        return NarrowCase(label, "slice", [x], lambda x: x[index], args)

    def turn(label: str, x: Array, *perm: int) -> NarrowCase:
        args = {"perm": perm}
        return NarrowCase(label, "transpose", [x], lambda x: x.transpose(perm), args)

    def take(label: str, x: Array, indices: Array) -> NarrowCase:
        inputs = [x, indices.astype("u4")]
        return NarrowCase(label, "gather", inputs, lambda x, indices: x[indices])

    def join(label: str, *pair: Array) -> NarrowCase:
        return NarrowCase(
            label, "concat", [*pair], lambda *p: np.concatenate(p, -1), {"axis": -1}
        )

    def cast(label: str, x: Array, to: str) -> NarrowCase:
        return NarrowCase(label, "cast", [x], lambda x: x.astype(to), {"to": to})

    even, odd, rgb, whole = shaped(4096), shaped(4099), shaped(1920, 3), (0, ALL, 1)
    rng = np.random.default_rng(1)
    yield cut("crop, aligned", even, whole, (16, -16, 1))
    yield cut("crop, odd", odd, whole, (1, -1, 1))
    yield cut("one channel of RGB", rgb, whole, whole, (1, 2, 1))
    yield cut("RGB of RGBA", shaped(1920, 4), whole, whole, (0, 3, 1))
    yield cut("RGB to BGR", rgb, whole, whole, (-1, -ALL, -1))
    yield cut("mirror", even, whole, (-1, -ALL, -1))
    yield turn("aligned", even, 1, 0)
    yield turn("odd", odd, 1, 0)
    yield turn("RGB pixels", rgb, 1, 0, 2)
    yield turn("RGB to planes", rgb, 2, 0, 1)
    yield turn("planes to RGB", rgb.reshape(3, -1), 1, 0)
    yield take("rows, aligned", even, rng.permutation(len(even)))
    yield take("rows, odd", odd, rng.permutation(len(odd)))
    yield take("table of 256", flat[:256], shaped(4096, share=4) % np.uint32(256))
    palette = flat[:768].reshape(256, 3)
    yield take("RGB palette", palette, shaped(4096, share=4) % np.uint32(256))
    yield join("aligned", shaped(4096, share=2), shaped(4096, share=2))
    yield join("odd", shaped(4099, share=2), shaped(4099, share=2))
    yield join("RGB and alpha", rgb, rgb[..., :1].copy())
    for label, x in (("", shaped(4096, share=4)), (", odd", shaped(4099, share=4))):
        yield cast(f"to f32{label}", x, "float32")
        yield cast(f"from f32{label}", x.astype("f4"), flat.dtype.name)
        yield NarrowCase(f"two tensors{label}", "less", [x, x[::-1]], np.less)
        yield NarrowCase(
            f"a threshold{label}", "greater", [x, flat[0, ...]], np.greater
        )
    yield cast("to the other width", even, "uint16" if flat.itemsize == 1 else "uint8")


def measure(bench: Bench, case: NarrowCase, bits: int) -> Row:
    step, out = bench.capture(bench.ops[case.kernel], case.inputs, case.args)
    sides = {
        "copy": lambda: bench.repeat(bench.copy.replay, bench.gpu.wait),
        "wgpack": lambda: bench.repeat(step.replay, bench.gpu.wait),
    }
    times = harness.time_sides(sides, per=CALLS * bench.args.replays, seconds=0.02)
    if not np.array_equal(out.numpy(), case.reference(*case.inputs)):
        raise AssertionError("the result is wrong")
    read = out.nbytes if "crop" in case.label else sum(a.nbytes for a in case.inputs)
    speed = (read + out.nbytes) / times["wgpack"].median / 1e9
    share = speed / (bench.copy_bytes / times["copy"].median / 1e9)
    row: Row = {"kernel": f"`{case.kernel}`", "case": case.label, "type": f"u{bits}"}
    row |= {"GB/s": speed, "% of copy": 100 * share}
    if share < TARGET:
        row["GPU µs of a miss"] = shaders(harness.profile(step, CALLS))
    return row


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("--mib", type=int, default=harness.PAST_CACHE >> 21, help="of one input")
    add("--replays", type=int, default=3, help="in one timing")
    args = options.parse_args()
    if args.small:
        args.mib = args.replays = 1

    bench = Bench(args)
    results = Results(args.out / "narrow.json", harness.machine(bench.gpu))
    noise = np.random.default_rng(0).bytes(args.mib << 20)
    for bits in (8, 16):
        for case in cases(np.frombuffer(noise, f"uint{bits}")):
            with results.case(f"{case.kernel} u{bits}, {case.label}"):
                results.add("Narrow elements", measure(bench, case, bits))
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
