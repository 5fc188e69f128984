"""The macros that users may import, as a project of their own would use them."""

import numpy as np
import pytest

from gpu.kernels.cases import noise
from wgpack.testing import check_kernel

SIZES = [1, 3, 100, 256]
MANIFEST = f"""
doc = "Each workgroup's sum, extremes and prefix sums, as every thread sees them."
template = "combine.wgsl.j2"
workgroups = "x.shape[0]"
workgroup_size = "SIZE"
axes.SIZE = {{ values = {SIZES}, from = "x.shape[1]" }}
axes.SUBGROUPS = [true, false]
inputs.x = {{ type = "i32" }}
outputs.out = {{ type = "i32", shape = "(*x.shape, 6)", start = "overwritten" }}
"""
TEMPLATE = """
{% import "stock/macros/reduce.wgsl.j2" as reduce %}
{{ reduce.workgroup("total", "sum", SIZE, "i32", SUBGROUPS) }}
{{ reduce.workgroup("highest", "max", SIZE, "i32", SUBGROUPS) }}
{{ reduce.workgroup("lowest", "min", SIZE, "vec2<i32>", SUBGROUPS) }}
{{ reduce.prefix_sum("before", SIZE, "i32") }}
{% call main() %}
  let mine = x[global_idx];
  out[6u * global_idx] = total(mine, local_idx);
  out[6u * global_idx + 1u] = total(-mine, local_idx);
  out[6u * global_idx + 2u] = highest(mine, local_idx);
  out[6u * global_idx + 3u] = lowest(vec2(0, mine), local_idx).y;
  let sums = before(mine, local_idx);
  out[6u * global_idx + 4u] = sums.x;
  out[6u * global_idx + 5u] = sums.y;
{% endcall %}
"""


def combined(x):
    total, highest, lowest = (f(x, 1, keepdims=True) for f in (np.sum, np.max, np.min))
    columns = total, -total, highest, lowest, np.cumsum(x, 1) - x, total
    return np.stack(np.broadcast_arrays(*columns), -1)


@pytest.fixture(scope="module")
def bundle(bake):
    files = {"manifests/combine.toml": MANIFEST, "templates/combine.wgsl.j2": TEMPLATE}
    return bake(files)


def test_reduce_with_and_without_subgroups(bundle):
    cases = [{"x": noise((9, size), "i4") >> 10} for size in SIZES]
    check_kernel("combine", combined, cases, bundle=bundle, devices=["normal"])


PRODUCT = """
doc = "relu(a @ b), where b is made from its indices and never stored."
inputs.a = { type = "f32" }
params.columns = { type = "int" }
outputs.out = { type = "f32", shape = "(M, N)", start = "overwritten" }
uniforms = { M = "a.shape[0]", K = "a.shape[1]", N = "columns" }
axes = { FLIPPED = [false, true], PAGES = [1, 2] }
"""
PROGRAM = """
[[programs]]
name = "side_{side}"
template = "product.wgsl.j2"
workgroup_start = "overwritten"
needs = {needs}
constants = {{ SIDE = {side}, LANES = {lanes} }}
workgroup_size = {threads}
workgroups = "ceil_div(M, 48) * ceil_div(N, 32)"
"""
PRODUCT_TEMPLATE = """
{% import "stock/macros/product.wgsl.j2" as product %}
{% set block = (SIDE, 16) if SIDE else (2, 8) %}
{{ product.tiled(48, 32, 16, block[0], block[1], 8, 8, FLIPPED, SIDE, LANES, PAGES) }}
fn load_a(m: u32, k: u32) -> array<f32, 8> {
  var run: array<f32, 8>;
  for (var i = 0u; i < 8u && k + i < uniforms.K; i++) {
    run[i] = a[m * uniforms.K + k + i];
  }
  return run;
}
fn unpack_a(run: array<f32, 8>, quad: u32) -> vec4<f32> {
  let i = 4u * quad;
  return vec4(run[i], run[i + 1u], run[i + 2u], run[i + 3u]);
}
fn load_b(k: u32, n: u32) -> vec2<u32> { return vec2(k, n); }
fn unpack_b(at: vec2<u32>, quad: u32) -> vec4<f32> {
  let along = 4u * quad + vec4(0u, 1u, 2u, 3u);
  return vec4<f32>((at.x + 3u * at.y + {{ 1 if FLIPPED else 3 }}u * along) % 7u) - 3.0;
}
fn store(m: u32, n: u32, sums: vec4<f32>) {
  for (var i = 0u; i < 4u && n + i < uniforms.N; i++) {
    out[m * uniforms.N + n + i] = max(sums[i], 0.0);
  }
}
{% call main() %}
  multiply_tile(workgroup_idx, vec2(uniforms.M, uniforms.N), 0u, uniforms.K, local_idx);
{% endcall %}
"""


def test_a_product_with_its_own_loads_and_last_step(bake):
    manifest = PRODUCT
    for side, lanes in [(16, 32), (8, 8), (0, 1)]:
        sizes = [f"subgroup-matrix-f16-f32-{side}x{side}x{side}"]
        needs = [*sizes, f"subgroup-size-{lanes}"] if side else []
        manifest += PROGRAM.format(
            side=side,
            lanes=lanes,
            needs=needs,
            threads=96 // side * lanes if side else 96,
        )
    bundle = bake(
        {
            "manifests/product.toml": manifest,
            "templates/product.wgsl.j2": PRODUCT_TEMPLATE,
        }
    )

    def reference(a, columns):
        k, n = np.indices((a.shape[1], columns))
        return np.maximum(a @ ((k + 3 * n) % 7 - 3), 0)

    # More than a band of tiles, with every edge ragged; and no K at all.
    cases = [
        {"a": np.rint(noise((m, k), "f4")), "columns": n}
        for m, k, n in [(500, 45, 70), (1, 1, 1), (5, 0, 3)]
    ]
    check_kernel("product", reference, cases, bundle=bundle, devices=["normal"])
