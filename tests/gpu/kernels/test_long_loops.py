"""Old Mesa drivers end a thread's loops after 65,535 iterations, without a word.

There each kernel must be right at the greatest size that it takes, and refuse the next.
"""

import bisect

import numpy as np
import pytest

import wgpack
from projects import Project

REFUSAL = "loop iterations, and this Mesa driver silently ends loops"


def halves(*shape, axis=0):
    """Zeros and then ones along an axis, so that a sum which stops early is too low."""
    x = np.zeros(shape, "f4")
    np.moveaxis(x, axis, 0)[shape[axis] // 2 :] = 1
    return x


def attention(size, tokens):
    def call(n):
        q, v = np.zeros((1, tokens, 1, size), "f4"), halves(1, n, 1, size, axis=1)
        return "sdpa", [q, 0 * v, v], {}, 0.5

    return call


def cached_attention(n):
    new, v = np.ones((1, 1, 1, 260), "f4"), halves(1, 1, 20_000, 260, axis=2)
    v[:, :, n // 2 :] = 1
    return "attention", [0 * new, new, new, 0 * v, v], {"past": n - 1}, 0.5


def pool(n):
    return "average_pool", [halves(1, 1, n, 30, axis=2)], {"kernel_shape": (n, 30)}, 0.5


def shrink(n):
    options = {"sizes": (1, 1), "mode": "linear", "antialias": True}
    return "resize", [halves(n, 50)], options, 0.5


def tall_kernel(name):
    def call(n):
        w = halves(1, 1, n, 1, axis=2)
        # Of a transposed convolution, only the middle row meets every weight.
        options = {"pads": (n - 1, 0, n - 1, 0)} if name == "conv_transpose" else {}
        return name, [np.ones_like(w), w], options, n // 2

    return call


def int8_product(n):
    # Each weight is 1.
    b, scales = np.full((1, n, 16), 0x99, "u1"), np.ones((1, n), "f4")
    arrays = [halves(17, 32 * n, axis=1), b, scales]
    return "matmul_nbits", arrays, {"accuracy_level": 4}, 16 * n


# What makes a call and its result for an even size, and a size that is refused.
CALLS = {
    "attention, any head": (attention(260, 1), 20_000),
    "attention, tiles": (attention(63, 9), 120_000),
    "attention with a cache": (cached_attention, 20_000),
    "pool": (pool, 6000),
    "resize": (shrink, 400),
    "conv": (tall_kernel("conv"), 12_000),
    "conv_transpose": (tall_kernel("conv_transpose"), 12_000),
    "int8": (int8_product, 50_000),
}


def is_old(gpu):
    return "Mesa 22." in gpu.device.adapter.info["description"]


@pytest.fixture
def ops(gpu, ops):
    if not is_old(gpu):
        pytest.skip("needs Debian 12's lavapipe")
    return ops


@pytest.mark.parametrize(("call", "too_long"), CALLS.values(), ids=CALLS)
def test_right_up_to_the_size_that_is_refused(gpu, ops, call, too_long):
    def is_refused(n):
        name, arrays, options, _ = call(n)
        try:
            ops[name].explain(*map(gpu.tensor, arrays), **options)
        except wgpack.Error as error:
            assert str(error).startswith(f"{name}: ") and REFUSAL in str(error)
            return True
        return False

    sizes = range(0, too_long + 1, too_long // 100)
    first = bisect.bisect(sizes, False, lo=50, key=is_refused)
    assert 50 < first < len(sizes)
    name, arrays, options, wanted = call(sizes[first - 1])
    result = ops[name](*map(gpu.tensor, arrays), **options)
    np.testing.assert_allclose(result.numpy(), wanted, rtol=1e-4)


def test_a_count_on_the_gpu_is_taken_at_its_greatest(gpu, ops):
    _, arrays, options, _ = cached_attention(100)
    tensors = list(map(gpu.tensor, arrays))
    np.testing.assert_allclose(ops.attention(*tensors, **options).numpy(), 0.5, 1e-5)
    with pytest.raises(wgpack.Error, match=REFUSAL):
        ops.attention(*tensors, past=gpu.tensor(np.array([99], "u4")))


def counter(folder, iterations):
    project = Project(folder)
    project.more(f"""
        iterations = "{iterations}"
        uniforms.n = {{ type = "u32", gpu = true, max = 100000 }}
        let.more = "n + 1"
    """)
    project.body("for (var i = 0u; i < uniforms.n; i++) { y[0] += x[0]; }")
    return project


def test_a_projects_kernel_is_refused_only_where_it_would_be_cut_short(gpu, tmp_path):
    kernel, one = gpu.load(counter(tmp_path, "n").bundle()).k, gpu.tensor([1.0])
    assert kernel(one, n=60_000).item() == 60_000
    if is_old(gpu):
        with pytest.raises(wgpack.Error, match=f"^k: .* 100,000 {REFUSAL}"):
            kernel(one, n=100_000)
    else:
        assert kernel(one, n=100_000).item() == 100_000


def test_iterations_must_name_a_count_itself(tmp_path):
    assert (
        "cannot feed 'iterations' by way of more" in counter(tmp_path, "more").error()
    )
