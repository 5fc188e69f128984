import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import nbits_reference as reference
import wgpack
from gpu.kernels.cases import usable_keys
from platforms import f16_case, needs
from wgpack.testing import check_kernel

TYPES = ["f4", "f2"]
TYPE_CASES = ["f4", f16_case("f2")]


def product(rng, lead, k, n, bits=4, block_size=32, dtype="f4", extras=False, **more):
    case = reference.weights(rng, n, k, bits, block_size, dtype, extras)
    case["a"] = (rng.standard_normal((*lead, k)) / 2).astype(dtype)
    if extras:
        case["bias"] = rng.standard_normal(n).astype(dtype)
    return case | more


def exact_weights(case):
    """Give a case scales whose weights survive f16, to which matrix units round."""
    scales, step = case["scales"], 2.0 ** -(case["bits"] + 2)
    return case | {"scales": (np.rint(scales / step) * step).astype(scales.dtype)}


def check(cases, **options):
    options = {"complete": False, "devices": ["normal"]} | options
    return check_kernel("matmul_nbits", reference.matmul_nbits, cases, **options)


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_every_program_agrees_with_numpy(bits, dtype):
    rng = np.random.default_rng(bits)
    shapes = [
        ((1,), 1056, 37, 32),
        ((2,), 160, 70, 64),  # K ends inside a block
        ((), 96, 5, 16),
        ((3,), 40, 9, 32),
        ((1,), 301, 3, 256),
        ((2, 7), 256, 67, 128),
        ((70,), 67, 131, 16),
        ((133,), 100, 66, 32),
        ((37,), 224, 72, 64),
        ((19,), 1024, 12, 512),
    ]
    check(
        product(rng, lead, k, n, bits, block, dtype, extras)
        for (lead, k, n, block), extras in itertools.product(shapes, [False, True])
    )


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("bits", [4, 8])
def test_the_wide_tile_serves_four_and_eight_bits(gpu, bits, dtype):
    if not any("TILE=128" in key for key in usable_keys(gpu, "matmul_nbits.tiled")):
        pytest.skip("the wide tile needs more workgroup memory than the adapter has")
    case = product(np.random.default_rng(1), (130,), 36, 132, bits, 16, dtype, True)
    assert any("TILE=128" in key for key in check([case]))


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_long_k_is_split(gpu, bits, dtype):
    rng = np.random.default_rng(10)
    shapes = [((70,), 541, 35, 32), ((20,), 1056, 72, 64), ((20,), 576, 72, 16)]
    cases = [product(rng, *s[:3], bits, s[3], dtype, True) for s in shapes]
    prefixes = "nbits_parts", "matmul_nbits.matrix_units"
    wanted = usable_keys(gpu, *prefixes, dtype=dtype)
    assert check(map(exact_weights, cases)) >= {
        key for key in wanted if f"BITS={bits}" in key
    }


@pytest.mark.parametrize(
    ("rows", "tile"), [(30, 32), (75, 40), (90, 48), (100, 56), (125, 64)]
)
@pytest.mark.parametrize("n", [40, 5700])
def test_tiles_are_as_tall_as_suits_the_rows(rows, tile, n):
    case = product(np.random.default_rng(rows), (rows,), 1024, n, extras=True)
    keys = check([exact_weights(case)], every_variant=False)
    assert f"nbits_parts.tiled[BITS=4,T=f32,TILE={tile}]" in keys


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("bits", [4, 8])
def test_few_rows_of_many_weights(bits, dtype):
    case = product(np.random.default_rng(1), (15,), 544, 130, bits, 32, dtype, True)
    keys = check([exact_weights(case)])
    assert any(".few_rows[" in key and "TILE=64" in key for key in keys)


@pytest.mark.parametrize("dtype", TYPE_CASES)
def test_more_threads_share_a_long_row(gpu, dtype):
    rng = np.random.default_rng(1)
    # Only f16 has a wider team, and one of fewer rows.
    sizes = [(2, 3104), *[(1, 8224), (1, 96)] * (dtype == "f2")]
    cases = [product(rng, (m,), k, 10, dtype=dtype) for m, k in sizes]
    wanted = usable_keys(gpu, "matmul_nbits.decode[", dtype=dtype)
    rare = {key for key in wanted if "ROWS=4,SPLITS=4" not in key}
    assert check(cases) >= rare != set()


