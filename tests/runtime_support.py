"""Helpers for the runtime's tests."""

import collections
import contextlib
import inspect
import itertools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import backends  # noqa: F401 (carries the backend into an isolated test)
import wgpack
from platforms import WINDOWS

RUNTIME = os.path.dirname(wgpack.__file__)


def swiftshader():
    """Return the environment in which SwiftShader is the only adapter."""
    if WINDOWS:
        pytest.skip("SwiftShader, for its subgroups, comes from Debian's chromium")
    driver = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
    assert driver.exists(), "this test needs SwiftShader: apt-get install chromium"
    drivers = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(driver))
    return drivers | {"WGPU_BACKEND_TYPE": "Vulkan"}


def isolated(body=None, *, environment=dict):
    """Run a test in a process of its own, where an abort or a hang only fails it.

    Its fixtures must be paths. It fails too if it prints anything but wgpu's log.
    """
    if body is None:
        return lambda body: isolated(body, environment=environment)

    def test(**paths):
        file = inspect.getfile(body)
        result = subprocess.run(
            [sys.executable, __file__, file, body.__name__, *map(str, paths.values())],
            env={**os.environ, **environment()},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout == "done\n"
        assert "Traceback" not in result.stderr, result.stderr

    test.body, test.__signature__ = body, inspect.signature(body)
    test.__name__, test.__doc__ = body.__name__, body.__doc__
    return test


def interrupted(action, point):
    """Raise KeyboardInterrupt at the given point, and return whether it was reached.

    CPython handles signals on entering a function and after a call into C.
    """
    points = itertools.count()

    def profile(frame, event, _):
        code = frame.f_code
        if event not in ("call", "c_return") or not code.co_filename.startswith(
            RUNTIME
        ):
            return
        # Python ignores errors in a finalizer, and no `with` can guard the entry to
        # its own `__exit__`.
        if code.co_name == "__del__" or (code.co_name, event) == ("__exit__", "call"):
            return
        if not code.co_flags & inspect.CO_GENERATOR and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(points) <= point, "the interrupt was swallowed"
    return False


@contextlib.contextmanager
def raises(message, kind=wgpack.Error):
    """Expect an error with exactly this message."""
    with pytest.raises(kind) as caught:
        yield
    assert str(caught.value) == message, str(caught.value)


@contextlib.contextmanager
def only_our_errors(outcomes, seed):
    """Count how the block ends, and fail if that is by a foreign exception."""
    try:
        yield
        outcomes["passed"] += 1
    except wgpack.Error as error:
        outcomes[type(error)] += 1
    except Exception as error:
        raise AssertionError(f"seed {seed}") from error


def same(tensor, expected):
    actual, expected = tensor.numpy(), np.asarray(expected)
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    np.testing.assert_array_equal(actual, expected)


def floats(count):
    return np.arange(count, dtype="f4")


def host_buffer(device, data, usage="STORAGE|COPY_SRC|COPY_DST"):
    return device.create_buffer_with_data(data=data, usage=usage)


def read_floats(device, buffer):
    """Read a buffer as its host would, without wgpack."""
    return np.frombuffer(device.queue.read_buffer(buffer), "f4")


@contextlib.contextmanager
def watching(owner, *names):
    """Record the (args, kwargs) of each call of these methods, by name."""
    calls = collections.defaultdict(list)

    def spy(name, method):
        def call(*args, **kwargs):
            calls[name].append((args, kwargs))
            return method(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(owner, name, spy(name, getattr(owner, name)))
        yield calls


if __name__ == "__main__":
    _, file, name, *paths = sys.argv
    runpy.run_path(file)[name].body(*map(Path, paths))
    print("done")
