"""Life as a guest: on the host's device, with its buffers and its encoders."""

import gc
import weakref

import numpy as np
import pytest
import wgpu

import wgpack
from platforms import needs
from runtime_support import floats, host_buffer, raises, read_floats, same, watching
from wgpack._gpu.adapter import request_device

CLOSED = "the runtime is closed"


def submit(device, *encoders):
    device.queue.submit([encoder.finish() for encoder in encoders])


def test_grids_follow_the_device_and_not_its_adapter(gpu, tiny_device, lab_bundle):
    rich, poor = wgpack.Runtime(gpu.device), wgpack.Runtime(tiny_device)
    assert poor.device is tiny_device
    calls = [(r.load(lab_bundle).affine, r.zeros(49 * 256)) for r in (rich, poor)]
    grids = [affine.explain(x).dispatches[0].grid for affine, x in calls]
    assert grids == [(49, 1, 1), (7, 7, 1)]


@needs("shader-f16")
@needs("subgroup")
def test_selection_follows_the_device_and_not_its_adapter(gpu, tiny_device, lab_bundle):
    rich, poor = wgpack.Runtime(gpu.device), wgpack.Runtime(tiny_device)
    assert "shader-f16" in tiny_device.adapter.features
    same(rich.load(lab_bundle).affine(rich.tensor([2], "f16"), gain=2.0), [4])
    with pytest.raises(wgpack.MissingVariantError, match="the device lacks shader-f16"):
        poor.load(lab_bundle).affine(poor.tensor([2], "f16"))

    needs_subgroups = []
    for runtime in (rich, poor):
        ops, x = runtime.load(), runtime.zeros((2, 1024))
        (key,) = ops.softmax.explain(x).keys
        needs_subgroups.append("subgroup" in wgpack.Bundle.open().source(key))
    assert needs_subgroups == [True, False]


def test_a_device_without_f16_is_blamed_and_not_the_manifest(tiny_device):
    poor = wgpack.Runtime(tiny_device)
    ops, half = poor.load(), poor.zeros(3, "f16")
    for kernel, x in [(ops.neg, half), (ops.sum, half), (ops.cast, poor.zeros(3))]:
        with pytest.raises(wgpack.MissingVariantError) as caught:
            kernel(x)
        _, reason, advice = str(caught.value).splitlines()
        assert reason.endswith("]: the device lacks shader-f16")
        assert advice == "Ask for that feature when the device is made, or use f32."


def test_what_is_not_a_device(gpu):
    for other in (gpu.device.adapter, gpu.device.queue, "cuda", 0):
        with raises("Runtime(device) needs a wgpu GPUDevice"):
            wgpack.Runtime(other)


def test_a_wrapped_range_is_used_in_place(fresh, lab_bundle):
    lab, device, expected = fresh.load(lab_bundle), fresh.device, floats(256)
    buffer = host_buffer(device, expected)
    with watching(device, "create_buffer") as made:
        middle = fresh.wrap(buffer, (4, 16), "f32", offset=np.int64(256))
    assert not made
    assert middle.buffer() is buffer and (middle.offset, middle.nbytes) == (256, 256)
    same(middle, expected[64:128].reshape(4, 16))

    # Neither side flushes: each sees what the other did last.
    ones = fresh.tensor(np.ones(64))
    lab.add_reversed(middle, ones)
    expected[64:128] += 1
    np.testing.assert_array_equal(read_floats(device, buffer), expected)
    before = lab.affine(middle)
    device.queue.write_buffer(buffer, 256, -floats(64))
    same(lab.affine(middle, gain=2.0), -2 * floats(64).reshape(4, 16))
    same(before, expected[64:128].reshape(4, 16))

    for write in (
        lambda data: middle.write(data),
        lambda data: fresh.tensor(data).copy(out=middle),
        lambda data: lab.affine(fresh.tensor(data), y=middle),
    ):
        expected[64:128] *= 2
        write(expected[64:128].reshape(4, 16))
        np.testing.assert_array_equal(read_floats(device, buffer), expected)


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_a_count_and_a_zeroed_output_in_the_hosts_buffer(gpu, lab_bundle, indirect):
    runtime, device = wgpack.Runtime(gpu.device, indirect=indirect), gpu.device
    lab, buffer = runtime.load(lab_bundle), host_buffer(device, np.full(192, 9, "u4"))
    count, total = (runtime.wrap(buffer, 1, "u32", offset=at) for at in (256, 512))
    with runtime.capture() as step:
        hits = runtime.zeros(20, "u32")
        lab.visit(hits, n=count)
        lab.total(hits, y=total)
    expected = np.full(192, 9)
    for n in (3, 0, 17):
        device.queue.write_buffer(buffer, 256, np.array([n], "u4"))
        step.replay()
        expected[[64, 128]] = n
        np.testing.assert_array_equal(read_floats(device, buffer).view("u4"), expected)


