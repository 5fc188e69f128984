"""The test helper fails on each kind of wrong kernel."""

import numpy as np
import pytest

import wgpack
from wgpack.testing import check_kernel

MANIFEST = """
    template = "NAME.wgsl.j2"
    threads = "y.size"
    axes.T = ["f32", "f16"]
    axes.WAY = [0, 1]
    inputs.x = { type = "T" }
    outputs.y = { type = "T", shape = "x.shape", start = "overwritten" }
    uniforms.taps = { type = "f32", length = 9 }
"""
STORE = "y[global_idx] = x[global_idx] * {{ T }}({{ taps.at(8) }});"
BODIES = {
    "right": STORE,
    "wrong_fallback": STORE + " y[global_idx] += {{ WAY }};",
    "leaves_zeros": "if x[global_idx] != 0 { " + STORE + " }",
}
CASE = {"x": np.arange(5, dtype="f4"), "taps": np.arange(9.0)}
CASES = [CASE, CASE | {"x": CASE["x"].astype("f2")}]


def reference(x, taps):
    return x * taps[8]


@pytest.fixture(scope="module")
def check(bake):
    files = {}
    for name, body in BODIES.items():
        files[f"manifests/{name}.toml"] = MANIFEST.replace("NAME", name)
        files[f"templates/{name}.wgsl.j2"] = f"{{% call main() %}}{body}{{% endcall %}}"
    bundle = bake(files)

    def run(name, cases=CASES, **options):
        return check_kernel(name, reference, cases, bundle=bundle, **options)

    return run


def test_a_right_kernel_reaches_every_variant(check):
    assert len(check("right")) == 4
    assert len(check("right", CASE, devices="tiny", complete=False)) == 2


def test_a_variant_that_is_never_chosen_is_still_run(check):
    with pytest.raises(AssertionError, match=r"from wrong_fallback\[T=f32,WAY=1\]"):
        check("wrong_fallback")
    assert check("wrong_fallback", every_variant=False, complete=False)


def test_an_output_that_is_not_overwritten(check):
    with pytest.raises(AssertionError, match="nan"):
        check("leaves_zeros")


def test_a_variant_that_no_case_reached(check):
    with pytest.raises(AssertionError) as caught:
        check("right", [CASE])
    assert str(caught.value) == (
        "right: no case reached right[T=f16,WAY=0], right[T=f16,WAY=1]"
    )


def test_bad_input(check):
    with pytest.raises(wgpack.Error, match="dict of arguments, but case 0 is a tuple"):
        check("right", [(CASE["x"],)])
    with pytest.raises(wgpack.Error, match="but got 'small'"):
        check("right", devices="small")
    with pytest.raises(wgpack.Error, match="give its bundle as bundle="):
        check_kernel("right", reference, CASES)
