#!/usr/bin/env python3
"""Bake and check the stock kernels; with `test`, run the tests. Needs only Python."""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("build.py: wgpack needs Python 3.11 or later")
    sys.path.insert(0, str(ROOT / "aot"))
    from wgpack_aot._checkout import main as checkout

    return checkout.main(ROOT, sys.argv[1:])


def step_aside() -> None:
    """Run PyPA's `build`, which this file hides from `python -m build`."""
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT]
    try:
        runpy.run_module("build", run_name="__main__", alter_sys=True)
    except ImportError as error:
        sys.exit(f"{sys.executable}: {error}")


if __name__ == "__main__":
    if __spec__ is None:
        sys.exit(main())
    step_aside()
