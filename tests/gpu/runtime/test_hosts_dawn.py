"""The runtime on a host's `wgpudawn` device, which has wgpu's API and stricter rules.

These run on SwiftShader, and so even where there is no lavapipe that Dawn takes.
"""

import sys
import threading

import numpy as np
import pytest

import wgpack
from runtime_support import (
    floats,
    host_buffer,
    isolated,
    raises,
    read_floats,
    same,
    swiftshader,
    watching,
)

SYNCHRONIZED = "implicit-device-synchronization"


def dawn_device(*features):
    import wgpudawn

    adapter = wgpudawn.gpu.request_adapter_sync()
    return adapter.request_device_sync(required_features=features)


@isolated(environment=swiftshader)
def test_calls_captures_and_profiles(lab_bundle):
    device = dawn_device("subgroups", "timestamp-query")
    sys.modules["wgpudawn"].version_info = 99, 0  # so that only its public API is used
    for indirect in ("always", "never"):
        gpu = wgpack.Runtime(device, indirect=indirect)
        lab, x = gpu.load(lab_bundle), gpu.tensor(floats(600))
        same(lab.affine(x, gain=2.0, y=x), floats(600) * 2)
        same(lab.total(gpu.zeros(0, "u32")), [0])

        wanted, gain, most = gpu.zeros(1, "u32"), gpu.scalar(1.0), 70_001
        with gpu.capture() as step:
            hits = gpu.zeros(most, "u32")
            lab.visit(hits, n=lab.total(wanted))
            y = lab.affine(x, gain=gain).copy()
        passes = type(device.create_command_encoder().begin_compute_pass())
        with watching(passes, "dispatch_workgroups_indirect") as calls:
            for count in (0, 1, 65_537, most + 1):
                wanted.write([count])
                gain.set(count % 7)
                step.replay()
                same(hits, np.arange(most) < count)
                same(y, floats(600) * 2 * (count % 7))
        assert bool(calls) == (indirect == "always")

    times = step.profile()
    assert [t.key for t in times] == [
        "total[]",
        "visit@plan[]",
        "visit[]",
        "affine[T=f32]",
    ]
    assert all(0 <= t.seconds < 60 for t in times) and times[2].seconds > 0

    # Dawn takes the browsers' text of a subgroup program.
    data = np.random.default_rng(0).standard_normal((2, 1024), "f4")
    with watching(device, "create_shader_module") as calls:
        result = gpu.load().softmax(gpu.tensor(data)).numpy()
    assert "enable subgroups;" in calls["create_shader_module"][0][1]["code"]
    expected = np.exp(data) / np.exp(data).sum(1, keepdims=True)
    np.testing.assert_allclose(result, expected, 1e-5)
    assert "wgpu" not in sys.modules


@isolated(environment=swiftshader)
def test_the_hosts_buffers_encoders_and_mistakes(lab_bundle):
    device = dawn_device()
    gpu, buffer = wgpack.Runtime(device), host_buffer(device, floats(128))
    lab, n = gpu.load(lab_bundle), gpu.scalar(64)
    a, b = (gpu.wrap(buffer, 64, "f32", offset=offset) for offset in (0, 256))
    lab.exchange(a, b)
    with gpu.capture() as step:
        lab.add_reversed(a, lab.head(b, n=n))
    encoder = device.create_command_encoder()
    step.encode(encoder)
    device.queue.submit([encoder.finish()])
    np.testing.assert_array_equal(
        read_floats(device, buffer), [127] * 64 + [*range(64)]
    )

    with raises("exchange: a and b are both written, so they cannot share memory"):
        lab.exchange(a, a)
    with raises("the buffer belongs to another device"):
        gpu.wrap(host_buffer(dawn_device(), floats(4)), 4, "f32")
    x = gpu.tensor(floats(64))
    batched = lab.affine(x, gain=3.0)
    buffer.destroy()
    for action in (
        step.replay,
        a.numpy,
        lambda: lab.affine(a),
        lambda: gpu.wrap(buffer, 4, "f32"),
    ):
        with raises("a tensor's buffer has been destroyed"):
            action()
    same(batched, floats(64) * 3)

    device.destroy()
    with pytest.raises(wgpack.Error, match=r"^the device was lost or destroyed"):
        lab.affine(x).numpy()
    gpu.close()


@isolated(environment=swiftshader)
def test_only_a_synchronized_device_is_compiled_for_in_threads(lab_bundle):
    for features in ([], [SYNCHRONIZED]):
        gpu = wgpack.Runtime(dawn_device(*features))
        lab = gpu.load(lab_bundle)
        with watching(threading.Thread, "start") as calls:
            gpu.warm(lab)
        assert bool(calls) == bool(features)
        same(lab.affine(gpu.tensor([1.0]), gain=2.0), [2])
