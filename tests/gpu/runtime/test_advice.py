"""An error's advice is followed to the letter, and must work the first time."""

import re
from pathlib import Path

import numpy as np
import pytest

import wgpack
import wgpack_aot
from runtime_support import floats, raises, same
from stock_calls import calls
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


def follow_casts(ops, kernel, args):
    """Return whether a call was advised to cast. It must then be planned."""
    try:
        kernel.explain(**args)
    except wgpack.Error as error:
        casts = re.findall(r'ops\.cast\((\w+), to="(\w+)"\)', str(error))
        baked = re.search(r"is (f16|[iu]\d+|f32), and \w+ is baked for", str(error))
        assert casts or not baked, error
        if casts:
            kernel.explain(**args | {n: ops.cast(args[n], to=to) for n, to in casts})
        return bool(casts)
    return False


@pytest.mark.parametrize("type", ["i32", "u32", "u8", "i8", "u16", "i16", "c64"])
def test_every_advised_cast_exists_and_mends_the_call(gpu, ops, type):
    advised = 0
    for name, spelled in dict(calls(type, 2, 8)).items():
        tensors = {n: v for n, v in spelled.items() if isinstance(v, tuple)}
        tensors = {n: v for n, v in tensors.items() if isinstance(v[0], str)}
        # First only the tensors of the kernel's main type, and then masks and all.
        for only in (None, type):
            args = {n: gpu.zeros(shape, only or t) for n, (t, shape) in tensors.items()}
            advised += follow_casts(ops, ops[name], spelled | args)
    assert advised == 0 if type == "c64" else advised > 20


def test_tensors_of_one_type_are_cast_together(gpu, ops):
    a, b = gpu.tensor([[1, 2]], "u8"), gpu.tensor([[3], [4]], "u8")
    code = advice(lambda: a @ b, r"Convert a and b first, as with (.*)\.")
    same(ops.matmul(*eval(code.replace(" and ", ", "))), [[11]])


def test_no_cast_is_advised_for_c64(gpu):
    z = gpu.tensor([1j])
    assert advice(lambda: z * z, r"\n(No cast takes c64).* real and imaginary parts")


OUTER = """
    import wgpack

    def square(ops, x):
        outer = ops.matmul(x.reshape(-1, 1), x.reshape(1, -1))
        return ops.sum(outer, axis=0)

    def in_a_loop(ops, x):
        return wgpack.loop(2, lambda i, s: square(ops, s), x.copy())

    def state(ops, x):
        wide = ops.add(x.reshape(-1, 1), x)
        return ops.sum(wgpack.loop(2, lambda i, s: ops.sort(s), wide), axis=0)

    def ratio(ops, x):
        return ops.sort(x) * (1 / (len(x) - 2**20))
"""


def test_an_error_in_a_trace_names_its_line(gpu, bake):
    lines = {"square": 5, "in_a_loop": 5, "state": 12, "ratio": 16}
    manifest = 'trace = "f.py:{}"\ninputs.x = {{ type = "f32", shape = ["n"] }}'
    files = {f"manifests/{name}.toml": manifest.format(name) for name in lines}
    mine, x = gpu.load(bake(files | {"templates/f.py": OUTER})), gpu.zeros(2**20)
    for name, line in lines.items():
        with pytest.raises(wgpack.Error, match=rf"at f\.py:{line}\b") as caught:
            mine[name](x)
        assert "wp_" not in str(caught.value)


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
