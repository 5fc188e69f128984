"""Time matmul_nbits programs over a grid of tile constants.

    python -m benchmarks.kernels.sweep decode few_rows wide int8 matrix_units [--small]

Each candidate is the stock program with other constants and no `when`. Winners go
into the manifests by hand: nothing is tuned at run time.
"""

import argparse
import itertools
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import wgpack
import wgpack_aot
from benchmarks.common.ceilings import spin_up
from benchmarks.common.harness import machine, time_sides
from benchmarks.kernels.nbits_work import SHAPES, Ours, Work, many_rows

ROOT = Path(__file__).resolve().parents[2]
Constants = dict[str, int]


@dataclass(frozen=True)
class Sweep:
    manifest: str
    program: str
    candidates: list[Constants]
    works: list[Work]


def grid(keep: Callable[..., bool], **axes: list[int]) -> list[Constants]:
    points = (
        dict(zip(axes, v, strict=True)) for v in itertools.product(*axes.values())
    )
    return [point for point in points if keep(*point.values())]


def threads(tile_m: int, tile_n: int, each_m: int, each_n: int) -> int:
    return tile_m // each_m * tile_n // each_n


def _fits_decode(rows: int, groups: int, lanes: int, splits: int, unroll: int) -> bool:
    return groups * lanes == 32 and 2 <= rows * unroll <= 8 and lanes * splits <= 128


def _fits_int8(tm: int, tn: int, runs: int, em: int, en: int) -> bool:
    shaped = 128 <= threads(tm, tn, em, en) <= 256 and tn // en >= 8
    return shaped and tm <= 2 * tn <= 4 * tm and em >= en and em * en <= 32


SWEEPS = {
    "decode": Sweep(
        "matmul_nbits",
        "decode",
        grid(
            _fits_decode,
            ROWS=[2, 4, 8],
            GROUPS=[1, 2, 4, 8],
            LANES=[4, 8, 16, 32],
            SPLITS=[2, 4, 8],
            UNROLL=[1, 2],
        ),
        [Work(1, k, n, dtype) for dtype in ("f4", "f2") for k, n in SHAPES[:3]],
    ),
    "few_rows": Sweep(
        "matmul_nbits",
        "few_rows",
        grid(
            lambda a_rows, rows, groups, lanes, splits: (
                groups * lanes == 32 and a_rows * rows <= 32
            ),
            A_ROWS=[4, 8],
            ROWS=[2, 4],
            GROUPS=[8, 16],
            LANES=[2, 4],
            SPLITS=[4, 8],
        ),
        many_rows([4, 16]),
    ),
    "wide": Sweep(
        "matmul_nbits",
        "wide",
        grid(
            lambda tm, tn, tk, em, en: (
                64 <= threads(tm, tn, em, en) <= 256 and tn // en >= 8
            ),
            TILE_M=[32, 64, 128],
            TILE_N=[32, 64, 128],
            TILE_K=[16, 32],
            EACH_M=[4, 8],
            EACH_N=[4, 8],
        ),
        many_rows([128, 1024]),
    ),
    "int8": Sweep(
        "steps/nbits_int8_product",
        "wide",
        grid(
            _fits_int8,
            TILE_M=[32, 64, 128],
            TILE_N=[32, 64],
            RUNS=[2, 4],
            EACH_M=[4, 8],
            EACH_N=[2, 4],
        ),
        many_rows([32, 128, 1024], level=4),
    ),
    "matrix_units": Sweep(
        "matmul_nbits",
        "matrix_units",
        grid(
            lambda tm, tn, tk, down, across: (
                4 <= down * across <= 8
                and 16 <= tm // down <= 64
                and 16 <= tn // across <= 64
                and tm <= 2 * tn <= 4 * tm
                and (tm + tn) * tk <= 16384
            ),
            TILE_M=[32, 64, 128],
            TILE_N=[32, 64, 128],
            TILE_K=[64, 128],
            DOWN=[2, 4],
            ACROSS=[2, 4],
        ),
        many_rows([16, 128, 1024], "f2"),
    ),
}


