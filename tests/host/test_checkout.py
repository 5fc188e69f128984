"""build.py's set-up, against stand-ins for apt-get, sudo and the builder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from platforms import WINDOWS
from wgpack_aot._checkout import main as checkout
from wgpack_aot._checkout import provision

ROOT = Path(__file__).resolve().parents[2]
INSTALL = "apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers"
REASON = "build.py: the tests need a Vulkan, Metal or D3D12 adapter, and there is none"
ADVICE = f"{REASON}; on Debian, run: sudo apt-get update && sudo {INSTALL}"
PYTEST = "pytest -n 4 --dist=loadfile --no-loadscope-reorder"
NOTICE = f"{REASON}; installing Debian's libvulkan1 mesa-vulkan-drivers"


class Machine:
    """Has only the programs that it is given. An install brings an adapter."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.backend, self.statuses = folder, None, {}
        self.dawn = None  # what Dawn finds with no lavapipe of conda-forge's
        self.give("chromium", "")
        self.give("npm", "")
        monkeypatch.setenv("PATH", str(folder))
        monkeypatch.setattr(os, "geteuid", lambda: 0)
        monkeypatch.setattr(checkout, "python_with", lambda *_: "python")
        monkeypatch.setattr(checkout, "_cores", lambda: 64)
        monkeypatch.setattr(checkout, "_backend", self._backend)
        monkeypatch.setattr(checkout, "_run", self._run)
        monkeypatch.setattr(checkout, "_ask", self._ask)
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder))

    def give(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def give_apt(self):
        self.give("apt-get", f'echo apt-get "$@"; : > "{self.folder}/installed"')

    def _backend(self, root, python):
        return "Vulkan" if (self.folder / "installed").exists() else self.backend

    def give_micromamba(self):
        folder = "$5/share/vulkan/icd.d"
        self.give("micromamba", f"/bin/mkdir -p {folder}; : > {folder}/lvp_icd.json")

    def _ask(self, root, python, script, variables):
        return "full" if variables else self.dawn

    def _run(self, root, python, flag, module, *arguments, **variables):
        print(module, *arguments, *{*variables.values()}, flush=True)
        is_dawn = "--backend=dawn" in arguments
        return self.statuses.get("dawn" if is_dawn else module, 0)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    if WINDOWS:
        pytest.skip("Windows has no apt-get or sudo")
    return Machine(tmp_path, monkeypatch)


@pytest.mark.parametrize("backend", [None, "OpenGL"])
def test_the_tests_get_an_adapter_and_say_so_first(machine, capfd, backend):
    machine.backend = backend
    machine.give_apt()
    assert checkout.main(ROOT, ["test", "-k", "fold"]) == 0
    assert capfd.readouterr().out.splitlines() == [
        NOTICE,
        "apt-get update -qq",
        f"{INSTALL} -qq",
        "wgpack_aot build . -o runtime/wgpack/kernels.wgpack --strict",
        f"{PYTEST} -k fold --brief",
        "build.py: skipping the tests on Dawn: it finds no adapter, and there is no "
        "micromamba to install conda-forge's lavapipe with",
    ]


def test_dawn_gets_a_lavapipe_once_unless_it_has_a_gpu(machine, capfd):
    def lines():
        assert checkout.main(ROOT, ["test", "--backend", "dawn"]) == 0
        return capfd.readouterr().out.splitlines()[1:]

    machine.backend, folder = "Vulkan", machine.folder / "wgpack" / "lavapipe"
    machine.give_micromamba()
    plain = f"{PYTEST} --backend=dawn"
    run = f"{plain} {folder}/share/vulkan/icd.d/lvp_icd.json"
    notice = f"installing conda-forge's lavapipe into {folder}, for the tests on Dawn"
    assert lines() == [f"build.py: {notice}", run]
    assert lines() == [run]
    machine.dawn = "full"
    assert lines() == [plain]


def test_without_that_lavapipe_it_says_what_is_skipped(machine, capfd):
    machine.backend, machine.dawn = "Vulkan", "plain"
    machine.give("micromamba", "exit 1")
    assert checkout.main(ROOT, ["test"]) == 0
    assert capfd.readouterr().out.splitlines()[-2:] == [
        "build.py: skipping the tests of matrix units: Dawn finds none, and "
        "micromamba could not install mesa-lavapipe>=26.2,<27",
        f"{PYTEST} --backend=dawn --brief",
    ]
    machine.dawn = None
    assert checkout.main(ROOT, ["test", "--backend=dawn"]) == 1


@pytest.mark.parametrize(
    ("wgpu", "dawn", "status"), [(0, 1, 1), (1, 0, 1), (0, 5, 0), (5, 0, 0), (5, 5, 5)]
)
def test_either_backend_can_fail_and_one_may_have_no_tests(machine, wgpu, dawn, status):
    machine.backend, machine.dawn = "Vulkan", "full"
    machine.statuses = {"pytest": wgpu, "dawn": dawn}
    assert checkout.main(ROOT, ["test"]) == status


@pytest.mark.parametrize("lack", ["apt", "sudo", "password"])
def test_where_it_cannot_install_it_names_the_command(
    machine, capfd, monkeypatch, lack
):
    if lack != "apt":
        machine.give_apt()
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
    if lack == "password":
        machine.give("sudo", "exit 1")
    assert checkout.main(ROOT, ["test"]) == 1
    assert capfd.readouterr().out.splitlines() == [ADVICE]


def test_a_failed_install_stops_the_tests(machine, capfd):
    machine.give("apt-get", "exit 100")
    assert checkout.main(ROOT, ["test"]) == 1
    assert capfd.readouterr().out.splitlines() == [NOTICE, ADVICE]


@pytest.mark.parametrize("program", ["chromium", "npm"])
def test_a_missing_program_is_installed(machine, capfd, program):
    machine.backend = "Vulkan"
    machine.give_apt()
    (machine.folder / program).unlink()
    assert checkout.main(ROOT, ["test"]) == 0
    assert f"--no-install-recommends {program} -qq" in capfd.readouterr().out


def test_a_plain_build_installs_no_driver(machine, capfd):
    machine.give_apt()
    assert checkout.main(ROOT, []) == 0
    assert capfd.readouterr().out.splitlines() == [
        "wgpack_aot build . -o runtime/wgpack/kernels.wgpack",
        "build.py: no adapter, so nothing was run; `python3 build.py test` sets one up",
    ]


@pytest.mark.parametrize(
    ("arguments", "module"),
    [
        ([], "wgpack_aot"),
        ([], "wgpack_aot._checkout.smoke"),
        (["test"], "wgpack_aot"),
        (["test"], "pytest"),
    ],
)
def test_a_failure_is_the_exit_status(machine, arguments, module):
    machine.backend, machine.statuses[module] = "Vulkan", 7
    assert checkout.main(ROOT, arguments) == 7


def test_an_unknown_command_gets_the_usage_from_a_bare_python():
    bare = [sys.executable, "-I", "-S", "-B", ROOT / "build.py", "tests"]
    done = subprocess.run(bare, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == f"build.py: unknown command 'tests'\n{checkout.USAGE}\n"


@pytest.mark.parametrize(
    ("wanted", "met"),
    [
        (["a_b>=1.9", "d>=1", "f>=8.0.0", "c", "c>=0.9,<0.10"], True),
        (["c>=0.10"], False),
        (["e==3.1"], False),
        (["c", "g"], False),
    ],
)
def test_requirements_are_compared_by_release(tmp_path, monkeypatch, wanted, met):
    installed = {"A-b": "1.10", "c": "0.9.1", "d": "2.0rc1", "e": "3.1.1", "f": "8"}
    for name, version in installed.items():
        folder = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        (folder / "METADATA").write_text(metadata)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert provision.has_packages(sys.executable, wanted) == met


def test_a_python_that_is_not_there_has_no_packages(tmp_path):
    assert not provision.has_packages(str(tmp_path / "python"), ["numpy"])


def test_every_requirement_of_the_project_can_be_read():
    wanted = provision.requirements(ROOT, "aot", "tint", "llm", "test", "bench")
    assert "numpy>=1.26" in wanted
    # The marker has pip read each requirement, and then pass over it.
    ignored = [f"{requirement}; python_version < '3'" for requirement in wanted]
    assert provision.has_packages(sys.executable, ignored)
    assert not provision.has_packages(sys.executable, [f"?{ignored[0]}"])


@pytest.mark.skipif(WINDOWS, reason="needs POSIX pipes")
def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-S", str(ROOT / "build.py"), "--help"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
