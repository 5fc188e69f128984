"""The host memory that this process has used."""

import re
import sys
from pathlib import Path


def peak_mib() -> int | None:
    """Only Linux tells it. Its `ru_maxrss` would count the parent's memory too."""
    if sys.platform != "linux":
        return None
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) // 1024 if found else None
