"""`arrayLength` is the tensor's own, however large its buffer or binding is."""

import pytest

import wgpack
from backends import backend
from platforms import f16_case
from projects import Project, use_compilers

# A buffer's type in WGSL, what the manifest adds, and the array to measure.
BUFFERS = {
    "floats": ("array<f32>", "inputs.x.optional = true", "x"),
    "halves": ("array<f16>", "", "x"),
    "half_pairs": ("array<vec2h>", "", "x"),
    "triples": ("array<vec3f>", "", "x"),
    "pixels": ("array<u32>", 'inputs.x.type = "u8"', "x"),
    "cells": ("array<Cell>", "", "x"),
    "row": ("Row", "", "x.items"),
    "framed": ("Framed", "", "x.items"),
    "framed_halves": ("FramedHalves", "", "x.items"),
}
STRUCTS = """
struct Cell { a: u32, b: vec2f }
struct Row { items: array<f32> }
struct Framed { head: vec2u, items: array<array<u32, 3>> }
"""
HALVES = "enable f16; struct FramedHalves { head: f16, items: array<f16> }"
ONE = 'wgsl = "{}.wgsl"\nworkgroups = 1\noutputs.n.shape = "[1]"\n{}'
MEASURE = """{head}
@group(0) @binding(0) var<storage> x: {type};
@group(0) @binding(1) var<storage, read_write> n: array<u32>;
@compute @workgroup_size(1) fn go() {{ n[0] = arrayLength(&{array}); }}
"""
ROUTES = """
struct P { @align(64) gain: u32 }
struct List { count: u32, items: array<u32> }
@group(0) @binding(0) var<uniform> p: P;
@group(0) @binding(1) var<storage> x: array<u32>;
@group(0) @binding(2) var<storage> main: List;
@group(0) @binding(3) var<storage, read_write> spare: array<u32>;
@group(0) @binding(4) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(1) fn go() {
  let a = &x;
  let list = &main;
  let items = &(*list).items;
  y[0] = 100 / arrayLength(a) * p.gain;
  y[1] = arrayLength(
    &*(items),
  );
  { let x = &spare; let a = x; y[2] = arrayLength(a); }
  y[3] = arrayLength(a);
  y[arrayLength(&y) - 1] = arrayLength(&y);
}
"""
PARAMETERS = """
alias Words = ptr<storage, array<u32>>;
struct List { count: u32, items: array<u32> }
@group(0) @binding(0) var<storage> x: array<u32>;
@group(0) @binding(1) var<storage> list: List;
@group(0) @binding(2) var<storage, read_write> n: array<u32>;
fn both(a: Words, by: u32, b: Words) -> u32 {
  return arrayLength(a) * by + arrayLength(b);
}
fn outer(l: ptr<storage, List>) -> u32 { return both(&x, 100, &(*l).items); }
@compute @workgroup_size(1) fn go() { n[0] = outer(&list); }
"""
TEMPLATE = """
template = "{}.j2"
workgroups = 1
workgroup_size = 1
inputs.x = {{ type = "{}", optional = true }}
outputs.n = {{ type = "u32", shape = "[1]" }}
"""
LENGTH = "{% call main() %} n[0] = arrayLength(&x); {% endcall %}"
LOADS = "{% call main() %} n[0] = arrayLength(&x) + {{ x.load(0) }}; {% endcall %}"


@pytest.fixture(scope="module")
def mine(gpu, bake):
    files = {
        "manifests/routes.toml": """
            wgsl = "routes.wgsl"
            workgroups = 1
            outputs.y.shape = "[5]"
            scratch.spare.shape = "x.size - 4"
        """,
        "templates/routes.wgsl": ROUTES,
        "manifests/t_halves.toml": TEMPLATE.format("length", "f16"),
        "manifests/t_floats.toml": TEMPLATE.format("length", "f32"),
        "manifests/t_bytes.toml": TEMPLATE.format("length", "u8"),
        "manifests/t_loads.toml": TEMPLATE.format("loads", "u8"),
        "manifests/t_vectors.toml": TEMPLATE.format("length", "f32")
        + 'views.x = { shape = "(2, x.size // 2)", vector = 4 }',
        "templates/length.j2": LENGTH,
        "templates/loads.j2": LOADS,
    }
    for name, (type, more, array) in BUFFERS.items():
        head = (HALVES if "hal" in name else "") + STRUCTS
        files[f"manifests/{name}.toml"] = ONE.format(name, more)
        files[f"templates/{name}.wgsl"] = MEASURE.format(
            head=head, type=type, array=array
        )
    return gpu.load(bake(files))


