"""An error's advice is followed to the letter, and must work the first time."""

import re
from pathlib import Path

import numpy as np
import pytest

import wgpack
import wgpack_aot
from runtime_support import floats, raises, same
from wgpack._spec.keys import split_key

FORWARD = """
    axes.T = ["f32", "i32"]
    inputs.x = { type = "T" }
    outputs.y = { type = "T", shape = "x.shape[::-1]" }
    scratch.s = { type = "T", shape = "x.shape" }
    steps = [
      { call = "exp", args = { x = "x", out = "s" } },
      { call = "transpose", args = { x = "s", out = "y" } },
    ]
"""


def advice(action, pattern):
    with pytest.raises(wgpack.MissingVariantError) as caught:
        action()
    return re.search(pattern, str(caught.value))[1]


@pytest.fixture(scope="module")
def project(bake):
    return Path(bake({"manifests/forward.toml": FORWARD})).parent


@pytest.mark.parametrize("shape", [(8, 384), (3, 5), (2, 3, 5, 7, 2), (33, 17)])
def test_a_pruned_bundle_names_all_the_keys_that_a_call_needs(gpu, project, shape):
    usage, pruned = project / "usage.txt", project / "pruned.wgpack"
    whole = gpu.load(project / "out.wgpack").forward
    stamps = wgpack.Bundle.open(project / "out.wgpack")._library()["stamps"]

    def rebuild(keys):
        # Stamped, or the kernels would be kept whole whatever the keys were.
        lines = (f"{key}  # stock {stamps[split_key(key)[0]]}" for key in keys)
        usage.write_text("\n".join(lines))
        wgpack_aot.build(project, pruned, keep_usage=usage)
        return gpu.load(pruned).forward

    keys, x = whole.explain(gpu.zeros((128, 384))).keys, gpu.zeros(shape)
    needed = set(whole.explain(x).keys)
    listed = advice(lambda: rebuild(keys)(x), r"add (.*) to the usage file")
    advised = re.split(r", | and ", listed)
    assert set(advised) == needed - set(wgpack.Bundle.open(pruned).keys())
    same(rebuild(keys + advised)(x), np.ones(shape[::-1]))


def test_a_stock_kernels_missing_type_is_mended_by_a_cast(gpu, ops, project):
    x = gpu.tensor([0, 0], "i32")
    with raises(
        "exp: no variant fits this call, which asks for exp[T=i32]\n"
        "  exp[T=i32]: x is i32, and T is baked for f32, f16\n"
        'Convert x first, as with ops.cast(x, to="f32").'
    ):
        ops.exp(x)
    for kernel in (ops.exp, gpu.load(project / "out.wgpack").forward):
        code = advice(lambda k=kernel: k(x), r"as with (ops\.cast.*)\.")
        same(kernel(eval(code, {"ops": ops, "x": x})), [1, 1])


def test_no_stock_kernel_advises_an_edit_to_its_manifest(gpu, ops):
    with pytest.raises(wgpack.MissingVariantError) as caught:
        ops.transpose(gpu.zeros((2,) * 9))
    assert "over its rank of 8" in str(caught.value)
    assert "manifests" not in str(caught.value)


def test_a_projects_missing_type_is_mended_by_the_edit(gpu, bake):
    def double(types):
        manifest = f"""
            template = "k.j2"
            threads = "y.size"
            axes.T = [{types}]
            inputs.x = {{ type = "T" }}
            outputs.y = {{ type = "T", shape = "x.shape" }}
        """
        body = "{% call main() %} y[global_idx] = 2 * x[global_idx]; {% endcall %}"
        return gpu.load(bake({"manifests/k.toml": manifest, "templates/k.j2": body})).k

    x = gpu.tensor(floats(3), "i32")
    added = advice(lambda: double('"f32"')(x), r"add (\S+) to the axis T")
    same(double(f'"f32", {added}')(x), [0, 2, 4])
