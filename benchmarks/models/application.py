"""A model as an application runs it: in a new process, from host to host, uncaptured.

It takes a first result, then the stream of changing lengths, then the largest batch.
Only its own side's library is imported, since that counts towards its start.
"""

import pickle
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.common.resident import peak_mib
from benchmarks.models.cases import Array, Files

Run = Callable[[Mapping[str, Array]], Array]


def _ours(path: Path, kernel: str, runtime: Mapping[str, Any]) -> Run:
    import wgpack

    gpu = wgpack.Runtime(**runtime)
    model = gpu.load(path)[kernel]

    def run(inputs: Mapping[str, Array]) -> Array:
        output: wgpack.Tensor = model(*map(gpu.tensor, inputs.values()))
        return output.numpy()

    return run


def _theirs(path: Path, provider: Mapping[str, str]) -> Run:
    from benchmarks.common.ort_peer import plain_session

    session = plain_session(path, provider)

    def run(inputs: Mapping[str, Array]) -> Array:
        output: Array = session.run(None, inputs)[0]
        return output

    return run


def work(files: Files, opening: Mapping[str, Any]) -> dict[str, Any]:
    """`outputs` is by the arguments of `Model.inputs`."""
    model = files.model
    run = _ours(**opening) if "runtime" in opening else _theirs(**opening)
    least, most = min(model.batches), max(model.batches)
    outputs = {(least, 0): run(model.inputs(least))}
    first, stream = time.monotonic(), []
    warm, timed = model.lengths
    for length in warm:
        run(model.inputs(1, length))
    for length, inputs in [(length, model.inputs(1, length)) for length in timed]:
        start = time.perf_counter()
        output = run(inputs)
        stream.append(time.perf_counter() - start)
        if length == timed[-1]:
            outputs[1, length] = output
    outputs[most, 0] = run(model.inputs(most))
    time.sleep(0.15)  # For one more sample of the GPU's memory.
    return {"first": first, "stream": stream, "outputs": outputs, "host": peak_mib()}


if __name__ == "__main__":
    task = Path(sys.argv[1])
    found = work(*pickle.loads(task.read_bytes()))
    task.with_suffix(".found").write_bytes(pickle.dumps(found))
