"""Marks for the tests that a platform cannot run. On Linux they never skip."""

import functools
import sys

import pytest

import wgpack

WINDOWS = sys.platform == "win32"


@functools.cache
def lacks(feature):
    """Whether to set aside what needs a feature. On Linux, a lack fails the test."""
    if not WINDOWS:
        return False
    with wgpack.Runtime() as gpu:
        return feature not in gpu.device.features


def needs(feature):
    return pytest.mark.skipif(lacks(feature), reason=f"the adapter lacks {feature}")


def posix_only(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def f16_case(*values):
    """A parameter of a test that runs f16 shaders."""
    return pytest.param(*values, marks=needs("shader-f16"))
