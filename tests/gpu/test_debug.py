"""A debug bake raises for an access out of bounds, and prints from threads."""

import numpy as np
import pytest

import wgpack
from platforms import f16_case
from projects import Project, use_compilers
from runtime_support import raises
from wgpack._gpu.adapter import request_device
from wgpack.testing import check_kernel

MANIFEST = """
template = "k.j2"
threads = 1
workgroup_size = 1
inputs.x = { type = "f32", optional = true }
outputs.y = { type = "f32", shape = "(3,)" }
uniforms.i = { type = "u32" }
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    use_compilers(monkeypatch)  # The device compiles each shader anyway.
    project = Project(tmp_path)
    project.manifest(MANIFEST)
    return project


@pytest.fixture
def load(project, gpu):
    return lambda: gpu.load(project.bundle(debug=True))


def fault(line, index, memory, holds):
    return (
        f"templates/k.j2:{line}: index {index} is out of bounds for {memory}, "
        f"which has {holds}\n  in k[]"
    )


GRID = (
    "const N = 2 * 3; struct Cell { m: mat3x2f } "
    "var<workgroup> g: array<array<Cell, N>, 2>;"
)
HIDDEN = "{ let x = array(1.0); } for (var x = 0; x < 1; x++) {}"
TAKE = "fn take(p: ptr<function, array<f32, 4>>, i: u32) -> f32 { return (*p)[i]; }"


@pytest.mark.parametrize(
    ("before", "body", "memory", "holds"),
    [
        ("", "y[0] = x[i];", "x", "5 of f32"),
        ("", "y[i] += 1.0;", "y", "3 of f32"),
        ("", "y[u32(x[i])] = 1.0;", "x", "5 of f32"),
        ("", "let p = &y; (*p)[i32(i)] = 1.0;", "y", "3 of f32"),
        ("", f"{HIDDEN} _ = x[i];", "x", "5 of f32"),
        ("", "var x = array<f32, 9>(); y[0] = x[i];", "x", "9 of f32"),
        ("", "let x = x[i]; y[0] = x;", "x", "5 of f32"),
        (GRID, "let N = 1; g[1][i].m[0].x = 1.0;", "g[]", "6 of Cell"),
        (GRID, "y[0] = g[1][0].m[i][1];", "g[][].m", "3 columns"),
        (TAKE, "var a: array<f32, 4>; y[0] = take(&a, i);", "p", "4 of f32"),
    ],
)
def test_the_last_index_passes_and_the_next_raises(
    project, load, gpu, before, body, memory, holds
):
    project.body(f"let i = uniforms.i;\n{body}", before)
    k, x, count = load().k, gpu.zeros(5), int(holds.split()[0])
    k(x, i=count - 1).numpy()
    y = k(x, i=count)
    with raises(fault(1 if memory == "p" else 4, count, memory, holds)):
        y.numpy()
    y.numpy()  # A fault is told once.


def test_a_local_that_hides_a_tensor_is_not_held_to_its_size(project, load, gpu):
    project.body("let x = array(1.0, 2.0, 3.0); y[0] = x[uniforms.i];")
    assert load().k(gpu.zeros(1), i=2).numpy()[0] == 3.0


def test_absent_and_empty_tensors_and_indices_under_zero(project, load, gpu):
    project.body("y[0] = x[uniforms.i - 1u];")
    k = load().k
    for x, i, index, count in [(None, 1, 0, 0), ([], 1, 0, 0), ([1.0], 0, -1, 1)]:
        k(None if x is None else gpu.tensor(x, "f32"), i=i)
        with raises(fault(3, index, "x", f"{count} of f32")):
            gpu.wait()


@pytest.mark.parametrize(
    ("type", "body", "memory"),
    [
        ("u8", "_ = {{ x.load('uniforms.i') }};", "x"),
        ("i16", "{{ y.store('uniforms.i', 1) }}", "y"),
        f16_case("f16", "y[uniforms.i] = 1.0;", "y"),
    ],
)
def test_the_padding_of_a_word_is_out_of_bounds(project, load, gpu, type, body, memory):
    project.manifest(MANIFEST.replace("f32", type))
    project.body(body)
    k, x = load().k, gpu.zeros(3, type)
    k(x, i=2).numpy()
    with raises(fault(3, 3, memory, f"3 of {type}")):
        k(x, i=3).numpy()


def test_an_input_that_is_overwritten_is_checked(project, load, gpu):
    project.manifest(
        MANIFEST.replace(", optional = true", "") + 'in_place = { y = "x" }'
    )
    project.body("y[0] = x[uniforms.i];")
    k, x = load().k, gpu.tensor([1.0, 2.0, 3.0])
    assert k(x, i=2, y=x).numpy()[0] == 3.0
    with raises(fault(3, 3, "x", "3 of f32")):
        k(x, i=3, y=x).numpy()


def test_the_line_is_traced_through_includes_and_macros(project, load, gpu):
    project.template("{% macro at(i) %}\n// x\nx[{{ i }}]\n{% endmacro %}", "m/at.j2")
    project.template("{% import 'm/at.j2' as m %}\n_ = {{ m.at(i) }};", "read.j2")
    project.body("y[0] = x[0];\n{% include 'read.j2' %}\ny[1] = x[0];")
    with raises(
        "templates/m/at.j2:3: index 7 is out of bounds for x, which has 2 of f32\n"
        "  from templates/read.j2:2\n  from templates/k.j2:4\n  in k[]"
    ):
        load().k(gpu.zeros(2), i=7).numpy()


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_steps_counts_and_captures(project, gpu, indirect):
    project.manifest(
        """
        template = "k.j2"
        threads = "n"
        inputs.x = { type = "f32", access = "read_write" }
        uniforms.n = { type = "u32", gpu = true, max = "x.size" }
        uniforms.i = { type = "u32" }
        """
    )
    project.body("x[global_idx + uniforms.i] += 1.0;")
    project.manifest(
        """
        inputs.x = { type = "f32" }
        inputs.n = { type = "u32" }
        uniforms.i = { type = "u32" }
        outputs.y = { type = "f32", shape = "x.shape" }
        steps = [
          { call = "neg", args = { x = "x", out = "y" } },
          { call = "k", args = { x = "y", n = "n", i = "i" } },
        ]
        """,
        "both",
    )
    gpu = wgpack.Runtime(gpu.device, indirect=indirect)
    both = gpu.load(project.bundle(debug=True)).both
    n, i = gpu.tensor([2], "u32"), gpu.scalar(1)
    with gpu.capture() as step:
        y = both(gpu.tensor([1.0, 2.0, 3.0]), n, i=i)
    step.replay()
    assert y.numpy().tolist() == [-1.0, -1.0, -2.0]
    i.set(2)
    for _ in range(2):
        step.replay()
        with raises(fault(3, 3, "x", "3 of f32")):
            gpu.wait()
    n.write([1])
    step.replay()
    assert y.numpy().tolist() == [-1.0, -2.0, -2.0]


def test_printf(project, load, gpu, capsys):
    project.body(
        '{{ printf("100%% é") }}\n'
        '{{ printf("%f %d %u %x %v2f!", "x[0]", -3, "true", i, "vec2(1, 2)") }}\n'
        "y[uniforms.i] = 1.0;"
    )
    y = load().k(gpu.tensor([0.25]), i=255)
    assert capsys.readouterr().out == ""
    with raises(fault(5, 255, "y", "3 of f32")):
        y.numpy()
    assert capsys.readouterr().out == (
        "templates/k.j2:3: 100% é\ntemplates/k.j2:4: 0.25 -3 1 ff (1, 2)!\n"
    )


def test_a_full_log_counts_its_lines_and_keeps_the_fault(project, load, gpu, capsys):
    project.manifest(MANIFEST.replace("threads = 1", "threads = 1500"))
    project.body('{{ printf("%u", "global_idx") }}\ny[global_idx / 1499u * 3u] = 1.0;')
    with raises(fault(4, 3, "y", "3 of f32")):
        load().k(i=0).numpy()
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == 1024
    assert last == "and 476 more lines, which the log cannot hold"


def test_a_shader_with_no_binding_to_spare_says_so(project):
    more = "".join(f'inputs.{name} = {{ type = "f32" }}\n' for name in "abcdef")
    project.manifest(more + MANIFEST)
    project.body("y[0] = x[0];")
    limits = {"max-storage-buffers-per-shader-stage": 8}
    gpu = wgpack.Runtime(request_device(None, limits=limits))
    with raises(
        "k[] cannot be debugged on this device: a debug bake needs a storage binding "
        "for its log, and the shader's tensors take all 8 that the device has"
    ):
        gpu.load(project.bundle(debug=True)).k(*[gpu.zeros(1)] * 7, i=0)


def test_check_kernel_fails_on_a_read_that_changes_no_result(project):
    project.body("_ = x[uniforms.i];")
    case = {"x": np.ones(2, "f4"), "i": 2}
    arguments = "k", lambda x, i: np.zeros(3), case
    check_kernel(*arguments, bundle=project.bundle(), devices="normal")
    with pytest.raises(AssertionError, match=r"(?s)k, case 0 .*k\.j2:3: index 2 is"):
        check_kernel(*arguments, bundle=project.bundle(debug=True), devices="normal")


PLAIN = """\
/* A shader that was written for plain WebGPU.
*/
struct Row { limit: vec2f, values: array<f32> }
struct Params { i: u32, j: u32, table: array<vec4f, 2> }
@group(2) @binding(1) var<storage> row: Row;
@group(0) @binding(3) var<uniform> params: Params;
@group(1) @binding(0) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(1)
fn go() {
  y[0] = row.values[params.i]
    + params.table[params.j].x;
}
"""


def test_a_plain_shader_is_told_its_own_line(project, load, gpu):
    project.manifest('wgsl = "k.j2"\nworkgroups = 1\noutputs.y = { shape = "1" }')
    project.template(PLAIN)
    k, row, table = load().k, gpu.tensor([0.0, 0.0, 1.0, 2.0]), [[4.0] * 4] * 2
    assert k(row, i=1, j=1, table=table).item() == 6.0
    with raises(fault(11, 2, "row.values", "2 of f32")):
        k(row, i=2, j=1, table=table).item()
    with raises(fault(12, 2, "params.table", "2 of vec4<f32>")):
        k(row, i=1, j=2, table=table).item()


def test_texels_are_checked_on_each_axis(project, load, gpu):
    project.manifest(
        """
        template = "k.j2"
        threads = 1
        inputs.flat = { texture = "r32float" }
        outputs.y = { texture = "r32float", dimension = "3d", shape = "(2, 3, 4, 1)" }
        uniforms.at = { type = "i32", length = 2 }
        uniforms.z = { type = "u32" }
        """
    )
    project.body(
        "textureStore(y, vec3(3u, 2u, uniforms.z), vec4(f(flat)));",
        "fn f(t: texture_2d<f32>) -> f32 { return textureLoad(t, uniforms.at, 0).x; }",
    )
    k, flat = load().k, gpu.texture(np.full((2, 5, 1), 7, "f4"), "r32float")
    assert k(flat, at=(4, 1), z=1).numpy()[1, 2, 3, 0] == 7
    for at, z, message in [
        ((-1, 1), 1, "1: x = -1 is out of bounds for t, whose width is 5"),
        ((4, 2), 1, "1: y = 2 is out of bounds for t, whose height is 2"),
        ((4, 1), 2, "3: z = 2 is out of bounds for y, whose depth is 2"),
    ]:
        with raises(f"templates/k.j2:{message}\n  in k[]"):
            k(flat, at=at, z=z).numpy()


@pytest.mark.parametrize("start", [0, 3, 64])
def test_a_view_ends_where_it_does_and_a_pending_read_raises(project, load, gpu, start):
    project.body("y[0] = x[uniforms.i];")
    k, x = load().k, gpu.tensor(np.arange(100, dtype="f4"))[start : start + 5]
    assert k(x, i=4).numpy_async().result()[0] == start + 4
    pending = k(x, i=5).numpy_async()
    with raises(fault(3, 5, "x", "5 of f32")):
        pending.result()


def test_a_fused_product_may_have_no_bias(project, load, gpu):
    project.template("def f(x): return x @ x + 1", "f.py")
    project.manifest('numpy = "f.py:f"\ninputs.x = { type = "f32", shape = [8, 8] }')
    assert (load().k(gpu.tensor(np.ones((8, 8)))).numpy() == 9).all()
