"""Tuned choices at run time, and the command that finds them."""

import tomllib

import numpy as np
import pytest

import tuning_support
from projects import Project, use_compilers
from tuning_support import CALLER, FAST, MANIFEST, NARROW, SLOW, TEMPLATE, entry, table
from wgpack._spec.keys import is_fused, split_key
from wgpack.testing import check_kernel
from wgpack_aot._cli.main import main


@pytest.fixture
def project(tmp_path, monkeypatch):
    use_compilers(monkeypatch)
    return tuning_support.tunable(Project(tmp_path / "project"))


@pytest.fixture
def tuned(gpu, project):
    """Load the project with these entries for the present adapter."""

    def load(*entries):
        table(project, *entries, adapter=gpu._engine.adapter_name)
        return gpu.load(project.bundle())

    return load


@pytest.fixture
def tune(gpu, project, capsys):
    """Run the command, and return its status, its errors and the table's calls."""

    def run(*calls, more=()):
        words = [
            "tune",
            str(project.root),
            f"--backend={gpu._engine.core.backend.name}",
        ]
        status = main([*words, *(f"--call={call}" for call in calls), *more])
        files = list(project.root.glob("tuning/*"))
        calls = tomllib.loads(files[0].read_text("utf-8")).get("calls") if files else []
        assert len(files) <= 1
        return status, project.relative(capsys.readouterr().err), calls

    return run


def key(gpu, kernel, shape, dtype="f32", **more):
    [only] = kernel.explain(gpu.zeros(shape, dtype), **more).keys
    return only


def test_an_entry_reaches_nearby_calls_of_its_kind(gpu, tuned):
    k = tuned(entry("k(f32[2, 64])")).k
    for shape in [(2, 64), (4, 128), (32,), (1, 1, 3, 65), (2, 2, 64)]:
        assert key(gpu, k, shape, zero=1.0) == FAST
    for shape in [(2, 129), (2, 31), (5, 64), (128, 1), (3, 2, 64)]:
        assert key(gpu, k, shape) == SLOW
    assert key(gpu, k, (2, 64), mode=1) == SLOW
    assert key(gpu, k, (2, 64), extra=gpu.zeros(1)) == SLOW
    assert key(gpu, k, (2, 64), "f16") == SLOW.replace("f32", "f16")


def test_the_nearest_entry_counts_even_if_it_changes_nothing(gpu, tuned):
    k = tuned(
        entry("k(f32[64])"), entry("k(f32[100])", SLOW), entry("k(f32[200])", NARROW)
    ).k
    assert [key(gpu, k, n) for n in (78, 82, 140, 142)] == [FAST, SLOW, SLOW, NARROW]


def test_a_choice_overrules_prefer_but_never_when(gpu, tuned):
    k = tuned(entry(use=NARROW)).k
    assert [key(gpu, k, n) for n in (64, 65)] == [NARROW, SLOW]
    for n in (64, 65):
        assert k(gpu.tensor(np.ones(n, "f4"))).numpy().tolist() == [2] * n
    assert k.explain(gpu.zeros(65)).tuned == ()
    line = f"tuned: {NARROW} in place of {SLOW}, as for k(x=f32[64])"
    assert line in str(k.explain(gpu.zeros(66))).splitlines()


def test_an_entry_needs_the_manifest_to_choose_as_it_did(gpu, tuned):
    k = tuned(entry("k(f32[16])")).k
    assert [key(gpu, k, n) for n in (16, 14)] == [FAST, NARROW]


def test_a_choice_whose_scratch_is_too_large_gives_way(gpu, project, tuned):
    huge = CALLER.replace(
        'spare = { type = "f32", shape = "x.shape"',
        'spare = { type = "f32", shape = "(1000000, 1000000)"',
    )
    project.manifest(huge, "outer")
    outer = tuned(
        entry("outer(f32[64])", "outer.twice[]", "outer.by_k[]"), entry()
    ).outer
    assert key(gpu, outer, 64) == FAST


def test_a_uniform_that_shapes_an_output_is_a_size(gpu, project, tuned):
    shaped = MANIFEST.replace('shape = "x.shape"', 'shape = "(n,)"')
    project.manifest('uniforms.n = { type = "u32" }\n' + shaped)
    k = tuned(entry("k(f32[64], n=10)")).k
    assert [key(gpu, k, 64, n=n) for n in (20, 21)] == [FAST, SLOW]


def test_a_large_param_is_a_size(gpu, tuned):
    k = tuned(entry("k(f32[64], mode=10)"), entry("k(f32[64], mode=2)", NARROW)).k
    keys = [key(gpu, k, 64, mode=mode) for mode in (-10, 2, 3, 5, 20, 21)]
    assert keys == [SLOW, NARROW, SLOW, FAST, FAST, SLOW]


