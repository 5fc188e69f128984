"""A runtime that has seen many shapes answers each call as a fresh one does.

A runtime keeps what it can from earlier calls, so a wrong reuse shows only in a stream
of them. Each variant of `mark` adds a number of its own, so that a result tells which
variant ran at every step.
"""

import functools
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wgpack
from backends import backend
from random_functions import numpy_loop
from runtime_support import interrupted, isolated

FUNCTIONS = """
from wgpack import loop


def chain(ops, x, *, limit, shift):
    n, made = x.shape[0], [x]
    for size in (n, n // 2, 3 * n + 1, 16 * n, n % 7, n):
        mixed = ops.mix(made[-1], made[len(made) // 2], size=size)
        made.append(ops.mark(mixed, limit=limit, shift=shift))
    return ops.mix(made[-1], ops.fallback(made[2]), size=n + 1)


def turns(ops, x, *, count, goal):
    n = x.shape[0]

    def turn(i, x):
        return ops.mix(ops.mark(ops.mix(x, x, size=n * i + i)), x, size=n)

    return loop(count, turn, loop(2, turn, x), until=lambda x: ops.over(x, goal=goal))
"""
X_TO_Y = """
    inputs.x = { type = "f32" }
    outputs.y = { type = "f32", shape = "x.shape", start = "overwritten" }
"""
FILES = {
    "manifests/mark.toml": X_TO_Y
    + """
        checks = [{ test = "limit >= 4", message = "{limit} is too low for {x.shape}" }]
        params.limit = { type = "int", default = 64 }
        uniforms.shift = { type = "f32", default = 0.0 }
        [[programs]]
        name = "many"
        when = "x.size >= limit"
        template = "mark.wgsl.j2"
        threads = "y.size // V"
        axes.V = [4, 1]
        constants.MARK = 3
        views.x = { shape = "(x.size,)", vector = "V" }
        views.y = { shape = "(x.size,)", vector = "V" }
        [[programs]]
        name = "few"
        template = "mark.wgsl.j2"
        threads = "y.size"
        workgroup_size = 2
        axes.V = { values = [1, 2], from = "1 if x.size < 4 else 2" }
        constants.MARK = 0
    """,
    "templates/mark.wgsl.j2": """
        {% call main() %}
          y[global_idx] = 2 * x[global_idx] + uniforms.shift + {{ MARK + V }};
        {% endcall %}
    """,
    "manifests/mix.toml": """
        template = "mix.wgsl.j2"
        threads = "size"
        checks = [{ test = "size <= 9000", message = "{size} elements are too many" }]
        inputs = { a = { type = "f32" }, b = { type = "f32" } }
        outputs.y = { type = "f32", shape = "(size,)", start = "overwritten" }
        params.size = { type = "int" }
    """,
    "templates/mix.wgsl.j2": """
        {% call main() %}
          var total = 0.0;
          if {{ a.size }} > 0u { total += a[global_idx % {{ a.size }}]; }
          if {{ b.size }} > 0u { total += b[global_idx % {{ b.size }}]; }
          y[global_idx] = total;
        {% endcall %}
    """,
    "manifests/over.toml": """
        template = "over.wgsl.j2"
        threads = 1
        inputs.x = { type = "f32" }
        outputs.y = { type = "u32", shape = "(1,)", start = "overwritten" }
        uniforms.goal = { type = "f32" }
    """,
    "templates/over.wgsl.j2": """
        {% call main() %}
          y[0] = u32({{ x.size }} > 0u && x[0] > uniforms.goal);
        {% endcall %}
    """,
    "manifests/steps/thirds.toml": X_TO_Y
    + """
        when = "x.size % 3 == 0"
        steps = [{ call = "mark", args = { x = "x", y = "y", shift = 100 } }]
    """,
    # Its first program misses only at its second step, when the first is planned.
    "manifests/fallback.toml": X_TO_Y
    + """
        [[programs]]
        name = "twice"
        scratch.once = { type = "f32", shape = "x.shape" }
        steps = [
          { call = "mark", args = { x = "x", y = "once", limit = 16 } },
          { call = "steps/thirds", args = { x = "once", y = "y" } },
        ]
        [[programs]]
        name = "once"
        when = "x.size < 200"
        steps = [{ call = "mark", args = { x = "x", y = "y" } }]
    """,
    "manifests/chain.toml": """
        trace = "functions.py:chain"
        inputs.x = { type = "f32", shape = ["n"] }
        params.limit = { type = "int" }
        uniforms.shift = { type = "f32" }
    """,
    "manifests/turns.toml": """
        trace = "functions.py:turns"
        inputs.x = { type = "f32", shape = ["n"] }
        params.count = { type = "int" }
        uniforms.goal = { type = "f32" }
    """,
    "templates/functions.py": FUNCTIONS,
}
MARKS = {"mark.many[V=4]", "mark.many[V=1]", "mark.few[V=1]", "mark.few[V=2]"}


