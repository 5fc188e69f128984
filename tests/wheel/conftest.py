"""Wheels, environments and copies of the checkout, shared by every worker.

Only `third_party` reaches a package index. All else installs from folders of
wheels, so no test can fetch another project that happens to be named wgpack.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest
from filelock import FileLock

from wgpack_aot._checkout.provision import requirements

ROOT = Path(__file__).resolve().parents[2]
BACKENDS = ["hatchling", "editables", "meson-python", "scikit-build-core"]
BACKENDS += ["cmake", "ninja", "patchelf"]
NO_DRIVER = {
    "VK_DRIVER_FILES": os.devnull,
    "VK_ICD_FILENAMES": os.devnull,
    "__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull,
    "WGPU_BACKEND_TYPE": "Vulkan",
}


class Shell:
    """Runs commands as a user would: away from the checkout and its paths."""

    def __init__(self, cwd, **variables):
        self.cwd = cwd
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHONPATH", "PYTEST_", "MYPY", "WGPACK_"))
        }
        self.variables = {
            "XDG_RUNTIME_DIR": tempfile.gettempdir(),
            **inherited,
            **variables,
        }

    def run(self, *command, cwd=None, driver=True, fails=False):
        """Return what a command printed, on either stream."""
        done = subprocess.run(
            [str(word) for word in command],
            cwd=cwd or self.cwd,
            env=self.variables if driver else {**self.variables, **NO_DRIVER},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        assert bool(done.returncode) == fails, done.stdout
        return done.stdout


class Environment(Shell):
    """A virtual environment that starts empty, without even pip."""

    def __init__(self, folder, variables):
        super().__init__(folder.parent, **variables)
        self.folder, self.python = folder, folder / "bin" / "python"
        if not folder.exists():
            venv.create(folder, symlinks=True)

    def pip(self, *arguments, **options):
        pip = [sys.executable, "-P", "-m", "pip", "--python", self.python]
        return self.run(*pip, *arguments, **options)

    def execute(self, code, **options):
        """Return the last line that some code printed; drivers may print first."""
        return self.run(self.python, "-I", "-c", code, **options).splitlines()[-1]


def offline(*folders):
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": " ".join(folder.as_uri() for folder in folders),
        "PIP_NO_CACHE_DIR": "1",
        "PIP_COMPILE": "0",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Fill a named folder in whichever worker asks for it first."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, fill):
        folder, done = base / name, base / f"{name}.done"
        with FileLock(base / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return get


@pytest.fixture(scope="session")
def third_party(once):
    def fill(folder):
        wanted = [*requirements(ROOT, "aot", "tint"), "build", "pytest", "setuptools"]
        wanted += ["pyinstaller", *BACKENDS]
        Shell(folder).run(sys.executable, "-m", "pip", "wheel", *wanted)

    return once("third-party", fill)


@pytest.fixture(scope="session")
def repository(once):
    """A git repository of the checkout as it stands, less what git ignores."""

    def fill(folder):
        shell = Shell(folder)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in shell.run(*git, *listing, cwd=ROOT).split("\0"):
            if (ROOT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, folder / name)
        shell.run(*git, "init", "--quiet")
        shell.run(*git, "add", "--all")
        shell.run(*git, "commit", "--no-gpg-sign", "--no-verify", "-qm", "Copy")

    return once("repository", fill)


@pytest.fixture
def clone(repository, tmp_path):
    Shell(tmp_path).run("git", "clone", "--quiet", repository, "wgpack")
    return tmp_path / "wgpack"


@pytest.fixture(scope="session")
def release(once, repository, third_party):
    """`python -m build` with no driver: an sdist, a wheel made of it, and the log."""

    def fill(folder):
        shell, source = Shell(folder, **offline(third_party)), folder / "source"
        shell.run("git", "clone", "--quiet", repository, source)
        command = [sys.executable, "-m", "build", "--outdir", folder]
        (folder / "log").write_text(shell.run(*command, cwd=source, driver=False))

    return once("release", fill)


@pytest.fixture
def shell(tmp_path, third_party):
    """A shell whose pip finds the packages that wgpack needs, but not wgpack."""
    return Shell(tmp_path, **offline(third_party))


@pytest.fixture
def empty(tmp_path, third_party):
    """An empty environment, whose pip is like that of `shell`."""
    return Environment(tmp_path / "env", offline(third_party))


def installed(once, name, folders, *packages):
    def fill(folder):
        Environment(folder / "env", offline(*folders)).pip("install", *packages)

    return Environment(once(name, fill) / "env", offline(*folders))


@pytest.fixture(scope="session")
def runtime_only(once, third_party, release):
    """The wheel with no extras. Tests must not install into it."""
    return installed(once, "runtime-only", (third_party, release), "wgpack")


@pytest.fixture(scope="session")
def author(once, third_party, release):
    """What the author of a package of kernels has."""
    packages = ["wgpack[aot]", "build", "pytest", "setuptools", *BACKENDS]
    return installed(once, "author", (third_party, release), *packages)


@pytest.fixture(scope="session")
def freezer(once, third_party, release):
    """What the author of a frozen app has: the runtime alone, and PyInstaller."""
    return installed(once, "freezer", (third_party, release), "wgpack", "pyinstaller")
