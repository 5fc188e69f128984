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
