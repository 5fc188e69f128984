"""Each way to install wgpack gives stock kernels that run."""

import tarfile
import zipfile
from pathlib import Path

import pytest

RUN_STOCK = """
import importlib.util, sys, wgpack
gpu = wgpack.Runtime()
total = gpu.load().add(gpu.tensor([1.0, 2.0]), gpu.tensor([[10.0], [20.0]]))
assert importlib.util.find_spec("jinja2") is None
assert not [name for name in sys.modules if name.startswith("wgpack_aot")]
print(total.numpy().tolist())
"""
TOTAL = "[[11.0, 12.0], [21.0, 22.0]]"
DIGEST = "import wgpack; print(wgpack.Bundle.open().digest)"


def files_under(folder, *names):
    paths = (path for name in names for path in (folder / name).rglob("*"))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def test_the_wheel_runs_without_jinja2_or_the_builder(runtime_only):
    assert runtime_only.execute(RUN_STOCK) == TOTAL


def test_the_wheel_was_built_with_no_driver(release):
    assert "no compiler" in (release / "log").read_text()


def test_the_wheel_holds_the_sources_the_products_and_nothing_else(release, repository):
    (wheel,) = release.glob("wgpack-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    stock = files_under(repository, "manifests", "templates")
    assert names == {
        "wgpack/kernels.wgpack",
        "wgpack/kernels_wgpack.pyi",
        *files_under(repository / "runtime", "wgpack"),
        *files_under(repository / "aot", "wgpack_aot"),
        *(f"wgpack_aot/stock/{name}" for name in stock),
    }


def test_the_sdist_holds_the_kernels_unbaked(release, repository):
    (sdist,) = release.glob("wgpack-*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names >= {"build.py", *files_under(repository, "manifests", "templates")}
    assert not [name for name in names if name.endswith((".wgpack", "_wgpack.pyi"))]


@pytest.mark.parametrize("way", ["path", "editable", "git"])
def test_pip_installs_from_a_checkout(way, empty, clone, runtime_only):
    target = {"path": ["."], "editable": ["-e", "."], "git": [f"git+{clone.as_uri()}"]}
    stale = clone / "build/lib/wgpack_aot/stock/manifests/removed_since.toml"
    stale.parent.mkdir(parents=True)
    stale.touch()
    empty.pip("install", *target[way], cwd=clone, driver=False)

    assert empty.execute(RUN_STOCK) == TOTAL
    assert empty.execute(DIGEST) == runtime_only.execute(DIGEST)
    package = Path(empty.execute("import wgpack; print(wgpack.__path__[0])"))
    assert package.is_relative_to(clone if way == "editable" else empty.folder)
    assert (package / "kernels_wgpack.pyi").is_file()
    assert not list(empty.folder.rglob(stale.name))
    assert empty.run("git", "status", "--porcelain", cwd=clone) == ""


def test_the_pure_modules_import_neither_wgpu_nor_numpy(runtime_only):
    code = """
import importlib, pkgutil, sys, wgpack
for name in ("_spec", "_bundle", "_select"):
    package = importlib.import_module(f"wgpack.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"wgpack.{name}."):
        importlib.import_module(module.name)
wgpack.Bundle.open().keys()
print([name for name in ("wgpu", "numpy") if name in sys.modules])
"""
    assert runtime_only.execute(code) == "[]"


def test_the_runtime_leaves_jinja2_alone_where_it_is_installed(author):
    code = """
import importlib, pkgutil, sys, wgpack
for module in pkgutil.walk_packages(wgpack.__path__, "wgpack."):
    importlib.import_module(module.name)
print([name for name in ("jinja2", "wgpack_aot") if name in sys.modules])
"""
    assert author.execute(code) == "[]"


def test_the_command_works_without_the_aot_extra(runtime_only, tmp_path):
    command = runtime_only.folder / "bin" / "wgpack"
    assert "jinja2: not installed" in runtime_only.run(command, "doctor")
    runtime_only.run(command, "init", tmp_path / "demo")
    build = [command, "build", tmp_path / "demo", "-o", tmp_path / "demo.wgpack"]
    message = runtime_only.run(*build, fails=True)
    assert "aot" in message
    assert "Traceback" not in message