def test_what_cannot_be_wrapped():
    device = request_device(limits={"min-storage-buffer-offset-alignment": 256})
    gpu, buffer = wgpack.Runtime(device), host_buffer(device, floats(128))
    for offset in (4, 128, -256, 256.0, None):
        with raises(
            "offset must be a multiple of 256 (the device's "
            f"min-storage-buffer-offset-alignment), but got {offset}"
        ):
            gpu.wrap(buffer, 4, "f32", offset=offset)
    with raises("260 bytes at offset 256 do not fit a buffer of 512 bytes"):
        gpu.wrap(buffer, 65, "f32", offset=256)
    with raises("a wrapped tensor fills whole 4-byte words, but has 6 bytes"):
        gpu.wrap(buffer, 3, "f16")
    with raises("wrap needs a GPUBuffer, but got ndarray"):
        gpu.wrap(floats(4), 4, "f32")
    with raises("a wrapped buffer needs the usage STORAGE"):
        gpu.wrap(host_buffer(device, floats(4), "VERTEX"), 4, "f32")
    same(gpu.wrap(buffer, 64, "f32", offset=256), floats(128)[64:])


def test_a_buffer_needs_only_the_usages_that_are_used(fresh, lab_bundle):
    lab, x = fresh.load(lab_bundle), fresh.tensor(floats(4))
    bare = fresh.wrap(host_buffer(fresh.device, floats(4), "STORAGE"), 4, "f32")
    total, counts = fresh.wrap(bare.buffer(), 1, "u32"), fresh.tensor([1], "u32")
    refusals = [
        ("COPY_SRC to be read", bare.numpy),
        ("COPY_DST to be written", lambda: bare.write(floats(4))),
        ("COPY_SRC to be copied", bare.copy),
        ("COPY_SRC to be copied", lambda: lab.affine(bare, y=bare)),
        ("COPY_DST to be copied to", lambda: x.copy(out=bare)),
        ("COPY_DST to be zeroed", lambda: lab.total(counts, y=total)),
    ]
    for number, (reason, action) in enumerate(refusals):
        with raises(f"a wrapped buffer needs the usage {reason}"):
            action()
        if number >= 2:
            with raises(f"a wrapped buffer needs the usage {reason}"), fresh.capture():
                action()
    lab.add_reversed(bare, x)
    same(lab.affine(bare), [3, 3, 3, 3])


def test_a_wrapped_buffer_is_let_go_and_never_pooled(fresh, lab_bundle):
    lab, buffer = fresh.load(lab_bundle), host_buffer(fresh.device, floats(64))
    same(lab.affine(fresh.wrap(buffer, 64, "f32")), floats(64))
    others = [fresh.zeros(64) for _ in range(4)]
    fresh.wait()
    np.testing.assert_array_equal(read_floats(fresh.device, buffer), floats(64))
    reference = weakref.ref(buffer)
    del buffer
    assert reference() is None
    same(others[0], np.zeros(64))


