"""Run onnx's single-node test cases: `python tests/onnx_cases.py [NAME...]`.

A case must pass at its own tolerance, or be refused by a BuildError that names its
operator. Anything else fails the command, and so does a whole run with too few passes.
"""

import argparse
import functools
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import wgpack
import wgpack_aot

LEAST_PASSES = 650
PASSED, FOLDED, REFUSED, FAILED = "passed", "passed as constants", "refused", "FAILED"
_TYPES = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("f4", "f2", "i4", "u4", "i8", "?")
}
# Each build starts two compilers, so one takes this many models.
_BATCH = 120
# The places of the inputs that decide a shape or an option. All others are data.
_FROZEN = {
    "BlackmanWindow|HammingWindow|HannWindow|ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "If": (0,),
    "Reduce.*|Squeeze|Unsqueeze|Reshape|Expand|Tile|Split|TopK|Trilu|OneHot": (1,),
    "CumSum|CumProd|LogCumSumExp|AffineGrid|CenterCropPad|Upsample": (1,),
    "Col2Im|DFT|Dropout": (1, 2),
    "MaxUnpool": (2,),
    "Pad|STFT": (1, 3),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list  # For the model's inputs that have no initializer.
    outputs: list
    rtol: float = 0
    atol: float = 0

    @property
    def operator(self):
        return self.model.graph.node[-1].op_type


def node_cases(free=False):
    """With `free`, each dimension of each data input has a name of its own."""
    return [_prepared(case, free) for case in _collected()]


@functools.cache
def _collected():
    def is_ours(graph):
        types = {v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)}
        # No two generators give the same numbers.
        is_random = graph.node[0].op_type == "Bernoulli"
        return len(graph.node) == 1 and types <= _TYPES and not is_random

    # Many cases draw their inputs from NumPy's global generator.
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if is_ours(case.model.graph)]


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _prepared(case, free):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    [node], [(given, wanted)] = model.graph.node, case.data_sets
    if node.op_type == "DFT":
        # The stored inverse has 1.9e-7 for a zero, which is past its own tolerance.
        names = [declared.name for declared in model.graph.input]
        wide = [x.astype("f8") if x.dtype == "f4" else x for x in map(_array, given)]
        feeds = dict(zip(names, wide, strict=True))
        wanted = [y.astype("f4") for y in ReferenceEvaluator(model).run(None, feeds)]
    found = (p for ops, p in _FROZEN.items() if re.fullmatch(ops, node.op_type))
    places = next(found, ())
    frozen = {name for place, name in enumerate(node.input) if place in places}
    inputs = []
    for declared, array in zip(model.graph.input, map(_array, given), strict=True):
        if declared.name in frozen:
            tensor = numpy_helper.from_array(array, declared.name)
            model.graph.initializer.append(tensor)
            continue
        inputs.append(array)
        for axis, size in enumerate(
            declared.type.tensor_type.shape.dim if free else ()
        ):
            size.dim_param = f"size_{len(inputs)}_{axis}"
    for declared in model.graph.output if free else ():
        for size in declared.type.tensor_type.shape.dim:
            size.Clear()
    model.ir_version = max(model.ir_version, 4)  # The first with plain constants.
    return Case(case.name, model, inputs, [*map(_array, wanted)], case.rtol, case.atol)


def run(gpu, cases, folder):
    """Return a verdict and its reason for each case, by name."""
    verdicts, cases = {}, list(cases)
    while cases:
        try:
            kernels = gpu.load(_bake(cases, Path(folder)))
        except Exception as error:
            cases = _without_culprit(cases, error, verdicts)
            if cases is None:
                raise
            continue
        for place, case in enumerate(cases):
            verdicts[case.name] = _compare(gpu, kernels[f"case{place:04}"], case)
        break
    return verdicts


