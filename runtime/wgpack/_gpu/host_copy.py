"""Copying between the host's arrays and mapped buffers."""

import threading

import numpy as np

# One core copies far more slowly than the bus does, above all into fresh pages.
_BYTES_A_THREAD, _MOST_THREADS = 6 << 20, 4


def copy_bytes(target: memoryview, source: memoryview, owner: object) -> None:
    """`owner` is what keeps mapped memory alive, should Ctrl-C stop the wait."""
    count = min(len(target) // _BYTES_A_THREAD, _MOST_THREADS)
    if count < 2:
        target[:] = source
        return
    # NumPy lets other threads run while it copies.
    ends = (
        np.array_split(np.frombuffer(end, np.uint8), count) for end in (target, source)
    )
    first, *rest = zip(*ends, strict=True)
    threads = [
        threading.Thread(target=lambda *part: np.copyto(*part[:2]), args=(*part, owner))
        for part in rest
    ]
    for thread in threads:
        try:
            thread.start()
        except RuntimeError:  # Python starts none once it is shutting down.
            thread.run()
    np.copyto(*first)
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
