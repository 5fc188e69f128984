"""A short form of benchmarks/soak.py, and proof that it notices leaks."""

import contextlib
import io
import runpy
import subprocess
import sys
from pathlib import Path

from runtime_support import isolated

SCRIPT = Path(__file__).resolve().parents[3] / "benchmarks" / "soak.py"
GAUGES = 7


def test_memory_is_flat():
    done = subprocess.run(
        [sys.executable, SCRIPT, "--rounds", "1500"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| flat |") == 2 * GAUGES


def leaky(gpu, mine):
    """Keep something that each gauge measures, every round."""
    hoard = []
    while True:
        y = mine.scale(gpu.zeros(4096 + len(hoard)))
        hoard.append((y, gpu.device.create_command_encoder(), b"x" * y.nbytes))
        yield


@isolated
def test_each_gauge_can_fail():
    main = runpy.run_path(str(SCRIPT))["main"]
    main.__globals__.update(WORKLOADS={"leaky rounds": leaky}, WARM_UP=0)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["--rounds", "700"]) == 1
    assert output.getvalue().count("| GROWS |") == GAUGES, output.getvalue()
