"""Run seeded random functions eagerly and baked, and compare them with NumPy.

    python tests/random_functions.py --seeds 0:500 --jobs 16 --backend dawn
    python tests/random_functions.py --show 7

It needs the stock bundle to be baked, and exits with 1 if any function is wrong. The
only refusal that it accepts is of a write whose effect depends on a loop's turns.
"""

import argparse
import functools
import itertools
import multiprocessing
import re
import sys
import tempfile
import types
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    ROOT = Path(__file__).resolve().parents[1]
    sys.path[:0] = [str(ROOT / folder) for folder in ("runtime", "aot", "tests")]

import wgpack
import wgpack_aot
from function_writer import INPUTS, SIZES, WRITABLE, FunctionWriter
from wgpack._testing.trial import runtime_for

WAYS = "fused", "unfused", "inlined"
_BAKED_TOGETHER = 8
_OUTER = "\nouter = lambda ops, *inputs, **rest: ops.fused{}(*inputs, **rest)\n"
_REFUSAL = re.compile(r"the write at f(\d+)\.py:\d+ may (have changed|change) .*")


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in ("tanh", "maximum", "abs", "sqrt", "add")},
    **{name: getattr(np, name) for name in ("where", "max", "logical_not")},
    softmax=_softmax,
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    relu=lambda x: np.maximum(x, 0),
    clip=lambda x, max: np.minimum(x, max),
    cast=lambda x, to: x.astype({"i32": "i4", "f32": "f4"}[to]),
    sum=lambda x, axis=-1, keepdims=False: x.sum(axis, keepdims=keepdims),
    mean=lambda x, axis=-1, keepdims=False: (
        x.sum(axis, keepdims=keepdims) / np.asarray(x.shape[axis], x.dtype)
    ),
)


def numpy_loop(count, body, *state, until=None):
    for i in range(count):
        if until and until(*state):
            break
        result = body(i, *state)
        state = result if isinstance(result, tuple) else (result,) * len(state)
    return state[0] if len(state) == 1 else state


def function_of(source, **replaced):
    exec(source, scope := {})
    scope.update(replaced)
    return scope["f"]


def manifest(seed, writer, way):
    """A function is "inlined" into a caller that for odd seeds knows no shapes."""
    function = "outer" if way == "inlined" else "f"
    lines = [f"trace = 'f{seed}.py:{function}'"]
    lines += [f"fusion = {str(way != 'unfused').lower()}"]
    lines += ["uniforms.gain.type = 'f32'", "params.count.type = 'int'"]
    for name, shape in INPUTS.items():
        sizes = [writer.fixed.get(size, size) for size in shape]
        access = "read_write" if name in WRITABLE else "read"
        declared = f"type = 'f32', access = '{access}'"
        declared += "" if way == "inlined" and seed % 2 else f", shape = {sizes}"
        lines.append(f"inputs.{name} = {{ {declared} }}")
    return "\n".join(lines)


def bake(writers, ways):
    """Return a bundle of the functions that can be baked, and each other's error."""
    errors, ways = {}, {*ways, *["fused"] * ("inlined" in ways)}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("manifests", "templates"):
            (root / name).mkdir()
        for (seed, writer), way in itertools.product(writers.items(), ways):
            (root / f"templates/f{seed}.py").write_text(
                writer.source + _OUTER.format(seed)
            )
            text = manifest(seed, writer, way)
            (root / f"manifests/{way}{seed}.toml").write_text(text)
        while len(errors) < len(writers):
            try:
                path = wgpack_aot.build(root, root / "out.wgpack").output
                return wgpack.Bundle.open(Path(path).read_bytes()), errors
            except wgpack_aot.BuildError as error:
                if not (
                    named := re.search(r"(?:\bf|fused|inlined)(\d+)\b", str(error))
                ):
                    raise
                errors[int(named[1])] = str(error)
                for way in ways:
                    (root / f"manifests/{way}{named[1]}.toml").unlink()
    return None, errors