@pytest.mark.parametrize(
    ("kernel", "type", "lengths"),
    [
        ("floats", "f32", {0: 0, 1: 1, 67: 67}),
        ("triples", "f32", {0: 0, 12: 3}),
        ("pixels", "u8", {0: 0, 4: 1, 5: 2}),
        ("row", "f32", {0: 0, 3: 3}),
        ("framed", "u32", {8: 2, 17: 5}),
        ("t_floats", "f32", {0: 0, 67: 67}),
        ("t_bytes", "u8", {0: 0, 4: 1, 5: 2}),
        ("t_loads", "u8", {4: 1, 5: 2}),
        ("t_vectors", "f32", {24: 6}),
        f16_case("halves", "f16", {0: 0, 1: 1, 3: 3, 4: 4}),
        f16_case("half_pairs", "f16", {6: 3}),
        f16_case("framed_halves", "f16", {2: 1, 3: 2}),
        f16_case("t_halves", "f16", {0: 0, 3: 3}),
    ],
)
def test_each_kind_of_buffer(gpu, mine, kernel, type, lengths):
    found = {size: mine[kernel](gpu.zeros(size, type)).item() for size in lengths}
    assert found == lengths


def test_structs_and_absent_tensors(gpu, mine):
    for size in (0, 3):
        assert mine.cells(gpu.zeros(size, mine.cells.structs["Cell"])).item() == size
    assert mine.floats().item() == mine.t_floats().item() == 0


def test_parts_and_wrapped_buffers(gpu, mine):
    buffer = gpu.device.create_buffer(size=1024, usage="STORAGE|COPY_SRC|COPY_DST")
    rows = gpu.zeros((3, 64))
    for kernel in (mine.floats, mine.t_floats):
        assert kernel(gpu.wrap(buffer, (5,), "f32")).item() == 5
        assert kernel(rows[1]).item() == 64
        assert kernel(rows[1][3:10]).item() == 7


@pytest.mark.parametrize("size", [4, 10])
def test_pointers_outputs_and_scratch(gpu, mine, size):
    y = mine.routes(gpu.zeros(size, "u32"), gpu.zeros(8, "u32"), gain=3)
    assert y.numpy().tolist() == [100 // size * 3, 7, size - 4, size, 5]


def test_a_pointer_that_is_a_parameter(gpu, tmp_path, monkeypatch):

    use_compilers(monkeypatch, "Tint")  # naga refuses such a parameter.
    project = Project(tmp_path)
    project.manifest(ONE.format("k", ""))
    project.template(PARAMETERS, "k.wgsl")
    assert project.build().validated["Tint"] == 1
    assert "arrayLength" not in wgpack.Bundle.open(project.output).source("k[]")
    if backend() == "dawn":
        k = gpu.load(project.output).k
        assert k(gpu.zeros(0, "u32"), gpu.zeros(4, "u32")).item() == 3
        assert k(gpu.zeros(2, "u32"), gpu.zeros(6, "u32")).item() == 205


def test_full_uniforms_leave_no_room_for_a_length(tmp_path):
    project = Project(tmp_path)
    project.manifest(ONE.format("k", ""))
    head = "@group(1) @binding(0) var<uniform> w: array<vec4u, 4096>;"
    shader = MEASURE.format(head=head, type="array<f32>", array="x")
    project.template(shader.replace("n[0]", "n[w[0].x]"), "k.wgsl")
    assert project.error().startswith("templates/k.wgsl:4: arrayLength needs 4 bytes")


def test_a_debug_bake_keeps_the_line(gpu, tmp_path):
    project = Project(tmp_path)
    project.manifest(TEMPLATE.format("k", "u32"))
    project.body("let a = 1u;\nn[0] = x[arrayLength(&x)] + a;")
    project.build(debug=True)
    with pytest.raises(wgpack.Error, match=r"k\.j2:4: index 3 is out of bounds for x"):
        gpu.load(project.output).k(gpu.zeros(3, "u32")).numpy()


@pytest.mark.parametrize(
    ("more", "array", "message"),
    [
        (
            'views.x = { shape = "(4,)", strides = "(0,)" }',
            "&x",
            "the view of x has strides, so it does not tell the tensor's length; in "
            'place of arrayLength, use a uniform that is derived from "x.size"',
        ),
        ("", "&x[0]", "&x[0] is no pointer to a buffer's runtime-sized array"),
        ("", "x", "x is no pointer to a buffer's runtime-sized array"),
    ],
)
def test_what_has_no_length_is_refused_by_line(tmp_path, more, array, message):
    project = Project(tmp_path)
    project.manifest(TEMPLATE.format("k", "u32") + more)
    project.body(f"n[0] = arrayLength({array});")
    assert project.error().split("\n")[0] == f"templates/k.j2:3: {message}"
