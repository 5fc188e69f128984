"""Mistakes that abort or hang a process under plain wgpu. Each has its own process."""

import gc
import os
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

import wgpack
from backends import backend, only_on, webgpu
from platforms import posix_only
from runtime_support import floats, host_buffer, isolated, raises, read_floats, same

FORKED = (
    "the GPU cannot be used after fork: start worker processes with "
    'multiprocessing\'s "spawn" method'
)


def start(bundle):
    gpu = wgpack.Runtime()
    return gpu, gpu.load(bundle), gpu.tensor(floats(64))


def uses(gpu, lab, tensor):
    """Every way to reach a tensor's buffer. The captures are recorded here."""
    other = gpu.zeros(tensor.shape)
    with gpu.capture() as reads:
        lab.affine(tensor)
    with gpu.capture() as copies:
        other.copy(out=tensor)
    return [
        lambda: lab.affine(tensor, y=other),
        lambda: lab.affine(other, y=tensor),
        lambda: lab.add_reversed(tensor, tensor),
        lambda: tensor.write(floats(tensor.size)),
        lambda: other.copy(out=tensor),
        lambda: reads.encode(gpu.device.create_command_encoder()),
        *(tensor.numpy, tensor.copy, tensor.buffer),
        *(reads.replay, reads.profile, copies.replay),
    ]


@isolated
def test_a_destroyed_buffer(lab_bundle):
    gpu, lab, x = start(lab_bundle)
    gone = "a tensor's buffer has been destroyed"
    wrapped = gpu.wrap(host_buffer(gpu.device, floats(64)), 64, "f32")
    for tensor in (wrapped, gpu.tensor(floats(64))):
        actions = uses(gpu, lab, tensor)
        for action in actions[:2]:
            action()  # so that cached commands are tried too
        buffer = tensor.buffer()
        before = lab.affine(tensor, shift=1.0)
        batched = lab.affine(x, gain=3.0)
        buffer.destroy()
        for action in actions:
            with raises(gone):
                action()
        with raises(gone):
            gpu.wrap(buffer, 64, "f32")
        with raises(gone), gpu.capture():
            lab.affine(tensor)
        same(before, floats(64) + 1)
        same(batched, floats(64) * 3)

    buffer = host_buffer(gpu.device, floats(64))
    with pytest.raises(wgpack.Error, match="destroyed"), gpu.capture():
        lab.affine(gpu.wrap(buffer, 64, "f32"))
        buffer.destroy()
    del tensor, wrapped, actions, action
    same(lab.affine(gpu.tensor(floats(64)), gain=2.0), floats(64) * 2)


@isolated
def test_a_mapped_buffer(lab_bundle):
    wgpack.Runtime()  # starts Dawn with its experimental features
    adapter = webgpu().gpu.request_adapter_sync()
    feature = {"wgpu": "mappable-primary-buffers", "dawn": "buffer-map-extended-usages"}
    device = adapter.request_device_sync(
        required_features=[feature[backend()], "timestamp-query"]
    )
    gpu = wgpack.Runtime(device)
    lab, mapped = gpu.load(lab_bundle), "a tensor's buffer is mapped: unmap it first"
    usage = "STORAGE|COPY_SRC|COPY_DST|MAP_READ"
    buffer = device.create_buffer(size=256, usage=usage, mapped_at_creation=True)
    buffer.write_mapped(floats(64))
    with raises(mapped):
        gpu.wrap(buffer, 64, "f32")
    buffer.unmap()
    tensor = gpu.wrap(buffer, 64, "f32")
    actions = uses(gpu, lab, tensor)
    actions[0]()
    promise = buffer.map_async("READ")
    for _ in ("pending", "mapped"):
        for action in actions:
            with raises(mapped):
                action()
        promise.sync_wait()
    buffer.unmap()
    same(lab.affine(tensor, gain=2.0), floats(64) * 2)


