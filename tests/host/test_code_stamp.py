"""A cached result is never used once the code that made it has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wgpack
import wgpack_aot

UNNOTICED = """
import sys
from pathlib import Path
from wgpack_aot._support.cache import code_stamp

original = code_stamp.__wrapped__()
files = list(Path(sys.argv[1]).rglob("*.py"))
assert len(files) > 50
for file in files:
    text = file.read_bytes()
    file.write_bytes(text + b"#")
    if code_stamp.__wrapped__() == original:
        print(file)
    file.write_bytes(text)
"""
RENDERED = """
import sys, wgpack_aot, wgpack_aot._validate.validate as validate
validate.package_stamp = lambda name: None
print(wgpack_aot.build(sys.argv[1], sys.argv[2]).rendered)
"""


@pytest.fixture
def code(tmp_path):
    """A folder with copies of both packages."""
    for package in (wgpack, wgpack_aot):
        shutil.copytree(package.__path__[0], tmp_path / "code" / package.__name__)
    return tmp_path / "code"


def run(code, script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(code)}
    return subprocess.check_output(command, env=environment, text=True).strip()


def test_an_edit_to_any_module_changes_the_stamp(code):
    deep = Path(code, "wgpack_aot", "_new", "deeper", "module.py")
    deep.parent.mkdir(parents=True)
    deep.touch()
    assert run(code, UNNOTICED, code) == ""


def test_an_edit_to_the_runtime_makes_a_build_start_afresh(code, project):
    def rendered():
        return int(run(code, RENDERED, project.root, project.output))

    assert [rendered(), rendered()] == [2, 0]
    [module] = (code / "wgpack").rglob("verify.py")
    module.write_bytes(module.read_bytes() + b"#")
    assert rendered() == 2