def int8_exact(rng, lead, k, n, bits, block_size, dtype, extras):
    """A case whose activations survive int8, so the usual tolerance holds."""
    case = product(rng, lead, k, n, bits, block_size, dtype, extras, accuracy_level=4)
    levels = rng.integers(-127, 128, (*lead, k // 32, 32))
    levels[..., 5] = rng.choice([-127, 127], levels.shape[:-1])
    steps = 2.0 ** rng.integers(-9, -6, (*lead, k // 32, 1))
    return case | {"a": (levels * steps).reshape(*lead, k).astype(dtype)}


@pytest.mark.parametrize("dtype", TYPE_CASES)
@pytest.mark.parametrize("bits", [4, 8])
def test_int8_products(gpu, bits, dtype):
    rng = np.random.default_rng(2)
    shapes = [((3, 13), 224, 70, 64), ((650,), 160, 1300, 32)]
    cases = [int8_exact(rng, *s[:3], bits, s[3], dtype, bits == 4) for s in shapes]
    # Matrix units come first where there are any.
    has_units = usable_keys(gpu, "matmul_nbits.matrix_units", dtype=dtype)
    keys = check(cases, every_variant=bool(has_units))
    assert sum("int8_product" in key for key in keys) == 2


def test_int8_activations_lose_about_one_part_in_a_hundred(gpu, ops):
    case = product(np.random.default_rng(3), (64,), 512, 64, accuracy_level=4)
    case["a"][7] = 0
    expected = reference.matmul_nbits(**case)
    error = np.abs(call(gpu, ops.matmul_nbits, case).numpy() - expected)
    assert 1e-4 < error.max() / np.abs(expected).max() < 1e-2
    assert not error[7].any()


@pytest.mark.parametrize("dtype", TYPE_CASES)
def test_int8_does_not_hide_activations_that_are_not_finite(gpu, ops, dtype):
    if usable_keys(gpu, "nbits_parts.matrix_units", dtype=dtype):
        pytest.skip("matrix units take this call, and do not quantize")
    case = int8_exact(np.random.default_rng(3), (40,), 64, 5, 4, 32, dtype, False)
    for row in range(32):
        case["a"][row, 33 * row % 64] = [np.nan, np.inf, -np.inf][row % 3]
    result = call(gpu, ops.matmul_nbits, case).numpy()
    assert np.isnan(result[:32]).all()
    assert np.isfinite(result[32:]).all()


def test_folded_grids_and_devices_without_features():
    rng = np.random.default_rng(4)
    cases = [
        product(rng, (1,), 64, 500),
        product(rng, (9,), 64, 500),
        product(rng, (3,), 40, 500),
        product(rng, (70,), 40, 500),
        product(rng, (520,), 8, 1030),
        product(rng, (70,), 512, 130),
        product(rng, (70,), 64, 132, dtype="f2"),
        int8_exact(rng, (150,), 128, 500, 4, 32, "f4", True),
        int8_exact(rng, (650,), 32, 1300, 4, 32, "f4", False),
    ]
    check(cases, devices=["tiny", "baseline"], every_variant=False)


@pytest.mark.parametrize("device", ["tiny", "baseline"])
def test_vectors_within_the_default_workgroup_memory(device):
    rng = np.random.default_rng(5)
    for m, n in (2, 520), (70, 28):
        keys = check([product(rng, (m,), 96, n, extras=True)], devices=[device])
        assert "matmul_nbits.tiled[BITS=4,DEPTH=16,T=f32,TILE=64,V=4]" in keys


@pytest.mark.parametrize(
    ("m", "k", "n"), [(0, 32, 4), (3, 32, 0), (1, 0, 5), (70, 0, 5)]
)
def test_empty_products(m, k, n):
    check([product(np.random.default_rng(5), (m,), k, n, extras=True)])


@pytest.mark.parametrize("m", [1, 8, 70])
@pytest.mark.parametrize("level", [0, 4])
@needs("shader-f16")
def test_f16_sums_are_formed_in_f32(m, level):
    b = np.array([[[0xFF] * 16, [0x11] * 16]], np.uint8)  # 32 of +7, then 32 of -7
    a, scales = np.full((m, 64), 1000, "f2"), np.ones((1, 2), "f2")
    case = {"a": a, "b": b, "scales": scales, "accuracy_level": level}
    assert not reference.matmul_nbits(**case).any()
    # Level 4 rounds 1000 / 127, which a fused multiply-add then shows.
    check([case], atol=0.02 if level else 0)


def test_a_large_activation_does_not_swamp_the_rest():
    """Weights of zero must hide it, which folding in the zero point would not."""
    case = product(np.random.default_rng(6), (1,), 64, 8)
    case["b"][:, 0, 0] = 0x88
    case["a"][0, :2] = 1e30
    check([case])


def call(gpu, kernel, case):
    arrays = {k: gpu.tensor(v) for k, v in case.items() if isinstance(v, np.ndarray)}
    return kernel(**case | arrays)


@pytest.mark.parametrize(
    ("m", "k", "bits", "block_size"),
    [(1, 40, 4, 32), (9, 40, 4, 32), (1, 80, 2, 16), (40, 160, 2, 32), (2, 192, 8, 64)],
)
def test_agrees_with_onnx_runtime(gpu, ops, m, k, bits, block_size):
    case = product(np.random.default_rng(7), (m,), k, 12, bits, block_size, extras=True)
    names = ["a", "b", "scales", "zero_points", "", "bias"]
    node = helper.make_node(
        "MatMulNBits", names, ["y"], domain="com.microsoft",
        K=k, N=12, bits=bits, block_size=block_size,
    )  # fmt: skip
    a, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in "ay")
    constants = [numpy_helper.from_array(case[n], n) for n in names[1:] if n]
    model = helper.make_model(
        helper.make_graph([node], "oracle", [a], [y], constants),
        opset_imports=[
            helper.make_opsetid("", 21),
            helper.make_opsetid("com.microsoft", 1),
        ],
        ir_version=10,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,) = session.run(None, {"a": case["a"]})
    actual = call(gpu, ops.matmul_nbits, case | {"scales": case["scales"].ravel()})
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 3}, "bits must be 2, 4 or 8, but got 3"),
        (
            {"block_size": 24},
            "block_size must be a power of two from 16 to 512, but got 24",
        ),
        ({"accuracy_level": 5}, "accuracy_level must be from 0 to 4, but got 5"),
        (
            {"bits": 8},
            "b must have shape (N, 2, 32) for K=64, bits=8 and block_size=32, "
            "but has shape (3, 2, 16)",
        ),
        (
            {"scales": np.ones((2, 3), "f4")},
            "scales must have shape (3, 2) or be that flat, but has shape (2, 3)",
        ),
        ({"scales": np.ones((3, 2), "f2")}, "scales must be f32, like a, but got f16"),
        (
            {"zero_points": np.ones((3, 2), "u1")},
            "zero_points must have shape (3, 1) for bits=4, but has shape (3, 2)",
        ),
        ({"bias": np.ones(4, "f4")}, "bias must have shape (3,), but has shape (4,)"),
        ({"b": np.ones((3, 2, 16), "u4")}, "b must be u8, but got u32"),
        ({"a": np.ones((), "f4")}, "a needs at least one axis, but has shape ()"),
    ],
)
def test_bad_arguments_are_named(gpu, ops, change, message):
    case = product(np.random.default_rng(8), (1,), 64, 3) | change
    with pytest.raises(wgpack.Error) as caught:
        call(gpu, ops.matmul_nbits, case)
    assert str(caught.value) == f"matmul_nbits: {message}"


def test_gather_nbits():
    rng = np.random.default_rng(9)
    indices = [
        np.array([[0, 6, -1], [-7, 7, -8]], "i4"),
        np.array([3, 2**32 - 1, 2**31], "u4"),
        np.array(2, "i4"),
        np.zeros((1, 0), "i4"),
        rng.integers(-7, 7, 120).astype("i4"),
    ]
    cases = [
        reference.weights(rng, 7, 5 * block, bits, block, dtype, i % 2)
        | {"indices": ids}
        for dtype in TYPES
        for bits, block in [(2, 16), (4, 32), (8, 64)]
        for i, ids in enumerate(indices)
    ]
    check_kernel("gather_nbits", reference.gather_nbits, cases)
