"""Bake seeded random chains of the array layer's operations, and compare with NumPy.

    python tests/random_chains.py --seeds 0:500 --jobs 16 --backend dawn
    python tests/random_chains.py --show 7

Each chain runs fused and unfused, fused on a device with tiny limits, and from a debug
bake, which checks every access. It exits with 1 if any is wrong.
"""

import argparse
import functools
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    ROOT = Path(__file__).resolve().parents[1]
    sys.path[:0] = [str(ROOT / folder) for folder in ("runtime", "aot", "tests")]

import wgpack
import wgpack_aot
from chain_writer import ChainWriter
from wgpack._testing.trial import runtime_for
from wgpack_aot._array.values import STORED_AS

# Whether it is fused, whether the bake is a debug one, and the device.
WAYS = {
    "unfused": (False, False, "normal"),
    "fused": (True, False, "normal"),
    "tiny": (True, False, "tiny"),
    "debug": (True, True, "normal"),
}
_TRACE = """from numpy import s_
from chain_operations import traced

{}

def f(ops, x, y, z):
    return traced(chain, x, y, z)
"""


def manifest(writer, is_fused):
    lines = ["trace = 'chain.py:f'", f"fusion = {str(is_fused).lower()}"]
    for name, (type, shape) in writer.inputs.items():
        sizes = [writer.fixed.get(size, size) for size in shape]
        access = "read_write" if name == "x" and writer.written else "read"
        declared = f"type = '{STORED_AS[np.dtype(type)]}', shape = {sizes}"
        lines.append(f"inputs.{name} = {{ {declared}, access = '{access}' }}")
    return "\n".join(lines)


def bake(writer, is_fused, debug, cache):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("manifests", "templates"):
            (root / name).mkdir()
        (root / "templates/chain.py").write_text(_TRACE.format(writer.source))
        (root / "manifests/chain.toml").write_text(manifest(writer, is_fused))
        made = wgpack_aot.build(root, root / "out", debug=debug, cache=cache, jobs=1)
        return wgpack.Bundle.open(Path(made.output).read_bytes())


def difference(writer, case, gpu, kernel):
    """Say how a kernel's results differ from NumPy's at one of a chain's sizes."""
    tensors = [gpu.tensor(array, array.dtype) for array in writer.arguments[case]]
    made = kernel(*tensors)
    made = made if isinstance(made, tuple) else (made,)
    for tensor, value in zip((tensors[0], *made), writer.results, strict=True):
        got = tensor.numpy()
        wanted = value.arrays[case] if value else writer.arguments[case][0]
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{value} is {got.dtype} {got.shape}, not {wanted.shape}"
        gaps = abs(got.astype("f8") - wanted)
        if wrong := np.count_nonzero(~(gaps <= (value.error if value else 0))):
            return f"{value or 'x'} differs in {wrong} of {wanted.size} elements"
    return None


def first_fault(writer, backend, cache, ways=tuple(WAYS)):
    """Say where a chain first differs from NumPy, or else return None."""
    baked = functools.cache(functools.partial(bake, writer, cache=cache))
    for way in ways:
        is_fused, debug, device = WAYS[way]
        gpu, where = runtime_for(device, backend), way
        try:
            kernel = gpu.load(baked(is_fused, debug)).chain
            for case, sizes in enumerate(writer.sizes):
                if device == "tiny" and sizes["n"] * sizes["m"] < 1000:
                    continue  # Its grids would not fold.
                where = f"{way} at {sizes}"
                if fault := difference(writer, case, gpu, kernel):
                    return f"{where}: {fault}"
        except Exception as error:
            return f"{where}: {type(error).__name__}: {error}"
    return None


def judge(seed, backend, cache, ways=tuple(WAYS)):
    has_f16 = "shader-f16" in runtime_for("normal", backend)._engine.facts.features
    return first_fault(ChainWriter(seed, has_f16), backend, cache, ways)


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--seeds", default="0:100", help="as first:end")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--backend", default="wgpu", choices=["wgpu", "dawn"])
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=list(WAYS))
    parser.add_argument("--show", type=int, help="print one seed's chain")
    options = parser.parse_args()
    if options.show is not None:
        writer = ChainWriter(options.show)
        print(manifest(writer, True), writer.sizes, writer.source, sep="\n\n")
        return 0
    seeds, wrong = range(*map(int, options.seeds.split(":"))), []
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(options.jobs, context) as pool,
    ):
        given = {"backend": options.backend, "cache": cache, "ways": options.ways}
        faults = pool.map(functools.partial(judge, **given), seeds)
        for seed, fault in zip(seeds, faults, strict=True):
            if fault:
                wrong.append(seed)
                print(f"seed {seed}: {fault}", flush=True)
    print(f"{len(seeds) - len(wrong)} right, {len(wrong)} wrong", wrong or "")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
