"""Models whose sizes and branches depend on data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from onnx_models import bake_model, model_of, reference_of

i64 = lambda *items: np.array(*items, "i8")  # noqa: E731
f32 = lambda *items: np.array(*items, "f4")  # noqa: E731
YES, NO = np.array(True), np.array(False)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def branches(then, otherwise, results="u"):
    """Both graphs name their results alike, and then_branch with a suffix."""
    sides = []
    for name, nodes in (("then", then), ("else", otherwise)):
        outputs = ", ".join(f"{r}_{name}" for r in results.split())
        nodes = nodes.replace("@", f"_{name}")
        sides.append(f"{name}_branch = {name}_graph() => ({outputs}) {{ {nodes} }}")
    return f"<{', '.join(sides)}>"


def body(state, results, nodes):
    return f"<body = turn(int64 i, bool going, {state}) => ({results}) {{ {nodes} }}>"


MASKED = "m = Greater(x, zero) f = NonZero(m) at = Transpose<perm=[1,0]>(f)"
# Inputs, nodes, the number of reads, and each call's arrays.
CASES = {
    "a sum of durations": (
        "int64[n] d",
        """t = ReduceSum<keepdims=0>(d)
        r = Range(nought, t, one)
        u = Unsqueeze(t, first)
        s = Concat<axis=0>(pair, u)
        c = ConstantOfShape(s)
        f = Cast<to=1>(r)
        y = Add(c, f)""",
        1,
        [(i64([2, 3, 1]),), (i64([40, 0]),), (i64([0]),)],
    ),
    "a range of floats": (
        "float a, float b, float step",
        "y = Range(a, b, step)",
        1,
        [
            tuple(map(f32, ends))
            for ends in (
                *((1, 3.2, 0.5), (1, 0, 0.5), (0, 21, 7), (1, -2, -0.75)),
                # In f32, each of these would have one element fewer.
                *((0, 0.3, 0.1), (0, 3, 0.01), (0, 3e-30, 1e-30)),
            )
        ],
    ),
    "a range of doubles": (
        "double a, double b, double step",
        "y = Range(a, b, step)",
        1,
        [tuple(map(np.array, ends)) for ends in ((0.0, 1.0, 0.04), (0.0, 0.3, 0.1))],
    ),
    "sizes of integers that wrap around": (
        "uint8[1] a, uint32[1] b",
        """twice = Add(a, a) s = Cast<to=7>(twice)
        y = ConstantOfShape(s)
        square = Mul(b, b) t = Cast<to=7>(square)
        y2 = ConstantOfShape(t)""",
        1,
        [(np.array([130], "u1"), np.array([2**16], "u4"))],
    ),
    "a range of floats that come of sizes": (
        "float[n] x",
        """n = Size(x) f = Cast<to=1>(n) step = Div(half, f)
        y = Range(zero, half, step)""",
        0,
        [(normal(n),) for n in (3, 8, 25, 41)],
    ),
    "shapes that are inputs": (
        "float[n,6] x, int64[3] s, int64[4] p, int64[1] k, int64[2] r",
        """y = Reshape(x, s)
        y2 = Pad(x, p)
        y3, y4 = TopK(x, k)
        y5 = Tile(x, r)
        y6 = Slice(x, first, k)""",
        1,
        [
            (normal(4, 6), i64([0, -1, 2]), i64([1, 0, -1, 2]), i64([2]), i64([2, 1])),
            (normal(2, 6), i64([3, 2, 2]), i64([0, 0, 0, 0]), i64([5]), i64([0, 3])),
        ],
    ),
    "selections, one after another": (
        "float[n,m,3] x, bool[k] c",
        """y = NonZero(x)
        a = Compress<axis=1>(x, c)
        b = Greater(a, zero)
        y2 = NonZero(b)
        y3 = Compress(x, c)""",
        2,
        [
            (normal(2, 4, 3).clip(0), np.array([True, False, True])),
            (np.zeros((1, 2, 3), "f4"), np.array([False, False])),
            (normal(0, 2, 3), np.array([], bool)),
        ],
    ),
    "a masked assignment": (
        "float[n,m] x, float[n,m] z",
        f"""{MASKED} a = GatherND(x, at) b = GatherND(z, at) l = Log(a) u = Mul(l, b)
        y = ScatterND(z, at, u)
        s = Shape(a) e = Expand(half, s)
        y2 = ScatterND(x, at, e)""",
        0,
        [(normal(3, 5), normal(5, 3).T.copy())],
    ),
    "an assignment of rows that rest on each other": (
        "float[n,m] x",
        f"""{MASKED} a = GatherND(x, at) u = CumSum(a, nought)
        y = ScatterND(x, at, u)""",
        1,
        [(normal(3, 5),), (-np.ones((2, 2), "f4"),)],
    ),
    "a branch on data, with other shapes": (
        "float[n,4] x, bool c",
        "y, y2 = If(c)"
        + branches(
            "u@ = Relu(x) v@ = Cast<to=3>(u@)",
            "u@ = Concat<axis=0>(x, x) v@ = Cast<to=3>(u@)",
            "u v",
        ),
        1,
        [(normal(2, 4), YES), (normal(3, 4), NO)],
    ),
    "a branch on sizes, whose other side would be refused": (
        "float[n] x",
        [
            "s = Shape(x) odd = Mod(s, pair) c = Equal(odd, first)",
            "y, k = If(c)"
            + branches(
                "w = Reshape(x, halves) u@ = ReduceSum<keepdims=0>(w, first) "
                "v@ = Identity(pair)",
                "u@ = Neg(x) v@ = Identity(s)",
                "u v",
            ),
            "y2 = ConstantOfShape(k)",
        ],
        0,
        [(normal(6),), (normal(5),)],
    ),
    "reads inside branches inside a branch": (
        "float[n] x, bool c",
        [
            "e = Exp(x)",
            "z = If(c)"
            + branches(
                "a = Sin(x) m = Greater(a, zero) b = Compress(a, m) "
                "t = ReduceSum<keepdims=0>(b) big = Greater(t, half) u@ = If(big)"
                "<then_branch = p() => (p1) { k = Less(b, half) p1 = Compress(e, k) }, "
                "else_branch = q() => (q1) { q1 = Concat<axis=0>(a, b) }>",
                "u@ = Identity(e)",
            ),
            "y = Neg(z)",
        ],
        4,
        [(normal(9), YES), (f32([0.1, -1]), YES), (normal(4), NO)],
    ),
    "a loop whose count is data": (
        "float[n,3] x, int64 count, bool c",
        "y, y2 = Loop(count, c, x)"
        + body(
            "float[n,3] a",
            "bool more, float[n,3] b, float[3] row",
            "more = Identity(going) f = Cast<to=1>(i) b = Add(a, f) row = Gather(a, i)",
        ),
        1,
        [(normal(5, 3), i64(4), YES), (normal(2, 3), i64(1), YES)],
    ),
    "a loop that its data stops": (
        "float[n] x",
        [
            "c = Less(zero, half)",
            'y = Loop("", c, x)'
            + body(
                "float[n] a",
                "bool more, float[n] b",
                "b = Mul(a, half) t = ReduceMax<keepdims=0>(b) more = Greater(t, half)",
            ),
        ],
        0,
        [(f32([100, 3]),), (f32([0.1]),)],
    ),
    "a loop that its data stops, with a scan": (
        "float[n] x",
        [
            "c = Less(zero, half) most = Size(x)",
            "y, y2 = Loop(most, c, x)"
            + body(
                "float[n] a",
                "bool more, float[n] b, float t",
                "b = Mul(a, half) t = ReduceMax<keepdims=0>(b) more = Greater(t, half)",
            ),
        ],
        1,
        [(f32([9, 3, 0, 0, 0, 0, 0, 0]),), (f32([100, 1]),)],
    ),
    "a branch on data, inside a loop": (
        "float[n] x",
        [
            "count = Size(x)",
            'y = Loop(count, "", x)'
            + body(
                "float[n] a",
                "bool more, float[n] b",
                "more = Identity(going) s = ReduceSum<keepdims=0>(a) c = Less(s, half) "
                "b = If(c)" + branches("u@ = Add(a, half)", "u@ = Neg(a)"),
            ),
        ],
        0,
        [(normal(9),), (f32([0.1, -1]),)],
    ),
    "PyTorch's squeeze of a free size": (
        "float[n,k] x",
        [
            "last = [1]",
            "s = Shape<start=1>(x) c = Equal(s, last)",
            "y = If(c)" + branches("u@ = Squeeze(x, last)", "u@ = Identity(x)"),
        ],
        0,
        [(normal(3, 1),)],
    ),
    "a fixed loop whose state grows": (
        "float[n] x",
        [
            "six = 6",
            'y = Loop(six, "", x)'
            + body(
                "float[k] a",
                "bool more, float[l] b",
                "more = Identity(going) b = Concat<axis=0>(a, x)",
            ),
        ],
        0,
        [(normal(2),)],
    ),
    "non-maximum suppression": (
        "float[b,n,4] boxes, float[b,3,n] scores, int64[1] most, float[1] least",
        """overlap = [0.2]
        y = NonMaxSuppression(boxes, scores, most, overlap, least)""",
        2,
        [
            (normal(2, 300, 4), normal(2, 3, 300), i64([40]), f32([0.5])),
            (normal(1, 7, 4), np.ones((1, 3, 7), "f4"), i64([99]), f32([0])),
            (normal(1, 7, 4), normal(1, 3, 7), i64([0]), f32([0])),
            (normal(1, 0, 4), normal(1, 3, 0), i64([2]), f32([0])),
        ],
    ),
}
NUMBERS = {"zero": f32(0), "half": f32(0.5), "nought": i64(0), "one": i64(1)}
NUMBERS |= {"first": i64([0]), "pair": i64([2]), "halves": i64([2, -1])}


def model_with_numbers(inputs, nodes):
    return model_of(inputs, nodes, **NUMBERS)


def session_of(gpu, folder, inputs, nodes):
    path = bake_model(model_with_numbers(inputs, nodes), folder)
    return wgpack.Session(path, runtime=gpu)


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(gpu, tmp_path, name):
    inputs, nodes, reads, calls = CASES[name]
    model = model_with_numbers(inputs, nodes)
    bundle = wgpack.Bundle.open(bake_model(model, tmp_path))
    assert len(bundle._kernel("model").get("reads", ())) == reads
    session, oracle = wgpack.Session(bundle, runtime=gpu), reference_of(model)
    for arrays in calls:
        feed = {v.name: x for v, x in zip(model.graph.input, arrays, strict=True)}
        results = session.run(None, feed), oracle.run(None, feed)
        for got, wanted in zip(*results, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, strict=True)


@pytest.fixture(scope="module")
def positive(gpu, tmp_path_factory):
    model = model_with_numbers("float[n] x", "m = Greater(x, zero)\ny = Compress(x, m)")
    return gpu.load(bake_model(model, tmp_path_factory.mktemp("positive"))).model


def test_it_is_called_and_explained_as_any_kernel(gpu, positive):
    x, out = gpu.tensor(f32([1, -2, 3])), gpu.tensor(f32([0, 0]))
    assert positive(x=x, y=out) is out
    assert out.numpy().tolist() == [1, 3]
    told = positive.explain(x)
    assert told.outputs == {"y": (2,)}
    assert any("compact" in key for key in told.keys)
    with pytest.raises(wgpack.Error, match=r"^model: x must have 1 dimension"):
        positive(x.reshape(1, 3))
    with pytest.raises(wgpack.Error, match=r"^model: there is no argument z"):
        positive(z=x)


def test_a_read_cannot_be_captured(gpu, positive):
    x = gpu.tensor(f32([1]))
    with pytest.raises(wgpack.Error, match="cannot be captured"), gpu.capture():
        positive(x)


def test_a_branch_on_sizes_can_be_captured(gpu, tmp_path):
    inputs, nodes, *_ = CASES["a branch on sizes, whose other side would be refused"]
    kernel = gpu.load(bake_model(model_with_numbers(inputs, nodes), tmp_path)).model
    x = gpu.tensor(f32([1, 2, 3, 4]))
    with gpu.capture() as step:
        y, _ = kernel(x)
    step.replay()
    assert y.numpy().tolist() == [4, 6]


def test_a_range_needs_finite_ends(gpu, tmp_path):
    session = session_of(gpu, tmp_path, "float end", "y = Range(zero, end, half)")
    for end in np.inf, np.nan:
        with pytest.raises(wgpack.Error, match="'end' must be finite"):
            session.run(None, {"end": f32(end)})


def test_a_loop_that_a_random_number_stops_scans_those_numbers(gpu, tmp_path):
    """It runs twice, first to count its turns."""
    nodes = "b = RandomUniformLike(a) more = Less(b, half) row = Identity(b)"
    turn = body("float[1] a", "bool more, float[1] b, float[1] row", nodes)
    lines = [f"y, y2 = Loop(most, c, x){turn}", f"y3, y4 = Loop(most, c, x){turn}"]
    model = model_of("float[1] x", lines, most=i64(99), c=YES, half=f32(0.5))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for seed in range(12):
        made = [y.numpy().ravel() for y in kernel(gpu.tensor(f32([0])), seed=seed)]
        for last, drawn in made[:2], made[2:]:
            assert (drawn[:-1] < 0.5).all() and drawn[-1] == last[0] >= 0.5
        assert made[0] != made[2]


def test_nested_loops_are_planned_ahead_only_for_small_sizes(gpu, tmp_path):
    """At sizes of 2,048, the build would plan billions of turns."""
    nodes = "a = Gather(x, i) b = Gather(x, j) c = Gather(x, k) t3 = Sum(s3, a, b, c)"
    for depth, index in (3, "k"), (2, "j"), (1, "i"):
        given = f"int64 {index}, bool g{depth}, float s{depth}"
        ends = f"t{depth - 1}" if depth > 1 else "y"
        nodes = (
            f'{ends} = Loop(n, "", s{depth - 1})<body = turn({given}) => '
            f"(bool h{depth}, float t{depth}) "
            f"{{ h{depth} = Identity(g{depth}) {nodes} }}>"
        )
    session = session_of(gpu, tmp_path, "float[n] x, float s0", ["n = Size(x)", nodes])
    assert session.run(None, {"x": f32([1, 2]), "s0": f32(0)}) == [36]


def test_data_that_is_no_size_is_refused(gpu, tmp_path):
    nodes = "y = ConstantOfShape(s)\ny2 = Reshape(x, t)"
    session = session_of(gpu, tmp_path, "float[n] x, int64[2] s, int64[2] t", nodes)
    for s, t, words in (
        ([-2, -3], [2, 2], "a size may not be negative"),
        ([1, 1], [3, -1], r"cannot reshape \(4,\)"),
        ([2**30, 2**30], [2, 2], "bytes"),
    ):
        with pytest.raises(wgpack.Error, match=words):
            session.run(None, {"x": normal(4), "s": i64(s), "t": i64(t)})


@pytest.mark.parametrize(
    ("inputs", "nodes", "words"),
    [
        (
            "float[n] x, bool c",
            "y = If(c)" + branches("u@ = Neg(x)", "u@ = Unsqueeze(x, first)"),
            "If: its result 0 .* must have one type and rank",
        ),
        (
            "float[n] x, bool c",
            "y = If(c)" + branches("u@ = Det(x)", "u@ = Unique(x)"),
            "(?s)Det: .*Unique: ",
        ),
        (
            "float[n] x, int64 count",
            'y = Loop(count, "", x)'
            + body(
                "float[k] a",
                "bool more, float[l] b",
                "more = Identity(going) b = Concat<axis=0>(a, x)",
            ),
            r"Loop: 'b' starts with the shape \(n,\) .* a fixed count",
        ),
        (
            "float[n] x, int64 count",
            'y = Loop(count, "", x)'
            + body(
                "float[k] a",
                "bool more, float[l] b",
                "more = Identity(going) m = Less(a, zero) b = Compress(a, m)",
            ),
            "Compress: .* cannot be read back inside a loop",
        ),
        ("float[n,m] x, int64[1] a", "y = ReduceSum(x, a)", "'a' decides a shape or"),
    ],
)
def test_what_cannot_be_baked_is_named(tmp_path, inputs, nodes, words):
    with pytest.raises(wgpack_aot.BuildError, match=words):
        bake_model(model_with_numbers(inputs, nodes), tmp_path)


@pytest.mark.parametrize(
    "caller",
    [
        'trace = "calls.py:call"\n[inputs]\nx = { type = "f32", shape = ["n"] }',
        '[inputs]\nx = { type = "f32" }\n[outputs]\ny = { type = "i32", shape = "1" }\n'
        '[[steps]]\ncall = "found"\nargs = { x = "x", y = "y" }',
    ],
)
def test_no_step_can_call_a_kernel_that_reads(tmp_path, caller):
    manifests, templates = tmp_path / "manifests", tmp_path / "templates"
    manifests.mkdir(), templates.mkdir()
    onnx.save(model_of("float[n] x", "y = NonZero(x)"), templates / "found.onnx")
    (templates / "calls.py").write_text("def call(ops, x):\n    return ops.found(x)\n")
    (manifests / "found.toml").write_text('onnx = "found.onnx"')
    (manifests / "caller.toml").write_text(caller)
    with pytest.raises(wgpack_aot.BuildError, match="only an application can call it"):
        wgpack_aot.build(tmp_path, tmp_path / "out.wgpack")


def test_a_session_profiles_and_warms_every_round(gpu, tmp_path):
    inputs, nodes, *_ = CASES["a sum of durations"]
    session = session_of(gpu, tmp_path, inputs, nodes)
    told = session._kernel.explain(gpu.tensor([2, 3]))
    assert set(told.keys) <= set(session._model["shaders"])
    if "timestamp-query" in gpu.device.features:
        assert [step.key for step in session.profile({"d": i64([2, 3])})] == told.keys
