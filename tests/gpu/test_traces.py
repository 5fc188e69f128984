"""Traced functions against NumPy, and against the same function run eagerly."""

import runpy

import numpy as np
import pytest

import wgpack
import wgpack_aot
from wgpack.testing import check_kernel

FUNCTIONS = """\
    import typing

    import numpy as np

    import wgpack

    TABLE = np.arange(24.0).reshape(6, 4)


    def halves(ops, x):
        return x.reshape(x.shape[0] * 2, -1) + len(x)


    class Stats(typing.NamedTuple):
        total: object
        same: object
        again: object


    def stats(ops, x):
        total = ops.sum(x, axis=None)
        return Stats(total, x, total)


    def step(ops, position, speed, *, dt):
        before = position.copy()
        speed *= 0.5
        position += speed * dt
        return position - before


    def swap(ops, a, b):
        kept = a.copy()
        a[...] = b
        b[...] = kept


    def rows(ops, x, *, at):
        y = x * 1
        tail = y[1:]
        y[at] = x[0]
        y[-1] += 100
        y[:1] = 7
        return tail, y[at], y[2 : max(at, 3)]


    def anyhow(ops, x, bias, *, axis):
        y = x / x.size if bias is None else x + bias
        return ops.sum(y, axis=axis)


    def arranged(ops, x, *, shape, width):
        turned = ops.transpose(x.reshape(shape), perm=(1, 0))
        return turned, x.reshape(x.shape[:-1] + (-1, 2)), x.reshape(2, width)


    def positions(ops, x):
        table = wgpack.constant(TABLE, x.dtype, like=x)
        return x + table[: len(x)], wgpack.constant([1, 2], like=ops)


    def bare(ops, x):
        w = np.ones(4)
        y = w * x
        w += 1
        return ops.add(y, w) @ TABLE.T


    def converted(ops, x, *, to):
        return ops.cast(x, to=to)


    def parity(ops, x):
        return x + 1 if len(x) % 2 else x - 1


    def joined(ops, a, b):
        return ops.concat(a, b, a[1:]) * (len(a) - len(b)) / (len(a) + 1) ** 0.5


    def counted(ops, x, *, n):
        return ops.bump(x, count=n)


    def found(ops, x):
        kept, count = ops.compact(x, x > 0)
        return ops.counted(kept, n=count)


    def tallied(ops, x, tally):
        first = ops.bump(x, count=1)
        second = ops.bump(x, count=2, y=first.copy())
        ops.bump(x, count=1, y=tally)
        return first, second


    def shown(ops, x):
        return ops.paint(x + 0.25)
"""
VECTOR = 'inputs.x = { type = "f32", shape = ["n"] }\n'
BY_FOUR = 'inputs.x = { type = "T", shape = ["n", 4] }\naxes.T = ["f32", "f16"]\n'
WRITTEN = '{ type = "f32", shape = ["n"], access = "read_write" }\n'
MANIFESTS = {
    "halves": 'inputs.x = { type = "f32", shape = ["rows", "columns"] }',
    "stats": 'inputs.x = { type = "f32" }',
    "step": f"inputs.position = {WRITTEN}inputs.speed = {WRITTEN}"
    'uniforms.dt = { type = "f32", default = 1.0 }',
    "swap": f"inputs.a = {WRITTEN}inputs.b = {WRITTEN}",
    "rows": 'inputs.x = { type = "f32", shape = ["n", "m"] }\nparams.at.type = "int"',
    "anyhow": 'inputs.x.type = "f32"\ninputs.bias = { type = "f32", optional = true }\n'
    'params.axis = { type = "int", default = -1 }',
    "arranged": 'inputs.x.type = "f32"\nparams.shape.type = "ints"\n'
    'params.width.type = "int"',
    "positions": BY_FOUR,
    "bare": BY_FOUR,
    "converted": VECTOR + 'params.to.type = "dtype"\n'
    'axes.U = { values = ["i32", "f16"], from = "to" }',
    "parity": VECTOR + 'axes.ODD = { values = [0, 1], from = "n % 2" }',
    "joined": 'inputs.a = { type = "f32", shape = ["n", "k"] }\n'
    'inputs.b = { type = "f32", shape = ["m", "j"] }',
    "counted": 'inputs.x = { type = "f32", shape = ["size"] }\n'
    'uniforms.n = { type = "u32", gpu = true, max = "size" }',
    "found": VECTOR,
    "tallied": f"{VECTOR}inputs.tally = {WRITTEN}",
    "shown": 'inputs.x = { type = "f32", shape = ["h", "w"] }',
}
FILES = {
    **{
        f"manifests/{name}.toml": f'trace = "all.py:{name}"\n{text}'
        for name, text in MANIFESTS.items()
    },
    "templates/all.py": FUNCTIONS,
    "manifests/bump.toml": """
        wgsl = "bump.wgsl"
        threads = "count"
        outputs.y.shape = "x.shape"
        uniforms.count = { gpu = true, max = "x.size" }
    """,
    "templates/bump.wgsl": """
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(0) @binding(2) var<uniform> count: u32;
        @compute @workgroup_size(8)
        fn main(@builtin(global_invocation_id) id: vec3u) {
          if (id.x < count) { y[id.x] += x[id.x]; }
        }
    """,
    "manifests/paint.toml": """
        template = "paint.wgsl.j2"
        threads = ["w", "x.shape[0]"]
        inputs.x.type = "f32"
        outputs.image = { texture = "r32float", shape = "(*x.shape, 1)" }
        uniforms.w = "x.shape[1]"
    """,
    "templates/paint.wgsl.j2": """
        {% call main() %}
          let level = x[global_id.y * uniforms.w + global_id.x];
          textureStore(image, global_id.xy, vec4(level));
        {% endcall %}
    """,
    "manifests/by_steps.toml": """
        inputs.x.type = "f32"
        outputs.y = { type = "f32", shape = "x.shape" }
        steps = [{ call = "parity", args = { x = "x", out = "y" } }]
    """,
}
TABLE = np.arange(24.0).reshape(6, 4)


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(FILES)