def test_handing_out_flushes_and_leaves_the_pool_for_good(fresh, lab_bundle):
    lab, x = fresh.load(lab_bundle), fresh.tensor(floats(60))
    fresh.tensor(np.full(64, 7, "f4"))  # y gets this one's buffer
    y = lab.affine(x, gain=2.0)
    with watching(fresh.device, "create_buffer") as made:
        buffer = y.buffer()
    assert not made and y.offset == 0 and y.reshape(6, 10).buffer() is buffer
    np.testing.assert_array_equal(
        read_floats(fresh.device, buffer), [*floats(60) * 2, 0, 0, 0, 0]
    )
    for usage in ("STORAGE", "VERTEX", "INDEX", "UNIFORM", "INDIRECT", "COPY_SRC"):
        assert buffer.usage & wgpu.BufferUsage[usage]

    lab.affine(x, gain=3.0, y=y)  # submitted at once, now that the host can look
    expected = [*floats(60) * 3, 0, 0, 0, 0]
    np.testing.assert_array_equal(read_floats(fresh.device, buffer), expected)
    del y
    others = [lab.affine(x) for _ in range(4)]
    with fresh.capture() as step:
        lab.affine(lab.affine(x))
    step.replay()
    assert all(other.buffer() is not buffer for other in others)
    fresh.close()
    np.testing.assert_array_equal(read_floats(fresh.device, buffer), expected)


def test_a_captures_result_can_be_handed_out(gpu, lab):
    x = gpu.tensor(floats(64))
    with gpu.capture() as step:
        y = lab.affine(x, gain=2.0)
        with raises("cannot hand out a buffer inside a capture, which runs nothing"):
            x.buffer()
    buffer = y.buffer()
    for data in (floats(64), -floats(64)):
        x.write(data)
        step.replay()
        np.testing.assert_array_equal(read_floats(gpu.device, buffer), data * 2)


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_a_capture_in_the_hosts_encoder(gpu, lab_bundle, indirect):
    runtime, device = wgpack.Runtime(gpu.device, indirect=indirect), gpu.device
    lab, data = runtime.load(lab_bundle), floats(640)
    source, shared, first, second = (host_buffer(device, data * k) for k in range(4))
    x, count = runtime.wrap(shared, 640, "f32"), runtime.zeros(1, "u32")
    addend = runtime.zeros(640)
    with runtime.capture() as step:
        lab.add_reversed(x, lab.head(addend, n=count))
    device.queue.write_buffer(source, 0, -data)

    # These are still batched when the capture is encoded.
    lab.affine(runtime.tensor(data), gain=10.0, y=addend)
    lab.total(runtime.tensor([300, 1], "u32"), y=count)
    encoder = device.create_command_encoder()
    encoder.copy_buffer_to_buffer(source, 0, shared, 0, data.nbytes)
    for result in (first, second):
        step.encode(encoder)
        encoder.copy_buffer_to_buffer(shared, 0, result, 0, data.nbytes)
    np.testing.assert_array_equal(read_floats(device, shared), data)  # nothing ran yet
    submit(device, encoder)
    later = lab.affine(x)

    added = (10 * data * (data < 301))[::-1]
    np.testing.assert_array_equal(read_floats(device, first), added - data)
    np.testing.assert_array_equal(read_floats(device, second), 2 * added - data)
    same(later, 2 * added - data)
    step.replay()
    same(x, 3 * added - data)


def test_each_encoding_keeps_its_own_scalars(gpu, lab):
    hits, total = gpu.zeros(700, "u32"), gpu.zeros(4)
    n, shift = gpu.scalar(0), gpu.scalar(0.0)
    with gpu.capture() as step:
        lab.visit(hits, n=n)
        lab.add_reversed(total, lab.affine(gpu.zeros(4), shift=shift))
    encoder = gpu.device.create_command_encoder()
    for length, addend in ((600, 1.0), (0, 10.0), (5, 100.0)):
        n.set(length)
        shift.set(addend)
        step.encode(encoder)
    n.set(40)
    shift.set(1000.0)
    step.replay()
    submit(gpu.device, encoder)
    step.replay()
    same(hits, sum(floats(700) < length for length in (600, 5, 40, 40)))
    same(total, [2111] * 4)


