"""Captures: what they keep, in what order things happen, and what a replay costs."""

import gc
import weakref

import numpy as np
import pytest

import wgpack
from runtime_support import floats, raises, same, watching
from wgpack._gpu import queue as queue_module
from wgpack._select.planner import Selector

CREATORS = (
    *("create_buffer", "create_bind_group", "create_shader_module"),
    "create_compute_pipeline",
)


def keys(step):
    return [time.key for time in step.profile()]


def test_one_kernel_twice_with_near_scalars(gpu, lab):
    x = gpu.zeros(1)
    with gpu.capture() as step:
        results = [lab.affine(x, shift=shift) for shift in (1000015.0, 1000025.0)]
    step.replay()
    assert [result.item() for result in results] == [1000015, 1000025]


def test_a_capture_keeps_what_it_uses(fresh, lab_bundle):
    lab, x = fresh.load(lab_bundle), fresh.tensor(floats(64))
    with fresh.capture() as step:
        constant = fresh.tensor(floats(64))
        middle = lab.affine(lab.affine(x, gain=2.0), shift=1.0)
        y = lab.head(middle, n=fresh.tensor([64], "u32"))
        lab.add_reversed(y, constant)
    del x, constant, middle, lab
    gc.collect()
    others = [fresh.tensor(np.full(64, i, "f4")) for i in range(20)]
    for _ in range(2):
        step.replay()
        same(y, floats(64) * 2 + 1 + floats(64)[::-1])
    for i, other in enumerate(others):
        same(other, np.full(64, i))

    # Once it is gone, its buffers are reused, and its result stays.
    del step
    with watching(fresh.device, "create_buffer") as calls:
        others = [fresh.zeros(64) for _ in range(4)]
    assert not calls
    same(y, floats(64) * 2 + 1 + floats(64)[::-1])


def test_unwritten_elements_never_show_another_tensor(fresh, lab_bundle):
    lab = fresh.load(lab_bundle)
    for size in (100, 20_000):  # the larger share buffers within a capture
        x, count = fresh.tensor(floats(size) + 1), fresh.tensor([3], "u32")
        expected = (floats(size) + 1) * (floats(size) < 3)

        def soil(x=x):
            return len([lab.affine(x, shift=9.0) for _ in range(6)])

        for n in (3, count, 3):
            soil()
            same(lab.head(x, n=n), expected)
        soil()
        same(fresh.empty(size), np.zeros(size))
        soil()
        with fresh.capture() as step:
            soil()
            held, blank = lab.head(x, n=count), fresh.empty(size)
            copied = lab.head(x, n=count).copy()
            soil()
        for _ in range(2):
            step.replay()
            same(held, expected)
            same(copied, expected)
            same(blank, np.zeros(size))


def test_zeros_and_zeroed_outputs_start_again_on_each_replay(gpu, lab):
    x, given = gpu.tensor([1, 2, 3], "u32"), gpu.tensor([50], "u32")
    with gpu.capture() as step:
        lab.total(x, y=given)
        zeros, constant = gpu.zeros(2, "u32"), gpu.tensor([10, 20], "u32")
        lab.visit(zeros, n=2)
        lab.visit(constant, n=1)
    for _ in range(3):
        step.replay()
    same(given, [6])
    same(zeros, [1, 1])
    same(constant, [13, 20])


def test_everything_takes_effect_in_program_order(fresh, lab_bundle):
    """Seeded programs of writes, calls, copies and replays, mirrored in NumPy."""
    lab, random = fresh.load(lab_bundle), np.random.default_rng(2)
    shift, count = fresh.scalar(0.0), fresh.tensor([0], "u32")
    tensors, mirror = [fresh.zeros(16) for _ in range(4)], np.zeros((4, 16), "f4")
    with fresh.capture() as step:
        lab.head(lab.affine(tensors[0], shift=shift), n=count, y=tensors[1])
        lab.exchange(tensors[1], tensors[0])
    n, snapshots = 0, []
    for _ in range(1500):
        (i, j), number = random.integers(4, size=2), int(random.integers(20))
        match random.integers(9):
            case 0:
                mirror[i] = floats(16) + number
                tensors[i].write(mirror[i])
            case 1:
                lab.affine(tensors[i], gain=-1.0, shift=number, y=tensors[j])
                mirror[j] = number - mirror[i]
            case 2:
                tensors[i].copy(out=tensors[j])
                mirror[j] = mirror[i]
            case 3:
                count.write([n := number])
            case 4:
                shift.set(number)
            case 5 | 6:
                step.replay()
                mirror[1, :n] = mirror[0, :n] + shift.value
                mirror[:2] = mirror[[1, 0]]
            case 7:
                lab.affine(fresh.tensor(floats(16)), shift=number, y=tensors[i])
                mirror[i] = floats(16) + number
            case 8:
                snapshots.append((lab.affine(tensors[i]), mirror[i].copy()))
    for snapshot, expected in snapshots:
        same(snapshot, expected)


