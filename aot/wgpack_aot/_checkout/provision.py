"""Getting what a checkout needs: Python packages, and Debian's for the tests.

This runs before anything is installed, so it uses only the standard library.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

_LIST_VERSIONS = """
import importlib.metadata as m, json
print(json.dumps([(d.name, d.version) for d in m.distributions() if d.name][::-1]))
"""


class SetupFailed(Exception):
    """The message says what to do about it."""


def say(text: str) -> None:
    print(f"build.py: {text}", flush=True)


def requirements(root: Path, *extras: str, base: bool = True) -> list[str]:
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [project["dependencies"]] if base else []
    groups += [project["optional-dependencies"][extra] for extra in extras]
    return sorted({requirement for group in groups for requirement in group})


def unmet(wanted: list[str], installed: dict[str, str]) -> list[str]:
    """Return those of `wanted` (`name`, `name>=1.2` or `name==1.2`) not installed."""
    versions = {_canonical(name): version for name, version in installed.items()}

    def met(requirement: str) -> bool:
        match = re.fullmatch(r"([\w.-]+)(?:(>=|==)([\d.]+))?", requirement)
        if not match:
            raise SetupFailed(f"cannot read the requirement {requirement!r}")
        name, relation, bound = match.groups()
        have = versions.get(_canonical(name))
        if have is None or relation is None:
            return have is not None
        return have == bound if relation == "==" else _release(have) >= _release(bound)

    return [requirement for requirement in wanted if not met(requirement)]


def python_with(root: Path, needed: list[str], welcome: list[str]) -> str:
    """Return this Python if it has the `needed` packages, else that of `.venv`.

    The `welcome` ones go into `.venv` too, but it is no error if pip has none.
    """
    if not unmet(needed, _installed(sys.executable) or {}):
        return sys.executable
    folder = root / ".venv"
    python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    installed = _installed(python) or {}
    if "pip" not in installed:
        say(f"this Python lacks packages; making an environment in {folder}")
        if subprocess.run([sys.executable, "-m", "venv", str(folder)]).returncode:
            raise SetupFailed(
                f"could not make {folder}; on Debian, run: "
                "sudo apt-get install python3-venv"
            )
        installed = _installed(python) or {}
    if lacking := unmet(needed, installed):
        if not _pip_install(python, lacking):
            raise SetupFailed(f"pip could not install {' '.join(lacking)}")
        if (lacking := unmet(welcome, installed)) and not _pip_install(python, lacking):
            say(f"going on without {' '.join(lacking)}")
    return python


def install_debian(packages: list[str], reason: str) -> bool:
    """Install packages if that needs no password; else name the command to run."""
    prefix = _as_root() if shutil.which("apt-get") else None
    install = ["apt-get", "install", "-y", "--no-install-recommends", *packages]
    if prefix is not None:
        say(f"{reason}; installing Debian's {' '.join(packages)}")
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        # One stale source fails the update, though the packages may be in another.
        subprocess.run([*prefix, "apt-get", "update", "-qq"], env=environment)
        if not subprocess.run([*prefix, *install, "-qq"], env=environment).returncode:
            return True
    say(f"{reason}; on Debian, run: sudo apt-get update && sudo {shlex.join(install)}")
    return False


def _as_root() -> list[str] | None:
    if os.geteuid() == 0:
        return []
    sudo = ["sudo", "-n"]
    if not shutil.which("sudo"):
        return None
    refused = subprocess.run([*sudo, "true"], capture_output=True).returncode
    return None if refused else sudo


def _pip_install(python: str, packages: list[str]) -> bool:
    say(f"installing {' '.join(packages)}")
    command = [python, "-P", "-m", "pip", "install", "--quiet", *packages]
    return subprocess.run(command).returncode == 0


def _installed(python: str) -> dict[str, str] | None:
    """Return an interpreter's packages and versions, or None if it does not run."""
    try:
        return dict(
            json.loads(subprocess.check_output([python, "-P", "-c", _LIST_VERSIONS]))
        )
    except (OSError, subprocess.CalledProcessError):
        return None


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _release(version: str) -> list[int]:
    numbers = re.split(r"[^\d.]", version)[0].strip(".").split(".")
    return [*(int(number or 0) for number in numbers), 0, 0, 0][:4]
