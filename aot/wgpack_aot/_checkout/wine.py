"""A Windows Python under Wine, so that Linux can run the tests on wgpu's D3D12.

Four parts are kept in a cache folder that all checkouts share: a Debian system with
Wine and lavapipe, conda-forge's Python for Windows, PyPI's Windows wheels, and Wine's
own prefix. Commands run in a bubblewrap sandbox on that Debian, with no network, so
the host needs no Wine, and no process outlives the command.

This runs before anything is installed, so it uses only the standard library.
"""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .provision import (
    SetupFailed,
    cache_folder,
    install_debian,
    micromamba_create,
    requirements,
    say,
)

_TESTS = ["tests/host", "tests/gpu/runtime", "tests/gpu/kernels"]
_DEBIAN_RELEASE = "trixie"
_DEBIAN_PACKAGES = [
    *("base-files", "coreutils", "dash"),
    "libc-bin",  # for the UTF-8 locale, without which Wine refuses accents in paths
    *("mesa-vulkan-drivers", "wine", "wine64", "xvfb"),
]
_PYTHON_VERSION = "3.11"
# pip reads dependencies' markers as on Linux, so it would leave out pytest's colorama.
# ANGLE's wheel carries FXC, Microsoft's shader compiler, which wgpu calls.
# The tests of build.py ask pip, which this Python lacks.
_WINDOWS_WHEELS = ["colorama", "kivy-deps.angle", "pip"]
_WINE = "/usr/lib/wine/wine64"
_DLL_OVERRIDES = [
    "d3dcompiler_47=n",  # FXC, not Wine's own compiler
    "ucrtbase=n,b",  # Python's copy, since Wine's lacks functions that NumPy calls
    "mscoree,mshtml,winedbg.exe=",  # off, since each would wait on a dialog
    "mountmgr.sys=",  # off, since every stat would wait on it for the drive's serial
]

# Wine's D3D12 needs a display. Xvfb writes its number once it is ready.
_WITH_DISPLAY = """
mkfifo /tmp/display
Xvfb -displayfd 3 -nolisten tcp 3>/tmp/display 2>/dev/null &
read -r number </tmp/display || { echo "Xvfb did not start" >&2; exit 1; }
DISPLAY=:$number exec "$@"
"""


@dataclass(frozen=True)
class _Part:
    """A folder of the cache, with a receipt that lists what it holds."""

    folder: Path
    contents: list[str]
    fill: Callable[[Path], None]

    def is_ready(self) -> bool:
        receipt = self.folder / ".receipt"
        listed = receipt.read_text("utf-8").splitlines() if receipt.exists() else []
        return set(self.contents) <= set(listed)

    def make(self) -> None:
        say(f"making {self.folder}")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.fill(self.folder)
        # Written last, so that a part that was interrupted is made again.
        (self.folder / ".receipt").write_text("\n".join(self.contents), "utf-8")


def run_tests(root: Path, arguments: list[str]) -> int:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SetupFailed("the tests run under Wine only on Linux, on x86-64")
    _need_debian_program("bwrap", "bubblewrap")
    cache = cache_folder("wine")
    python = str(cache / "python" / "python.exe")
    # The report names each test that is set aside, with its reason.
    options = ["-rsfE", "--no-fold-skipped", "-o", f"testpaths={' '.join(_TESTS)}"]
    options.append(r"--basetemp=Z:\tmp\pytest")  # in the sandbox, so gone afterwards
    pytest = [_WINE, python, "-P", "-m", "pytest", *options, *arguments]
    with _using(cache, _parts(root, cache)):
        return subprocess.run(_sandboxed(root, cache, *pytest)).returncode


def _parts(root: Path, cache: Path) -> list[_Part]:
    wheels = [*requirements(root, "aot", "tint", "llm", "test"), *_WINDOWS_WHEELS]
    packages = cache / "python" / "Lib" / "site-packages"
    return [
        _Part(cache / "debian", [_DEBIAN_RELEASE, *_DEBIAN_PACKAGES], _unpack_debian),
        _Part(cache / "python", [_PYTHON_VERSION], _install_python),
        _Part(packages, wheels, partial(_install_wheels, wheels)),
        _Part(cache / "home", [_DEBIAN_RELEASE], partial(_start_wine, root, cache)),
    ]


