"""Kernels that take any number of inputs."""

import inspect

import numpy as np
import pytest

import wgpack
import wgpack_aot
from backends import backend
from gpu.kernels.cases import noise, with_steps
from platforms import f16_case
from wgpack._testing.trial import runtime_for
from wgpack.testing import check_kernel

LARGER = """
    inputs.p = {{ type = "i32" }}
    inputs.q = {{ type = "{}", variadic = true }}
    outputs.y = {{ type = "i32", shape = "broadcast(p.shape, q.shape)" }}
    steps = [{{ call = "maximum", args = {{ a = "p", b = "q", out = "y" }} }}]
"""


def has_16_buffers(gpu):
    return gpu.device.limits["max-storage-buffers-per-shader-stage"] >= 16


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("count", [1, 2, 3, 7, 32])
def test_concat_on_a_device_with_8_storage_buffers(gpu, count, dtype):
    small = runtime_for("baseline", backend())
    assert small.device.limits["max-storage-buffers-per-shader-stage"] == 8
    arrays = [noise((3, (i + 2) % 5, 3), dtype, i) for i in range(count)]
    joined = small.load().concat(*map(small.tensor, arrays), axis=1)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(arrays, 1))


def test_concat_many(gpu):
    def case(dtype, inner, lengths):
        arrays = (noise((3, n, inner), dtype, i) for i, n in enumerate(lengths))
        return {f"x{i}": x for i, x in enumerate(arrays, 1)} | {"axis": -2}

    def joined(axis, **arrays):
        return np.concatenate(list(arrays.values()), axis)

    cases = [case("f4", 4, [0, 3, 1]), case("f2", 3, range(15)), case("u1", 2, [2, 6])]
    cases.append(case("i4", 33, range(20, 35)))
    if not has_16_buffers(gpu):
        pytest.skip("the device allows a shader fewer than 16 storage buffers")
    options = {"bundle": with_steps("concat_many"), "devices": ["normal", "tiny"]}
    check_kernel(
        "concat_many", joined, cases, rtol=0, atol=0, complete=False, **options
    )


@pytest.mark.parametrize(
    ("count", "dtype", "dispatches"),
    [(3, "f4", 1), (15, "c8", 1), f16_case(32, "f2", 3), (230, "i4", 30), (4, "u1", 3)],
)
def test_concat_joins_many_at_once(gpu, ops, count, dtype, dispatches):
    arrays = [noise((3, i % 3 + 1, 3), dtype, i) for i in range(count)]
    tensors = [gpu.tensor(array) for array in arrays]
    joined = ops.concat(*tensors, axis=1).numpy()
    np.testing.assert_array_equal(joined, np.concatenate(arrays, 1))
    if has_16_buffers(gpu):
        assert len(ops.concat.explain(*tensors, axis=1).keys) == dispatches


def test_a_late_input_of_the_wrong_shape_is_named(gpu, ops):
    tensors = [gpu.zeros((2, 3))] * 19 + [gpu.zeros((2, 4))]
    with pytest.raises(wgpack.Error, match=r"^concat: .* and b is input 20\)"):
        ops.concat(*tensors)


def test_concat_of_one_tensor_many_times_into_an_output(gpu, ops):
    x, out = gpu.tensor([1, 2]), gpu.zeros((10,), "i32")
    with gpu.capture() as step:
        assert ops.concat(*[x] * 5, out=out) is out
    x.write(np.array([3, 4], "i4"))
    step.replay()
    assert out.numpy().tolist() == [3, 4] * 5
    assert ops.concat(b=out[:1], a=x).numpy().tolist() == [3, 4, 3]


def test_a_further_input_that_is_no_tensor(gpu, ops):
    x = gpu.tensor([1, 2])
    with pytest.raises(wgpack.Error, match=r"^concat: input 3 is None$"):
        ops.concat(x, x, None)
    with pytest.raises(wgpack.Error, match="input 4 must be a Tensor, but got list"):
        ops.concat(x, x, x, [1])


def test_a_users_kernel(gpu, bake):
    bundle = bake({"manifests/larger.toml": LARGER.format("i32")})
    larger = gpu.load(bundle).larger
    assert str(inspect.signature(larger)) == "(p, q, *more, y=None)"
    inputs = gpu.tensor([1, 9, 1]), 2, gpu.tensor([7, 0, 0]), 3
    assert larger(*inputs).numpy().tolist() == [7, 9, 3]


SHADER = """
    template = "larger.wgsl.j2"
    threads = "1"
    inputs.p = { type = "i32" }
    outputs.y = { type = "i32", shape = "p.shape" }
    uniforms.floor = { type = "i32", default = 0 }
"""
WITH_MANY = {
    "manifests/larger.toml": SHADER + 'inputs.q = { type = "i32", variadic = "top" }',
    "manifests/top.toml": SHADER
    + 'inputs.q.type = "i32"\ninputs.r = { type = "i32", optional = true }',
    "templates/larger.wgsl.j2": "{% call main() %}y[0] = p[0];{% endcall %}",
}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("top", "default = 0", "default = 1", "the same types and defaults"),
        ("top", 'y = { type = "i32"', 'y = { type = "u32"', "the same types"),
        ("top", 'q.type = "i32"', 'q.type = "u32"', "inputs of the type i32"),
        ("larger", '"top"', '""', "must be true, false or a kernel's name"),
        (
            "larger",
            "threads",
            'checks = [{ test = "p.size > 1", message = "short" }]\nthreads',
            "must repeat the checks",
        ),
    ],
)
def test_a_kernel_of_many_that_differs(bake, name, old, new, message):
    file = f"manifests/{name}.toml"
    with pytest.raises(wgpack_aot.BuildError, match=f"q.variadic: .*{message}"):
        bake(WITH_MANY | {file: WITH_MANY[file].replace(old, new)})


def test_explain_says_why_a_call_is_joined_in_pairs():
    gpu = runtime_for("baseline", backend())
    (reason, *_) = gpu.load().concat.explain(*[gpu.zeros(4)] * 3).rejected
    assert "concat_many" in reason and "max-storage-buffers" in reason


def test_a_usage_file_keeps_the_pairs_for_other_devices(tmp_path):
    for name, text in (WITH_MANY | {"usage.txt": "top[]"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    output, usage = tmp_path / "kept.wgpack", tmp_path / "usage.txt"
    wgpack_aot.build(tmp_path, output, keep_usage=usage)
    bundle = wgpack.Bundle.open(output)
    assert sorted(bundle.keys()) == ["larger[]", "top[]"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (LARGER.format("u32"), "needs both inputs and the output to have one type"),
        (LARGER.format("i32") + 'inputs.r = { type = "i32" }', "second of two inputs"),
        (LARGER.format("i32") + "let.more = 1", "takes the name more"),
        (LARGER.format("i32").replace("true", '"lager"'), "not a kernel .*'larger'"),
        (LARGER.format("i32").replace("true", '"larger"'), "needs optional inputs"),
    ],
)
def test_a_kernel_that_cannot_be_variadic(bake, manifest, message):
    with pytest.raises(wgpack_aot.BuildError, match=f"q.variadic: .*{message}"):
        bake({"manifests/larger.toml": manifest})