@pytest.fixture(scope="module")
def baked(gpu, bundle):
    return gpu.load(bundle)


@pytest.fixture(params=["baked", "eager"])
def either(request, baked, bundle, ops):
    """Call a function by name: its kernel, or the function itself on real tensors."""
    if request.param == "baked":
        return lambda name, *args, **kwargs: baked[name](*args, **kwargs)
    functions = runpy.run_path(str(bundle.parent / "templates" / "all.py"))
    return lambda name, *args, **kwargs: functions[name](ops, *args, **kwargs)


def ramp(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype="f4").reshape(shape)


def same(got, want):
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            same(*pair)
    else:
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5)


def refusal(kernel, *args, **kwargs):
    with pytest.raises(wgpack.Error) as caught:
        kernel(*args, **kwargs)
    return str(caught.value)


def line(text):
    [number] = (n for n, each in enumerate(FUNCTIONS.split("\n"), 1) if text in each)
    return f"all.py:{number}"


@pytest.mark.parametrize("shape", [(1, 2), (3, 8), (5, 0)])
def test_shapes_are_expressions(gpu, either, shape):
    x = ramp(*shape)
    want = x.reshape(2 * len(x), shape[1] // 2) + len(x)
    same(either("halves", gpu.tensor(x)), want)


def test_a_check_on_free_sizes_waits_for_the_call(gpu, baked):
    assert refusal(baked.halves, gpu.zeros((3, 5))) == (
        f"halves: {line('* 2, -1')}: cannot reshape (3, 5) to (6, -1)"
    )
    assert refusal(baked.joined, gpu.zeros((3, 5)), gpu.zeros((3, 4))).startswith(
        f"joined: {line('ops.concat')}: concat: a of shape (3, 5) and b of shape (3, 4)"
    )
    assert refusal(baked.rows, gpu.zeros((3, 5)), at=3) == (
        f"rows: {line('y[at] =')}: index 3 is out of range for the shape (3, 5)"
    )


def test_a_call_that_contradicts_the_declared_sizes(gpu, baked):
    assert refusal(baked.halves, gpu.zeros(4)) == (
        "halves: x must have 2 dimensions, [rows, columns], but has shape (4,)"
    )
    assert refusal(baked.bare, gpu.zeros((2, 5))) == (
        "bare: dimension 1 of x must be 4, but x has shape (2, 5)"
    )
    assert refusal(baked.swap, gpu.zeros(2), gpu.zeros(3)) == (
        "swap: dimension 0 of b must be n = 2, as in dimension 0 of a, but b has "
        "shape (3,)"
    )


@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 4)])
def test_several_outputs_of_any_rank(gpu, either, shape):
    x = ramp(*shape) + 1
    same(either("stats", gpu.tensor(x)), (x.sum(), x, x.sum()))


