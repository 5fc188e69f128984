"""Traced kernels and their weights, from a wheel that holds none of their sources."""

import shutil
import zipfile
from pathlib import Path

import pytest

from projects import LOOK_UP

MORE = Path(__file__).parent / "more-kernels"
HATCHLING = """
[build-system]
requires = ["hatchling", "wgpack[aot]"]
build-backend = "hatchling.build"
[tool.hatch.build.hooks.wgpack]
"""
USE = """
import importlib.util, demo, wgpack
assert not any(map(importlib.util.find_spec, ["jinja2", "rows", "table"]))
gpu = wgpack.Runtime()
print(demo.load(gpu).look_up(gpu.tensor([5, 2_200_000])).numpy().tolist())
"""


@pytest.mark.parametrize("backend", ["setuptools", "hatchling"])
def test_more_kernels_and_weights(author, empty, release, tmp_path, backend):
    root = tmp_path / "demo"
    author.run(author.folder / "bin" / "wgpack", "init", root)
    for folder in ("manifests", "templates") if backend == "setuptools" else ():
        shutil.copytree(MORE / folder, root / folder, dirs_exist_ok=True)
    for name, text in LOOK_UP.items():
        (root / name).write_text(text)
    if backend == "hatchling":
        rest = (root / "pyproject.toml").read_text().partition("[project]")[2]
        (root / "pyproject.toml").write_text(f"{HATCHLING}[project]{rest}")
    # This makes an sdist, and the wheel from that.
    author.run(author.python, "-m", "build", "--no-isolation", cwd=root, driver=False)
    wheel = shutil.move(*root.glob("dist/*.whl"), tmp_path)
    shutil.rmtree(root)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert [name for name in names if name.endswith(".py")] == ["demo/__init__.py"]
    assert sum(name.endswith(".weights") for name in names) == 1

    empty.pip("install", "--find-links", release, wheel)
    assert empty.execute(USE) == "[15, 6600000]"
    if backend == "setuptools":
        [bundle] = empty.folder.glob("lib/*/site-packages/demo/kernels.wgpack")
        output = empty.run(empty.python, "-I", MORE / "use.py", bundle)
        assert output.count(" is right\n") == 4