@isolated
def test_what_belongs_to_another_runtime_or_device(lab_bundle):
    gpu, lab, x = start(lab_bundle)
    same(lab.affine(x), floats(64))
    stranger = wgpack.Runtime()
    for other in (stranger, wgpack.Runtime(gpu.device)):
        foreign = other.tensor(floats(64))
        with raises("affine: x belongs to another Runtime"):
            lab.affine(foreign)
        with raises("affine: y belongs to another Runtime"), gpu.capture():
            lab.affine(x, y=foreign)
        with raises("copy: out belongs to another Runtime"):
            x.copy(out=foreign)
    with raises("the buffer belongs to another device"):
        gpu.wrap(host_buffer(stranger.device, floats(4)), 4, "f32")

    # Command buffers are single use, and a capture is not.
    total = gpu.zeros(64)
    with gpu.capture() as step:
        lab.add_reversed(total, x)
    with raises("the encoder belongs to another device"):
        step.encode(stranger.device.create_command_encoder())
    finished, busy = (gpu.device.create_command_encoder() for _ in range(2))
    finished.finish()
    open_pass = busy.begin_compute_pass()
    # Dawn keeps an open encoder's errors for the host's `finish`.
    for encoder in (finished, busy) if backend() == "wgpu" else (finished,):
        with pytest.raises(wgpack.Error, match="while encoding commands"):
            step.encode(encoder)
    open_pass.end()
    for _ in range(3):
        step.replay()
    same(total, floats(64)[::-1] * 3)


@isolated
def test_empty_and_oversized_tensors(lab_bundle):
    limits = {"max-storage-buffer-binding-size": 128 << 20}
    device = (
        webgpu().gpu.request_adapter_sync().request_device_sync(required_limits=limits)
    )
    gpu = wgpack.Runtime(device)
    lab, ops = gpu.load(lab_bundle), gpu.load()
    buffer = host_buffer(device, floats(4))
    for empty in (gpu.zeros((0, 4)), gpu.tensor([]), gpu.wrap(buffer, 0, "f32")):
        nothing = np.zeros(empty.shape)
        with gpu.capture() as step:
            y = lab.head(lab.affine(empty).copy(), n=gpu.tensor([5], "u32"))
        step.replay()
        empty.write(nothing)
        empty.buffer()
        for result in (y, lab.affine(empty), empty.copy(out=empty)):
            same(result, nothing)
    same(lab.total(gpu.zeros(0, "u32")), [0])
    # Here the shader runs, with a stand-in for the empty tensor.
    same(ops.sum(gpu.zeros((3, 0))), [0, 0, 0])
    with raises("a wrapped buffer needs 4 bytes, but has 0"):
        gpu.wrap(device.create_buffer(size=0, usage="STORAGE"), 0, "f32")

    tensor = "a tensor of f32 [32769, 1024]"
    excess = (
        "needs 134221824 bytes, but the device's max-storage-buffer-binding-size "
        "is 134217728"
    )
    with raises(f"{tensor} {excess}"):
        gpu.zeros((32769, 1024))
    with raises(f"{tensor} {excess}"):
        gpu.tensor(np.zeros((32769, 1024), "f4"))
    with raises(f"{tensor} {excess}"):
        gpu.tensor(np.broadcast_to(0.0, (32769, 1024)))
    with raises(f"{tensor} {excess}"):
        gpu.wrap(buffer, (32769, 1024), "f32")
    with raises(f"add: out, {tensor}, {excess}"):
        ops.add(gpu.zeros((32769, 1)), gpu.zeros(1024))
    with pytest.raises(wgpack.Error, match="needs 4000000000000000 bytes"):
        gpu.tensor(np.broadcast_to(0.0, (10**5,) * 3))
    same(lab.affine(gpu.tensor([1.0]), gain=2.0), [2])


@isolated
def test_objects_that_the_collector_frees(lab_bundle):
    """wgpu releases a handle in `__del__`, whatever another `__del__` then keeps."""
    gpu, lab, x = start(lab_bundle)
    for close in (False, True):
        other = wgpack.Runtime(gpu.device)
        for runtime in (gpu, other):
            kernels, y = runtime.load(lab_bundle), runtime.zeros(64)
            with runtime.capture() as step:
                z = kernels.head(kernels.affine(y), n=runtime.tensor([3], "u32"))
            step.replay()
            wrapped = runtime.wrap(host_buffer(gpu.device, floats(64)), 64, "f32")
            cycle = [runtime.zeros(64), runtime.zeros(1000), y, z, step, wrapped]
            cycle.append(cycle)
        if close:
            other.close()
        del other, runtime, kernels, y, z, step, wrapped, cycle
        gc.collect()
        fresh = [gpu.tensor(floats(size)) for size in (64, 1000) * 6]
        for tensor in fresh:
            same(lab.affine(tensor, gain=2.0), floats(tensor.size) * 2)

    # A batch and a capture hold all their raw handles, though every cache is emptied.
    with gpu.capture() as step:
        z = gpu.load(lab_bundle).head(
            lab.affine(x, shift=1.0), n=gpu.tensor([64], "u32")
        )
    batched = lab.affine(gpu.tensor(floats(64)), gain=5.0)
    engine = gpu._engine
    for cache in (engine.planned, engine.binder, engine.core.pipelines._compiled):
        cache.clear()
    engine.core.pipelines._layouts.clear()
    del lab
    engine.core.pool.collect(keep=0)
    gc.collect()
    step.replay()
    same(z, floats(64) + 1)
    same(batched, floats(64) * 5)


