"""An app that PyInstaller freezes finds the stock bundle, and its packages' bundles."""

import shutil

from projects import LOOK_UP

APP = """
from importlib.resources import files
import demo, plain, wgpack
gpu = wgpack.Runtime()
x = gpu.load().mul(gpu.tensor([-1.0, 1.5]), 2)
nested = gpu.load(files("plain") / "data" / "other.wgpack")
y = nested.leaky_relu(demo.load(gpu).leaky_relu(x, slope=0.5), slope=0.25)
print(y.numpy().tolist(), nested.look_up(gpu.tensor([7])).item())
"""
LIST_KERNELS = """
import wgpack
print("softmax" in wgpack.Bundle.open().kernels())
"""
ADVICE = (
    "the stock bundle was left out of this frozen app: freeze it with wgpack's data "
    "files (for PyInstaller, add `--collect-data wgpack`)"
)


def freeze(environment, folder, code, *options):
    (folder / "app.py").write_text(code)
    command = [environment.python, "-m", "PyInstaller", "--noconfirm", *options]
    environment.run(*command, "app.py", cwd=folder, driver=False)
    return folder / "dist" / "app" / "app"


def test_an_app_needs_no_options(freezer, author, tmp_path):
    wgpack = author.folder / "bin" / "wgpack"
    author.run(wgpack, "init", tmp_path / "project" / "demo")
    for package in ("demo", "plain"):
        shutil.copytree(tmp_path / "project/demo/src/demo", tmp_path / package)
    bundle = tmp_path / "demo" / "kernels.wgpack"
    author.run(wgpack, "build", tmp_path / "project/demo", "-o", bundle, driver=False)
    # This package does not import wgpack, and keeps its bundle in a folder of data.
    (tmp_path / "plain" / "__init__.py").write_text("")
    (tmp_path / "plain" / "data").mkdir()
    for name, text in LOOK_UP.items():
        (tmp_path / "project/demo" / name).write_text(text)
    bundle = tmp_path / "plain" / "data" / "other.wgpack"
    author.run(wgpack, "build", tmp_path / "project/demo", "-o", bundle, driver=False)

    app = freeze(freezer, tmp_path, APP)
    for package in ("demo", "plain"):
        shutil.rmtree(tmp_path / package)
    assert freezer.run(app).splitlines()[-1] == "[-0.25, 3.0] 21"
    assert not list(app.parent.rglob("wgpack_aot"))


def test_without_the_hook_the_advice_works(freezer, tmp_path):
    # A hook of the app's own takes the place of ours.
    (tmp_path / "hook-wgpack.py").write_text("")
    options = ["--additional-hooks-dir=."]
    # Listing kernels needs neither, and they take most of the time.
    options += ["--exclude-module=numpy", "--exclude-module=wgpu"]
    app = freeze(freezer, tmp_path, LIST_KERNELS, *options)
    assert ADVICE in freezer.run(app, fails=True)

    options += ADVICE.split("`")[1].split()
    assert freezer.run(freeze(freezer, tmp_path, LIST_KERNELS, *options)) == "True\n"