def test_scalars_change_between_replays(gpu, lab, ops):
    x, gain, n = gpu.tensor(floats(600)), gpu.scalar(2.0), gpu.scalar(0)
    same(lab.affine(x, gain=gain), floats(600) * 2)
    with gpu.capture() as step:
        y = lab.head(ops.mul(lab.affine(x, gain=gain), gain), n=n, y=gpu.zeros(600))
    for factor, length in ((2.0, 0), (3.0, 600), (-1, 257), (np.float32(4), 0), (5, 1)):
        gain.set(factor)
        n.set(length)
        step.replay()
        same(y, floats(600) * factor**2 * (floats(600) < length))
    n.set(601)
    with raises("head: n must be from 0 to 600, but got 601"):
        step.replay()
    with raises("a scalar holds a number or several, but got '2'"):
        n.set("2")
    n.set(600)
    step.replay()
    same(y, floats(600) * 25)


def test_a_scalar_cannot_change_a_shape(gpu, ops):
    axis = gpu.scalar(0)
    with gpu.capture() as step:
        ops.sum(gpu.zeros((2, 3)), axis=axis)
    axis.set(1)
    with raises(
        "sum: with its scalars at 1 the call needs other shaders or shapes than were "
        "captured: capture it again"
    ):
        step.replay()


def test_a_replay_creates_nothing_and_repacks_only_what_changed(gpu, lab):
    x, count = gpu.tensor(floats(8)), gpu.tensor([8], "u32")
    scalars = [gpu.scalar(1.0) for _ in range(3)]
    with gpu.capture() as step:
        for scalar in scalars:
            x = lab.head(lab.affine(x, gain=scalar), n=count)
    with (
        watching(gpu.device, *CREATORS) as made,
        watching(gpu._engine.core.backend, "bind_group") as bound,
        watching(gpu._engine.core.backend, "write") as written,
        watching(Selector, "plan_signed") as planned,
    ):
        step.replay()
        step.replay()
        assert not written and not planned
        scalars[1].set(4.0)
        step.replay()
        step.replay()
    assert not made and not bound
    assert len(written["write"]) == len(planned["plan_signed"]) == 1
    same(x, floats(8) * 4)


def test_eager_calls_are_cached_pooled_and_batched(fresh, lab_bundle):
    lab, x = fresh.load(lab_bundle), fresh.zeros(8)
    for _ in range(4):
        x = lab.affine(x, shift=1.0)
    with (
        watching(fresh.device, *CREATORS) as made,
        watching(fresh._engine.core.backend, "bind_group") as bound,
        watching(Selector, "plan_signed") as planned,
        watching(fresh._engine.core.queue, "submit") as submitted,
    ):
        for _ in range(996):
            x = lab.affine(x, shift=1.0)
    assert not made and not bound and not planned
    assert 1 <= len(submitted["submit"]) <= 40
    same(x, np.full(8, 1000))


def test_intermediates_share_buffers(fresh, lab_bundle):
    lab, x = fresh.load(lab_bundle), fresh.zeros(50_000)
    with watching(fresh.device, "create_buffer") as calls, fresh.capture() as step:
        for i in range(40):
            x = lab.head(lab.affine(x, shift=1.0), n=50_000)
            if i == 9:
                held = x
    sizes = [kwargs["size"] for _, kwargs in calls["create_buffer"]]
    # Two that take turns, and the two that have names.
    assert len([size for size in sizes if size >= 200_000]) == 4
    step.replay()
    same(held, np.full(50_000, 10))
    same(x, np.full(50_000, 40))


def test_equal_plans_are_computed_once_until_the_count_is_written(gpu, lab):
    count, ones = gpu.tensor([2], "u32"), gpu.tensor([1] * 5, "u32")
    hits = [gpu.zeros(8, "u32") for _ in range(2)]
    writes = [
        lambda: lab.visit(count, n=1),
        lambda: lab.total(ones, y=count),
        lambda: gpu.tensor([1], "u32").copy(out=count),
    ]
    with gpu.capture() as step:
        for write in [lambda: None, *writes]:
            write()
            for each in hits:
                lab.visit(each, n=count)
    assert keys(step).count("visit@plan[]") == 4
    for each in hits:
        same(each, [4, 3, 2, 1, 1, 0, 0, 0])  # the counts were 2, 3, 5 and 1


