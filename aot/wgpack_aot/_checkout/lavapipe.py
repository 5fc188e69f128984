"""Finding the tests an adapter for Dawn, with matrix units if possible.

Dawn refuses Debian 12's lavapipe. conda-forge's is newer, and has matrix units.
This runs before anything is installed, so it uses only the standard library.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from .provision import cache_folder, micromamba_create, say

_PACKAGE = "mesa-lavapipe>=26.2,<27"
# Prints "full" for a GPU or for software with matrix units, or else "plain".
PROBE = """
import wgpack
device = wgpack.Runtime(backend="dawn").device
is_gpu = device.adapter.info["adapter_type"] != "CPU"
has_units = "chromium-experimental-subgroup-matrix" in device.features
print("full" if is_gpu or has_units else "plain")
"""

Variables = dict[str, str]


def variables_for_dawn(probe: Callable[[Variables], str | None]) -> Variables | None:
    """Return the variables under which Dawn has an adapter, or None.

    `probe` runs `PROBE` with the variables that it is given.
    """
    present = probe({})
    if present == "full":
        return {}
    folder = cache_folder("lavapipe")
    if (variables := _selecting(folder)) and probe(variables):
        return variables
    if (obstacle := _install(folder)) is None:
        if (variables := _selecting(folder)) and probe(variables):
            return variables
        obstacle = f"Dawn cannot use the lavapipe in {folder}"
    if present:
        say(f"skipping the tests of matrix units: Dawn finds none, and {obstacle}")
        return {}
    say(f"skipping the tests on Dawn: it finds no adapter, and {obstacle}")
    return None


def _selecting(folder: Path) -> Variables:
    drivers = [str(path) for path in folder.glob("share/vulkan/icd.d/lvp_icd*.json")]
    # Older loaders know only the second name.
    names = "VK_DRIVER_FILES", "VK_ICD_FILENAMES"
    return dict.fromkeys(names, drivers[0]) if drivers else {}


def _install(folder: Path) -> str | None:
    """Install lavapipe, or return why that could not be done."""
    if sys.platform != "linux":
        return "conda-forge's lavapipe is installed only on Linux"
    if not shutil.which("micromamba"):
        return "there is no micromamba to install conda-forge's lavapipe with"
    say(f"installing conda-forge's lavapipe into {folder}, for the tests on Dawn")
    shutil.rmtree(folder, ignore_errors=True)
    if subprocess.run(micromamba_create(folder, _PACKAGE)).returncode:
        return f"micromamba could not install {_PACKAGE}"
    return None