def require(condition):
    if not condition:
        raise ValueError


class NumPy:
    """The kernels on arrays. Each raises ValueError where a call must be refused."""

    @staticmethod
    def mark(x, limit=64, shift=0, tuned=False):
        require(type(limit) is int and limit >= 4)
        if x.size < limit:
            return 2 * x + shift + (1 if x.size < 4 else 2)
        # A table's entry reaches from half of its size to twice it.
        narrow = x.size % 4 or (tuned and 128 <= x.size <= 512)
        return 2 * x + shift + (4 if narrow else 7)

    @staticmethod
    def mix(a, b, size):
        require(size <= 9000)
        return np.resize(a, size) + np.resize(b, size)

    @staticmethod
    def over(x, goal):
        return np.any(x[:1] > goal)

    @staticmethod
    def fallback(x):
        if x.size % 3 == 0:
            return NumPy.mark(NumPy.mark(x, limit=16), shift=100)
        require(x.size < 200)
        return NumPy.mark(x)

    add, matmul = np.add, np.matmul

    @staticmethod
    def sum(x, axis):
        return x.sum(axis)

    @staticmethod
    def softmax(x, axis):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)

    @staticmethod
    def slice(x, starts, ends, steps):
        return x[tuple(map(slice, starts, ends, steps))]

    @staticmethod
    def concat(*parts, axis):
        return np.concatenate(parts, axis)

    @staticmethod
    def attention(q, k, v, key_cache, value_cache, past):
        tokens = q.shape[1]
        require(0 <= past <= key_cache.shape[2] - tokens)
        keys = np.concatenate([key_cache[0, 0, :past], k[0, :, 0]])
        values = np.concatenate([value_cache[0, 0, :past], v[0, :, 0]])
        seen = np.tri(tokens, past + tokens, past)[:, None]
        shares = np.exp(q @ keys.T / np.sqrt(q.shape[3])) * seen
        return shares @ values / shares.sum(-1, keepdims=True)


def reference_of(name):
    functions = {}
    exec(FUNCTIONS, functions)
    functions["loop"] = numpy_loop
    return getattr(NumPy, name, None) or functools.partial(functions[name], NumPy)


# Each of these draws a call: its inputs, with a shape for a tensor, and its options.


def size_from(rng):
    """Most sizes lie at or next to a threshold of some step."""
    edge = rng.choice([1, 1, 4, 8, 16, 21, 32, 64, 128, 200, 400, 512, 562])
    return rng.choice([edge - 1, edge, edge + 1, edge + 4, rng.randrange(2 * edge)])


def marks(rng):
    shape = *rng.choice([(), (), (1,), (2,)]), size_from(rng)
    limit = rng.choice([64, 64, 64, 4, 20, 3, 64.0])
    return [shape], {"limit": limit, "shift": rng.randrange(9)}


def vectors(rng):
    return [(size_from(rng),)], {}


def chains(rng):
    limit = rng.choice([64, 64, 64, 64, 20, 3])
    return [(size_from(rng),)], {"limit": limit, "shift": rng.randrange(9)}


def loops(rng):
    n = rng.choice([0, 1, 2, 3, 15, 16, 31, 63, rng.randrange(70), 2250])
    # Every turn is checked, so the call that is refused must not stop early.
    goal = 1e9 if n == 2250 else rng.choice([0, 500, 5000, 1e9])
    return [(n,)], {"count": rng.randrange(7), "goal": goal}


def adds(rng):
    m, n = rng.choice([0, 1, 3, 8]), rng.choice([0, 1, 4, 5, 64, 1000])
    return [(m, n), rng.choice([(m, n), (n,), (m, 1), (n + 2,), rng.random()])], {}


