"""Subgroup programs on SwiftShader, whose subgroups hold 4 threads.

The other tests run them at the test adapter's size: 8 on lavapipe, 32 on NVIDIA.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import wgpack
from gpu.kernels import test_macros, test_rows, test_sdpa
from gpu.kernels.cases import check, noise
from runtime_support import swiftshader

PROJECT = {
    "manifests/combine.toml": test_macros.MANIFEST,
    "templates/combine.wgsl.j2": test_macros.TEMPLATE,
    "manifests/width.toml": """
        doc = "The subgroup size."
        template = "width.wgsl.j2"
        workgroups = 1
        outputs.out = { type = "u32", shape = "(256,)" }
    """,
    "templates/width.wgsl.j2": """
        {% call main() %} out[local_idx] = subgroupAdd(1u); {% endcall %}
    """,
}


def run_subgroup_programs(bundle):
    gpu = wgpack.Runtime()
    sizes = gpu.load(bundle).width().numpy()
    test_macros.test_reduce_with_and_without_subgroups(bundle)

    shapes = [(3, 132), (3, 576), (2, 8192), (2, 8196)]
    logits = [{"x": noise(shape, "f4")} for shape in shapes]
    logits.append({"x": test_rows.hard_logits(256, "f4")})
    reached = check("softmax", test_rows.softmax, logits, atol=1e-30, complete=False)
    for norm in (test_rows.rms_norm, test_rows.layer_norm):
        cases = test_rows.norm_cases(shapes, "f4", bias=norm is test_rows.layer_norm)
        reached |= check(norm.__name__, norm, cases, complete=False)
    heads = [test_sdpa.case(70, 300, 2, 1, size, causal=True) for size in (20, 64)]
    reached |= test_sdpa.check(heads, every_variant=False)

    stock = wgpack.Bundle.open()
    variants = zip(stock.keys(), map(stock._variant, stock.keys()), strict=True)
    missed = {
        key
        for key, variant in variants
        if "subgroups" in variant["features"] and not gpu._engine.facts.lacks(variant)
    } - reached
    assert not missed, f"add cases for {sorted(missed)}"
    print("subgroup sizes:", *np.unique(sizes))


def test_subgroups_of_four(bake):
    paths = [os.environ["PYTHONPATH"], str(Path(__file__).resolve().parents[2])]
    done = subprocess.run(
        [sys.executable, __file__, bake(PROJECT)],
        env=os.environ | swiftshader() | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "subgroup sizes: 4\n"


if __name__ == "__main__":
    run_subgroup_programs(sys.argv[1])
