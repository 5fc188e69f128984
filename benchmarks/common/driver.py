"""The GPU's driver as a benchmark meets it: its cache, its compiling, its memory."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

# The variables that name the folder of the driver's shader cache.
_SHADER_CACHES = "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"


def run_with_cache(
    module: str, task: str | Path, cache: str | Path, timeout: float | None = None
) -> None:
    """The driver reads the name of its cache as it loads, so this is a new process."""
    env = os.environ | dict.fromkeys(_SHADER_CACHES, str(cache))
    command = [sys.executable, "-m", module, str(task)]
    subprocess.run(command, check=True, env=env, timeout=timeout)


def finish_compiling() -> None:
    """Wait for what sessions compile as they open, which would slow every side."""
    for thread in threading.enumerate():
        if thread.name == "wgpack-compile":
            thread.join()


@contextlib.contextmanager
def memory_samples() -> Iterator[list[int]]:
    """Fill a list with the first NVIDIA card's used MiB, sampled every 100 ms."""
    samples: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    command = ["nvidia-smi", *query, "--loop-ms=100"]
    before = subprocess.run(command[:-1], capture_output=True, text=True).stdout
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield samples
        finally:
            sampler.terminate()
        printed = before + sampler.communicate()[0]
    samples += [int(word) for word in printed.split() if word.isdigit()]