def in_a_fork(action):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    signal.alarm(60)
    try:
        with raises(FORKED):
            action()
        os._exit(0)
    finally:
        os._exit(1)


@posix_only("fork")
@isolated
def test_use_after_fork(lab_bundle):
    device = webgpu().gpu.request_adapter_sync().request_device_sync()
    if backend() == "wgpu":  # nothing marks a Dawn device that no runtime has seen
        in_a_fork(lambda: wgpack.Runtime(device))
    gpu, lab, x = start(lab_bundle)
    actions = [*uses(gpu, lab, x), gpu.flush, gpu.wait, gpu.close, wgpack.Runtime]
    actions += [lambda: gpu.tensor([1]), lambda: gpu.zeros(1), lambda: gpu.warm(lab)]
    for action in actions:
        in_a_fork(action)
    same(lab.affine(x, gain=2.0), floats(64) * 2)


@posix_only("fork")
@isolated
def test_a_forked_child_can_drop_everything_and_exit(lab_bundle):
    for drops in (False, True):
        gpu, lab, x = start(lab_bundle)
        with gpu.capture() as step:
            y = lab.affine(x, gain=2.0)
        step.replay()
        reading, batched = y.numpy_async(), lab.affine(x, gain=3.0)
        if not (child := os.fork()):
            signal.alarm(60)
            if drops:
                del gpu, lab, x, y, step, reading, batched
                gc.collect()
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        step.replay()
        np.testing.assert_array_equal(reading.result(), floats(64) * 2)
        same(batched + y, floats(64) * 5)


