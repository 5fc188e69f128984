"""Every text that the device compiles is, byte for byte, one that a bundle holds."""

import contextlib
from importlib.resources import files

import numpy as np
import pytest

import wgpack
from backends import backend
from bundles import KEPT, Parts
from runtime_support import floats, same, watching


def texts(data):
    """Return each key's text for the backend, read without the runtime."""
    parts, wanted = Parts(data), "standard_source" if backend() == "dawn" else "source"
    variants = {key: parts.variant(key) for key in parts.index["shaders"]}
    return {key: parts.item(v[wanted] or v["source"]) for key, v in variants.items()}


@pytest.fixture
def runtime(gpu):
    with wgpack.Runtime(gpu.device, indirect="always") as fresh:
        yield fresh


@contextlib.contextmanager
def compiling(runtime, data):
    """Give a list of the keys compiled meanwhile, having checked each one's text."""
    held, keys = texts(data), []
    # On the class, so that no other device or thread escapes.
    with watching(type(runtime.device), "create_shader_module") as calls:
        yield keys
    for _, kwargs in calls["create_shader_module"]:
        assert kwargs["code"] == held[kwargs["label"]]
        keys.append(kwargs["label"])
    keys.sort()


def test_eager_calls_and_their_planners(runtime, first_bundle):
    with compiling(runtime, first_bundle.read_bytes()) as keys:
        mine, x = runtime.load(first_bundle), runtime.tensor(floats(3))
        count = runtime.tensor([2], "u32")
        same(mine.scale_then_negate(x, count, alpha=2.0), [0, -2, 4])
    assert keys == runtime.used_keys(mine)
    assert "negate_first@plan[]" in keys


def test_captures_with_scalars_planners_and_profiles(runtime):
    with compiling(runtime, KEPT) as keys:
        kept, gain = runtime.load(KEPT), runtime.scalar(1.0)
        bodies = runtime.zeros(4, kept.drift.structs["Body"])
        x, count = runtime.tensor(floats(64)), runtime.tensor([3], "u32")
        with runtime.capture() as step:
            kept.drift(bodies, wind=(0, 0, 0), n=count)
            total = kept.row_sums(x, gain=gain)
        step.replay()
        gain.set(2.0)
        step.profile()
        same(total, 2 * floats(64).sum())
    assert keys == runtime.used_keys(kept)
    assert len(keys) == 3


def test_a_stock_kernel_with_a_number_for_a_tensor(runtime):
    stock = (files("wgpack") / "kernels.wgpack").read_bytes()
    with compiling(runtime, stock) as keys:
        same(runtime.load().mul(runtime.tensor(floats(3)), 0.5), floats(3) / 2)
    assert len(keys) == 1


def test_warming_up(runtime, first_bundle):
    data = first_bundle.read_bytes()
    with compiling(runtime, data) as keys:
        runtime.warm(runtime.load(data), threads=4)
    half = "shader-f16" in runtime.device.features
    assert keys == sorted(key for key in texts(data) if half or "f16" not in key)


def test_copies_clears_and_transfers_need_no_shader(runtime):
    with compiling(runtime, KEPT) as keys:
        data = np.arange(7, dtype="u1")
        x = runtime.tensor(data)
        same(x.copy().reshape(7, 1), data[:, None])
        with runtime.capture() as step:
            copy, zeros = x.copy(), runtime.zeros(3, "f16")
        x.write(data[::-1])
        step.replay()
        same(copy, data[::-1])
        same(zeros, [0, 0, 0])
    assert keys == []