def _bake(cases, folder):
    with tempfile.TemporaryDirectory(dir=folder) as name:
        manifests, templates = Path(name, "manifests"), Path(name, "templates")
        manifests.mkdir(), templates.mkdir()
        for place, case in enumerate(cases):
            stem = f"case{place:04}"
            onnx.save(case.model, templates / f"{stem}.onnx")
            (manifests / f"{stem}.toml").write_text(f'onnx = "{stem}.onnx"\n')
        output = Path(tempfile.mkdtemp(dir=folder), "cases.wgpack")
        return wgpack_aot.build(name, output, cache=folder / "cache", jobs=1).output


def _without_culprit(cases, error, verdicts):
    """Judge the case that stopped a build, and return the others."""
    found = re.search(r"case(\d{4})\.onnx:", str(error))
    if not found:
        return None
    place = int(found[1])
    reason = " ".join(str(error)[found.end() :].split()).removeprefix(
        "cannot be baked: "
    )
    is_named = re.search(rf"\b{cases[place].operator}\b", reason)
    # Every case is a valid model, so that reason can only hide a fault of ours.
    is_true = "do not fit together" not in reason
    is_refusal = isinstance(error, wgpack_aot.BuildError) and is_named and is_true
    verdicts[cases[place].name] = REFUSED if is_refusal else FAILED, reason
    # Models are read in order, so those that are known to bake go last.
    return cases[place + 1 :] + cases[:place]


def _compare(gpu, kernel, case):
    try:
        results = kernel(*map(gpu.tensor, case.inputs))
        results = results if isinstance(results, tuple) else (results,)
        for result, wanted in zip(results, case.outputs, strict=True):
            got = result.numpy()
            held = {"b": "u4", "i": "i4" if wanted.itemsize == 8 else None}
            assert got.dtype == (held.get(wanted.dtype.kind) or wanted.dtype), got.dtype
            assert got.shape == wanted.shape, f"{got.shape} is not {wanted.shape}"
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(got, wanted)
    except Exception as error:
        return FAILED, " ".join(f"{type(error).__name__}: {error}".split())[:400]
    return PASSED if case.inputs else FOLDED, ""


@functools.cache
def _runtime(backend):
    return wgpack.Runtime(backend=backend)


def _run_batch(backend, folder, cases):
    return run(_runtime(backend), cases, folder)


def _print_refusals(cases, verdicts):
    reasons = defaultdict(list)
    for case in cases:
        verdict, reason = verdicts[case.name]
        if verdict == REFUSED:
            reasons[re.sub(r"; at '[^']*'", "", reason)].append(case.name)
    for reason, names in sorted(reasons.items()):
        print(f"{len(names):3} refused: {reason} ({names[0]})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators, or parts of cases' names")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run at once")
    parser.add_argument("--backend", choices=("wgpu", "dawn"), default="wgpu")
    parser.add_argument("--free", action="store_true", help="name the data's sizes")
    args, start = parser.parse_args(), time.perf_counter()
    cases = [
        case
        for case in node_cases(args.free)
        if not args.names
        or any(name == case.operator or name in case.name for name in args.names)
    ]
    if not cases:
        parser.error("no case has such a name")
    batches = [cases[i : i + _BATCH] for i in range(0, len(cases), _BATCH)]
    verdicts, context = {}, multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(args.jobs, context) as pool,
    ):
        task = functools.partial(_run_batch, args.backend, folder)
        for batch in pool.map(task, batches):
            verdicts |= batch
            for name, (verdict, reason) in batch.items():
                if verdict == FAILED:
                    print(f"{FAILED} {name}: {reason}", flush=True)
    _print_refusals(cases, verdicts)
    counts = Counter(verdict for verdict, _ in verdicts.values())
    tally = ", ".join(f"{counts[v]:,} {v}" for v in (PASSED, FOLDED, REFUSED, FAILED))
    seconds = time.perf_counter() - start
    print(f"onnx {onnx.__version__}, {len(cases):,} cases: {tally}, in {seconds:.0f} s")
    if is_short := not args.names and counts[PASSED] < LEAST_PASSES:
        print(f"at least {LEAST_PASSES} must pass")
    return int(is_short or counts[FAILED] > 0)


if __name__ == "__main__":
    sys.exit(main())
