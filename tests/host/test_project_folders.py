"""Folders that cannot be read, links, and files that a build would pass over."""

import errno
import os
from pathlib import Path

import pytest

from projects import COPY, SCALE, link
from wgpack_aot._cli.main import main

CALLER = """
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "x.shape" }
steps = [{ call = "sub/part", args = { x = "x", y = "y" } }]
"""


@pytest.fixture
def forbid(project, monkeypatch):
    """Deny access to a folder. Its mode would bind neither root nor Windows."""

    def forbid(name, *, only_listing=False):
        folder = project.root / name

        def guard(owner, function, is_denied):
            real = getattr(owner, function)

            def guarded(path, *args, **options):
                if not isinstance(path, int) and is_denied(Path(path)):
                    raise PermissionError(errno.EACCES, "Permission denied", str(path))
                return real(path, *args, **options)

            monkeypatch.setattr(owner, function, guarded)

        for function in ("listdir", "scandir"):
            guard(os, function, lambda path: path.is_relative_to(folder))
        if not only_listing:
            for owner, function in ((os, "stat"), (os, "lstat"), (Path, "open")):
                guard(owner, function, lambda path: folder in path.parents)

    return forbid


@pytest.mark.parametrize(
    ("folder", "place"),
    [
        ("manifests", ""),
        ("manifests/sub", "manifests/s.toml:3: steps[0].call: "),
        ("manifests/family", "manifests/k.toml:1: extends: "),
        ("templates", "manifests/family/base.toml:1: template: "),
        ("templates/lib", "manifests/family/base.toml:1: template: "),
    ],
)
def test_an_unreadable_folder_is_named(project, forbid, folder, place):
    project.template(COPY, "lib/k.j2")
    project.manifest(SCALE.replace("k.j2", "lib/k.j2"), "family/base")
    project.manifest('extends = "family/base.toml"')
    project.manifest(SCALE, "sub/part")
    project.manifest(CALLER, "s")
    project.build()
    forbid(folder)
    expected = f"{place}cannot read {folder}: Permission denied"
    assert project.error().splitlines()[0] == expected
    assert project.error() == project.error(cache=False)


def test_an_unreadable_project(project, forbid, tmp_path_factory, capsys):
    project.output = tmp_path_factory.mktemp("elsewhere") / "out.wgpack"
    forbid(".")
    assert project.error() == "cannot read manifests: Permission denied"
    profile = project.root / "card.json"
    assert project.error(profiles=profile) == "cannot read card.json: Permission denied"
    assert main(["init", str(project.root / "demo")]) == 1
    assert capsys.readouterr().err.endswith("pyproject.toml: Permission denied\n")


def test_an_unreadable_folder_that_nothing_needs_does_no_harm(project, forbid):
    project.write("manifests/lost+found/a.toml", "")
    forbid("manifests/lost+found")
    assert project.bundle().kernels() == ["k"]


def test_an_edit_is_seen_in_a_folder_that_cannot_be_listed(project, forbid):
    forbid("templates", only_listing=True)
    project.build()
    project.body("y[global_idx] = -x[global_idx];")
    assert "-x[global_idx]" in project.bundle().source("k[T=f32]")


def test_a_dangling_link_fails_a_cached_build_too(project):
    project.build()
    link(project.root / "manifests" / "j.toml", "nowhere")
    message = "cannot read manifests/j.toml: it is a link that leads nowhere"
    assert project.error() == project.error(cache=False) == message


def test_a_template_that_is_a_dangling_link(project):
    project.build()
    (project.root / "templates" / "k.j2").unlink()
    link(project.root / "templates" / "k.j2", "nowhere")
    assert project.error() == (
        "manifests/k.toml:1: template: cannot read templates/k.j2: it is a link that "
        "leads nowhere"
    )


def test_a_project_that_is_a_circle_of_links(project):
    link(project.root / "circle", "circle")
    project.root /= "circle"
    assert project.error().startswith("cannot read manifests: ")


def test_a_linked_folder_of_manifests(project):
    project.write("shared/base.toml", SCALE)
    link(project.root / "manifests" / "family", project.root / "shared")
    project.manifest('extends = "family/base.toml"')
    assert project.bundle().kernels() == ["k"]


def test_the_suffix_may_be_in_capitals(project):
    project.write("manifests/family/base.TOML", SCALE)
    project.write("manifests/j.TOML", 'extends = "family/base.TOML"')
    project.write("manifests/sub/part.Toml", SCALE)
    project.manifest(CALLER, "s")
    assert project.bundle().kernels() == ["j", "k", "s"]


def warnings(project):
    ours = [w for w in project.build().warnings if str(project.root) in w]
    return list(map(project.relative, ours))


def test_two_manifests_that_differ_only_in_the_suffix(project):
    if (project.root / "manifests" / "k.TOML").exists():
        pytest.skip("this file system ignores case")
    project.write("manifests/k.TOML", "not toml")
    message = (
        "manifests/k.TOML is ignored, since manifests/k.toml is the kernel k too; "
        "remove or rename one"
    )
    assert [warnings(project) for _ in ("cold", "cached")] == [[message]] * 2


def not_yours(name):
    return (
        f"'{name}' does not mean templates/{name}, since stock/ stands for the stock "
        f"library; write './{name}', or rename that folder"
    )


def test_a_folder_of_ones_own_named_stock(project):
    project.template(COPY, "stock/v")
    project.template('{% include "stock/v" %}')
    assert not_yours("stock/v") in project.error()
    project.manifest(SCALE.replace("k.j2", "stock/v"))
    assert project.error() == f"manifests/k.toml:1: template: {not_yours('stock/v')}"
    project.manifest(SCALE.replace("k.j2", "stock/vv"))
    assert project.error().endswith("did you mean './stock/v'?")

    project.manifest(SCALE.replace("k.j2", "./stock/v"))
    assert warnings(project) == []
    project.manifest(SCALE)
    project.template('{% include "./stock/v" %}')
    assert "y[global_idx] = x[global_idx]" in project.bundle().source("k[T=f32]")


def test_a_file_that_the_stock_library_would_stand_in_for(project):
    project.template("", "stock/macros/reduce.wgsl.j2")
    assert warnings(project) == [not_yours("stock/macros/reduce.wgsl.j2")]
