"""Files as people save them, the cache, and builds that fail, die or overlap."""

import os
import random
import shutil
import subprocess
import sys
import unicodedata
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from unittest.mock import ANY

import pytest

import wgpack
from projects import COPY, SCALE, Project, link
from wgpack_aot._render import driver
from wgpack_aot._support import workers

MANIFEST = SCALE + 'doc = """\nTwo\nlines.\n"""\nwhen = """x.size > 0\n  or True"""\n'
# A build in a new process, with no compiler. `argv[3]` is code to run first.
CHILD = """
import sys, wgpack_aot, wgpack_aot._validate.validate as validate
validate.package_stamp = lambda name: None
exec(sys.argv[3])
wgpack_aot.build(sys.argv[1], sys.argv[2])
"""


def child(project, code="", **env):
    command = [sys.executable, "-c", CHILD, project.root, project.output, code]
    return subprocess.Popen(command, env={**os.environ, **env})


def baked(project, **options):
    project.build(**options)
    return project.output.read_bytes()


SAVERS = {
    "bom": lambda text, _: text.encode("utf-8-sig"),
    "crlf": lambda text, _: text.replace("\n", "\r\n").encode(),
    "cr": lambda text, _: text.replace("\n", "\r").encode(),
    "tabs": lambda text, _: text.replace("  ", "\t").replace(" = ", "\t=\t").encode(),
    "comments": lambda text, mark: f"{mark} größe 行列 🙂\n{text}{mark} é".encode(),
    "utf-16": lambda text, _: text.encode("utf-16"),
    "utf-16-be": lambda text, _: f"\ufeff{text}".encode("utf-16-be"),
    "utf-32": lambda text, _: text.encode("utf-32"),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_any_way_of_saving_gives_the_same_bundle(project, saver):
    project.manifest(MANIFEST)
    clean = baked(project)
    project.manifest(SAVERS[saver](MANIFEST, "#"))
    project.template(SAVERS[saver](COPY, "//"))
    assert baked(project) == clean


def test_other_encodings_are_named(project):
    project.template(f"{COPY}// café".encode("cp1252"))
    assert project.error() == (
        "templates/k.j2:4: byte 0xe9 is not UTF-8; the file may be in Windows-1252 or "
        "another legacy encoding, so save it as UTF-8"
    )
    project.manifest(SCALE.encode("utf-16-le"))
    assert project.error() == (
        "manifests/k.toml: holds zero bytes, so it is UTF-16 or UTF-32 without a byte "
        "order mark, or not text; save it as UTF-8"
    )


def test_folders_and_hash_seeds_leave_no_trace(project, tmp_path):
    project.more('needs = ["b", "a", "c"]\nuniforms = { p = 1, q = 2, r = 3 }')
    project.body("let a = uniforms.r + uniforms.q + {{ y.size }} + {{ x.dim(0) }};")
    moved = Project(tmp_path / "mes projets" / "données [1]")
    shutil.copytree(project.root, moved.root, dirs_exist_ok=True)
    assert child(project, PYTHONHASHSEED="1").wait() == 0
    assert child(moved, PYTHONHASHSEED="2").wait() == 0
    assert moved.output.read_bytes() == project.output.read_bytes()


def test_a_template_path_with_spaces_and_accents(project):
    clean = baked(project)
    project.template(COPY, unicodedata.normalize("NFD", "mes modèles/é.j2"))
    project.manifest(SCALE.replace('"k.j2"', r"'mes modèles\é.j2'"))
    assert baked(project) == clean


def test_only_what_changed_is_redone(checked):
    checked.manifest(SCALE.replace("k.j2", "j.j2"), "j")
    checked.template(COPY, "j.j2")
    checked.body('{% include T ~ ".j2" ignore missing %}')
    checked.template("let a = 1;", "f32.j2")

    def redone():
        report = checked.build()
        return report.rendered, report.compiled

    assert redone() == (4, 4)
    os.utime(checked.root / "templates/f32.j2", (0, 0))
    assert redone() == (0, 0)
    checked.template("let a = 2;", "f32.j2")
    assert redone() == (1, 1)
    checked.template("// nothing", "f16.j2")
    assert redone() == (1, 0)
    checked.manifest(SCALE.replace('"f16"', '"f16", "i32"') + 'doc = "New."')
    assert redone() == (1, 1)
    assert checked.output.read_bytes() == baked(checked, cache=False)


def test_an_unchanged_project_is_not_even_parsed(project, monkeypatch):
    first = project.build()
    clean = project.output.read_bytes()
    project.output.unlink()
    monkeypatch.setattr("wgpack_aot._build.read_project", None)
    assert project.build() == replace(first, rendered=0, seconds=ANY)
    assert project.output.read_bytes() == clean


def test_an_edit_behind_a_link_is_seen(project):
    shared = project.write("../shared/part.j2", "let a = 1;")
    link(project.root / "templates" / "lib", shared.parent)
    link(shared.parent / "circle", project.root / "templates")
    project.body('{% include "lib/part.j2" %}')
    project.build()
    shared.write_text("let a = 2;")
    assert "let a = 2;" in project.bundle().source("k[T=f32]")


def test_an_edit_during_a_build_is_not_lost(project):
    clean = baked(project, cache=False)
    project.body("let a = 1;")
    project.build(progress=lambda *_: project.template(COPY))
    assert baked(project) == clean


def test_a_failure_is_never_cached_as_a_pass(checked):
    before = baked(checked)
    checked.body("nonsense();")
    assert checked.error() == checked.error()
    assert checked.output.read_bytes() == before


def test_a_damaged_cache_is_only_a_slower_build(project):
    clean, rng = baked(project), random.Random(4)
    for _ in range(10):
        for path in (project.root / ".wgpack-cache").glob("[0-9a-f]*"):
            data = bytearray(path.read_bytes())
            data[rng.randrange(len(data))] ^= 1
            path.write_bytes(data[: rng.choice([0, 40, None])])
        assert project.build().rendered == 2
        assert project.output.read_bytes() == clean


def test_the_cache_can_move_or_be_left_out(project, tmp_path):
    assert [project.build(cache=tmp_path / "c").rendered for _ in range(2)] == [2, 0]
    assert [project.build(cache=False).rendered for _ in range(2)] == [2, 2]
    assert not (project.root / ".wgpack-cache").exists()
    blocked = project.write("a file", "") / "cache"
    assert (
        project.build(cache=blocked)
        .warnings[-1]
        .startswith(f"cannot write the cache in {blocked}: ")
    )


@pytest.mark.parametrize("survived", range(5))
def test_a_build_killed_at_any_write_leaves_everything_whole(project, survived):
    before = baked(project)
    project.body("let changed = 1;")
    die = (
        "import os; replace, calls = os.replace, []\n"
        "os.replace = lambda *paths: "
        f"os._exit(9) if len(calls) == {survived} else calls.append(replace(*paths))"
    )
    project.output.with_name("out_wgpack.pyi").unlink()
    assert child(project, die).wait() == 9
    left = project.output.read_bytes()
    after = baked(project)
    assert left == (after if survived == 4 else before)
    assert after == baked(project, cache=False) != before


def test_old_temporary_files_are_swept(project):
    names = [".out.wgpack.0123456789ab.tmp", ".out.wgpack.ba9876543210.tmp"]
    old, recent = (project.write(name, "") for name in names)
    foreign = project.write(".notes.0123456789ab.tmp", "")
    for path in (old, foreign):
        os.utime(path, (0, 0))
    project.build()
    assert [path.exists() for path in (old, recent, foreign)] == [False, True, True]


def test_builds_at_once(project):
    project.more(f"axes.V = {list(range(50))}")
    project.body("let a = {{ V }};")
    assert [build.wait() for build in [child(project) for _ in range(3)]] == [0] * 3
    raced = project.output.read_bytes()
    assert project.build().rendered == 0
    assert raced == baked(project, cache=False)


def test_a_bundle_that_could_not_be_read_is_not_written(project):
    before = baked(project)
    project.more(f'params.p = {{ type = "ints", default = {[0] * 70_000} }}')
    assert project.error().startswith("the project is too large for a bundle: ")
    assert project.output.read_bytes() == before


def test_only_a_bundle_is_replaced(project):
    project.output = project.root / "manifests" / "k.toml"
    assert project.error() == "will not replace manifests/k.toml: it is not a bundle"
    project.output = project.root / "templates"
    assert project.error() == "cannot write templates: it is not a regular file"
    project.output = project.root / "new" / "kernels.bin"
    project.build()
    project.body("let changed = 1;")
    assert "changed" in project.bundle().source("k[T=f32]")


@pytest.mark.parametrize(
    "make",
    [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_any_executor(project, make):
    project.more(f"axes.V = {list(range(120))}")
    project.body("let a = {{ V }};")
    with make(2) as executor:
        submit, batches = executor.submit, []
        executor.submit = lambda *args: batches.append(1) or submit(*args)
        parallel = baked(project, executor=executor, cache=False)
    assert len(batches) == 3
    assert parallel == baked(project, jobs=1, cache=False)


def test_a_large_build_uses_children_and_reports_progress(project, monkeypatch):
    monkeypatch.setattr(driver, "_WORTH_A_CHILD", 1)
    project.manifest(SCALE, "j")
    calls = []
    parallel = baked(project, jobs=2, progress=lambda *args: calls.append(args))
    assert calls == [("render", 2, 4), ("render", 4, 4)]
    assert parallel == baked(project, jobs=1, cache=False)


def test_a_worker_that_dies_is_replaced():
    with workers.Workers(1) as pool:
        with pytest.raises(workers.WorkerDied, match="exit status 3"):
            pool.submit(os._exit, 3).result()
        assert pool.submit(os.getpid).result() != os.getpid()


def test_no_compiler_is_a_warning_and_strict_fails(project):
    assert project.error(strict=True) == (
        "no compiler checked 2 variants\n"
        "  naga: did not run (wgpu is not installed)\n"
        "  Tint: did not run (wgpack[tint] is not installed)"
    )
    assert not project.output.exists()
    assert str(project.build()).endswith("\nwarning: no compiler checked 2 variants")
    assert wgpack.Bundle.open(project.output).kernels() == ["k"]
