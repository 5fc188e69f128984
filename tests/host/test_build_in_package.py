"""`wgpack build` with no arguments, and with --watch."""

import os

import pytest

import wgpack
from projects import SCALE
from wgpack_aot._cli import bake
from wgpack_aot._cli.main import main

TABLE = '[tool.wgpack]\npackage = "demo"\n'
BUNDLE = "src/demo/kernels.wgpack"


@pytest.fixture
def run(project, capsys, monkeypatch):
    """Run the command in a package; return its status, output and errors."""
    project.write("pyproject.toml", TABLE)
    project.write("src/demo/__init__.py", "")
    monkeypatch.chdir(project.root)

    def run(line):
        status = main(line.split())
        return status, *(text.replace(os.sep, "/") for text in capsys.readouterr())

    return run


def keys(project, name=BUNDLE):
    return wgpack.Bundle.open(project.root / name).keys()


@pytest.mark.parametrize(
    ("folder", "line", "written"),
    [
        (".", "build", BUNDLE),
        ("templates", "build", BUNDLE),
        ("..", "build project", BUNDLE),
        ("..", "build project/pyproject.toml -o project/o.wgpack", "o.wgpack"),
        ("templates", "build -o o.wgpack", "templates/o.wgpack"),
    ],
)
def test_the_table_is_followed_from_anywhere(project, run, folder, line, written):
    project.write("used.txt", "k[T=f32]")
    table = f'{TABLE}keep-usage = ["used.txt"]\nrequire-profiles = ["baseline"]'
    project.write("pyproject.toml", table.replace("\n", "\r\n").encode("utf-8-sig"))
    os.chdir(folder)
    assert run(line)[0] == 0
    assert keys(project, written) == ["k[T=f32]"]


def test_a_folder_with_an_output_ignores_the_table(project, run):
    project.write("pyproject.toml", f"{TABLE}strict = true")
    assert run("build . -o o.wgpack")[0] == 0
    assert "no compiler checked" in run("build")[2]


def test_options_add_to_lists_and_replace_values(project, run):
    project.write("a.txt", "k[T=f32]")
    project.write("b.txt", "k[T=f16]")
    project.write("pyproject.toml", f'{TABLE}keep-usage = ["a.txt"]\nmax-variants = 1')
    assert run("build")[0] == 1
    assert run("build --max-variants 2 --keep-usage b.txt")[0] == 0
    assert len(keys(project)) == 2


@pytest.mark.parametrize(
    ("folders", "more", "chosen"),
    [
        (["demo", "src/demo"], "", "demo"),
        (["python/pkg/demo", "build/demo", ".venv/demo"], "", "python/pkg/demo"),
        (["lib", "demo"], '[tool.setuptools]\npackage-dir.demo = "lib"', "lib"),
        (["a/demo", "demo"], '[tool.setuptools]\npackage-dir."" = "a"', "a/demo"),
    ],
)
def test_the_package_is_found(project, run, folders, more, chosen):
    (project.root / "src/demo/__init__.py").unlink()
    for folder in folders:
        project.write(f"{folder}/__init__.py", "")
    project.write("pyproject.toml", TABLE + more)
    assert run("build")[1].startswith(f"{chosen}/kernels.wgpack: 1 kernel")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("pyproject.toml", "", "pyproject.toml has no [tool.wgpack] table: add one"),
        ("pyproject.toml", "[tool", "pyproject.toml: is not valid TOML: "),
        ("pyproject.toml", "[tool.wgpack]", "package is missing, but must name a"),
        ("pyproject.toml", f"{TABLE}strikt = true", "did you mean 'strict'?"),
        ("pyproject.toml", TABLE.replace("demo", "b"), "b is in no folder of the"),
        ("lib/demo/__init__.py", "", "demo may be lib/demo or src/demo; name the"),
    ],
)
def test_a_wrong_package_is_explained(project, run, file, text, message):
    project.write(file, text)
    status, out, err = run("build")
    assert (status, out) == (1, "")
    assert message in err


@pytest.mark.parametrize("line", ["build templates", "build --stock"])
def test_an_output_is_needed_without_a_table(run, capsys, line):
    with pytest.raises(SystemExit, match="2"):
        run(line)
    assert "required: -o/--output" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["build", "build . -o o.wgpack"])
@pytest.mark.parametrize(
    ("backend", "hook", "warns"),
    [
        ("hatchling.build", "", True),
        ("hatchling.build", "[tool.hatch.build.hooks.wgpack]", False),
        ("hatchling.build", "[tool.hatch.build.targets.wheel.hooks.wgpack]", False),
        ("flit_core.buildapi", "", True),
        ("setuptools.build_meta", "", False),
    ],
)
def test_a_wheel_without_kernels_is_foretold(project, run, line, backend, hook, warns):
    system = f'[build-system]\nbuild-backend = "{backend}"\n'
    project.write("pyproject.toml", system + TABLE + hook)
    assert ("will not bake these kernels into the wheel" in run(line)[1]) == warns


def test_a_missing_bundle_says_how_to_bake_it_if_it_is_a_packages(project, run):
    with pytest.raises(wgpack.BundleError, match=r"(?s)`wgpack build`.*hooks\.wgpack"):
        wgpack.Bundle.open(project.root / BUNDLE)
    with pytest.raises(wgpack.BundleError, match=r"other\.wgpack") as caught:
        wgpack.Bundle.open(project.root / "other.wgpack")
    assert "wgpack build" not in str(caught.value)


def test_watch_bakes_after_each_save_and_outlives_failures(project, run, monkeypatch):
    def saves():
        """Go on by one step each time that the watcher sleeps."""
        for file, text, expected in [
            ("templates/.k.j2.swp", "unsaved", 2),
            ("templates/k.j2", "{{ nowhere }}", 2),
            ("manifests/k.toml", SCALE.replace(', "f16"', ""), 2),
            ("templates/k.j2", "{% call main() %}{% endcall %}", 1),
            ("pyproject.toml", "[tool", 1),
            ("pyproject.toml", f'{TABLE}keep-usage = ["used.txt"]', 1),
            ("used.txt", "k[T=f32]", 1),
            ("manifests/new.toml", SCALE, 1),
            ("used.txt", "k[T=f32]\nnew[T=f32]", 2),
        ]:
            project.write(file, text)
            yield from range(3)
            assert len(keys(project)) == expected, file
        raise KeyboardInterrupt

    steps = saves()
    monkeypatch.setattr(bake.time, "sleep", lambda _: next(steps))
    status, out, err = run("build --watch")
    assert status == 130
    assert out.count("watching for changes") == 9
    assert out.count(f"{BUNDLE}: ") == 5
    causes = ["'nowhere'", "'nowhere'", "not valid TOML", "cannot read used.txt"]
    errors = err.split("error: ")[1:]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
