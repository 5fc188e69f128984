"""Loops in steps: state, turns, nesting, and stopping on the GPU."""

import numpy as np
import pytest

import wgpack
import wgpack_aot
from platforms import f16_case
from runtime_support import floats, raises, same, watching
from wgpack._replay import loops
from wgpack._select import plan
from wgpack.testing import check_kernel

X_TO_OUT = """
    inputs.x = { type = "f32" }
    outputs.out = { type = "f32", shape = "x.shape", start = "overwritten" }
    params.n = { type = "int" }
"""
STATE = 'state.v = { first = "x", next = "w", last = "out", start = "overwritten" }'
UNTIL = """
    scratch.done = { type = "u32", shape = "(1,)", start = "overwritten" }
    test = [{ call = "reached", args = { x = "v", goal = "goal", y = "done" } }]
    until = "done"
"""
GOAL = 'uniforms.goal = { type = "f32" }'
FILES = {
    "manifests/affine.toml": """
        template = "affine.wgsl.j2"
        threads = "y.size"
        workgroup_size = 2
        inputs.x = { type = "f32" }
        outputs.y = { type = "f32", shape = "x.shape", start = "overwritten" }
        uniforms.a = { type = "f32", default = 1.0 }
        uniforms.b = { type = "f32", default = 0.0 }
    """,
    "templates/affine.wgsl.j2": """
        {% call main() %}
          y[global_idx] = x[global_idx] * uniforms.a + uniforms.b;
        {% endcall %}
    """,
    "manifests/reached.toml": """
        template = "reached.wgsl.j2"
        threads = 1
        inputs.x = { type = "f32" }
        outputs.y = { type = "u32", shape = "(1,)", start = "overwritten" }
        uniforms.goal = { type = "f32" }
    """,
    "templates/reached.wgsl.j2": """
        {% call main() %} y[0] = u32(x[0] >= uniforms.goal); {% endcall %}
    """,
    # It adds to an output that must start as zeros, for as many items as it is told.
    "manifests/bump.toml": """
        wgsl = "bump.wgsl"
        threads = "count"
        outputs.y = { shape = "x.shape", start = "zeroed" }
        uniforms.count = { gpu = true, max = "x.size" }
    """,
    "templates/bump.wgsl": """
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(0) @binding(2) var<uniform> count: u32;
        @compute @workgroup_size(8)
        fn main(@builtin(global_invocation_id) id: vec3u) {
          if (id.x < count) { y[id.x] += x[id.x] + 1.0; }
        }
    """,
    "manifests/horner.toml": f"""{X_TO_OUT}
        [[steps]]
        repeat = "n"
        turn = "i"
        checks = [{{ test = "i < 40", message = "turn {{i}} overflows" }}]
        let.digit = "(i << 1 ^ 5) & 3"
        {STATE}
        [[steps.steps]]
        call = "affine"
        args = {{ x = "v", y = "w", a = 2, b = "digit" }}
    """,
    "manifests/climb.toml": f"""{X_TO_OUT}{GOAL}
        [[steps]]
        repeat = "n"
        {STATE}{UNTIL}
        steps = [{{ call = "affine", args = {{ x = "v", y = "w", b = 1 }} }}]
    """,
    "manifests/climb_slowly.toml": f"""{X_TO_OUT}{GOAL}
        [[steps]]
        repeat = "n"
        turn = "i"
        checks = [{{ test = "i < 5000", message = "turn {{i}} is too late" }}]
        {STATE}{UNTIL}
        steps = [{{ call = "affine", args = {{ x = "v", y = "w", b = 1 }} }}]
    """,
    "manifests/two_counts.toml": f"""{X_TO_OUT}
        uniforms.first = {{ type = "u32", gpu = true, max = "x.size" }}
        uniforms.second = {{ type = "u32", gpu = true, max = "x.size" }}
        [[steps]]
        repeat = "n"
        {STATE}
        scratch.mid = {{ type = "f32", shape = "v.shape" }}
        steps = [
          {{ call = "bump", args = {{ x = "v", y = "mid", count = "first" }} }},
          {{ call = "bump", args = {{ x = "mid", y = "w", count = "second" }} }},
        ]
    """,
    "manifests/climb_in_place.toml": f"""
        inputs.x = {{ type = "f32", access = "read_write" }}
        params.n = {{ type = "int" }}
        {GOAL}
        [[steps]]
        repeat = "n"
        when = "goal >= 0"
        state.v = {{ first = "x", next = "w", last = "x" }}{UNTIL}
        steps = [{{ call = "affine", args = {{ x = "v", y = "w", b = 1 }} }}]
        [[steps]]
        repeat = "n"
        when = "goal < 0"
        state.v = {{ first = "x", next = "w", last = "x" }}
        steps = [{{ call = "affine", args = {{ x = "v", y = "w", b = 1 }} }}]
    """,
    "manifests/climb_some.toml": f"""{X_TO_OUT}{GOAL}
        uniforms.count = {{ type = "u32", gpu = true, max = "x.size" }}
        [[steps]]
        repeat = "n"
        {STATE}{UNTIL}
        steps = [{{ call = "bump", args = {{ x = "v", y = "w", count = "count" }} }}]
    """,
    # Each turn climbs to the next multiple of 3, then takes i turns that add 100 each.
    "manifests/nested.toml": f"""{X_TO_OUT}{GOAL}
        [[steps]]
        repeat = "n"
        turn = "i"
        {STATE}{UNTIL}
        scratch.mid = {{ type = "f32", shape = "v.shape" }}
        [[steps.steps]]
        call = "climb"
        args = {{ x = "v", out = "mid", n = 4, goal = "3 * i + 3" }}
        [[steps.steps]]
        repeat = "i // 2"
        state.p = {{ first = "mid", next = "q", last = "w" }}
        steps = [{{ call = "affine", args = {{ x = "p", y = "q", b = 100 }} }}]
    """,
    "manifests/fibonacci.toml": """
        axes.T = ["u32", "f16"]
        inputs.x = { type = "T" }
        outputs.out = { type = "T", shape = "x.shape" }
        params.most = { type = "int" }
        [[steps]]
        repeat = 20
        state.a = { first = "x", next = "a2", last = "out" }
        state.b = { first = "x", next = "b2" }
        scratch.done = { type = "u32", shape = "(1,)" }
        test = [{ call = "greater", args = { a = "a", b = "most", out = "done" } }]
        until = "done"
        steps = [
          { call = "add", args = { a = "b", b = 0, out = "a2" } },
          { call = "add", args = { a = "a", b = "b", out = "b2" } },
        ]
    """,
}


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(FILES)


