"""The GPU's driver, as seen from outside the process that is measured."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator

# The variables that name the folder of the driver's shader cache.
SHADER_CACHES = "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"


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
