"""What a frozen app needs of wgpack, and PyInstaller cannot see in its imports."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PyInstaller.utils.hooks import collect_submodules

# The runtime imports its own modules, and its backend, only when they are first used.
hiddenimports = [*collect_submodules("wgpack"), "wgpu"]
if find_spec("wgpudawn"):
    hiddenimports.append("wgpudawn.backends.dawn.extras")


def hook(api: Any) -> None:
    """Add the bundles and weights of every package that the app imports."""
    for module in api.module_graph.iter_graph():
        if "." in module.identifier:  # found through its top-level package
            continue
        for folder in map(Path, module.packagepath or ()):
            for file in (
                *folder.rglob("*.wgpack"),
                *folder.rglob("*.wgpack.*.weights"),
            ):
                place = module.identifier / file.parent.relative_to(folder)
                api.add_datas([(str(file), str(place))])