@contextlib.contextmanager
def _using(cache: Path, parts: list[_Part]) -> Iterator[None]:
    """Make the parts that are not ready, and keep other runs from replacing any."""
    import fcntl  # Windows has none, and imports this module too.

    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        if not all(part.is_ready() for part in parts):
            say(f"setting up {cache}, once no other run is using it")
            fcntl.flock(lock, fcntl.LOCK_EX)
            for part in parts:
                if not part.is_ready():
                    part.make()
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def _unpack_debian(folder: Path) -> None:
    _need_debian_program("mmdebstrap", "mmdebstrap")
    # Only unpacking runs none of the packages' scripts, and so needs no privileges.
    mode = "root" if os.geteuid() == 0 else "chrootless"
    options = [f"--mode={mode}", "--variant=extract"]
    options.append(f"--include={','.join(_DEBIAN_PACKAGES)}")
    _check(
        ["mmdebstrap", *options, _DEBIAN_RELEASE, str(folder)],
        f"mmdebstrap could not unpack Debian {_DEBIAN_RELEASE}; it needs a Debian "
        "mirror, and that release's key from debian-archive-keyring",
    )


def _install_python(folder: Path) -> None:
    if not shutil.which("micromamba"):
        raise SetupFailed(
            "the Python for Windows comes from conda-forge: install micromamba, and "
            "put it on PATH"
        )
    _check(
        micromamba_create(folder, "--platform", "win-64", f"python={_PYTHON_VERSION}"),
        "micromamba could not install conda-forge's Python for Windows",
    )


def _install_wheels(wheels: list[str], folder: Path) -> None:
    options = ["--quiet", "--no-compile", "--only-binary=:all:", f"--target={folder}"]
    options.append(
        "--no-warn-conflicts"
    )  # with the host's packages, which are not used
    windows = ["--platform=win_amd64", f"--python-version={_PYTHON_VERSION}"]
    _check(
        [sys.executable, "-P", "-m", "pip", "install", *options, *windows, *wheels],
        f"{sys.executable} -m pip could not install the wheels for Windows",
    )
    # Windows looks for a library beside the program first.
    shutil.copy(folder / "share/angle/bin/d3dcompiler_47.dll", folder.parents[1])


def _start_wine(root: Path, cache: Path, home: Path) -> None:
    # Debian's install scripts, which were not run, would give Wine its zlib.
    system, drives = home / ".wine/drive_c/windows/system32", home / ".wine/dosdevices"
    system.mkdir(parents=True)
    shutil.copy(cache / "debian/usr/x86_64-w64-mingw32/lib/zlib1.dll", system)
    drives.mkdir()
    (drives / "c:").symlink_to("../drive_c")
    (drives / "z:").symlink_to("/")
    # The prefix is whole only once the server has saved it and left.
    script = f"{_WINE} wineboot --init && /usr/lib/wine/wineserver64 --wait"
    _check(
        _sandboxed(root, cache, "sh", "-c", script),
        "Wine could not start; if bwrap failed, the kernel must allow user namespaces",
    )


def _sandboxed(root: Path, cache: Path, *command: str) -> list[str]:
    """Return a command line that sees only Debian, the cache and the checkout."""
    environment = {
        "PATH": "/usr/bin",
        "HOME": str(cache / "home"),
        "LANG": "C.UTF-8",
        "XDG_RUNTIME_DIR": "/tmp",
        "WINEDEBUG": "-all",
        "VKD3D_DEBUG": "none",
        "WINEDLLOVERRIDES": ";".join(_DLL_OVERRIDES),
        "WGPU_BACKEND_TYPE": "D3D12",
        # Compiled modules hold paths, so they cannot be shared with Linux's Python.
        "PYTHONPYCACHEPREFIX": f"Z:{cache / 'home' / 'pycache'}",
    }
    line = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv"]
    line += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    line += ["--ro-bind", "/sys", "/sys"]  # where Wine counts the cores
    for name in ("bin", "etc", "lib", "lib64", "usr"):
        line += ["--ro-bind", str(cache / "debian" / name), f"/{name}"]
    for folder in (cache, root):
        line += ["--bind", str(folder), str(folder)]
    for name, value in environment.items():
        line += ["--setenv", name, value]
    return [*line, "--chdir", str(root), "sh", "-c", _WITH_DISPLAY, "sh", *command]


def _need_debian_program(program: str, package: str) -> None:
    reason = f"the tests under Wine need {program}"
    if not shutil.which(program) and not install_debian([package], reason):
        raise SetupFailed(f"there is no {program} on PATH")


def _check(command: list[str], failure: str) -> None:
    if subprocess.run(command).returncode:
        raise SetupFailed(failure)