def test_outputs_have_names_and_memory_of_their_own(gpu, baked):
    x, into = gpu.tensor(ramp(4)), gpu.zeros(4)
    total, copy, again = baked.stats(x, same=into)
    total.write(0)
    x.write(np.zeros(4))
    assert copy is into
    same((copy, again), (ramp(4), 6))


def test_read_write_inputs(gpu, either):
    position, speed = gpu.tensor(ramp(5)), gpu.tensor(ramp(5) + 2)
    moved = either("step", position, speed, dt=4)
    half = (ramp(5) + 2) / 2
    same((moved, position, speed), (4 * half, ramp(5) + 4 * half, half))
    assert either("swap", position, speed) is None
    same((position, speed), (half, ramp(5) + 4 * half))


def test_an_update_is_made_in_place_when_it_can_be(gpu, baked):
    a, b = gpu.zeros(8), gpu.zeros(8)
    keys = baked.step.explain(a, b).keys
    assert sum("take_part" in key for key in keys) <= 1  # `before` needs position.


def test_scalars_change_between_replays(gpu, baked):
    position, speed, dt = gpu.zeros(3), gpu.full(3, 8.0), gpu.scalar(1.0)
    with gpu.capture() as step:
        baked.step(position, speed, dt=dt)
    step.replay()
    dt.set(10.0)
    step.replay()
    same(position, np.full(3, 4 + 20))


@pytest.mark.parametrize(("count", "at"), [(1, 0), (5, 4), (5, -3)])
def test_views_share_memory(gpu, either, count, at):
    x = ramp(count, 3)
    y = x.copy()
    y[at] = x[0]
    y[-1] += 100
    y[:1] = 7
    same(either("rows", gpu.tensor(x), at=at), (y[1:], y[at], y[2 : max(at, 3)]))


@pytest.mark.parametrize(("shape", "axis"), [((4,), 0), ((2, 3, 4), 1)])
def test_params_and_optional_inputs(gpu, either, shape, axis):
    x, bias = ramp(*shape), ramp(4)
    same(either("anyhow", gpu.tensor(x), None, axis=axis), x.sum(axis) / x.size)
    got = either("anyhow", gpu.tensor(x), gpu.tensor(bias), axis=axis)
    same(got, (x + bias).sum(axis))


@pytest.mark.parametrize(("shape", "width"), [((-1, 6), 6), ((4, 3), -1)])
def test_shapes_that_the_caller_gives(gpu, either, shape, width):
    x = ramp(3, 4)
    got = either("arranged", gpu.tensor(x), shape=shape, width=width)
    same(got, (x.reshape(shape).T, x.reshape(3, 2, 2), x.reshape(2, 6)))