def lines(rng):
    shape = rng.choice([0, 1, 2]), rng.choice([0, 1, 7, 32, 512, 516, 40_000])
    return [shape], {"axis": rng.choice([1, 1, -1, -1, 0, 2])}


def products(rng):
    m, k, n = rng.choice([0, 1, 3, 40]), rng.choice([0, 1, 8, 8]), rng.choice([1, 36])
    return [(m, k), (k + (rng.random() < 0.15), n)], {}


def slices(rng):
    shape = rng.choice([0, 1, 5]), rng.choice([1, 8, 9, 64])
    options = {"starts": (0, rng.choice([0, 1, 4, -4])), "ends": (4, rng.randrange(70))}
    return [shape], options | {"steps": (1, rng.choice([1, 1, 1, 2, 0]))}


def joins(rng):
    rows = rng.choice([0, 1, 3, 3])
    shapes = [(rows, rng.choice([0, 1, 4, 4, 33])) for _ in range(rng.choice([2, 3]))]
    return shapes, {"axis": rng.choice([1, 1, 1, 0])}


def attentions(rng):
    tokens, capacity = rng.choice([0, 1, 1, 1, 2, 20]), rng.choice([1, 32, 33, 100])
    new, cache = (1, tokens, 1, 8), (1, 1, capacity, 8)
    past = rng.choice([0, rng.randrange(capacity), capacity - tokens, capacity])
    return [(1, tokens, 2, 8), new, new, cache, cache], {"past": past}


def stream(draw, length, seed=0):
    """Return calls with arrays for their tensors. A quarter have come before."""
    rng, data, calls = random.Random(seed), np.random.default_rng(seed), []
    for _ in range(length):
        calls.append(rng.choice(calls) if calls and rng.random() < 0.25 else draw(rng))

    def filled(value):
        is_shape = type(value) is tuple
        return data.integers(-2, 3, value).astype("f4") if is_shape else value

    return [([*map(filled, inputs)], options) for inputs, options in calls]


def start(gpu, kernel, call):
    """Return the read of a call's result, still in flight, or else its error."""
    inputs, options = call
    inputs = [gpu.tensor(x) if type(x) is np.ndarray else x for x in inputs]
    try:
        return kernel(*inputs, **options).numpy_async()
    except wgpack.Error as error:
        return error


def finish(started):
    return repr(started) if isinstance(started, wgpack.Error) else started.result()


def answer_afresh(device, source, name, call):
    """Return the outcome of a call that is a runtime's first, and its keys."""
    with wgpack.Runtime(device) as gpu:
        library = gpu.load(source)
        return finish(start(gpu, library[name], call)), set(gpu.used_keys(library))


def assert_right(outcome, reference, call, tolerance=0):
    inputs, options = call
    note = f"{[np.shape(x) for x in inputs]}, {options}"
    try:
        expected = reference(*inputs, **options)
    except ValueError:
        assert type(outcome) is str, note
        return
    assert type(outcome) is not str, f"{note}: {outcome}"
    assert outcome.shape == expected.shape, note
    np.testing.assert_allclose(
        outcome, expected, tolerance, tolerance / 100, True, note
    )


def check_stream(gpu, source, name, calls, reference, tolerance=0):
    """Make the calls on one runtime. Return the keys, and how many were refused."""
    library, keys, refused = gpu.load(source), set(), 0
    answers = [answer_afresh(gpu.device, source, name, call) for call in calls]
    reads = []
    for call, (_, needed) in zip(calls, answers, strict=True):
        reads.append(start(gpu, library[name], call))
        keys |= needed
        assert set(gpu.used_keys(library)) == keys
        if len(reads) % 7 == 0:
            finish(reads[-4])  # Later calls then get memory that earlier ones used.
    for call, read, (answer, _) in zip(calls, reads, answers, strict=True):
        np.testing.assert_array_equal(finish(read), answer, strict=True)
        assert_right(answer, reference, call, tolerance)
        refused += type(answer) is str
    return keys, refused


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(FILES)


