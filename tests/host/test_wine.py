"""`build.py wine`'s set-up, against stand-ins for the programs that it runs."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

from platforms import posix_only
from wgpack_aot._checkout import main as checkout
from wgpack_aot._checkout import provision, wine

ROOT = Path(__file__).resolve().parents[2]
SET_UP = ["mmdebstrap", "micromamba", "pip", "bwrap"]

pytestmark = posix_only("Wine")


class Programs:
    """Notes each command, and leaves the files that later steps take from it."""

    def __init__(self, cache):
        self.cache, self.ran, self.absent, self.failing = cache, [], set(), None

    def run(self, command):
        name = "pip" if command[0] == sys.executable else command[0]
        self.ran.append(name)
        self.last = command
        products = {
            "mmdebstrap": "debian/usr/x86_64-w64-mingw32/lib/zlib1.dll",
            "micromamba": "python/python.exe",
            "pip": "python/Lib/site-packages/share/angle/bin/d3dcompiler_47.dll",
        }
        if name in products:
            (self.cache / products[name]).parent.mkdir(parents=True)
            (self.cache / products[name]).touch()
        return subprocess.CompletedProcess(command, 5 if name == self.failing else 0)

    def build_py(self, *arguments):
        self.ran = []
        return checkout.main(ROOT, ["wine", *arguments])


@pytest.fixture
def programs(tmp_path, monkeypatch):
    programs = Programs(tmp_path / "wgpack" / "wine")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(subprocess, "run", programs.run)
    monkeypatch.setattr("shutil.which", lambda name: name not in programs.absent)
    monkeypatch.setattr(provision, "_as_root", lambda: None)
    return programs


def test_it_sets_up_once_and_passes_on_arguments_and_status(programs):
    assert programs.build_py() == 0
    assert programs.ran == [*SET_UP, "bwrap"]
    programs.failing = "bwrap"
    assert programs.build_py("-k", "a or b") == 5
    assert programs.ran == ["bwrap"]
    assert programs.last[-2:] == ["-k", "a or b"]


@pytest.mark.parametrize("step", range(len(SET_UP)))
def test_it_goes_on_from_the_step_that_failed(programs, step):
    programs.failing = SET_UP[step]
    assert programs.build_py() == 1
    assert programs.ran == SET_UP[: step + 1]
    programs.failing = None
    assert programs.build_py() == 0
    assert programs.ran == [*SET_UP[step:], "bwrap"]


def test_a_new_requirement_redoes_only_the_wheels(programs, monkeypatch):
    programs.build_py()
    monkeypatch.setattr(wine, "_WINDOWS_WHEELS", [*wine._WINDOWS_WHEELS, "another"])
    programs.build_py()
    assert programs.ran == ["pip", "bwrap"]


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        ("bwrap", "--no-install-recommends bubblewrap"),
        ("mmdebstrap", "--no-install-recommends mmdebstrap"),
        ("micromamba", "install micromamba, and put it on PATH"),
    ],
)
def test_it_names_what_it_lacks(programs, capsys, program, advice):
    programs.absent.add(program)
    assert programs.build_py() == 1
    assert advice in "".join(capsys.readouterr())
