"""What `wgpack init --from` writes must build, and give the shader's own results."""

import tomllib

import numpy as np
import pytest

import wgpack
import wgpack_aot
from runtime_support import floats, same
from wgpack_aot._cli.main import main

HEAD = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> bins: array<atomic<u32>>;
@group(0) @binding(3) var<storage, read_write> also: array<f32>;
struct Ids { @builtin(global_invocation_id) at: vec3u, @builtin(workgroup_id) g: vec3u }
fn flat(v: vec3u) -> u32 { return v.y * 5 + v.x; }
fn first(ids: Ids) -> u32 { return ids.at.x; }
"""
ID = "@builtin(global_invocation_id) id: vec3u"
# A kernel's parameters, an expression for `i`, and the shape that its grid is made for.
GRIDS = {
    "member": (ID, "id.y * 5 + id.x", (3, 5)),
    "swizzle": (ID, "dot(id.gr, vec2(5u, 1u))", (3, 5)),
    "index": (ID, "id[1] * 5 + id[0]", (3, 5)),
    "passed": (ID, "flat(id)", (3, 5)),
    "converted": (ID, "0u; let p = vec3i(id); i = u32(p.y * 5 + p.x)", (3, 5)),
    "in_a_struct": ("ids: Ids", "ids.at.y * 5 + ids.at.x", (3, 5)),
    "by_group": ("@builtin(workgroup_id) g: vec3u", "g.y * 5 + g.x", (3, 5)),
    "deep": (ID, "id.z * 15 + flat(id)", (2, 3, 5)),
    "whole": (ID, "dot(id, vec3(1u, 5u, 15u))", (2, 3, 5)),
    "narrow": ("ids: Ids", "first(ids)", (15,)),
    "hidden": (ID, "id.x; { let id = vec3(0u); i += id.y; }", (15,)),
}
# Statements, and whether y is then a result.
BUFFERS = {
    "stored": ("y[i] = x[i];", True),
    "stored_first": ("y[i] = x[i] + 1; if i < 99 { y[i] -= 1; }", True),
    "pointed_at": ("let p = &y[i]; *p = x[i] + f32(arrayLength(&y) - 15);", True),
    "added": ("y[i] += x[i];", False),
    "read": ("y[i] = y[i] + x[i];", False),
    "read_by_pointer": ("let p = &y; (*p)[i] += x[i];", False),
    "stored_in_a_branch": ("if i > 99 { y[i] = 0; } y[i] += x[i];", False),
    "stored_after_the_body": (
        "var v = 0.0; for (var j = 0; j < 1; y[i] = v) { v = y[i] + x[i]; j++; }",
        False,
    ),
    "stored_by_a_changing_index": (
        "if i == 0 { var j = 0; let p = &j; y[*p] = 100;"
        "for (; j < 15; j++) { y[*p] += x[j]; } }",
        False,
    ),
    "stored_elsewhere": (
        "if i == 0 { var j = 0; y[j] = 100; for (; j < 15; j++) { y[j] += x[j]; } }",
        False,
    ),
}
OTHERS = {
    "histogram": (ID, "if id.x < 15 { atomicAdd(&bins[u32(x[id.x]) % 2], 1u); }"),
    "all_writable": (ID, "if id.x < arrayLength(&also) { y[id.x] = also[id.x]; }"),
}
FIXED = """
@group(0) @binding(0) var<storage, read_write> y: array<u32, 6>;
@compute @workgroup_size(1)
fn go(@builtin(global_invocation_id) id: vec3u) { y[id.y * 3 + id.x] = id.y + 1; }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    guarded = "if i < arrayLength(&x) {{ {} }}".format
    entries = {
        name: (parameters, f"var i = {index}; {guarded('y[i] = x[i];')}")
        for name, (parameters, index, _) in GRIDS.items()
    }
    for name, (statements, _) in BUFFERS.items():
        entries[name] = ID, f"let i = id.x; {guarded(statements)}"
    text = HEAD + "".join(
        f"@compute @workgroup_size(4) fn k_{name}({parameters}) {{ {body} }}\n"
        for name, (parameters, body) in (entries | OTHERS).items()
    )
    root = tmp_path_factory.mktemp("adopted")
    for name, source in (("many", text), ("fixed", FIXED)):
        (root / f"{name}.wgsl").write_text(source)
        assert main(["init", str(root), "--from", str(root / f"{name}.wgsl")]) == 0
    return root


@pytest.fixture(scope="module")
def mine(gpu, folder):
    return gpu.load(wgpack_aot.build(folder, folder / "out.wgpack").output)


@pytest.mark.parametrize("name", GRIDS)
def test_the_grid_has_the_axes_that_the_shader_reads(gpu, mine, name):
    shape = GRIDS[name][2]
    x = np.arange(1, 1 + np.prod(shape), dtype="f4").reshape(shape)
    same(mine[f"k_{name}"](gpu.tensor(x)), x)


def test_a_tensor_of_another_rank_is_refused(gpu, mine):
    with pytest.raises(wgpack.Error, match=r"x must be \[height, width\], but is"):
        mine.k_member(gpu.zeros((2, 3, 5)))


@pytest.mark.parametrize("name", BUFFERS)
def test_only_a_buffer_that_is_not_read_first_is_a_result(gpu, mine, name):
    x, y = gpu.tensor(floats(15)), gpu.tensor(np.full(15, 100, "f4"))
    if BUFFERS[name][1]:
        same(mine[f"k_{name}"](x), floats(15))
    else:
        mine[f"k_{name}"](x, y)
        same(y, floats(15) + 100)


def test_atomics_update_the_callers_tensor(gpu, mine):
    bins = gpu.tensor([10, 20], "u32")
    mine.k_histogram(gpu.tensor(floats(15)), bins)
    same(bins, [18, 27])


def test_a_writable_buffer_that_is_only_read_is_an_input(gpu, mine):
    same(mine.k_all_writable(gpu.tensor(floats(9))), floats(9))


def test_a_grid_that_no_input_tells_is_asked_for(gpu, folder, mine):
    text = (folder / "manifests" / "fixed.toml").read_text()
    assert "fill it in" in text
    assert tomllib.loads(text)["threads"] == ["threads_x", "threads_y"]
    y = gpu.zeros(6, "u32")
    mine.fixed(y, threads_x=3, threads_y=2)
    same(y, [1, 1, 1, 2, 2, 2])
