"""The work of a checkout's `build.py`: set up, bake, then check or test."""

import argparse
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .._support.output import status_of
from . import lavapipe, wine
from .provision import SetupFailed, install_debian, python_with, requirements, say

USAGE = """\
usage: python3 build.py                 bake the stock kernels and check them
       python3 build.py test [ARG ...]  run the tests; each ARG goes to pytest
       python3 build.py wine [ARG ...]  run most of them under Wine, on Direct3D 12

The tests run on wgpu and then on Dawn, unless `--backend` names one. Python packages
that are lacking go into .venv, and Wine and Dawn's lavapipe into ~/.cache/wgpack."""

# pytest's exit status when its arguments select nothing.
_NO_TESTS = 5

# In a subprocess, because a process looks for drivers only once.
_FIND_ADAPTER = """
import wgpu
adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
print(adapter.info["backend_type"])
"""


def main(root: Path, arguments: list[str]) -> int:
    return status_of(lambda: _dispatch(root, arguments))


def _dispatch(root: Path, arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if arguments and arguments[0] not in ("test", "wine"):
        print(f"build.py: unknown command {arguments[0]!r}\n{USAGE}", file=sys.stderr)
        return 2
    # As an exception, SIGTERM also ends the command that is running.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        match arguments:
            case ["test", *for_pytest]:
                return _test(root, for_pytest)
            case ["wine", *for_pytest]:
                return wine.run_tests(root, for_pytest)
        return _bake_and_check(root)
    except SetupFailed as error:
        print(f"build.py: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)


def _bake_and_check(root: Path) -> int:
    tint = requirements(root, "tint", base=False)
    python = python_with(root, requirements(root, "aot"), tint)
    if status := _bake(root, python):
        return status
    if _backend(root, python) is None:
        say("no adapter, so nothing was run; `python3 build.py test` sets one up")
        return 0
    example = str(root / "examples" / "first-kernels")
    return _run(root, python, "-m", "wgpack_aot._checkout.smoke", example)


def _test(root: Path, arguments: list[str]) -> int:
    python = python_with(root, requirements(root, "aot", "dawn", "llm", "test"), [])
    # wgpu's OpenGL fallback has neither f16 nor subgroups, so it will not do.
    if _backend(root, python) in (None, "OpenGL"):
        reason = "the tests need a Vulkan, Metal or D3D12 adapter, and there is none"
        if not install_debian(["libvulkan1", "mesa-vulkan-drivers"], reason):
            return 1
        if _backend(root, python) in (None, "OpenGL"):
            raise SetupFailed(
                "there is still no adapter; check VK_DRIVER_FILES and "
                "WGPU_BACKEND_TYPE, if either is set"
            )
    # For the browser test and SwiftShader. Without them, the other tests still run.
    # One at a time, since Debian's npm conflicts with a Node.js from elsewhere.
    for name in ("chromium", "npm"):
        if not shutil.which(name):
            install_debian([name], f"some tests need {name}")
    if status := _bake(root, python, "--strict"):
        return status
    # Later options win, so `-n 0` among the arguments still turns the workers off.
    workers = ["-n", str(min(_cores(), 4)), "--dist=loadfile", "--no-loadscope-reorder"]
    return _test_each_backend(root, python, [*workers, *arguments])


def _test_each_backend(root: Path, python: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "build.py test", add_help=False, allow_abbrev=False
    )
    parser.add_argument("--backend", choices=("wgpu", "dawn"))
    chosen, arguments = parser.parse_known_args(arguments)
    pytest = functools.partial(_run, root, python, "-m", "pytest", *arguments)
    brief = [] if chosen.backend else ["--brief"]
    statuses = [] if chosen.backend == "dawn" else [pytest(*brief)]
    # Any other status means that the run was stopped, or its arguments are wrong.
    if chosen.backend != "wgpu" and set(statuses) <= {0, 1, _NO_TESTS}:
        probe = functools.partial(_ask, root, python, lavapipe.PROBE)
        if (variables := lavapipe.variables_for_dawn(probe)) is not None:
            statuses.append(pytest("--backend=dawn", *brief, **variables))
        elif chosen.backend:
            return 1
    return max((s for s in statuses if s != _NO_TESTS), default=_NO_TESTS)


def _bake(root: Path, python: str, *options: str) -> int:
    bundle = str(Path("runtime", "wgpack", "kernels.wgpack"))
    return _run(root, python, "-m", "wgpack_aot", "build", ".", "-o", bundle, *options)


def _backend(root: Path, python: str) -> str | None:
    return _ask(root, python, _FIND_ADAPTER, {})


def _ask(root: Path, python: str, script: str, variables: dict[str, str]) -> str | None:
    """Return the last word that a script prints, or None if it fails."""
    command, environment = [python, "-P", "-c", script], _environment(root) | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return None if done.returncode else done.stdout.split()[-1]


def _run(root: Path, python: str, *arguments: str, **variables: str) -> int:
    command, environment = [python, "-P", *arguments], _environment(root) | variables
    status = subprocess.run(command, cwd=root, env=environment).returncode
    return status if status >= 0 else 128 - status


def _environment(root: Path) -> dict[str, str]:
    paths = [str(root / "runtime"), str(root / "aot"), os.environ.get("PYTHONPATH")]
    return {
        # Without it, Mesa prints an error each time that it looks for a display.
        "XDG_RUNTIME_DIR": tempfile.gettempdir(),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
