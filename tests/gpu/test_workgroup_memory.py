"""Workgroup memory starts as zeros, unless a program says that it overwrites it."""

import numpy as np
import pytest

import wgpack
from platforms import f16_case
from runtime_support import isolated, swiftshader
from wgpack.testing import check_kernel

# A declaration, then WGSL for cell `i`, the number of cells and a value that is not 0.
KINDS = {
    "scalar": ("var<workgroup> m: f32;", "m", 1, "1.0"),
    "bool": ("var<workgroup> m: array<bool, 70>;", "m[i]", 70, "true"),
    "nested": (
        "const N = 3; var<workgroup> m: array<array<array<vec3i, 5>, N * 2>, 7>;",
        "m[i % 7][i / 7 % 6][i / 42].z",
        210,
        "-1",
    ),
    "structs": (
        """alias M = mat2x3f; struct A { a: atomic<i32>, b: array<M, 3> }
        struct B { n: u32, items: array<A, 20> } var<workgroup> m: B;""",
        "m.items[i % 20].b[i / 20][1].z",
        60,
        "1.0",
    ),
    "stated": (
        """const N = u32(cross(vec3f(3, 0, 0), vec3f(0, 3, 0)).z);
        var<workgroup> m: array<array<u32, N>, 10>;""",
        "m[i % 10][i / 10]",
        90,
        "1u",
    ),
    "override": ("override N = 99; var<workgroup> m: array<u32, N>;", "m[i]", 99, "1u"),
    "f16": ("var<workgroup> m: array<vec2h, 65>;", "m[i].y", 65, "1.0h"),
}
EACH_KIND = [f16_case(kind) if kind == "f16" else kind for kind in KINDS]
GROUPS = 50
MANIFEST = f"""
template = "{{name}}.j2"
workgroups = {GROUPS}
workgroup_size = 32
workgroup_memory = 4096
workgroup_start = "{{start}}"
outputs.dirty = {{{{ type = "u32", shape = "({GROUPS},)" }}}}
"""
# Each workgroup counts the cells that are not zero, and leaves them all dirty.
COUNT = """
{declaration}
{{% call main() %}}
  if local_idx == 0 {{
    for (var i = 0u; i < {cells}; i++) {{
      dirty[workgroup_idx] += u32(bitcast<u32>(f32({cell})) != 0u);
      {cell} = {value};
    }}
  }}
{{% endcall %}}
"""
HISTOGRAM = """
template = "histogram.j2"
workgroups = "x.size // 256"
inputs.x = { type = "u32" }
outputs.counts = { type = "u32", shape = "(256,)", atomic = true, start = "zeroed" }
"""
BINS = """
var<workgroup> bins: array<atomic<u32>, 256>;
{% call main() %}
  atomicAdd(&bins[x[global_idx]], 1u);
  workgroupBarrier();
  atomicAdd(&counts[local_idx], atomicLoad(&bins[local_idx]));
{% endcall %}
"""
# Launched by threads, so the guard turns some away; they must still zero their share.
PEAK = """
template = "peak.j2"
threads = "x.size"
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "x.shape" }
"""
PEAKS = """
var<workgroup> peaks: array<f32, 256>;
{% call main() %}
  y[global_idx] = max(peaks[255 - local_idx], x[global_idx]);
  peaks[255 - local_idx] = 1e9;
{% endcall %}
"""
# Threads set every bool, and the first counts them.
FLAGS = """
var<workgroup> flags: array<bool, 70>;
{% call main() %}
  for (var i = local_idx; i < 70u; i += 32u) {
    flags[i] = true;
  }
  workgroupBarrier();
  for (var i = 0u; i < 70u && local_idx == 0u; i++) {
    dirty[workgroup_idx] += u32(flags[i]);
  }
{% endcall %}
"""
CLAIM = 'workgroup_start = "overwritten"\n'


@pytest.fixture(scope="module")
def bundle(bake):
    files = {
        "manifests/histogram.toml": HISTOGRAM,
        "manifests/false_histogram.toml": HISTOGRAM + CLAIM,
        "templates/histogram.j2": BINS,
        "manifests/peak.toml": PEAK,
        "manifests/false_peak.toml": PEAK + CLAIM,
        "templates/peak.j2": PEAKS,
        "manifests/flags.toml": MANIFEST.format(name="flags", start="zeroed"),
        "templates/flags.j2": FLAGS,
    }
    for name, (declaration, cell, cells, value) in KINDS.items():
        files[f"templates/{name}.j2"] = COUNT.format(
            declaration=declaration, cell=cell, cells=cells, value=value
        )
        for start in ("zeroed", "overwritten"):
            manifest = MANIFEST.format(name=name, start=start)
            files[f"manifests/{start}_{name}.toml"] = manifest
    return bake(files)


def test_a_textbook_histogram(gpu, bundle):
    x = gpu.tensor(np.arange(2560, dtype="u4") % 256)
    assert set(gpu.load(bundle).histogram(x).numpy()) == {10}


def test_threads_that_are_turned_away_still_zero(gpu, bundle):
    x = np.arange(256 * GROUPS + 3, dtype="f4")
    np.testing.assert_array_equal(gpu.load(bundle).peak(gpu.tensor(x)).numpy(), x)


def test_no_store_to_an_array_of_bool_is_lost(gpu, bundle):
    assert gpu.load(bundle).flags().numpy().tolist() == [70] * GROUPS


@pytest.mark.parametrize("kind", EACH_KIND)
def test_every_cell_starts_as_zero(gpu, bundle, kind):
    assert gpu.load(bundle)[f"zeroed_{kind}"]().numpy().tolist() == [0] * GROUPS


@pytest.mark.parametrize("kind", EACH_KIND)
def test_every_cell_is_poisoned_under_test(gpu, bundle, kind):
    every = np.full(GROUPS, KINDS[kind][2], "u4")
    name = f"overwritten_{kind}"
    check_kernel(name, lambda: every, [{}], bundle=bundle, devices=["normal"])


@pytest.mark.parametrize(
    ("name", "reference", "x"),
    [
        ("histogram", lambda x: np.ones(256, "u4"), np.arange(256, dtype="u4")),
        ("peak", lambda x: x, np.ones(2, "f4")),
    ],
)
def test_a_false_claim_fails(bundle, name, reference, x):
    options = {"cases": [{"x": x}], "bundle": bundle, "devices": ["normal"]}
    check_kernel(name, reference, **options)
    with pytest.raises(AssertionError, match=f"of false_{name}, case 0"):
        check_kernel(f"false_{name}", reference, **options)


@isolated(environment=swiftshader)
def test_dawn_runs_both_forms_and_leaves_poison_off(bundle):
    import wgpudawn

    device = wgpudawn.gpu.request_adapter_sync().request_device_sync()
    mine = wgpack.Runtime(device).load(bundle)
    for name in ("zeroed_structs", "overwritten_structs"):
        assert not mine[name]().numpy().any()