def only_program(manifest: str, program: str, constants: Constants) -> str:
    """Return a stock manifest cut down to one unconditional program."""
    head, *programs = (
        (ROOT / f"manifests/{manifest}.toml").read_text().split("[[programs]]")
    )
    text = next(p for p in programs if f'name = "{program}"' in p)
    text = re.sub(r"^when = .*\n", "", text, flags=re.MULTILINE)
    text = text.replace("axes.BITS = [4, 8]", "axes.BITS = [4]")
    text = re.sub(r"axes.TILE = .*\n", "", text)
    for name, value in constants.items():
        text = re.sub(rf'\b{name} = (\d+|"[^"]*")', f"{name} = {value}", text)
    return f"{head}[[programs]]{text}"


def manifests(sweep: Sweep) -> Iterator[tuple[str, str]]:
    # A project cannot call a private stock kernel, so it gets a copy.
    quantize = "steps/nbits_quantize_rows"
    yield quantize, (ROOT / f"manifests/{quantize}.toml").read_text()
    for i, constants in enumerate(sweep.candidates):
        text = only_program(sweep.manifest, sweep.program, constants)
        if sweep.manifest != "matmul_nbits":
            yield f"steps/step_{i}", text
            caller = only_program("matmul_nbits", "int8", {})
            text = caller.replace(sweep.manifest, f"steps/step_{i}")
        yield f"candidate_{i}", text


def bake(sweep: Sweep) -> wgpack.Bundle:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        shutil.copytree(ROOT / "templates", project / "templates")
        shutil.copytree(ROOT / "manifests/families", project / "manifests/families")
        (project / "manifests/steps").mkdir()
        for name, text in manifests(sweep):
            (project / f"manifests/{name}.toml").write_text(text)
        wgpack_aot.build(project, project / "sweep.wgpack")
        return wgpack.Bundle.open(project / "sweep.wgpack")


def run(gpu: wgpack.Runtime, name: str, sweep: Sweep) -> None:
    start = time.perf_counter()
    library, before = gpu.load(bake(sweep)), spin_up(gpu)
    kernels = [library[f"candidate_{i}"] for i in range(len(sweep.candidates))]
    table: list[list[float]] = [[] for _ in kernels]
    for work in sweep.works:
        ours = Ours(gpu, work)
        fitting = {}
        for i, kernel in enumerate(kernels):
            try:
                fitting[i] = kernel.explain(ours.a, *ours.weights[0]).keys
            except wgpack.MissingVariantError:
                table[i].append(float("inf"))
        gpu.warm(library, itertools.chain(*fitting.values()), threads=16)
        sides = {str(i): ours.capture(kernels[i])[1] for i in fitting}
        before()
        timings = time_sides(sides, per=work.count, seconds=0.004, rounds=1)
        for i in fitting:
            table[i].append(timings[str(i)].median * 1e6)
        print(f"{work}: {time.perf_counter() - start:.0f} s in", flush=True)
    best = [min(column) for column in zip(*table, strict=True)]
    print(f"\n{name}: microseconds for {'; '.join(map(str, sweep.works))}")
    rows = zip(sweep.candidates, table, strict=True)
    for constants, times in sorted(
        rows, key=lambda row: sum(t / b for t, b in zip(row[1], best, strict=True))
    ):
        cells = (
            f"{t:7.1f}{'*' if t == b else ' '}"
            for t, b in zip(times, best, strict=True)
        )
        print(*(f"{k}={v:<3}" for k, v in constants.items()), *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="+", choices=SWEEPS)
    parser.add_argument("--small", action="store_true", help="a quick trial run")
    args = parser.parse_args()
    gpu = wgpack.Runtime()
    print(machine(gpu))
    for name in args.sweeps:
        sweep = SWEEPS[name]
        if args.small:
            work = replace(sweep.works[0], k=256, n=256, rotate_bytes=1)
            sweep = replace(sweep, candidates=sweep.candidates[::9], works=[work])
        run(
            wgpack.Runtime(backend="dawn", robust=False)
            if name == "matrix_units"
            else gpu,
            name,
            sweep,
        )


if __name__ == "__main__":
    main()