@pytest.mark.parametrize(
    ("name", "draw", "length"),
    [
        ("mark", marks, 120),
        ("fallback", vectors, 80),
        ("chain", chains, 60),
        ("turns", loops, 50),
    ],
)
def test_a_projects_kernel(fresh, bundle, name, draw, length):
    calls = stream(draw, length)
    keys, refused = check_stream(fresh, bundle, name, calls, reference_of(name))
    assert keys >= MARKS
    assert 0 < refused < length / 2


def test_grids_that_fold_at_some_sizes(tiny_device, bundle):
    with wgpack.Runtime(tiny_device, pool_bytes=4096) as gpu:
        calls = stream(chains, 30, seed=1)
        keys, _ = check_stream(gpu, bundle, "chain", calls, reference_of("chain"))
    assert keys >= MARKS


def test_a_tuned_choice_holds_only_near_its_size(fresh, bake):
    info = fresh.device.adapter.info
    table = f"""
        adapter = "{info["device"]} / {info["backend_type"]} / {backend()}"
        [[calls]]
        call = "mark(f32[256])"
        default = "mark.many[V=4]"
        use = "mark.many[V=1]"
    """
    files = {name: text for name, text in FILES.items() if "/mark." in name}
    tuned = bake(files | {"tuning/here.tuning.toml": table})
    sizes = [0, 1, 63, 64, 124, 128, 132, 255, 256, 508, 512, 516, 1024]
    calls = stream(lambda rng: ([(rng.choice(sizes),)], {}), 70)
    assert {inputs[0].size for inputs, _ in calls} == set(sizes)
    reference = functools.partial(NumPy.mark, tuned=True)
    assert check_stream(fresh, tuned, "mark", calls, reference) == (MARKS, 0)


STOCK = {
    "add": (adds, "add.flat add.rows add.strided"),
    "sum": (lines, "sum_parts"),
    "softmax": (lines, "softmax.whole softmax_stats"),
    "matmul": (products, "matmul.thin matmul.oblong"),
    "slice": (slices, "slice.strided"),
    "concat": (joins, "concat.whole"),
    "attention": (attentions, "attention_split attention_append"),
}


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_kernel(fresh, name):
    draw, programs = STOCK[name]
    calls = stream(draw, 40)
    keys, refused = check_stream(fresh, None, name, calls, reference_of(name), 1e-4)
    assert {key.partition("[")[0] for key in keys} >= set(programs.split())
    assert len(keys) > 1
    assert 0 < refused < 20


@isolated
def test_four_threads_share_a_kernel(bundle):
    gpu = wgpack.Runtime(pool_bytes=1 << 16)
    library, reference = gpu.load(bundle), reference_of("chain")
    kernel, streams = library.chain, [stream(chains, 80, seed) for seed in range(4)]
    sys.setswitchinterval(1e-5)

    def work(calls):
        return [start(gpu, kernel, call) for call in calls]

    with ThreadPoolExecutor(4) as pool:
        for calls, reads in zip(streams, [*pool.map(work, streams)], strict=True):
            for call, outcome in zip(calls, map(finish, reads), strict=True):
                assert_right(outcome, reference, call)
                if type(outcome) is str:
                    afresh, _ = answer_afresh(gpu.device, bundle, "chain", call)
                    assert outcome == afresh
    assert set(gpu.used_keys(library)) == MARKS | {"mix[]"}


@isolated
def test_ctrl_c_while_a_new_shape_crosses_thresholds(bundle):
    device, reference = wgpack.Runtime().device, reference_of("chain")

    def call_at(n):
        return [np.arange(n, dtype="f4") % 5], {"limit": 64, "shift": n}

    def survives(point):
        """Return whether the point was reached. Only a fresh runtime has to choose."""
        with wgpack.Runtime(device) as gpu:
            kernel = gpu.load(bundle).chain
            before = start(gpu, kernel, call_at(2))
            reached = interrupted(lambda: start(gpu, kernel, call_at(65)), point)
            assert_right(finish(before), reference, call_at(2))
            # The interrupted shape, one like it, the earlier one and one like that.
            for n in random.Random(point).sample([65, 67, 2, 3], 4):
                call = call_at(n)
                assert_right(finish(start(gpu, kernel, call)), reference, call)
        return reached

    end = 1
    while survives(end):
        end *= 2
    assert end > 100
    for point in random.Random(0).sample(range(end), 50):
        survives(point)