def cases(seed, writer):
    """Yield inputs, a count and NumPy's results, unless rounding decides those."""
    rng = np.random.default_rng(seed)
    function = function_of(
        writer.source, loop=numpy_loop, constant=lambda array, like: array.copy()
    )

    def results(arrays, dtype, count):
        named = {name: array.astype(dtype) for name, array in arrays.items()}
        with np.errstate(all="ignore"):
            made = function(NUMPY, **named, gain=1.5, count=count)
        return [*made, *(named[name] for name in WRITABLE)]

    fixed = writer.fixed
    pairs = {(fixed.get("rows", rows), fixed.get("n", n)) for rows, n in SIZES}
    counts = (0, 1, 2, 4) if "loop(" in writer.source else (0,)
    for (rows, n), count in itertools.product(sorted(pairs), counts):
        sizes, arrays = {"rows": rows, "n": n}, {}
        for name, shape in INPUTS.items():
            arrays[name] = rng.uniform(-1, 1, [sizes.get(s, s) for s in shape])
            arrays[name] = arrays[name].astype("f4")
        wanted, rounded = (results(arrays, dtype, count) for dtype in ("f8", "f4"))
        # The mean of nothing is NaN, which WGSL need not pass on as NumPy does.
        if all(map(functools.partial(is_close, tolerance=1e-5), rounded, wanted)):
            yield arrays, count, wanted


def is_close(got, wanted, tolerance=1e-4):
    return got.shape == wanted.shape and np.allclose(got, wanted, tolerance, tolerance)


def first_fault(seed, writer, bundle, ways, backend):
    """Say where a function first differs from NumPy. With no bundle it runs eagerly."""
    normal, tiny = (runtime_for(device, backend) for device in ("normal", "tiny"))
    eager = functools.partial(function_of(writer.source), normal.load())
    runs = {"eager": (normal, eager)}
    for way in ways if bundle else ():
        runs[way] = normal, normal.load(bundle)[f"{way}{seed}"]
    if bundle:
        runs["tiny"] = tiny, tiny.load(bundle)[f"{ways[0]}{seed}"]
    for arrays, count, wanted in cases(seed, writer):
        for way, (gpu, run) in runs.items():
            if way == "tiny" and arrays["x"].size < 10_000:
                continue  # Its grids would not fold.
            named = {name: gpu.tensor(array) for name, array in arrays.items()}
            where = f"{way} at {list(arrays['x'].shape)}, count={count}"
            try:
                made = run(*named.values(), gain=1.5, count=count)
            except wgpack.Error as error:
                return f"{where}: {error}"
            got = [t.numpy() for t in (*made, *(named[name] for name in WRITABLE))]
            for name, *pair in zip([0, 1, 2, *WRITABLE], got, wanted, strict=True):
                if not is_close(*pair):
                    return f"{where}: result {name} differs"
    return None


def judge(seeds, backend, ways=WAYS):
    """Return for each seed "right", "refused", "wrong" or "untested", and why."""
    writers = {seed: FunctionWriter(seed) for seed in seeds}
    bundle, errors = bake(writers, ways)
    verdicts = {}
    for seed, writer in writers.items():
        error = errors.get(seed)
        if fault := first_fault(seed, writer, None if error else bundle, ways, backend):
            verdicts[seed] = "wrong", fault
        elif error:
            refusal = _REFUSAL.search(error)
            verdicts[seed] = ("refused", refusal[0]) if refusal else ("wrong", error)
        elif next(cases(seed, writer), None):
            verdicts[seed] = "right", ""
        else:
            verdicts[seed] = "untested", "NumPy's f32 and f64 disagree, or give NaN"
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--seeds", default="0:100", help="as first:end")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--backend", default="wgpu", choices=["wgpu", "dawn"])
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=WAYS)
    parser.add_argument("--show", type=int, help="print one seed's function")
    options = parser.parse_args()
    if options.show is not None:
        writer = FunctionWriter(options.show)
        print(f"# Fixed sizes: {writer.fixed}\n{writer.source}")
        return 0
    seeds = range(*map(int, options.seeds.split(":")))
    starts = range(0, len(seeds), _BAKED_TOGETHER)
    batches = [seeds[start : start + _BAKED_TOGETHER] for start in starts]
    work = functools.partial(judge, backend=options.backend, ways=options.ways)
    found = {verdict: [] for verdict in ("right", "refused", "untested", "wrong")}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context) as pool:
        for verdicts in pool.map(work, batches):
            for seed, (verdict, why) in verdicts.items():
                found[verdict].append(seed)
                if verdict == "wrong":
                    print(f"seed {seed}: {why}", flush=True)
    for verdict, these in found.items():
        print(f"{len(these)} {verdict}", these if these and verdict != "right" else "")
    return int(bool(found["wrong"]))


if __name__ == "__main__":
    sys.exit(main())
