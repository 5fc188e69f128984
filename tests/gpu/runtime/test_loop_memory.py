"""What a loop holds, shares and binds, whatever its number of turns."""

import gc

import numpy as np
import pytest

import wgpack
from runtime_support import floats, raises, same, watching
from wgpack._ops import Dispatch
from wgpack._replay import loops
from wgpack._select import plan

FUNCTIONS = """
import wgpack

def by_turn(ops, x, *, n):
    return wgpack.loop(n, lambda i, x: x + i, x)

def growing(ops, x, *, n):
    def body(i, s):
        sums = ops.cumsum(ops.exp(x[: (i + 1) * (len(x) // n)]))
        return s + ops.max(sums, keepdims=True)
    return wgpack.loop(n, body, x[:1].copy())

def solves(ops, x, *, n):
    def step(i, x):
        return wgpack.loop(1000, lambda j, x: x * 0.5, x + 3.0, until=settled)
    def settled(x):
        return ops.max(x) <= 1.0
    return wgpack.loop(n, step, x)

def two_sizes(ops, x, y, s, *, gain):
    def body(i, s):
        a, b = ops.cumsum(x * s), ops.cumsum(y * s)
        return ops.max(ops.concat(a, b, axis=0), keepdims=True) * gain
    return wgpack.loop(3, body, s)
"""
COUNTED = """
    trace = "f.py:{}"
    inputs.x = {{ type = "f32", shape = ["k"] }}
    params.n = {{ type = "int" }}
"""
FILES = {
    **{
        f"manifests/{n}.toml": COUNTED.format(n)
        for n in ("by_turn", "growing", "solves")
    },
    "templates/f.py": FUNCTIONS,
    "manifests/two_sizes.toml": """
        trace = "f.py:two_sizes"
        inputs.x = { type = "f32", shape = ["n"] }
        inputs.y = { type = "f32", shape = ["m"] }
        inputs.s = { type = "f32", shape = [1] }
        uniforms.gain = { type = "f32" }
    """,
    "manifests/int_or_float.toml": """
        inputs.x = { type = "f32", access = "read_write" }
        let.v = "max(x.size + 1, 0.5 * x.size + 3)"
        [[steps]]
        repeat = "1"
        steps = [{ call = "stock:add", args = { a = "x", b = "v % 1", out = "x" } }]
    """,
    "manifests/bump.toml": """
        template = "bump.wgsl.j2"
        threads = "x.size"
        inputs.x = { type = "f32", access = "read_write" }
    """,
    "templates/bump.wgsl.j2": "{% call main() %} x[global_idx] += 1.0; {% endcall %}",
    "manifests/both.toml": """
        inputs.x = { type = "f32", access = "read_write" }
        inputs.y = { type = "f32", access = "read_write" }
        params.n = { type = "int" }
        [[steps]]
        repeat = "n"
        steps = [
            { call = "bump", args = { x = "x" } },
            { call = "bump", args = { x = "y" } },
        ]
    """,
}


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(FILES)


def alive(is_kind):
    gc.collect()
    return [each for each in gc.get_objects() if is_kind(type(each))]


def test_the_turns_number_as_an_operand_takes_no_bind_group(fresh, bundle):
    by_turn, x = fresh.load(bundle).by_turn, fresh.tensor(floats(5))
    with watching(fresh._engine.core.backend, "bind_group") as made:
        same(by_turn(x, n=3000), floats(5) + sum(range(3000)))
    assert 0 < len(made["bind_group"]) < 20


def test_scratch_that_a_later_turn_outgrows_is_freed(gpu, bundle):
    with wgpack.Runtime(gpu.device, pool_bytes=0) as small:
        growing, held = small.load(bundle).growing, []
        for size in range(1 << 16, 65_000, -128):
            same(growing(small.zeros(size), n=32), [size // 32 * sum(range(33))])
            small.wait()
            buffers = alive(lambda kind: kind.__name__ == "GPUBuffer")
            held.append(sum(buffer.size for buffer in buffers))
            del buffers
    assert held[-1] - held[1] < 1 << 20


def test_a_long_inner_loop_is_not_held_for_each_outer_turn(fresh, bundle, monkeypatch):
    monkeypatch.setattr(loops, "_GATED_PIECE", 16)
    monkeypatch.setattr(plan, "_KEPT_OPS", 64)
    solves, x = fresh.load(bundle).solves, fresh.tensor([1.0])
    before = len(alive(lambda kind: kind is Dispatch))
    for _ in range(2):  # A long call is kept only once it comes again.
        same(solves(x, n=400), [1])
    # A few pieces, as far as the host ran ahead, and not one for each outer turn.
    assert len(alive(lambda kind: kind is Dispatch)) - before < 400


def test_a_body_tells_an_int_from_a_float(fresh, bundle):
    kernel = fresh.load(bundle).int_or_float
    for size, added in [(8, 0), (3, 0.5), (9, 0)]:
        kernel(x := fresh.zeros(size))
        same(x, [added] * size)


def test_a_scalar_that_gave_no_turns_is_not_ignored(gpu, bundle):
    x, y, n = gpu.zeros(3), gpu.zeros(3), gpu.scalar(0)
    with gpu.capture() as step:
        gpu.load(bundle).both(x, y, n=n)
    step.replay()
    n.set(3)
    with pytest.raises(wgpack.Error, match="capture it again"):
        step.replay()


def test_an_earlier_shape_has_no_say_in_a_capture(fresh, bundle):
    kernel, gain = fresh.load(bundle).two_sizes, fresh.scalar(1)
    x, y, s = (fresh.full(size, 1.0) for size in (40, 60, 1))
    kernel(y, x, s, gain=1)
    with fresh.capture() as step:
        out = kernel(x, y, s, gain=gain)
    gain.set(0.5)
    step.replay()
    same(out, [30**3])


def test_a_loop_writes_two_ranges_of_one_buffer(gpu, bundle):
    usage = "STORAGE|COPY_SRC|COPY_DST"
    buffer = gpu.device.create_buffer(size=512, usage=usage)
    x, y = (gpu.wrap(buffer, 8, "f32", offset=offset) for offset in (0, 256))
    both = gpu.load(bundle).both
    both(x, y, n=4)
    same(x, np.full(8, 4))
    same(y, np.full(8, 4))
    with raises("both: x and y are both written, so they cannot share memory"):
        both(x, x, n=4)
