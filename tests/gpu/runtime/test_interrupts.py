"""Ctrl-C, at every point in the runtime where CPython could deliver it."""

import itertools
import signal
import sys

import numpy as np
import pytest

import wgpack
from backends import only_on
from runtime_support import floats, host_buffer, interrupted, isolated, raises, same
from wgpack._gpu import wgpu_native

FAILED = "was made in a capture that is still open or failed"


@isolated
def test_while_capturing_and_replaying(lab_bundle):
    gpu = wgpack.Runtime()
    lab, x, gain = gpu.load(lab_bundle), gpu.tensor(floats(8)), gpu.scalar(2.0)
    count = gpu.tensor([8], "u32")

    def record():
        with gpu.capture() as step:
            y = lab.head(lab.affine(x, gain=gain), n=count)
        return step, y

    record()
    for point in itertools.count(step=3):
        if not interrupted(record, point):
            break
        bystander = gpu.tensor(floats(8) + 5)
        again, z = record()
        again.replay()
        same(z, floats(8) * 2)
        same(bystander, floats(8) + 5)
    assert point > 100

    length = gpu.scalar(8)
    with gpu.capture() as step:
        y = lab.head(x, n=length, y=gpu.zeros(8))
    for point in itertools.count():
        length.set(0)
        step.replay()
        length.set(5)
        reached = interrupted(step.replay, point)
        length.set(5 if point % 2 else 3)
        step.replay()
        same(y, floats(8) * (floats(8) < length.value))
        if not reached:
            break
    assert point > 100


@isolated
def test_earlier_calls_run_exactly_once(lab_bundle):
    gpu = wgpack.Runtime()
    lab, hits, x = gpu.load(lab_bundle), gpu.zeros(1, "u32"), gpu.tensor(floats(8))
    calls = 0
    for action in (
        gpu.wait,
        x.numpy,
        lambda: x.write(floats(8)),
        lambda: gpu.tensor([1, 2]),
        lambda: lab.affine(x, y=x),
    ):
        action()
        for point in itertools.count():
            lab.visit(hits, n=1)
            calls += 1
            reached = interrupted(action, point)
            same(hits, [calls])
            same(x, floats(8))
            if not reached:
                break
        assert point > 10


@only_on("wgpu")
@isolated
def test_in_a_callback_from_wgpu():
    """On a real GPU the thread that reads polls, and so runs the callback itself."""
    gpu = wgpack.Runtime()
    x = gpu.tensor(floats(8))
    gpu._engine.core.backend._spins, wgpu_native._SPIN_SECONDS = True, 60

    def profile(frame, event, _):
        if (frame.f_code.co_name, event) == ("tell", "call"):
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(profile)
    with pytest.raises(KeyboardInterrupt):
        x.numpy()
    same(x, floats(8))


@isolated
def test_a_host_that_cleans_up_after_ctrl_c(lab_bundle):
    """Nothing that uses the host's buffer is left to be submitted later."""
    gpu = wgpack.Runtime()
    lab, x = gpu.load(lab_bundle), gpu.tensor(floats(8))
    lab.affine(x)
    for use in (lab.affine, wgpack.Tensor.numpy, lambda t: t.write(floats(8))):
        for point in itertools.count():
            buffer = host_buffer(gpu.device, floats(8))
            tensor = gpu.wrap(buffer, 8, "f32")
            reached = interrupted(lambda: use(tensor), point)  # noqa: B023
            buffer.destroy()
            same(x, floats(8))
            if not reached:
                break
        assert point > 10


@isolated
def test_an_exception_or_a_real_signal_in_a_capture(lab_bundle):
    gpu = wgpack.Runtime()
    lab, x = gpu.load(lab_bundle), gpu.tensor(floats(8))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for kind, stop in (
        (ZeroDivisionError, lambda: 1 / 0),
        (KeyboardInterrupt, lambda: signal.raise_signal(signal.SIGINT)),
        (wgpack.Error, lambda: lab.affine()),
    ):
        with pytest.raises(kind), gpu.capture() as step:
            y = lab.affine(x, gain=2.0)
            lab.add_reversed(x, y)
            stop()
        with raises("cannot replay a capture that failed while it was recorded"):
            step.replay()
        with raises(f"the tensor {FAILED}"):
            y.numpy()
        with raises(f"affine: x {FAILED}"):
            lab.affine(y)
        same(lab.affine(x, shift=1.0), floats(8) + 1)

    with gpu.capture() as step:
        y = lab.affine(x, gain=2.0)
        for action, verb in (
            (x.numpy, "read a tensor"),
            (y.numpy, "read a tensor"),
            (lambda: np.asarray(x), "read a tensor"),
            (lambda: x.write(floats(8) + 1), "write to a tensor"),
            (x.buffer, "hand out a buffer"),
            (step.replay, "replay"),
            (gpu.capture().__enter__, "start a capture"),
        ):
            with raises(f"cannot {verb} inside a capture, which runs nothing"):
                action()
    step.replay()
    same(y, floats(8) * 2)
