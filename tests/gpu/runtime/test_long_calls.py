"""Calls of many steps: what they share, within a call and between calls."""

import functools
import weakref

import numpy as np
import pytest

import wgpack
from runtime_support import floats, isolated, same, watching
from wgpack._gpu import bind_budget
from wgpack._replay import core, engine
from wgpack._select.resolve import Resolver

STEPS = 70


def chain():
    """Return a manifest whose steps add a and b in turn, each to a new scratch."""
    names = ["x", *(f"t{i}" for i in range(STEPS - 1)), "out"]
    like = '{ type = "f32", shape = "x.shape", start = "overwritten" }'
    lines = ['inputs.x = { type = "f32" }', f"outputs.out = {like}"]
    lines += [f'uniforms.{name} = {{ type = "f32" }}' for name in "ab"]
    lines += [f"scratch.{name} = {like}" for name in names[1:-1]]
    for i in range(STEPS):
        args = f'a = "{names[i]}", b = "{"ab"[i % 2]}", out = "{names[i + 1]}"'
        lines += ["[[steps]]", 'call = "add"', f"args = {{ {args} }}"]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def bundle(bake):
    return bake({"manifests/chain.toml": chain()})


def test_equal_steps_are_chosen_and_bound_once(gpu, bundle):
    kernel, x = gpu.load(bundle).chain, gpu.tensor(floats(5))
    with (
        watching(Resolver, "_select") as chosen,
        watching(gpu._engine.core.backend, "bind_group") as bound,
    ):
        out = kernel(x, a=1.0, b=2.0)
    same(out, floats(5) + 105)
    assert len(chosen["_select"]) < 6 and len(bound["bind_group"]) < 6


def test_a_new_shape_chooses_binds_and_allocates_nothing(fresh, bundle):
    kernel = fresh.load(bundle).chain
    for size in (1000, 996):
        kernel(fresh.tensor(floats(size)), a=1.0, b=2.0)
    backend = fresh._engine.core.backend
    for size in range(600, 1000, 44):
        with (
            watching(Resolver, "resolve") as chosen,
            watching(backend, "bind_group", "create_buffer", "write") as calls,
        ):
            out = kernel(fresh.tensor(floats(size)), a=1.0, b=2.0)
            fresh.flush()
        # All of the call's uniforms, and the tensor if it is too large to go with them.
        assert not chosen and [*calls] == ["write"] and len(calls["write"]) <= 2
        same(out, floats(size) + 105)
        del out


def test_a_call_compiles_its_shaders_together(fresh, first_bundle):
    x, count = fresh.zeros(9), fresh.tensor([4], "u32")
    with watching(fresh._engine.core.pipelines, "warm") as calls:
        for _ in range(2):
            fresh.load(first_bundle).scale_then_negate(x, count, alpha=2.0)
    assert len(calls["warm"]) == 1
    assert len(fresh._engine.core.pipelines._compiled) == 3


@pytest.mark.parametrize(
    ("pool_bytes", "allocates"), [(1 << 19, False), (1 << 18, True)]
)
def test_scratch_is_kept_unless_it_passes_pool_bytes(
    gpu, bundle, monkeypatch, pool_bytes, allocates
):
    monkeypatch.setattr(engine, "POOL_BYTES", 1 << 19)
    with wgpack.Runtime(gpu.device, pool_bytes=pool_bytes) as own:
        kernel, x = own.load(bundle).chain, own.zeros(1 << 18)
        kernel(x, a=1.0, b=0.0, out=x)
        with watching(own._engine.core.backend, "create_buffer") as calls:
            kernel(x, a=1.0, b=0.0, out=x)
        assert bool(calls) == allocates
        same(x, np.full(1 << 18, 70))


def test_a_long_call_keeps_its_place_among_other_work(gpu, ops, bundle):
    kernel, x = gpu.load(bundle).chain, gpu.tensor(floats(5))
    for turn in range(4):
        x.write(floats(5) * turn)
        ops.add(x, 1, out=x)
        same(kernel(x, a=1.0, b=0.0) * 2, (floats(5) * turn + 36) * 2)


def test_many_long_calls_in_turn_encode_nothing_in_vain(fresh, bundle):
    kernel, queue = fresh.load(bundle).chain, fresh._engine.core.queue
    tensors = [fresh.zeros(size) for size in range(1, 13)]
    with watching(queue, "record", "submit") as calls:
        for x in tensors * 4:
            kernel(x, a=1.0, b=0.0, out=x).numpy()
    assert len(calls["record"]) == len(calls["submit"])
    for x in tensors:
        same(x, np.full(x.shape, 4 * 35))


