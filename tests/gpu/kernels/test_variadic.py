"""Kernels that take any number of inputs."""

import inspect

import numpy as np
import pytest

import wgpack
import wgpack_aot
from backends import backend
from gpu.kernels.cases import noise
from wgpack._testing.trial import runtime_for

LARGER = """
    inputs.p = {{ type = "i32" }}
    inputs.q = {{ type = "{}", variadic = true }}
    outputs.y = {{ type = "i32", shape = "broadcast(p.shape, q.shape)" }}
    steps = [{{ call = "maximum", args = {{ a = "p", b = "q", out = "y" }} }}]
"""


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("count", [1, 2, 3, 7, 32])
def test_concat_on_a_device_with_8_storage_buffers(gpu, count, dtype):
    small = runtime_for("baseline", backend())
    assert small.device.limits["max-storage-buffers-per-shader-stage"] == 8
    arrays = [noise((3, (i + 2) % 5, 3), dtype, i) for i in range(count)]
    joined = small.load().concat(*map(small.tensor, arrays), axis=1)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(arrays, 1))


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


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (LARGER.format("u32"), "needs both inputs and the output to have one type"),
        (LARGER.format("i32") + 'inputs.r = { type = "i32" }', "second of two inputs"),
        (LARGER.format("i32") + "let.more = 1", "takes the name more"),
    ],
)
def test_a_kernel_that_cannot_be_variadic(bake, manifest, message):
    with pytest.raises(wgpack_aot.BuildError, match=f"q.variadic: .*{message}"):
        bake({"manifests/larger.toml": manifest})