@pytest.mark.parametrize("shape", [(-1, -1), (-2, 6), (5, -1), (0, -1)])
def test_shapes_that_the_caller_gets_wrong(gpu, baked, shape):
    message = refusal(baked.arranged, gpu.zeros((3, 4)), shape=shape, width=6)
    assert message.endswith(f"cannot reshape (3, 4) to {shape}")


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_constants(gpu, either, dtype):
    for x in (ramp(2, 4), ramp(6, 4)):
        got = either("positions", gpu.tensor(x, dtype))
        same(got, (x + TABLE[: len(x)], np.array([1, 2])))


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_bare_array_is_baked_as_it_was_when_used(gpu, baked, dtype):
    x = ramp(2, 4)
    same(baked.bare(gpu.tensor(x, dtype)), (x + 2) @ TABLE.T)


def test_axes_decide_types_and_branches(gpu, baked):
    x = gpu.tensor([1.5, 2.5, 3.5])
    assert baked.converted(x, to="i32").numpy().tolist() == [1, 2, 3]
    assert baked.converted(x, to=np.float16).dtype == np.float16
    same(baked.parity(x), [2.5, 3.5, 4.5])
    same(baked.by_steps(x[:2]), [0.5, 1.5])


@pytest.mark.parametrize(("n", "m"), [(0, 2), (1, 0), (4, 3)])
def test_sizes_as_numbers(gpu, either, n, m):
    a, b = ramp(n, 3), ramp(m, 3) + 50
    want = np.concatenate([a, b, a[1:]]) * (n - m) / np.sqrt(n + 1)
    same(either("joined", gpu.tensor(a), gpu.tensor(b)), want)


def test_counts_pass_through(gpu, baked):
    x = gpu.tensor([3.0, -1.0, 2.0, 0.0])
    same(baked.counted(x, n=1), [3, 0, 0, 0])
    same(baked.counted(x, n=gpu.tensor([2], "u32")), [3, -1, 0, 0])
    same(baked.found(x), [3, 2, 0, 0])
    assert baked.found.explain(x).dispatches[-1].planner == "bump@plan[]"


def test_a_cleared_output_starts_as_eagerly(gpu, baked):
    x, tally, dirty = gpu.tensor([1.0, 2.0, 4.0]), gpu.full(3, 10.0), gpu.full(3, 9.0)
    same(baked.tallied(x, tally, out0=dirty), ([1, 0, 0], [2, 2, 0]))
    same(tally, [11, 10, 10])


def test_a_texture_as_output(gpu, baked):
    same(baked.shown(gpu.tensor(ramp(2, 3))), ramp(2, 3, 1) + 0.25)


def test_explain_and_profiles_name_lines(gpu, baked):
    x = gpu.tensor([3.0, -1.0])
    explanation = baked.found.explain(x)
    nested = line("ops.counted("), line("count=n)")
    assert explanation.dispatches[0].lines == (line("ops.compact"),)
    assert explanation.dispatches[-1].lines == nested
    assert f"\n  from: {', '.join(nested)}\n" in str(explanation)
    with gpu.capture() as step:
        kept = baked.found(x)
    times = step.profile()
    assert (times[0].lines, times[-1].lines) == ((line("ops.compact"),), nested)
    same(kept, [3, 0])


def test_check_kernel(bundle):
    def reference(position, speed, dt):
        moved = speed / 2 * dt
        return {"out": moved, "position": position + moved, "speed": speed / 2}

    cases = [{"position": ramp(n), "speed": ramp(n) + 1, "dt": 2.0} for n in (0, 7)]
    keys = check_kernel("step", reference, cases, bundle=bundle, devices=["tiny"])
    assert keys


def test_a_usage_file_keeps_what_ran(gpu, bundle, tmp_path):
    x, whole = ramp(3, 4), gpu.load(bundle)
    whole.positions(gpu.tensor(x))
    usage = tmp_path / "used.txt"
    usage.write_text("\n".join(gpu.used_keys(whole, stamped=True)))
    report = wgpack_aot.build(bundle.parent, tmp_path / "a.wgpack", keep_usage=usage)
    assert report.variants < len(wgpack.Bundle.open(bundle).keys()) / 2
    same(gpu.load(report.output).positions(gpu.tensor(x))[0], x + TABLE[:3])
