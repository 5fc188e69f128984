"""Export, optimize and bake the models, in parallel, before anything is timed."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

import wgpack_aot
from benchmarks.common.results import Results, Row
from benchmarks.models.cases import PRECISIONS, Files

_DONE = "exported"


def _export(files: Files) -> None:
    """Leave an earlier run's export, if the folder has a whole one."""
    if not (files.folder / _DONE).exists():
        from benchmarks.models import networks

        files.folder.mkdir(parents=True, exist_ok=True)
        networks.write(files)
        (files.folder / _DONE).touch()


def _for_ort(files: Files, *, fuses: bool) -> None:
    from benchmarks.models import peer_graphs

    (peer_graphs.write_fused if fuses else peer_graphs.write_plain)(files)


def _expect(files: Files) -> None:
    """Save the outputs of ORT's CPU provider, which every side is checked against."""
    import onnxruntime

    model, options = files.model, onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(4, os.cpu_count() or 1)
    session = onnxruntime.InferenceSession(files.onnx, options)
    shapes = [(batch, 0) for batch in model.batches]
    for shape in shapes + [(1, length) for length in model.lengths[1][-1:]]:
        inputs = {
            name: array.astype("i8") if array.dtype.kind == "i" else array
            for name, array in model.inputs(*shape).items()
        }
        np.save(files.expected(*shape), session.run(None, inputs)[0])


def _bake(files: Files, precision: str) -> Row:
    bundle, start = files.bundle(precision), time.perf_counter()
    wgpack_aot.build(files.onnx, bundle, f16=precision == "f16")
    seconds = time.perf_counter() - start
    return {
        "model": files.model.title,
        "precision": precision,
        "baking, s": seconds,
        "ONNX file, MiB": _mib([files.onnx]),
        "bundle and weights, MiB": _mib(list(files.folder.glob(f"{bundle.name}*"))),
    }


def _mib(paths: Sequence[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 2**20


def prepare(
    models: Sequence[Files],
    results: Results,
    exported: Callable[[Files], None],
    *,
    peers: bool,
) -> None:
    """`exported` is called for each model as soon as its export is there."""
    tasks: dict[Files, dict[str, Future[Any]]] = {files: {} for files in models}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        exports = {pool.submit(_export, files): files for files in models}
        for export in as_completed(exports):
            files = exports[export]
            own = tasks[files]
            with results.case(f"{files.model.title}, export"):
                export.result()
                exported(files)
                for precision in PRECISIONS:
                    own[f"baking {precision}"] = pool.submit(_bake, files, precision)
                own["ORT's CPU provider"] = pool.submit(_expect, files)
                if peers:
                    own["ORT's plain graph"] = pool.submit(_for_ort, files, fuses=False)
                    own["ORT's fused graphs"] = pool.submit(_for_ort, files, fuses=True)
    for files, own in tasks.items():
        for name, task in own.items():
            with results.case(f"{files.model.title}, {name}"):
                if row := task.result():
                    results.add("Baking whole models", row)