def test_a_plan_is_not_reused_for_a_count_that_took_over_a_buffer(gpu, lab):
    hits = gpu.zeros(8, "u32")
    with gpu.capture() as step:
        for n in (2, 5):
            lab.visit(hits, n=lab.total(gpu.tensor([n], "u32")))
    step.replay()
    same(hits, [2, 2, 1, 1, 1, 0, 0, 0])


def test_work_in_flight_is_bounded(fresh, lab_bundle, monkeypatch):
    monkeypatch.setattr(queue_module, "_MAX_IN_FLIGHT", 300)
    lab, hits = fresh.load(lab_bundle), fresh.zeros(1, "u32")
    with fresh.capture() as step:
        for _ in range(50):
            lab.visit(hits, n=1)
    for issue in (step.replay, lambda: [lab.visit(hits, n=1) for _ in range(50)]):
        with watching(fresh._engine.core.queue, "wait") as calls:
            for _ in range(40):
                issue()
        assert 4 <= len(calls["wait"]) < 20
    same(hits, [4000])


def test_profile(gpu, lab, tiny_device):
    x, count = gpu.tensor(floats(100_000)), gpu.tensor([100_000], "u32")
    with gpu.capture() as step:
        y = lab.head(lab.affine(x, gain=2.0).copy(), n=count)
    times = step.profile()
    assert [time.key for time in times] == ["affine[T=f32]", "head@plan[]", "head[]"]
    assert all(0 <= time.seconds < 60 for time in times) and times[0].seconds > 0
    same(y, floats(100_000) * 2)
    with wgpack.Runtime(tiny_device).capture() as step:
        pass
    step.replay()
    with raises("profiling needs a device with the feature timestamp-query"):
        step.profile()


def test_a_capture_is_recorded_once(gpu):
    step = gpu.capture()
    with raises(
        "cannot replay a capture that has not been recorded: "
        "use `with gpu.capture() as step:`"
    ):
        step.replay()
    with step:
        pass
    with raises("a capture is recorded only once"), step:
        pytest.fail("the block ran")


@pytest.mark.parametrize("size", [4, 16383, 16384])
def test_a_replay_shows_nothing_of_the_last_one(gpu, lab, ops, size):
    x, n = gpu.tensor(np.ones(size, "f4")), gpu.tensor([size], "u32")
    with gpu.capture() as step:
        held, blank = lab.head(x, n=n), gpu.empty(size)
        lab.add_reversed(blank, x)
        total = ops.sum(lab.head(lab.head(x, n=n), n=size))
    for count in (size, 2):
        n.write([count])
        step.replay()
        same(held, floats(size) < count)
        same(blank, np.ones(size))
        assert total.item() == count


def test_small_cleared_temporaries_share_their_clears(fresh, lab_bundle):
    lab, x = fresh.load(lab_bundle), fresh.tensor(floats(8))
    with fresh.capture() as step:
        for _ in range(300):
            x = lab.head(x, n=5)
    # One for the result, and one for each of the two packs that take turns.
    assert [command.key for command in step._state._commands] == [
        *["(clear)"] * 3,
        *["head[]"] * 300,
    ]
    step.replay()
    same(x, floats(8) * (floats(8) < 5))


def test_equal_calls_share_bind_groups(fresh, lab_bundle):
    lab, shift = fresh.load(lab_bundle), fresh.scalar(0.0)
    count = fresh.tensor([3], "u32")

    def groups_for(calls):
        x = fresh.zeros(4)
        with (
            watching(fresh._engine.core.backend, "bind_group") as made,
            fresh.capture() as step,
        ):
            for _ in range(calls):
                x = lab.head(lab.affine(x, shift=shift), n=count)
        shift.set(1.0)
        step.replay()
        same(x, [calls] * 3 + [0])
        return len(made["bind_group"])

    # The one more is for the last call, whose result has a buffer of its own.
    assert groups_for(4096) <= groups_for(2048) + 1 < 1100


def test_dropped_libraries_are_freed(fresh, lab_bundle):
    x, bundles = fresh.zeros(1), weakref.WeakSet()
    for _ in range(5):
        bundle = wgpack.Bundle.open(lab_bundle)
        bundles.add(bundle)
        same(fresh.load(bundle).affine(x, shift=1.0), [1])
    del bundle
    assert not bundles
