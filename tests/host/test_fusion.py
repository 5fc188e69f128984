"""What the passes over a trace leave to bake, and mistakes in the table `fusion`."""

import cProfile
import pstats

import numpy as np
import pytest

from wgpack_aot._build import read_project


def trace(project, body, shape='["rows", "n"]', more=""):
    project.manifest(
        f'trace = "t.py:f"\ninputs.x = {{ type = "f32", shape = {shape} }}\n{more}', "t"
    )
    lines = "".join(f"    {line}\n" for line in body)
    project.template(f"import numpy as np\ndef f(ops, x):\n{lines}", "t.py")


def calls(project):
    """Return the kernels that the steps call, less the digests of the fused ones."""
    [program] = read_project(project.root).kernels["t"].programs
    names = (step.call for step in program.steps)
    return [name[:-11] if name.startswith("fused_") else name for name in names]


def keys(project):
    baked = project.bundle().keys()
    return [key for key in baked if not key.startswith("k[")]


def test_dead_calls_go(project):
    trace(project, ["ops.softmax(ops.exp(x))", "return -x"], more="fusion = false")
    assert calls(project) == ["stock:neg"]


def test_fusion_can_be_turned_off(project):
    trace(project, ["return ops.gelu(x * 2 + 1)"], more="fusion = false")
    assert calls(project) == ["stock:mul", "stock:add", "stock:gelu"]


def test_calls_on_constants_are_folded(project):
    body = [
        "w = ops.transpose(np.arange(6, dtype='f4').reshape(2, 3))",
        "return x * ops.sum(ops.sqrt(w * w) / 2 + ops.add(1.0, 2))",
    ]
    trace(project, body, '["rows", 3]')
    assert calls(project) == ["stock:mul"]
    [program] = read_project(project.root).kernels["t"].programs
    [constant] = program.scratch
    assert np.frombuffer(b"".join(constant.array.pieces()), "f4").tolist() == [
        7.5,
        8.5,
        9.5,
    ]


def test_a_constant_that_would_grow_is_left_to_run(project):
    trace(project, ["return ops.add(np.ones((200, 1), 'f4'), np.ones(200, 'f4'))"])
    assert calls(project) == ["stock:add"]


def test_equal_layers_share_their_shaders(project):
    layer = "    x = ops.cumsum(ops.tanh(x * (i + 2) - 1))"
    trace(project, ["for i in range(5):", layer, "return x"], "[3, 8]")
    assert calls(project) == ["fused_mul_sub_tanh", "stock:cumsum"] * 5
    assert sum(key.startswith("fused_") for key in keys(project)) == 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ('["rows", "n"]', ["V=1", "V=4"]),
        ('["rows", 8]', ["V=1", "V=4"]),
        ("[3]", ["V=1"]),
    ],
)
def test_only_the_declared_types_and_sizes_are_baked(project, shape, expected):
    trace(project, ["return ops.exp(x)"], shape)
    assert sorted(keys(project)) == [f"stock:exp[T=f32,{v}]" for v in expected]


def test_rows_of_a_fixed_length_need_no_fallback(project):
    trace(project, ["return x - ops.mean(x, keepdims=True)"], '["rows", 4096]')
    assert [key.split(".")[1] for key in keys(project)] == ["held_8_vectors[]"]


def test_what_steps_call_stays_whole(project):
    trace(project, ["return ops.exp(x)"], "[3]")
    project.manifest(
        """
        inputs.x.type = "f32"
        outputs.y = { type = "f32", shape = "x.shape" }
        steps = [{ call = "exp", args = { x = "x", out = "y" } }]
        """
    )
    assert len(keys(project)) == 4


@pytest.mark.parametrize(
    "line",
    [
        "x = ops.tanh(x * i + y)",
        "x = ops.relu(ops.matmul(x, y, transpose_b=True) @ y + i)",
        "x = x - ops.mean(x * y, keepdims=True)",
    ],
)
def test_the_passes_do_linear_work(project, line):
    def work(count):
        trace(
            project, ["y = x", f"for i in range({count}):", f"    {line}", "return x"]
        )
        with cProfile.Profile() as profile:
            read_project(project.root)
        return pstats.Stats(profile).total_calls

    work(1)
    few, more, most = work(24), work(48), work(96)
    assert most - more < 2.2 * (more - few)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("fusion = 1", "fusion: must be a table or a boolean, but is 1"),
        ('fusion.formla = "x"', "fusion.formla: unknown key; did you mean 'formula'?"),
        ('fusion.helpers = "k.j2"', "fusion.helpers: goes only with a formula"),
        (
            'fusion = { formula = "p", operands = ["p", "q"] }',
            "fusion.operands: needs a name of its own for each input: x",
        ),
        (
            'fusion.reduction = "sum"',
            "fusion.reduction: needs one input, a param axis, and no formula",
        ),
        ('fusion.epilogue = "y"', 'fusion.epilogue: y needs start = "overwritten"'),
        ('fusion.prologue = "y"', "fusion.prologue: there is no input 'y'"),
        (
            'fusion.formula = "uniforms.gain"',
            "fusion.formula: the manifest declares no uniform 'gain'",
        ),
        ('fusion.formula = "{{ U }}"', "fusion.formula: 'U' is undefined"),
        ('fusion.formula = "x * gain"', "unresolved value 'gain' (Tint)"),
    ],
)
def test_mistakes_name_their_line(checked, table, message):
    checked.more(table)
    trace(checked, ["return ops.k(x + 1)"])
    assert checked.error().startswith(f"manifests/k.toml:6: {message}")


def test_a_hook_that_the_template_lacks(project):
    project.more('fusion.prologue = "x"')
    trace(project, ["return ops.k(x + 1)"])
    assert "the manifest's [fusion] needs the template to use x.read" in project.error()
