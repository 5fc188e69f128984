"""A bool in workgroup memory is baked as a u32, since NVIDIA loses stores to it."""

import re

import pytest

import wgpack
from backends import backend
from projects import Project, use_compilers

DECLARATIONS = """
alias Flag = bool;
alias Pair = array<Flag, 2>;
struct Cell { n: u32, @size(16) on: Flag, lanes: vec3<bool>, pair: Pair }
struct Tally { count: atomic<u32>, cells: array<Cell, 3> }
var<workgroup> flags: array<Flag, 70>;
var<workgroup> one: bool;
var<workgroup> lanes: vec4<bool>;
var<workgroup> tally: Tally;
fn first(cell: Cell) -> bool { return cell.pair[0]; }
"""
# The first thread's statements, then an expression and its value.
STEPS = [
    ("", "one || any(lanes) || tally.cells[2].pair[1]", 0),
    ("one = true;", "one", 1),
    ("one &= flags[1];", "one", 0),
    ("one |=!flags[1];", "(one)", 1),
    ("lanes.y = one; lanes[3] = !lanes.x;", "dot(vec4u(lanes), vec4(1u, 2, 4, 8))", 10),
    ("lanes &= vec4(true, true, true, false);", "all(lanes.yy) && !lanes.w", 1),
    ("let p = &flags[1]; *p = !*p;", "*p & flags[1]", 1),
    ("let c: ptr<workgroup, Cell> = &tally.cells[1]; (*c).n++;", "(*c).n", 1),
    ("let q = c; (*q).lanes = lanes.xyz;", "tally.cells[1].lanes[1]", 1),
    ("*c = Cell(7, true, vec3(false), Pair(true, false));", "first(*c)", 1),
    ("tally.cells[0] = tally.cells[1];", "tally.cells[0].n", 7),
    ("var copy = tally.cells; copy[2].on = true; tally.cells = copy;", "copy[0].on", 1),
    ("atomicAdd(&tally.count, u32(tally.cells[2].on));", "atomicLoad(&tally.count)", 1),
    ("flags[u32(flags[1]) + 3] = flags[u32(!one) + 1];", "flags[4]", 1),
    (
        "var turns = 0; for (one = false; !one; one = turns > 2) { turns++; }",
        "turns",
        3,
    ),
    ("if(one) { let one = 5u; turns = i32(one); }", "turns", 5),
]
BODY = """
  for (var i = local_idx * 3; i < 70; i += 96) { flags[i] = true; }
  let all_flags = workgroupUniformLoad(&flags);
  if workgroupUniformLoad(&flags[69]) && !workgroupUniformLoad(&lanes).x {
    workgroupBarrier();
  }
  if local_idx == 0 {
    var seen = all_flags;
    for (var i = 0; i < 70; i++) { y[0] += u32(seen[i]); }
""" + "\n".join(
    f"{statements} y[{i}] = u32({value});"
    for i, (statements, value, _) in enumerate(STEPS, 1)
)
PLAIN = """
@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(32)
fn go(@builtin(local_invocation_index) local_idx: u32) {
"""
PARAMETERS = """
alias Flags = ptr<workgroup, array<bool, 4>>;
var<workgroup> flags: array<bool, 4>;
fn flip(p: ptr<workgroup, bool>) { *p = !*p; }
fn last(all: Flags) -> bool { flip(&(*all)[3]); return(*all)[3]; }
"""


@pytest.fixture(scope="module")
def path(bake):
    launch = f'workgroups = 1\noutputs.y.shape = "[{len(STEPS) + 1}]"\n'
    return bake(
        {
            "manifests/plain.toml": f'{launch}wgsl = "k.wgsl"',
            "templates/k.wgsl": f"{DECLARATIONS}{PLAIN}{BODY} }} }}",
            "manifests/template.toml": f'{launch}template = "k.j2"\n'
            'workgroup_size = 32\noutputs.y.type = "u32"',
            "templates/k.j2": f"{DECLARATIONS}{{% call main() %}}{BODY} }}"
            "{% endcall %}",
        }
    )


@pytest.mark.parametrize("kernel", ["plain", "template"])
def test_every_kind_of_load_and_store(gpu, path, kernel):
    wanted = [24, *(value for _, _, value in STEPS)]
    assert gpu.load(path)[kernel]().numpy().tolist() == wanted


@pytest.mark.parametrize("key", ["plain[]", "template[]"])
def test_the_memory_holds_words_and_is_counted_so(path, key):
    bundle = wgpack.Bundle.open(path)
    assert re.findall(r"var<workgroup> \w+: (.*);", bundle.source(key)) == [
        *("array<u32, 70>", "u32", "vec4<u32>", "wp_Tally_words")
    ]
    # Each variable is rounded up to 16 bytes, and a Cell takes 64.
    needed = bundle._variant(key)["limits"]["max-compute-workgroup-storage-size"]
    assert needed == 288 + 16 + 16 + (16 + 3 * 64)


def test_a_pointer_that_is_a_parameter(gpu, tmp_path, monkeypatch):
    use_compilers(monkeypatch, "Tint")
    project = Project(tmp_path)
    project.manifest('wgsl = "k.wgsl"\nworkgroups = 1\noutputs.y.shape = "[1]"')
    body = "if local_idx == 0 { y[0] = u32(last(&flags)) + u32(flags[3]); } }"
    project.template(PARAMETERS + PLAIN + body, "k.wgsl")
    assert project.build().validated["Tint"] == 1
    if backend() == "dawn":
        assert gpu.load(project.output).k().item() == 2


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("on++;", "a bool cannot be counted up or down"),
        ("_ = on.x;", "on.x is no part of its variable's type"),
    ],
)
def test_what_cannot_be_rewritten_is_refused_by_line(tmp_path, statement, message):
    project = Project(tmp_path)
    project.body(statement, before="var<workgroup> on: bool;")
    assert project.error().split("\n")[0] == f"templates/k.j2:3: {message}"