def test_another_adapter_or_backend_gets_the_manifests_order(gpu, project):
    device, api, backend = gpu._engine.adapter_name.split(" / ")
    other = {"wgpu": "dawn", "dawn": "wgpu"}[backend]
    assert device == gpu.device.adapter.info["device"]
    for name in (tuning_support.CARD, f"{device} / {api} / {other}"):
        table(project, entry(), adapter=name)
        assert key(gpu, gpu.load(project.bundle()).k, 64) == SLOW


def test_check_kernel_reaches_what_only_prefer_rules_out(project):
    case = {"x": np.ones(64, "f4")}
    options = {"bundle": project.bundle(), "devices": "normal", "complete": False}
    assert check_kernel("k", lambda x: 2 * x, [case], **options) == {SLOW, FAST, NARROW}


def test_tune_then_build_then_run(gpu, project, tune):
    status, errors, [odd, small] = tune("k(f32[2001])", "k(f32[14](1, 2))")
    assert (status, errors) == (0, "")
    assert (odd["call"], odd["default"], odd["use"]) == ("k(x=f32[2001])", SLOW, FAST)
    assert list(odd["microseconds"]) == [FAST, SLOW]
    assert (small["default"], len(small["microseconds"])) == (NARROW, 3)

    assert not any("tuning" in warning for warning in project.build().warnings)
    library = gpu.load(project.output)
    assert library.k(gpu.tensor(np.ones(3000, "f4"))).numpy().tolist() == [2] * 3000
    assert gpu.used_keys(library) == [FAST]

    project.template(TEMPLATE.replace("sin", "cos"))
    assert "the shaders of k have changed" in project.build().warnings[0]
    assert tune()[0] == 0
    assert not any("tuning" in warning for warning in project.build().warnings)


def test_steps_are_tuned_under_every_program(gpu, project, tune):
    project.manifest(
        CALLER.replace('name = "by_k"', 'name = "by_k"\nprefer = false'), "outer"
    )
    status, _, [found] = tune("outer(f32[2001])")
    assert (status, found["default"]) == (0, "outer.twice[]")
    assert set(found["microseconds"]) == {"outer.twice[]", "outer.by_k[]"}
    keys = gpu.load(project.bundle()).outer.explain(gpu.zeros(2001)).keys
    assert len(keys) == len(found["steps"]) == (1 if "by_k" in found["use"] else 2)
    assert keys == [step["use"] for step in found["steps"]]
    assert FAST in keys


def test_tuning_again_keeps_other_entries_and_notes(gpu, project, tune):
    entries = entry("gone(1)", "gone[]", "gone[]"), entry("k(f32[2001], mode=0)", SLOW)
    more = 'note = "mine"\ntolerance = 0.5\n', entry("k(f32[7])", NARROW)
    table(project, *entries, *more, adapter=gpu._engine.adapter_name)
    status, _, calls = tune("k(x=f32[2001])", "k(f32[17])")
    assert status == 0
    assert [c["call"] for c in calls] == [
        *("gone(1)", "k(x=f32[2001])", "k(f32[7])", "k(x=f32[17])")
    ]
    assert (calls[1]["use"], calls[1]["note"], calls[1]["tolerance"]) == (
        FAST,
        "mine",
        0.5,
    )

    status, errors, again = tune()
    assert (status, len(again), again[0]) == (1, 4, calls[0])
    assert "a.tuning.toml:5: calls[0]: there is no public kernel gone" in errors
    assert "k(x=f32[7]): k: no variant fits" in errors


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("y[global_idx] = 2.01 * x[global_idx];", "y is off by 0.005 of its largest"),
        ("if (global_idx > 0) { y[global_idx] = 2 * x[global_idx]; }", "y differs"),
        ("y[global_idx] = true;", "it does not run"),
    ],
)
def test_a_variant_that_disagrees_is_never_chosen(project, tune, fault, message):
    wrong = f"{{% call main() %}}{fault}{{% endcall %}}"
    project.template(f"{{% if SPIN %}}{TEMPLATE}{{% else %}}{wrong}{{% endif %}}")
    status, errors, [found] = tune("k(f32[2001])")
    assert (status, found["use"], list(found["microseconds"])) == (1, SLOW, [SLOW])
    assert f"k(x=f32[2001]): {FAST} was passed over: {message}" in errors
    if "off by" in message:
        assert tune(more=["--tolerance=0.01"])[2][0]["use"] == FAST


def test_calls_from_a_file_with_data_from_a_file(project, tune, monkeypatch):
    monkeypatch.chdir(project.root)
    np.save("x.npy", np.ones(2001, "f4"))
    file = project.write(
        "calls.txt", b'\xef\xbb\xbf# mine\r\n\r\nk(f32[2001]("x.npy")) # a\r\n'
    )
    status, _, [found] = tune(more=["--calls", str(file), "--rotate", "0.02"])
    assert (status, found["call"], found["use"]) == (0, 'k(x=f32[2001]("x.npy"))', FAST)
    assert "x.npy holds float32 [2001], not f32[17]" in tune('k(f32[17]("x.npy"))')[1]


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([], "there is nothing to time"),
        (["k(f32[17])", "kk(f32[8])"], "--call: there is no public kernel kk"),
        (["k(f64[16])"], "f64 is not a type"),
        (["k(f32[16](1e39))"], "float32 cannot hold the contents of f32[16](1e+39)"),
        (["k(f32[16](3e38))"], "no output holds a finite number"),
        (["k(f32[16]('no.npy'))"], "cannot read no.npy: No such file"),
        (["k(f32[1000000, 1000000])"], "x needs 4000000000000 bytes"),
        (["k(f32[0])"], "it gives the GPU no work to time"),
        (["k(u32[16])"], "x is u32, and T is baked for f32, f16"),
    ],
)
def test_a_call_that_cannot_be_timed(tune, calls, message):
    status, errors, saved = tune(*calls)
    assert (status, saved) == (1, [])
    assert message in errors


