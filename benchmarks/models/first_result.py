"""One side of streams.py from the start of a process, with its first result.

Until then only that side's library is imported, since imports count towards its start.
So a task is two pickles: what the first call needs, and then the job.
"""

import pickle
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def open_session(path: Path, options: Mapping[str, Any]) -> Any:
    """Return ours for a bundle, with a runtime's options, or ORT's with its own."""
    if path.suffix == ".onnx":
        from benchmarks.common.ort_peer import plain_session

        return plain_session(path, options)
    import wgpack

    return wgpack.Session(path, runtime=wgpack.Runtime(**options))


def _stalls(session: Any, job: Any) -> int:
    """Count the calls of a stream that wait for a compilation."""
    pipelines, stalled = session.runtime._engine.core.pipelines, set[Any]()
    get = pipelines.get

    def noting(recipe: Any) -> Any:
        if not pipelines.find(recipe) and threading.current_thread() not in background:
            stalled.add(shape)
        return get(recipe)

    pipelines.get, background, shape = noting, session._compilers, job.middle
    for shape in job.stream:
        session.run(None, job.inputs(shape))
    return len(stalled)


def main(task: Path) -> None:
    with task.open("rb") as stream:
        path, options, inputs, counts_stalls = pickle.load(stream)
        session = open_session(path, options)
        opened = time.monotonic()  # All processes share this clock.
        outputs = session.run(None, inputs)
        first = time.monotonic()
        job = pickle.load(stream)
    job.check(job.middle, outputs)
    stalls = None
    if counts_stalls:
        time.sleep(max(first + 1 - time.monotonic(), 0))
        stalls = _stalls(session, job)
    task.with_suffix(".found").write_bytes(pickle.dumps((opened, first, stalls)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
