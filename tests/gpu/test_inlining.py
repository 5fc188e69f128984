"""Traced kernels that other traces call, against NumPy and against being a step."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import wgpack
import wgpack_aot
from onnx_models import model_of
from wgpack_aot._build import read_project

FUNCTIONS = """\
    import wgpack


    def linear(ops, x, w, bias):
        y = x @ w
        return y + 1 if bias is None else y + bias


    def block(ops, x, w):
        return ops.relu(ops.linear(x, w))


    def stack(ops, x, w):
        return ops.block(x, w) * 2


    def halves(ops, x, *, width):
        return x.reshape(len(x) * 2, width) + len(x)


    def cut(ops, x):
        return ops.halves(x[1:], width=x.shape[1] // 2)


    def bump(ops, x, total, *, by):
        total += x * by
        return x, total


    def bumps(ops, x):
        total = x * 1
        same, before = ops.bump(x, total, by=len(x) - 2)
        same += 100
        before += 10
        _, after = ops.bump(total, total, by=2)
        return same, before, after, total


    def mix(ops, a, b):
        return a * 2 + b


    def numbers(ops, x, *, gain):
        return ops.mix(ops.mix(x, 0.5), gain) + ops.mix(3.0, len(x))


    def parity(ops, x):
        return x + 1 if len(x) % 2 else x - 1


    def any_parity(ops, x):
        return ops.parity(x) * 2


    def rows(ops, x, *, count):
        return wgpack.loop(count, lambda i, total: total + x[i], x[0] * 0)


    def looped(ops, x, *, count):
        turn = lambda i, total: total + ops.rows(x, count=i)
        return wgpack.loop(count, turn, ops.rows(x, count=2))


    def apart(ops, x):
        return ops.unfused(x, x) + 1


    def counts(ops, x, *, n):
        return ops.clamped(x, n=n)


    def clamped(ops, x, *, n):
        return ops.head(x, count=n)
"""


def tensor(name, shape=None, more=""):
    shape = f", shape = {shape}" if shape else ""
    return f'inputs.{name} = {{ type = "f32"{shape}{more} }}\n'


VECTOR, MATRIX = tensor("x", '["n"]'), tensor("x", '["n", "m"]')
PRODUCT = MATRIX + tensor("w", '["m", "k"]')
ODD = 'axes.ODD = { values = [0, 1], from = "n % 2" }'
COUNT = 'params.count.type = "int"'
MANIFESTS = {
    "linear": "private = true\n"
    + tensor("x")
    + tensor("w")
    + tensor("bias", more=", optional = true"),
    "block": PRODUCT,
    "stack": PRODUCT,
    "halves": tensor("x", '["r", "c"]') + 'params.width.type = "int"',
    "cut": MATRIX,
    "bump": VECTOR
    + tensor("total", '["n"]', ', access = "read_write"')
    + 'uniforms.by.type = "u32"',
    "bumps": VECTOR,
    "mix": tensor("a") + tensor("b"),
    "numbers": VECTOR + 'uniforms.gain.type = "f32"',
    "parity": VECTOR + ODD,
    "any_parity": VECTOR,
    "any_parity as known_parity": VECTOR + ODD,
    "any_parity as fixed_parity": tensor("x", "[3]"),
    "any_parity as unfused_caller": tensor("x", "[3]") + "fusion = false",
    "rows": MATRIX + COUNT,
    "looped": MATRIX + COUNT,
    "mix as unfused": tensor("a") + tensor("b") + "fusion = false",
    "apart": VECTOR,
    "counts": tensor("x") + 'uniforms.n = { type = "u32", gpu = true, max = "x.size" }',
    "clamped": tensor("x") + 'uniforms.n = { type = "u32", gpu = true, max = "2" }',
}
FILES = {
    "templates/all.py": FUNCTIONS,
    "manifests/head.toml": """
        template = "head.j2"
        threads = "count"
        inputs.x.type = "f32"
        outputs.y = { type = "f32", shape = "x.shape", start = "zeroed" }
        uniforms.count = { type = "u32", gpu = true, max = "x.size" }
    """,
    "templates/head.j2": "{% call main() %}y[global_idx] = x[global_idx];{% endcall %}",
}
for title, text in MANIFESTS.items():
    function, name = title.split()[0], title.split()[-1]
    FILES[f"manifests/{name}.toml"] = f'trace = "all.py:{function}"\n{text}'


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(FILES)


@pytest.fixture(scope="module")
def baked(gpu, bundle):
    return gpu.load(bundle)


def traced_steps(root):
    """Return, for each kernel that has any, the traced kernels that it calls."""
    kernels = read_project(root).kernels
    calls = {
        name: {s.call for p in k.programs for s in p.steps if kernels[s.call].trace}
        for name, k in kernels.items()
    }
    return {name: callees for name, callees in calls.items() if callees}


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape) - 3


def line(text):
    [number] = (n for n, each in enumerate(FUNCTIONS.split("\n"), 1) if text in each)
    return f"all.py:{number}"


def refusal(kernel, *args, **kwargs):
    with pytest.raises(wgpack.Error) as caught:
        kernel(*args, **kwargs)
    return str(caught.value)


def test_only_what_cannot_be_inlined_stays_a_step(bundle):
    assert traced_steps(bundle.parent) == {
        "any_parity": {"parity"},
        "unfused_caller": {"parity"},
        "apart": {"unfused"},
        "counts": {"clamped"},
    }


def test_fusion_crosses_two_edges(gpu, baked):
    x, w = ramp(5, 8), ramp(8, 4)
    args = gpu.tensor(x), gpu.tensor(w)
    assert (baked.stack(*args).numpy() == np.maximum(x @ w + 1, 0) * 2).all()
    [dispatch] = baked.stack.explain(*args).dispatches
    chain = "ops.block(", "ops.linear(", "y = x @ w", "y + 1 if"
    assert dispatch.lines == tuple(map(line, chain))


def test_a_private_callee_leaves_nothing(bundle):
    opened = wgpack.Bundle.open(bundle)
    with pytest.raises(wgpack.Error, match="linear"):
        opened._kernel("linear")
    # Its product with an epilogue of `+ 1` alone, or of `+ bias`, is gone too.
    fused = [key for key in opened.keys() if key.startswith("fused_matmul")]  # noqa: SIM118
    assert fused and all("relu" in key for key in fused)


def test_sizes_params_and_checks(gpu, baked):
    x = ramp(4, 6)
    assert (baked.cut(gpu.tensor(x)).numpy() == x[1:].reshape(6, 3) + 3).all()
    assert refusal(baked.cut, gpu.zeros((4, 5))) == (
        f"cut: {line('ops.halves(')}: halves: {line('* 2, width')}: cannot reshape "
        "(3, 5) to (6, 2)"
    )
    assert refusal(baked.bumps, gpu.zeros(1)) == (
        f"bumps: {line('by=len(x)')}: bump: by must be an integer from 0 to "
        "4294967295 (u32), but got -1"
    )


def test_writes_and_outputs_of_their_own(gpu, baked):
    x = gpu.tensor(ramp(5))
    got = [t.numpy() for t in (*baked.bumps(x), x)]
    wanted = [ramp(5) * k + more for k, more in [(1, 100), (4, 10), (12, 0), (12, 0)]]
    np.testing.assert_array_equal(got, [*wanted, ramp(5)])


def test_numbers_in_place_of_tensors(gpu, baked):
    got = baked.numbers(gpu.tensor(ramp(4)), gain=0.25).numpy()
    assert (got == (ramp(4) * 2 + 0.5) * 2 + 0.25 + 10).all()


@pytest.mark.parametrize("name", ["any_parity", "known_parity", "fixed_parity"])
def test_the_callees_point(gpu, baked, name):
    for n in (3,) if name == "fixed_parity" else (3, 4):
        got = baked[name](gpu.tensor(ramp(n))).numpy()
        assert (got == (ramp(n) + (1 if n % 2 else -1)) * 2).all()


def test_loops_inside_loops(gpu, baked):
    x = ramp(3, 2)
    for count in (0, 1, 4):
        wanted = sum(x[:i].sum(0) for i in (2, *range(count)))
        assert (baked.looped(gpu.tensor(x), count=count).numpy() == wanted).all()
    assert (
        f"{line('count=i)')}: rows: {line('total + x[i]')}: index 3 is out of range "
        "for the shape (3, 2)"
    ) in refusal(baked.looped, gpu.tensor(x), count=5)


def test_a_count_on_the_gpu_keeps_the_callees_max(gpu, baked):
    got = baked.counts(gpu.full(4, 1.0), n=gpu.tensor([3], "u32"))
    assert got.numpy().tolist() == [1, 1, 0, 0]


TURNS = Path(__file__).parent / "traced_loops" / "templates" / "turns.py"


def test_loops_of_every_kind_give_what_the_callee_does(gpu, bake):
    names = re.findall(r"^def (\w+)", TURNS.read_text(), re.M)
    interface = VECTOR + tensor("store", '[4, "n"]', ', access = "read_write"') + COUNT
    files = {"templates/turns.py": TURNS.read_text(), "templates/outer.py": ""}
    for name in names:
        files[f"manifests/{name}.toml"] = f'trace = "turns.py:{name}"\n{interface}'
        files[f"manifests/by_{name}.toml"] = f'trace = "outer.py:{name}"\n{interface}'
        files["templates/outer.py"] += (
            f"{name} = lambda ops, *a, count: ops.{name}(*a, count=max(count - 1, 0))\n"
        )
    bundle = bake(files)
    assert traced_steps(bundle.parent) == {}
    library = gpu.load(bundle)

    def results(name, count):
        x, store = gpu.tensor(ramp(3) + 4), gpu.tensor(ramp(4, 3) % 5)
        made = library[name](x, store, count=count)
        return [t.numpy() for t in (*(made if type(made) is tuple else [made]), store)]

    for name in names:
        for count in (0, 3):
            pairs = results(f"by_{name}", count + 1), results(name, count)
            for got, wanted in zip(*pairs, strict=True):
                np.testing.assert_allclose(got, wanted, 1e-6, err_msg=name)


def test_a_model_is_inlined_with_its_lines_and_faults(gpu, tmp_path):
    model = model_of(
        "int64[rows] at",
        "picked = Gather(w, at)\n y = MatMul(picked, v)",
        w=(6, 8),
        v=(8, 4),
    )
    files = {
        "manifests/layer.toml": 'onnx = "layer.onnx"\nprivate = true',
        "manifests/f.toml": 'trace = "f.py:f"\ninputs.at.type = "i32"',
        "templates/f.py": "def f(ops, at):\n    y = ops.layer(at)\n    return y * y",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    onnx.save(model, tmp_path / "templates" / "layer.onnx")
    assert "layer" not in read_project(tmp_path).kernels
    f = gpu.load(wgpack_aot.build(tmp_path, tmp_path / "out.wgpack").output).f
    w, v = map(onnx.numpy_helper.to_array, model.graph.initializer)
    at = gpu.tensor([5, 0, -2])
    np.testing.assert_allclose(f(at).numpy(), (w[[5, 0, -2]] @ v) ** 2, 1e-4, 1e-6)
    last = f.explain(at).dispatches[-1].lines
    assert last[0] == "f.py:2" and last[-2:] == ("layer.onnx:y", "f.py:3")
    assert "at must have 1 dimension" in refusal(f, gpu.tensor([[1]]))
    with pytest.raises(wgpack.Error, match=r"layer\.onnx:picked"):
        f(gpu.tensor([6])).numpy()
