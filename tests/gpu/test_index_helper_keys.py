"""A shape-only index helper's rank is part of the key, as a view's is."""

import numpy as np

from runtime_support import same

MANIFEST = """
    template = "k.j2"
    threads = "out.size"
    axes.R = [1, 2, 4]
    params.dims = { type = "ints" }
    outputs.out = { type = "u32", shape = "prod(dims)" }
    views.walk = { shape = "dims", strides = "strides(dims[::-1])[::-1]", rank = "R" }
"""
TEMPLATE = """
    {% call main() %}
    let index = {{ walk.index("global_idx") }};
    out[global_idx] = {{ walk.offset("index") }};
    {% endcall %}
"""


def test_only_the_helpers_rank_tells_these_calls_apart(gpu, bake):
    k = gpu.load(bake({"manifests/k.toml": MANIFEST, "templates/k.j2": TEMPLATE})).k
    ranks = {(24,): 1, (4, 6): 2, (12, 2): 2, (2, 3, 4): 4, (2, 2, 3, 2): 4}
    for dims, rank in ranks.items():
        (dispatch,) = k.explain(dims=dims).dispatches
        assert (dispatch.key, dispatch.views["out"]) == (f"k[R={rank}]", (24,))
        same(k(dims=dims), np.arange(24).reshape(dims, order="F").ravel())