def test_scalars_that_were_equal_may_part(gpu, bundle):
    a, b = gpu.scalar(1.0), gpu.scalar(1.0)
    x = gpu.tensor(floats(5))
    with gpu.capture() as step:
        out = gpu.load(bundle).chain(x, a=a, b=b)
    b.set(3.0)
    step.replay()
    same(out, floats(5) + 140)


@pytest.mark.parametrize("order", [1, -1])
def test_all_shapes_share_the_scratch_of_the_largest(gpu, bundle, order):
    sizes = [300_000, 350_000, 400_000, 450_000][::order]
    with wgpack.Runtime(gpu.device) as own:
        kernel = own.load(bundle).chain
        tensors = [own.zeros(size) for size in sizes]
        pool = own._engine.core.pool
        before = set(pool._owned)
        for x in tensors * 2:
            kernel(x, a=1.0, b=0.0, out=x)
        for x in tensors:
            same(x, np.full(x.shape, 70))
        scratch = [block.size for block in pool._owned - before]
    assert len(scratch) == 2 and all(size >= 4 * 450_000 for size in scratch)


def test_the_caches_hold_a_bounded_number_of_commands(gpu, bundle, monkeypatch):
    monkeypatch.setattr(engine, "MAX_KEPT_OPS", 5 * STEPS)
    monkeypatch.setattr(core, "MAX_KEPT_OPS", 5 * STEPS)
    with wgpack.Runtime(gpu.device) as own:
        kernel = own.load(bundle).chain
        for size in range(1, 9):
            same(kernel(own.tensor(floats(size)), a=1.0, b=0.0), floats(size) + 35)
            kept = own._engine.core.bound.values()
            calls = [work for work in kept if type(work) is not tuple]
            assert max(len(own._engine.planned), len(calls)) <= 3


# Each step has a number of its own, and so a bind group of its own.
ADD = '{{ call = "stock:add", args = {{ a = "x", b = "{}", out = "x" }} }}'
COUNT_UP = f"""
    inputs.x = {{ type = "f32", access = "read_write" }}
    steps = [{", ".join(map(ADD.format, range(200)))}]
"""


@isolated
def test_more_dispatches_than_lavapipe_has_bind_groups_for():
    gpu = wgpack.Runtime()
    x, add = gpu.zeros(1, "u32"), gpu.load().add
    with gpu.capture() as step:
        for number in range(66_000):
            add(x, number, out=x)
    step.replay()
    assert x.item() == sum(range(66_000))


def test_every_way_to_run_past_the_budget_of_bind_groups(gpu, bake, monkeypatch):
    bundle, total = bake({"manifests/count_up.toml": COUNT_UP}), sum(range(200))
    monkeypatch.setattr(bind_budget, "_live", live := weakref.WeakSet())
    monkeypatch.setattr(bind_budget, "_BUDGET", 10)
    monkeypatch.setattr(bind_budget, "_MOST_FOR_A_HOST", 300)
    with wgpack.Runtime(gpu.device) as own:
        own._engine.core.backend.is_lavapipe = True
        kernel, x = own.load(bundle).count_up, own.zeros(2)
        steps = [own.capture() for _ in range(2)]
        for step in steps:
            with step:
                kernel(x)
            kernel(x)
            step.replay()
        x.buffer()  # Calls on it are now submitted at once.
        kernel(x)
        steps[0].profile()
        same(x + 1, [6 * total + 1] * 2)
        assert len(live) == 10
        steps[0].encode(encoder := own.device.create_command_encoder())
        with pytest.raises(wgpack.Error, match=r"bind groups alive.*use replay\(\)"):
            steps[1].encode(encoder)
        own.device.queue.submit([encoder.finish()])
        same(x, [7 * total] * 2)


@pytest.mark.parametrize("is_captured", [False, True])
def test_the_next_run_is_encoded_once_a_read_is_under_way(fresh, bundle, is_captured):
    kernel, x, out = fresh.load(bundle).chain, fresh.zeros(5), fresh.zeros(5)
    run = functools.partial(kernel, x, a=1.0, b=2.0, out=out)
    if is_captured:
        with fresh.capture() as step:
            run()
        run = step.replay
    queue = fresh._engine.core.queue
    for turn in range(6):
        x.write(floats(5) + turn)
        with watching(queue, "record") as calls:
            run()
        assert turn < 3 or not calls["record"]
        same(out, floats(5) + turn + 105)