@isolated
def test_a_failed_allocation(lab_bundle):
    gpu, lab, x = start(lab_bundle)
    ops, size = gpu.load(), 16 << 20
    column, row = gpu.zeros((4096, 1)), gpu.zeros(4096)
    same(lab.affine(x), floats(64))
    ops.add(column, row).numpy()
    gpu._engine.core.pool.collect(keep=0)
    gpu.wait()
    software = gpu.device.adapter.info["adapter_type"] == "CPU"
    # Dawn's tests run on Mesa 26, which crashes when it cannot map memory.
    if software and sys.platform == "linux" and backend() == "wgpu":
        import resource

        # A software adapter's memory is the process's own, so it can really run out.
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (700 << 20), -1))
    else:
        create, made = gpu.device.create_buffer, []

        def create_few(**options):
            made[:] = [ref for ref in made if sys.getrefcount(ref) > 3]
            if options["size"] >= size and len(made) > 4:
                raise webgpu().GPUOutOfMemoryError("Not enough memory left.")
            made.append(create(**options))
            return made[-1]

        gpu.device.create_buffer = create_few
    hoard, batched = [], lab.affine(x, gain=7.0)
    failed = f"the device failed while allocating {4 * size} bytes: .*[Mm]emory"
    with pytest.raises(wgpack.Error, match=failed):
        while len(hoard) < 64:
            hoard.append(gpu.zeros(size))
    with pytest.raises(wgpack.Error, match=failed):
        ops.add(column, row)
    with pytest.raises(wgpack.Error, match=failed), gpu.capture():
        hoard.append(ops.add(column, row))
    same(batched, floats(64) * 7)
    # Free blocks of another size make room.
    hoard.clear()
    assert gpu.zeros(size + size // 2).size
    same(lab.affine(x, gain=2.0), floats(64) * 2)


@isolated
def test_a_lost_device(lab_bundle):
    gpu, lab, x = start(lab_bundle)
    with gpu.capture() as step:
        y = lab.affine(x)
    step.replay()
    lab.affine(x)
    healthy = wgpack.Runtime()
    gpu.device.destroy()
    actions = [gpu.flush, gpu.wait, step.replay, step.profile, y.numpy]
    actions += [lambda: gpu.tensor([1]), lambda: x.write(floats(64))]
    actions += [lambda: lab.affine(y, gain=4.0), lambda: gpu.warm(lab)]
    actions += [lambda: gpu.zeros(5000).numpy()]
    for action in actions:
        with pytest.raises(wgpack.Error, match=r"^the device was lost or destroyed"):
            action()
        same(healthy.tensor(floats(4)), floats(4))
    gpu.close()

    # The loss may also come while other threads work and wait.
    gpu, lab, x = start(lab_bundle)
    running, errors = threading.Barrier(3), []

    def work(finish):
        finish(lab.affine(x))
        running.wait()
        try:
            while True:
                finish(lab.affine(x))
        except wgpack.Error as error:
            errors.append(error)

    threads = [
        threading.Thread(target=work, args=[finish], daemon=True)
        for finish in (wgpack.Tensor.numpy, lambda y: gpu.wait())
    ]
    for thread in threads:
        thread.start()
    running.wait()
    with gpu._engine.core.lock:  # no check could help in the middle of a submit
        gpu.device.destroy()
    for thread in threads:
        thread.join(60)
    assert len(errors) == 2
    assert all(str(error).startswith("the device was lost") for error in errors), errors

    gpu, lab, x = start(lab_bundle)
    same(lab.affine(x, gain=2.0), floats(64) * 2)


@only_on("wgpu")
@isolated
def test_a_wait_that_is_cut_short(lab_bundle):
    """wgpu's poll thread is made to act instead of polling, so the wait cannot end."""

    def wait_during(gpu, action):
        gpu._engine.core.backend._spins = False
        once = threading.Thread(target=action)
        with pytest.MonkeyPatch.context() as patch:
            poller = gpu.device._poller
            patch.setattr(poller, "_poll_func", lambda _: once.ident or once.start())
            gpu.wait()

    gpu, lab, x = start(lab_bundle)
    y = lab.affine(x, gain=2.0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        wait_during(gpu, lambda: signal.raise_signal(signal.SIGINT))
    gc.collect()
    same(y, floats(64) * 2)

    gpu, lab, x = start(lab_bundle)
    with raises("the device was lost or destroyed (noticed while waiting for the GPU)"):
        wait_during(gpu, gpu.device.destroy)


@isolated
def test_aliased_arguments(lab_bundle):
    gpu, lab, _ = start(lab_bundle)
    data = floats(4096)
    for captured in (False, True):
        x, y, counts = gpu.tensor(data), gpu.tensor(data), gpu.tensor([3, 4], "u32")
        one = gpu.tensor([1], "u32")

        def calls(x=x, y=y, counts=counts, one=one):
            assert lab.affine(x, gain=2.0, y=x) is x
            lab.add_reversed(y, y.reshape(64, 64))
            lab.visit(one, n=one)
            total = lab.total(counts)
            return lab.total(total, y=total)

        if captured:
            with gpu.capture() as step:
                total = calls()
            step.replay()
        else:
            total = calls()
        same(x, data * 2)
        same(y, data + data[::-1])
        same(one, [2])
        same(total, [7])
    with raises("exchange: a and b are both written, so they cannot share memory"):
        lab.exchange(x, x.reshape(2, -1))

    buffer = host_buffer(gpu.device, floats(192))
    a, b = (gpu.wrap(buffer, 64, "f32", offset=offset) for offset in (0, 256))
    with raises("exchange: a and b are both written, so they cannot share memory"):
        lab.exchange(gpu.wrap(buffer, 128, "f32"), b)
    batched = lab.affine(x, shift=1.0)
    with raises("relay: a and b are both written, so they cannot share a buffer"):
        lab.relay(a, b)
    same(batched, data * 2 + 1)
    lab.exchange(a, b)
    lab.add_reversed(a, b)
    a.copy(out=gpu.wrap(buffer, 64, "f32", offset=512))
    expected = np.concatenate([np.full(64, 127), floats(64), np.full(64, 127)])
    np.testing.assert_array_equal(read_floats(gpu.device, buffer), expected)


@isolated
def test_a_dropped_runtime_frees_its_device_at_once(lab_bundle):
    gc.disable()
    for close in (True, False):
        gpu, lab, x = start(lab_bundle)
        with gpu.capture() as step:
            y = lab.head(lab.affine(x, gain=gpu.scalar(2.0)), n=gpu.tensor([9], "u32"))
        step.replay()
        same(lab.affine(y), floats(64) * 2 * (floats(64) < 9))
        device = weakref.ref(gpu.device)
        if close:
            gpu.close()
        del gpu, lab, x, y, step
        assert device() is None, gc.get_referrers(device())