@pytest.fixture(scope="module")
def mine(gpu, bundle):
    return gpu.load(bundle)


def climb(x, n, goal):
    for _ in range(n):
        if x[0] >= goal:
            break
        x = x + 1
    return x


def horner(x, n):
    for i in range(n):
        x = x * 2 + ((i << 1 ^ 5) & 3)
    return x


def nested(x, n, goal):
    for i in range(n):
        if x[0] >= goal:
            break
        x = climb(x, 4, 3 * i + 3) + 100 * (i // 2)
    return x


def test_turns_see_their_number(bundle):
    cases = [{"x": floats(size), "n": n} for size in (0, 41) for n in range(5)]
    check_kernel("horner", horner, cases, bundle=bundle)


def test_state_swaps_between_two_buffers_with_no_copy(gpu, mine):
    x = gpu.tensor(floats(9))
    for n in (1, 6, 7):
        with gpu.capture() as step:
            out = mine.horner(x, n=n)
        commands = step._state.live_commands()
        assert [command.key for command in commands] == ["affine[]"] * n
        blocks = {block for command in commands for block in command.memory}
        assert len(blocks) == min(n + 1, 3) and out._lease.block in blocks


def test_the_result_is_the_state_at_which_it_stopped(bundle):
    # 300 elements fold the tiny device's grid into three dimensions.
    cases = [
        {"x": floats(300), "n": n, "goal": goal}
        for n in (0, 1, 4, 5)
        for goal in (0, 1, 2, 3, 4, 9)
    ]
    check_kernel("climb", climb, cases, bundle=bundle)


@pytest.mark.parametrize("n", [0, 3, 4])
def test_state_may_end_where_it_started(gpu, mine, n):
    for goal in (-1, 0, 1, 2, 9):
        mine.climb_in_place(x := gpu.tensor(floats(5)), n=n, goal=goal)
        same(x, climb(floats(5), n, 99 if goal < 0 else goal))
        x = gpu.tensor(floats(5))
        same(mine.climb(x, n=n, goal=goal, out=x), climb(floats(5), n, goal))


def test_a_skipped_turn_clears_nothing_and_takes_counts_on_the_gpu(bundle):
    def reference(x, n, goal, count):
        turned = climb(x, n, goal)
        count = int(np.ravel(count)[0])
        return x if turned is x else np.where(np.arange(x.size) < count, turned, 0)

    cases = [
        {"x": floats(50), "n": 4, "goal": goal, "count": count}
        for goal in (0, 1, 2, 9)
        for count in (17, np.array([17], "u4"), np.array([99], "u4"))
    ]
    check_kernel("climb_some", reference, cases, bundle=bundle)


def test_loops_nest(bundle):
    goals = (0, 3, 4, 7, 110, 999)
    cases = [{"x": floats(30), "n": 5, "goal": goal} for goal in goals]
    check_kernel("nested", nested, cases, bundle=bundle)


@pytest.mark.parametrize("type", ["u32", f16_case("f16")])
def test_stock_kernels_are_skipped(gpu, mine, type):
    for most, wanted in [(0, 1), (1, 2), (2, 3), (50, 55), (60, 89)]:
        same(mine.fibonacci(gpu.tensor([1], type), most=most), [wanted])


def test_a_replay_stops_where_its_data_says(gpu, mine):
    x, goal = gpu.tensor(floats(7)), gpu.scalar(3.0)
    with gpu.capture() as step:
        out = mine.climb(x, n=6, goal=goal)
    for start, value in [(0, 3.0), (1, 3.0), (5, 3.0), (0, 5.0), (-9, 5.0)]:
        x.write(floats(7) + start)
        goal.set(value)
        step.replay()
        same(out, climb(floats(7) + start, 6, goal.value))


def test_nothing_is_read_back_and_equal_turns_share_their_bind_groups(gpu, mine):
    x, backend = gpu.tensor(floats(11)), gpu._engine.core.backend
    with (
        watching(gpu._engine.host, "read", "start_reading") as reads,
        watching(backend, "bind_group") as made,
    ):
        out = mine.climb(x, n=1000, goal=777)
    same(out, floats(11) + 777)
    assert not reads and 0 < len(made["bind_group"]) < 40


def test_a_capture_shares_no_planner_whose_block_a_turn_reuses(gpu, mine):
    x, counts = gpu.tensor(floats(9)), [gpu.tensor([n], "u32") for n in (7, 3)]
    with gpu.capture() as step:
        out = mine.two_counts(x, n=3, first=counts[0], second=counts[1])
    step.replay()
    same(out, (floats(9) + 6) * (floats(9) < 3))
    counts[1].write([8])
    step.replay()
    same(out, (floats(9) + 6) * (floats(9) < 7) + (floats(9) == 7))


def test_a_generous_count_costs_nothing(gpu, mine):
    x = gpu.tensor(floats(11))
    for goal in (0, 1, 84, 85, 86, 87, 1000, 1001):
        with watching(gpu._engine.core.queue, "submit") as calls:
            same(mine.climb(x, n=10**12 + goal % 3, goal=goal), floats(11) + goal)
        assert sum(args[1] for args, _ in calls["submit"]) < 3 * goal + 1500


@pytest.mark.parametrize("n", [5, 6, 7, 8, 17, 18, 40])
def test_a_loop_gives_the_same_in_pieces(fresh, bundle, monkeypatch, n):
    monkeypatch.setattr(loops, "_PIECE", 4)
    monkeypatch.setattr(loops, "_GATED_PIECE", 4)
    monkeypatch.setattr(plan, "_KEPT_OPS", 5)
    monkeypatch.setattr(plan, "_EARLY", 3)
    mine, x, count = fresh.load(bundle), floats(30), fresh.tensor([30], "u32")
    cases = [(mine.horner, {"n": n}, horner(x, n))]
    for goal in (0, 4, 7, 110, 999):
        how = {"n": n, "goal": goal}
        cases += [
            (mine.climb, how, climb(x, n, goal)),
            (mine.climb_some, how | {"count": count}, climb(x, n, goal)),
            (mine.nested, how, nested(x, n, goal)),
        ]
    tensor = fresh.tensor(x)
    for kernel, how, expected in cases:
        with fresh.capture() as step:
            replayed = kernel(tensor, **how)
        for _ in range(2):
            step.replay()
            same(replayed, expected)
            same(kernel(tensor, **how), expected)


def test_a_turn_that_is_planned_late_is_refused_only_if_it_may_run(gpu, mine):
    x = gpu.tensor(floats(3))
    same(mine.climb_slowly(x, n=10**9, goal=100), floats(3) + 100)
    with raises("climb_slowly: turn 5000 is too late"):
        mine.climb_slowly(x, n=10**9, goal=6000)
    same(mine.climb_slowly(x, n=5000, goal=6000), floats(3) + 5000)


def test_a_skipped_shader_has_its_grid_without_num_workgroups(bundle):
    # Direct3D 12 shows an indirect dispatch zeros there.
    opened = wgpack.Bundle.open(bundle)
    skipped = [key for key in opened.keys() if "@" not in key]  # noqa: SIM118
    assert skipped and all(opened._variant(key)["reads_grid"] for key in skipped)


def test_bad_counts_are_refused(gpu, mine):
    x = gpu.tensor(floats(3))
    with raises(
        "horner: a loop's number of turns must be a whole number, 0 or more, but is -1"
    ):
        mine.horner(x, n=-1)
    with raises("horner: turn 40 overflows"):
        mine.horner(x, n=50)
    too_long = raises(
        "climb: its loops come to more than 8,388,608 dispatches, too many to capture "
        "or explain; call it directly"
    )
    with too_long, gpu.capture():
        mine.climb(x, n=2**40, goal=5)
    with raises(
        "fibonacci: stock:greater: out must be a tensor of u32 [2], but got a "
        "tensor of u32 [1]"
    ):
        mine.fibonacci(gpu.tensor([1, 1], "u32"), most=5)


def test_a_texture_may_be_state(gpu, bake):
    ends = """
        inputs.x = { texture = "r32float" }
        outputs.y = { texture = "r32float", shape = "x.shape" }
    """
    files = {
        "manifests/double.toml": f"""{ends}
        template = "double.wgsl.j2"
        threads = ["x.shape[1]", 1]
        """,
        "templates/double.wgsl.j2": """
        {% call main() %}
          textureStore(y, global_id.xy, 2.0 * textureLoad(x, global_id.xy, 0));
        {% endcall %}
        """,
        "manifests/turns.toml": f"""{ends}
        params.n = {{ type = "int" }}
        [[steps]]
        repeat = "n"
        state.v = {{ first = "x", next = "w", last = "y" }}
        steps = [{{ call = "double", args = {{ x = "v", y = "w" }} }}]
        """,
    }
    turns, image = gpu.load(bake(files)).turns, floats(6).reshape(2, 3, 1)
    same(turns(gpu.texture(image, "r32float"), n=0), image)
    for n in (1, 2, 3):
        # Only the first row is written, and the rest is cleared.
        same(turns(gpu.texture(image, "r32float"), n=n), image * [[[2**n]], [[0]]])


def test_a_debug_bake_skips_too(gpu, bundle):
    wgpack_aot.build(bundle.parent, output := bundle.with_name("d.wgpack"), debug=True)
    x, count = gpu.tensor(floats(4)), gpu.tensor([3], "u32")
    same(gpu.load(output).climb_some(x, n=5, goal=2, count=count), [2, 3, 4, 0])