def test_the_host_may_submit_after_the_capture_is_gone(fresh, lab_bundle):
    lab, result = fresh.load(lab_bundle), host_buffer(fresh.device, floats(64))
    with fresh.capture() as step:
        doubled = lab.affine(fresh.tensor(floats(64)), gain=fresh.scalar(2.0))
        lab.affine(doubled, shift=1.0, y=fresh.wrap(result, 64, "f32"))
    encoder = fresh.device.create_command_encoder()
    step.encode(encoder)
    with raises("encode needs a GPUCommandEncoder, but got GPUQueue"):
        step.encode(fresh.device.queue)
    del step, doubled, lab
    gc.collect()
    others = [fresh.tensor(np.full(64, 5.0)) for _ in range(4)]
    fresh.flush()
    submit(fresh.device, encoder)
    np.testing.assert_array_equal(read_floats(fresh.device, result), floats(64) * 2 + 1)
    for other in others:
        same(other, np.full(64, 5))


def test_closing_finishes_the_work_and_spares_the_device(gpu, lab, lab_bundle):
    device = gpu.device
    with wgpack.Runtime(device) as runtime:
        mine, x = runtime.load(lab_bundle), runtime.tensor(floats(64))
        y = runtime.zeros(64)
        with runtime.capture() as step:
            mine.affine(x)
        pooled = weakref.ref(mine.affine(x.reshape(8, 8))._lease.block.buffer)
        mine.affine(x, gain=2.0, y=y)
        unexposed = y._lease.block.buffer
    np.testing.assert_array_equal(read_floats(device, unexposed), floats(64) * 2)
    assert pooled() is None
    for action in (
        *(runtime.load, runtime.capture, runtime.flush, runtime.wait),
        *(x.numpy, x.copy, x.buffer, step.replay, step.profile),
        lambda: step.encode(device.create_command_encoder()),
        lambda: runtime.tensor([1]),
        lambda: runtime.zeros(1),
        lambda: runtime.wrap(unexposed, 1, "f32"),
        lambda: runtime.warm(mine),
        lambda: x.write(floats(64)),
        lambda: mine.affine(x),
    ):
        with raises(CLOSED):
            action()
    runtime.close()
    assert runtime.used_keys(mine) == ["affine[T=f32]"]
    same(lab.affine(gpu.tensor([1.0]), gain=2.0), [2])

    runtime = wgpack.Runtime(device)
    with raises(CLOSED), runtime.capture():
        runtime.close()


@pytest.mark.parametrize("threads", [1, 4])
def test_warming_compiles_ahead_of_the_first_call(fresh, lab_bundle, threads):
    lab, x = fresh.load(lab_bundle), fresh.tensor(floats(8))
    keys = ["affine[T=f32]", "head@plan[]", "head[]"]
    with watching(fresh.device, "create_compute_pipeline") as calls:
        made = calls["create_compute_pipeline"]
        fresh.warm(lab, keys, threads=threads)
        assert sorted(options["label"] for _, options in made) == keys
        y = lab.head(lab.affine(x), n=fresh.tensor([3], "u32"))
        fresh.warm(fresh.load(lab_bundle), iter(fresh.used_keys(lab)), threads=threads)
        assert len(made) == 3
    assert fresh.used_keys(lab) == keys
    same(y, [0, 1, 2, 0, 0, 0, 0, 0])


def test_warming_everything_skips_what_the_device_lacks(tiny_device, lab, lab_bundle):
    gpu, bundle = wgpack.Runtime(tiny_device), wgpack.Bundle.open(lab_bundle)
    mine = gpu.load(bundle)
    with watching(tiny_device, "create_shader_module") as calls:
        gpu.warm(mine)
    compiled = {options["code"] for _, options in calls["create_shader_module"]}
    assert compiled == set(map(bundle.source, {*bundle.keys()} - {"affine[T=f16]"}))
    assert gpu.used_keys(mine) == []

    with pytest.raises(wgpack.MissingVariantError, match=r"nearest are head\[\]"):
        gpu.warm(mine, ["head"])
    with raises("warm needs a list of keys, but got 'head[]'"):
        gpu.warm(mine, "head[]")
    with raises("warm needs at least one thread, but got 0"):
        gpu.warm(mine, threads=0)
    for action in (gpu.warm, gpu.used_keys):
        with raises(f"expected what this runtime's load() returned, but got {lab!r}"):
            action(lab)
