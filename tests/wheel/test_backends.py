"""Other build backends: hatchling's plug-in, and the manual's recipes for two more."""

import copy
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import scipy

import wgpack

MANUAL = (Path(__file__).parents[2] / "docs/packaging.md").read_text("utf-8")
PRODUCTS = {"demo/__init__.py", "demo/kernels.wgpack", "demo/kernels_wgpack.pyi"}
USE = """
import demo, wgpack
gpu = wgpack.Runtime()
print(demo.load(gpu).leaky_relu(gpu.tensor([-2.0, 3.0]), slope=0.5).numpy().tolist())
"""


def recipe(name):
    """Return the blocks of code under one of the manual's headings."""
    section = MANUAL.partition(f"\n### {name}\n")[2].partition("\n##")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


@pytest.fixture
def demo(author, tmp_path):
    """Return a function that makes the scaffold into a project of one backend."""

    def make(name, script=None, settings=""):
        root = tmp_path / "demo"
        author.run(author.folder / "bin" / "wgpack", "init", root)
        head, *rest = recipe(name)
        file = root / "pyproject.toml"
        project = file.read_text().partition("[project]")[2]
        file.write_text(f"{head}\n[project]{project}{settings}\n")
        if script:
            (root / script).write_text(rest[0])
        return root

    return make


def build(author, root, *flags, **options):
    command = author.python, "-m", "build", "--no-isolation", *flags
    # As if the environment were active, since backends look for their programs.
    path = f"PATH={author.folder / 'bin'}:{author.variables['PATH']}"
    return author.run("env", path, *command, cwd=root, driver=False, **options)


def wheel_of(root):
    (wheel,) = root.glob("dist/*.whl")
    return zipfile.Path(wheel)


def keys_in(root):
    return wgpack.Bundle.open(wheel_of(root) / "demo/kernels.wgpack").keys()


def contents(root):
    return {f"demo/{file.name}" for file in (wheel_of(root) / "demo").iterdir()}


def test_hatchling_bakes_from_an_sdist_whatever_git_ignores(demo, author):
    root = demo("hatchling", settings='keep-usage = ["used.txt"]')
    (root / "used.txt").write_text("leaky_relu[T=f32]\n")
    (root / ".gitignore").write_text("*.wgpack\n*.txt\n")
    build(author, root)
    assert contents(root) == {*PRODUCTS, "demo/py.typed"}
    assert keys_in(root) == ["leaky_relu[T=f32]"]
    with tarfile.open(*root.glob("dist/*.tar.gz")) as sdist:
        names = sdist.getnames()
    assert len(names) == len(set(names))
    assert not list((root / "src").rglob("*wgpack*"))


def test_hatchling_passes_over_a_stale_bundle(demo, author):
    root = demo("hatchling")
    (root / ".gitignore").unlink()
    (root / "src/demo/kernels.wgpack").write_text("stale")
    build(author, root, "--wheel")
    assert len(keys_in(root)) == 2
    names = wheel_of(root).root.namelist()
    assert len(names) == len(set(names))


def test_hatchling_bakes_in_place_for_an_editable_install(demo, empty, release):
    root = demo("hatchling")
    empty.pip("install", "--find-links", release, "-e", root)
    assert empty.execute(USE) == "[-1.0, 3.0]"
    assert (root / "src/demo/kernels_wgpack.pyi").is_file()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("templates/leaky_relu.wgsl.j2", "{{ T }}", "{{ U }}", "leaky_relu.wgsl.j2:3"),
        ("pyproject.toml", 'package = "demo"', "", "package is missing"),
        ("pyproject.toml", 'ge = "demo"', 'ge = "dem"', "did you mean 'demo'?"),
        ("pyproject.toml", "s.wgpack]", "s.wgpack]\nstrict = true", "belongs in"),
    ],
)
def test_hatchling_fails_with_the_cause(demo, author, file, old, new, message):
    root = demo("hatchling")
    (root / file).write_text((root / file).read_text().replace(old, new))
    output = build(author, root, "--wheel", fails=True)
    assert message in output
    assert "Traceback" not in output
    assert not list(root.glob("dist/*.whl"))


@pytest.mark.parametrize(
    ("name", "script"),
    [("meson-python", "meson.build"), ("scikit-build-core", "CMakeLists.txt")],
)
def test_a_recipe_bakes_as_the_table_says(demo, author, tmp_path, name, script):
    root = demo(name, script, settings='keep-usage = ["used.txt"]')
    (root / ".gitignore").unlink()
    (root / "src/demo/kernels.wgpack").write_text("stale")
    # The second build finds the first one's files, and must still see the edit.
    folder = f"-Cbuild-dir={tmp_path / 'elsewhere'}"
    for key in ("leaky_relu[T=f32]", "leaky_relu[T=f16]"):
        (root / "used.txt").write_text(key)
        shutil.rmtree(root / "dist", ignore_errors=True)
        build(author, root, "--wheel", folder)
        assert contents(root) >= PRODUCTS
        assert key in keys_in(root)
    assert "leaky_relu[T=f32]" not in keys_in(root)


def test_the_imaging_example_is_a_working_package(author, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "imaging"
    root = shutil.copytree(example, tmp_path / "imaging")
    build(author, root, "--wheel")
    package = wheel_of(root) / "imaging"
    assert (package / "viewer.py").is_file()
    kernels = wgpack.Bundle.open(package / "kernels.wgpack").kernels()
    assert sorted(kernels) == ["blur", "compose", "edges", "histogram"]


def test_the_numpy_example_draws_the_same_with_and_without_a_gpu(author, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "patterns"
    root = shutil.copytree(example, tmp_path / "patterns")
    (lent := tmp_path / "lent").mkdir()
    for path in Path(scipy.__file__).parents[1].glob("scipy*"):
        (lent / path.name).symlink_to(path)
    author = copy.copy(author)
    author.variables = author.variables | {"PYTHONPATH": str(lent)}
    build(author, root, "--wheel")
    script = """if True:
        import numpy as np, patterns, wgpack
        seeds = np.random.default_rng(0).random((24, 40)) < 0.3
        baked = patterns.draw(seeds, 30)
        assert patterns._on_gpu()
        def none(): raise wgpack.Error("no GPU adapter was found")
        wgpack.Runtime = none
        patterns._on_gpu.cache_clear()
        assert baked.std() > 20
        assert abs(patterns.draw(seeds, 30) - 1.0 * baked).max() <= 1
    """
    wheel_of(root).root.extractall(site := tmp_path / "site")
    subprocess.run([sys.executable, "-c", script], cwd=site, check=True)
