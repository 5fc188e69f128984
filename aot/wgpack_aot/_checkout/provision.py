"""Getting what a checkout needs: Python packages, and Debian's for the tests.

This runs before anything is installed, so it uses only the standard library.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path


class SetupFailed(Exception):
    """The message says what to do about it."""


def say(text: str) -> None:
    print(f"build.py: {text}", flush=True)


def requirements(root: Path, *extras: str, base: bool = True) -> list[str]:
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [project["dependencies"]] if base else []
    groups += [project["optional-dependencies"][extra] for extra in extras]
    return sorted({requirement for group in groups for requirement in group})


def has_packages(python: str, wanted: list[str]) -> bool:
    """Ask an interpreter's pip, offline, whether it would have nothing to install."""
    # With a report, pip answers even for a Python that the system manages.
    options = ["--dry-run", "--no-index", "--no-deps", "--quiet", "--report", "-"]
    report = _ask_pip(python, "install", *options, *wanted)
    return report is not None and not json.loads(report)["install"]


def python_with(root: Path, needed: list[str], welcome: list[str]) -> str:
    """Return this Python if it has the `needed` packages, else that of `.venv`.

    The `welcome` ones go into `.venv` too, but it is no error if pip has none.
    """
    if has_packages(sys.executable, needed):
        return sys.executable
    folder = root / ".venv"
    python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    if has_packages(python, needed):
        return python
    if _ask_pip(python, "--version") is None:
        say(f"this Python lacks packages; making an environment in {folder}")
        if subprocess.run([sys.executable, "-m", "venv", str(folder)]).returncode:
            raise SetupFailed(
                f"could not make {folder}; on Debian, run: "
                "sudo apt-get install python3-venv"
            )
    if not _pip_install(python, needed):
        raise SetupFailed(f"pip could not install {' '.join(needed)}")
    if welcome and not _pip_install(python, welcome):
        say(f"going on without {' '.join(welcome)}")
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


def cache_folder(name: str) -> Path:
    """Return a folder that all checkouts share."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "wgpack", name).resolve()


def micromamba_create(folder: Path, *arguments: str) -> list[str]:
    """Return the command that installs conda-forge's packages into a new folder."""
    options = ["--yes", "--quiet", "--prefix", str(folder)]
    channel = ["--override-channels", "--channel", "conda-forge"]
    return ["micromamba", "create", *options, *channel, *arguments]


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


def _ask_pip(python: str, *arguments: str) -> bytes | None:
    """Return what pip prints, or None if it fails or there is no such pip."""
    # Isolated, or a user's settings such as PIP_QUIET would change the answer.
    pip = [python, "-P", "-m", "pip", "--isolated", "--disable-pip-version-check"]
    try:
        return subprocess.check_output([*pip, *arguments], stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None