def test_another_adapters_table_is_left_alone(project, tune):
    file = table(project, entry())
    before = file.read_bytes()
    status, errors, _ = tune("k(f32[16])", more=["-o", str(file)])
    assert (status, file.read_bytes()) == (1, before)
    assert f"is the table of {tuning_support.CARD}, but this is" in errors


HOOKED = """\
{% call main() %}
  let value = f32({{ x.read("global_idx") }});
  var waste = value;
  for (var i = 0u; i < {{ SPIN }}u; i++) { waste = sin(waste); }
  let result = 2 * value + waste * uniforms.zero;
  {{ y.write("global_idx", "result") }}
{% endcall %}
"""
HOOKS = {"prologue": "ops.k(x * x)", "epilogue": "ops.relu(ops.k(x))"}


def hooked(project, body):
    """Make `f` a trace that runs as one copy of `k`."""
    project.manifest('fusion = { prologue = "x", epilogue = "y" }\n' + MANIFEST)
    project.template(HOOKED)
    shape = '["a", "b", "c", "d", "e"]'
    project.manifest(
        f'trace = "f.py:f"\ninputs.x = {{ type = "f32", shape = {shape} }}', "f"
    )
    project.template(f"f = lambda ops, x: {body}", "f.py")


def spin_of(gpu, kernel, *shape):
    name, _, axes = split_key(key(gpu, kernel, (1,) * (5 - len(shape)) + shape))
    assert is_fused(name)
    return int(axes["SPIN"])


@pytest.mark.parametrize("body", HOOKS.values(), ids=HOOKS)
def test_a_hosts_entry_reaches_its_copies(gpu, project, tuned, body):
    hooked(project, body)
    library = tuned(entry("k(f32[2, 64])"))
    for shape in [(2, 64), (4, 128), (32,), (2, 1, 1, 3, 65)]:
        assert spin_of(gpu, library.f, *shape) == 0
    for shape in [(2, 129), (5, 64), (128, 1), (3, 2, 64), (3, 1, 1, 2, 64)]:
        assert spin_of(gpu, library.f, *shape) == 3000
    x = gpu.tensor(np.full((1, 1, 1, 2, 64), 3, "f4"))
    assert set(library.f(x).numpy().flat) == {18 if "x * x" in body else 6}
    assert key(gpu, library.k, (2, 64)) == FAST


@pytest.mark.parametrize("body", HOOKS.values(), ids=HOOKS)
def test_tuning_a_trace_tunes_the_hosts(gpu, project, tune, body):
    hooked(project, body)
    status, errors, [found] = tune("f(f32[1, 1, 1, 1, 2001])")
    [step] = found["steps"]
    assert (status, errors) == (0, "")
    assert step["call"] == "k(x=f32[1, 1, 1, 1, 2001])"
    assert (step["default"], step["use"]) == (SLOW, FAST)
    hooked(project, body.replace("relu", "exp").replace("*", "+"))
    library = gpu.load(project.bundle())
    assert [spin_of(gpu, library.f, n) for n in (2001, 999)] == [0, 3000]


@pytest.mark.parametrize("name", ["stock:matmul", "matmul"])
def test_an_entry_reaches_a_product_with_an_epilogue(gpu, project, tuned, name):
    inputs = "".join(
        f'inputs.{n} = {{ type = "f32", shape = {shape} }}\n'
        for n, shape in [("a", '["m", "k"]'), ("b", '["k", "n"]')]
    )
    project.manifest(f'trace = "f.py:f"\n{inputs}', "f")
    project.template("f = lambda ops, a, b: ops.relu(a @ b - 1)", "f.py")
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), "f4")
    args = gpu.tensor(a), gpu.tensor(b)
    [usual] = gpu.load().matmul.explain(*args).keys
    other = "matmul.thin[ROWS=4,T=f32,V=4]"
    assert usual != other
    keys = (key.replace("matmul", name) for key in (other, usual))
    f = tuned(entry(f"{name}(f32[64, 64], f32[64, 64])", *keys)).f
    [taken] = f.explain(*args).keys
    assert is_fused(split_key(taken)[0]) and split_key(taken)[1] == "thin"
    np.testing.assert_allclose(f(*args).numpy(), np.maximum(a @ b - 1, 0), atol=1e-4)
