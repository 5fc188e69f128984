"""`wgpack init` writes a package that builds, and never overwrites."""

import tomllib
from pathlib import Path

import pytest

import wgpack
import wgpack_aot
from projects import link
from wgpack_aot._cli.init import init


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("folder", "package"),
    [("demo", "demo"), ("My Café-2.0", "my_cafe_2_0"), ("a/b/$deep", "deep")],
)
def test_the_package_is_named_after_its_folder(tmp_path, folder, package):
    init(tmp_path / folder)
    project = tomllib.loads((tmp_path / folder / "pyproject.toml").read_text())
    assert project["project"]["name"] == package
    assert project["tool"]["wgpack"] == {"package": package}
    assert (tmp_path / folder / "src" / package / "__init__.py").is_file()


def test_the_kernel_builds(tmp_path):
    init(tmp_path / "demo")
    wgpack_aot.build(tmp_path / "demo", tmp_path / "demo.wgpack")
    keys = wgpack.Bundle.open(tmp_path / "demo.wgpack").keys()
    assert sorted(keys) == ["leaky_relu[T=f16]", "leaky_relu[T=f32]"]


def test_the_advice_never_sends_pip_to_an_index_for_wgpack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    advice = init(Path("my demo"))
    assert "wgpack is not on PyPI" in advice
    install = 'pip install --no-index --find-links wheels "wgpack[aot]" pytest'
    assert f"{install} -e './my demo'" in advice


def test_other_files_may_be_there_already(tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/notes.txt").write_text("mine")
    monkeypatch.chdir(tmp_path / "demo")
    init(Path("."))
    assert Path("notes.txt").read_text() == "mine"
    assert Path("src/demo/__init__.py").is_file()


def test_nothing_is_written_if_any_file_exists(tmp_path):
    folder = tmp_path / "demo"
    folder.mkdir()
    (folder / "README.md").write_text("mine")
    link(folder / ".gitignore", tmp_path / "nowhere")
    with pytest.raises(wgpack.Error) as caught:
        init(folder)
    assert str(caught.value) == (
        "nothing was written, since init never overwrites: "
        f"{folder / '.gitignore'}, {folder / 'README.md'}"
    )
    assert snapshot(tmp_path) == {folder / "README.md": b"mine"}


def test_a_failure_half_way_leaves_no_file(tmp_path):
    folder = tmp_path / "demo"
    folder.mkdir()
    (folder / "tests").write_text("a file where a folder should go")
    before = snapshot(folder)
    with pytest.raises(FileExistsError) as exists:  # in the system's own words
        (folder / "tests").mkdir()
    with pytest.raises(wgpack.Error) as caught:
        init(folder)
    assert str(caught.value) == (
        f"cannot write {folder / 'tests/test_leaky_relu.py'}: {exists.value.strerror}"
    )
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("folder", "problem"),
    [
        ("3d", "it must start with a letter from a to z"),
        ("核", "it must start with a letter from a to z"),
        ("class", "class is a Python keyword"),
        ("json", "it would clash with the module json"),
        ("WGPack", "it would clash with the module wgpack"),
    ],
)
def test_a_folder_that_names_no_package_is_refused(tmp_path, folder, problem):
    with pytest.raises(wgpack.Error) as caught:
        init(tmp_path / folder)
    assert str(caught.value) == (
        f"cannot name a package after the folder {folder!r}: {problem}"
    )
    assert not list(tmp_path.iterdir())
