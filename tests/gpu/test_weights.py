"""Large baked arrays: the file beside the bundle, and what may befall it."""

import os
import shutil
import zipfile

import numpy as np
import pytest

import wgpack
from projects import Project, link, use_compilers
from wgpack_aot import _build

ROWS = 2100  # Just past what a bundle holds itself.
FUNCTION = """
    import numpy as np
    import wgpack

    TABLE = np.arange({rows} * 1024, dtype="f4").reshape(-1, 1024) % 1021 + {shift}

    def look_up(ops, indices):
        return ops.gather(TABLE, indices), ops.gather(TABLE.copy(), indices + 1)
"""
MANIFEST = 'trace = "f.py:look_up"\ninputs.indices = { type = "i32", shape = ["n"] }'


def rebuild(project, shift=0, rows=ROWS):
    project.write("templates/f.py", FUNCTION.format(rows=rows, shift=shift))
    return project.build()


@pytest.fixture
def project(tmp_path, monkeypatch):
    use_compilers(monkeypatch)
    project = Project(tmp_path / "project")
    project.manifest(MANIFEST, "look_up")
    rebuild(project)
    return project


@pytest.fixture
def fresh(gpu):
    """A runtime that has uploaded nothing."""
    with wgpack.Runtime(gpu.device) as runtime:
        yield runtime


def weights(project):
    [file] = project.root.glob("*.weights")
    return file


def check(gpu, library, shift=0, rows=(0, ROWS - 2)):
    got = library.look_up(gpu.tensor(rows, "i32"))
    for after, tensor in enumerate(got):
        want = (np.add(rows, after)[:, None] * 1024 + np.arange(1024)) % 1021 + shift
        np.testing.assert_array_equal(tensor.numpy(), want)


def test_an_array_is_stored_and_uploaded_once(project, fresh, monkeypatch):
    assert project.output.stat().st_size < 100_000
    assert weights(project).stat().st_size == 256 + ROWS * 4096
    sizes, write = [], fresh._engine.core.queue.write
    monkeypatch.setattr(
        fresh._engine.core.queue,
        "write",
        lambda block, d: (sizes.append(len(d)), write(block, d)),
    )
    one, other = fresh.load(project.output), fresh.load(project.output)
    assert sizes == []
    check(fresh, one)
    check(fresh, other, rows=[5])
    with fresh.capture() as step:
        row, _ = one.look_up(fresh.tensor([1, 1, 1]))
    del one, other
    step.replay()
    assert row.numpy()[2, 0] == 3
    assert [size for size in sizes if size > 4096] == [ROWS * 4096]


def test_a_rebuild_leaves_one_pair_and_a_loaded_library_whole(project, fresh):
    before = fresh.load(project.output)
    rebuild(project, shift=1)
    check(fresh, before)
    check(fresh, fresh.load(project.output), shift=1)
    if os.name != "nt":  # Windows keeps a file that is mapped.
        assert weights(project)
        rebuild(project, rows=4)
        assert not list(project.root.glob("*.weights"))
        check(fresh, fresh.load(project.output.read_bytes()), rows=[2])


def test_a_failed_build_leaves_the_previous_pair(project, fresh, monkeypatch):
    def full_disk(path, data):
        raise OSError(28, "No space left on device")

    file = weights(project)
    monkeypatch.setattr(_build, "write_atomically", full_disk)
    with pytest.raises(wgpack.Error, match="No space left"):
        rebuild(project, shift=1)
    assert weights(project) == file
    check(fresh, fresh.load(project.output))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda data: None, "cannot read the weights file .*: No such file"),
        (lambda data: b"", "the weights file .* is damaged: it has 0 bytes"),
        (lambda data: data[:-1], "is damaged: it has 8,601,855 bytes, and must have"),
        (lambda data: bytes(len(data)), "is damaged: .* start with 'wgpack weights'"),
        (lambda data: data[:-1] + b"!", "weights file of .* checksum does not match"),
    ],
)
def test_a_missing_or_damaged_file(project, gpu, fresh, harm, message):
    file = weights(project)
    data = harm(whole := file.read_bytes())
    file.unlink() if data is None else file.write_bytes(data)
    with pytest.raises(wgpack.BundleError, match=message):
        check(fresh, fresh.load(project.output))
    if os.name != "nt":
        project.build()
        assert file.read_bytes() == whole


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot cut a mapped file")
def test_a_file_that_is_cut_after_loading(project, fresh):
    library = fresh.load(project.output)
    os.truncate(weights(project), 100)
    with pytest.raises(wgpack.BundleError, match="checksum does not match"):
        check(fresh, library)


def test_wherever_the_bundle_is(project, fresh, tmp_path, monkeypatch):
    with pytest.raises(wgpack.BundleError, match="open it by its path"):
        fresh.load(project.output.read_bytes())
    monkeypatch.chdir(project.root)
    bundle = wgpack.Bundle.open("out.wgpack")
    monkeypatch.chdir(tmp_path)
    fresh.load(bundle)
    archive = shutil.make_archive(tmp_path / "app", "zip", project.root)
    check(fresh, fresh.load(zipfile.Path(archive, "out.wgpack")))
    link(tmp_path / "linked.wgpack", project.output)
    fresh.load(tmp_path / "linked.wgpack")
