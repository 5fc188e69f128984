"""Making, reading and writing tensors."""

import array
import collections
import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

from runtime_support import floats, raises, same, watching

GRID = np.arange(24).reshape(2, 3, 4)
PAIR = np.dtype([("key", "<u4"), ("weight", "<f4", (3,))])


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([[1.5, 2], [3, 4]], "<f4"),
        ((1, -2), "<i4"),
        (range(5), "<i4"),
        (2.5, "<f4"),
        ([1 + 2j, 3], "<c8"),
        (np.float16(2), "<f2"),
        ([True, False, True], "<u4"),
        (array.array("H", [1, 65535]), "<u4"),
        (bytearray(b"abcde"), "u1"),
        (memoryview(floats(3)), "<f4"),
        (np.zeros((0, 4)), "<f4"),
        (np.array([-(2**31), 2**31 - 1]), "<i4"),
        (np.array([2**32 - 1], "u8"), "<u4"),
        (np.array([np.nan, -np.inf, 0.5], np.longdouble), "<f4"),
        (np.arange(7, dtype="u1"), "u1"),
        (np.arange(3, dtype=">f2"), "<f2"),
        *((GRID.astype(f">{kind}4"), f"<{kind}4") for kind in "fiu"),
        (GRID.astype(">f8"), "<f4"),
        (GRID.astype(">i8"), "<i4"),
        (GRID.astype("i1"), "<i4"),
        (np.asfortranarray(GRID, "f4"), "<f4"),
        (GRID.astype("f4")[::-1, ::2, 1:].T, "<f4"),
        (np.broadcast_to(floats(3), (2, 3)), "<f4"),
        (np.frombuffer(b"\0" + floats(3).tobytes(), "f4", offset=1), "<f4"),
        (np.array([(1, (2, 3, 4))], PAIR.newbyteorder(">")), PAIR),
    ],
)
def test_array_likes_come_back_as_they_went(gpu, data, dtype):
    tensor, expected = gpu.tensor(data), np.array(data).astype(dtype)
    assert isinstance(tensor.dtype, np.dtype)
    assert tensor.dtype == tensor.numpy().dtype == dtype
    for name in ("shape", "ndim", "size", "nbytes"):
        assert getattr(tensor, name) == getattr(expected, name)
    assert np.asarray(tensor).tobytes() == expected.tobytes()
    other = gpu.zeros(tensor.shape, tensor.dtype)
    other.write(data)
    assert other.copy().numpy().tobytes() == expected.tobytes()


def test_bytes_travel_packed(gpu):
    tensor = gpu.tensor(b"\x01\x02\x03\x04\x05")
    words = gpu.wrap(tensor.buffer(), 2, "u32")
    same(words, [0x04030201, 0x05])


def test_type_arguments(gpu):
    for name, dtype in {"f32": "f4", "f16": "f2", "i32": "i4", "u32": "u4"}.items():
        dtype = np.dtype(dtype)
        for spelling in (name, dtype.name, dtype, dtype.type, dtype.newbyteorder(">")):
            assert gpu.empty(1, spelling).dtype == dtype
            assert gpu.tensor([1], spelling).numpy().dtype == dtype
    assert gpu.zeros(3, "u8").dtype == np.uint8
    same(gpu.tensor([1e9, 2.0], "f16"), [np.inf, 2])
    for wrong in ("f4", "double", float, None):
        with raises(
            "a type is a NumPy dtype or one of f32, f16, i32, u32, u8, i8, u16, i16, "
            f"c64, but got {wrong!r}"
        ):
            gpu.zeros(1, wrong)
    with raises(
        "tensors cannot hold float64: use f32, f16, i32, u32, u8, i8, u16, i16, c64 "
        "or a struct"
    ):
        gpu.zeros(1, np.float64)


I32 = "does not fit i32 (-2147483648 to 2147483647)"
WHOLE = "is not a whole number, which i32 needs: round it first, as with np.rint"


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        ([1, 2**31], None, f"the value 2147483648 {I32}"),
        ([-(2**31) - 1], None, f"the value -2147483649 {I32}"),
        ([1.0, 1.5, 2.0], "i32", f"the value 1.5 {WHOLE}"),
        (
            np.array([1, 12.7], "f4"),
            "u8",
            f"the value 12.7 {WHOLE}".replace("i32", "u8"),
        ),
        ([np.nan], "i32", f"the value nan {I32}"),
        ([-1], "u32", "the value -1 does not fit u32 (0 to 4294967295)"),
        ([256], "u8", "the value 256 does not fit u8 (0 to 255)"),
        ([1j], "f32", "cannot convert complex numbers to f32"),
        ([-129], "i8", "the value -129 does not fit i8 (-128 to 127)"),
        ([65536], "u16", "the value 65536 does not fit u16 (0 to 65535)"),
        ("abc", None, "tensors hold numbers or structs, but got <U3"),
        (None, None, "tensors hold numbers or structs, but got object"),
        (np.zeros(1, PAIR), "f32", "cannot convert structs of key, weight to f32"),
        (
            np.zeros(1, [("b", "f4"), ("a", "f4")]),
            np.dtype([("a", "f4"), ("b", "f4")]),
            "cannot convert structs of b, a to "
            "struct(a: f32x1 at 0, b: f32x1 at 4; 8 bytes)",
        ),
        (
            np.zeros(1, [("a", "f8")]),
            None,
            "the struct field a is float64, but must be float32, float16, int32 or "
            "uint32",
        ),
    ],
)
def test_data_that_does_not_fit(gpu, data, dtype, message):
    with raises(message):
        gpu.tensor(data, dtype)


def test_shapes(gpu):
    for wrong in (-1, (2, 1.5), "ab", None, (1,) * 33):
        with raises(f"a shape is up to 32 whole numbers, but got {wrong!r}"):
            gpu.zeros(wrong)
    with raises(f"the shape [0, {2**70}] is too large, even for an empty tensor"):
        gpu.zeros((0, 2**70))
    same(gpu.zeros(np.array([2, 1])), [[0], [0]])
    same(gpu.zeros(()), 0)


def test_reshape_shares_memory_and_copy_does_not(gpu):
    x = gpu.tensor(floats(6))
    with watching(gpu._engine.core.pool, "take") as calls:
        views = x.reshape(2, 3), x.reshape((-1, 3)), x.reshape([2, -1])
    assert not calls
    duplicate = x.copy()
    x.write(floats(6) + 1)
    del x
    gpu.zeros(6)
    for view in views:
        same(view, floats(6).reshape(2, 3) + 1)
    same(duplicate, floats(6))
    for wrong in ([4, -1], [-1, -1], [7], [0, -1]):
        with raises(f"cannot reshape [6] to {wrong}"):
            duplicate.reshape(wrong)
    with raises(
        "copy: out must be like <wgpack.Tensor f32 [6]>, "
        "but got <wgpack.Tensor f32 [2, 3]>"
    ):
        duplicate.copy(out=views[0])


def test_a_refused_write_changes_nothing(gpu):
    x = gpu.tensor([1, 2])
    with raises("write needs the shape [2], but got [3]"):
        x.write([1, 2, 3])
    with raises(f"the value 0.5 {WHOLE}"):
        x.write([7, 0.5])
    same(x, [1, 2])


def test_python_protocols(gpu):
    x, one = gpu.tensor([1, 2]), gpu.zeros(1, "u32")
    one.write(7)
    assert one.item() == 7
    assert np.asarray(x, np.float64).dtype == np.float64
    x.numpy()[0] = 9
    same(gpu.tensor(x), [1, 2])
    with raises("item() needs one element, but the shape is [2]"):
        x.item()
    with raises("a tensor has no truth value: read it with item() or numpy()"):
        bool(x)
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with raises(
            "a tensor cannot be pickled or copied this way: use numpy() or copy()"
        ):
            duplicate(x)


def test_large_transfers_go_in_chunks(fresh):
    data = np.random.default_rng(0).integers(0, 256, (33 << 20) + 1, np.uint8)
    with watching(fresh._engine.core.backend, "write") as calls:
        tensor = fresh.tensor(data)
    assert [len(args[2]) >> 20 for args, _ in calls["write"]] == [0, 16, 16, 1]
    assert np.array_equal(tensor.numpy(), data)


def test_types_that_other_packages_add_to_numpy(gpu, ops):
    for kind in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn):
        data = np.array([1.5, -2, 256], kind)
        assert gpu.tensor(data).dtype == np.float32
        same(gpu.tensor(data), [1.5, -2, 256])
        same(gpu.tensor(data, "f16"), [1.5, -2, 256])
        with raises(f"the value 1.5 {WHOLE}"):
            gpu.tensor(data, "i32")
    assert gpu.tensor(np.array([-3], ml_dtypes.int4)).numpy().dtype == np.int32
    assert ops.cast(gpu.zeros(1), to="uint32").dtype == np.uint32


RECORD = np.dtype([("id", "i4"), ("at", "f4", (2,))])
SPREAD = (
    "a struct of id, at is made from a tuple, or from a structured array with those "
    "fields, but got "
)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            np.array([(2**32 + 5, (0, 0))], [("id", "i8"), ("at", "f8", (2,))]),
            f"the value 4294967301 in the field id {I32}",
        ),
        ([(2**31, (0, 0))], f"the value 2147483648.0 in the field id {I32}"),
        ([(1.5, (0, 0))], f"the value 1.5 in the field id {WHOLE}"),
        (
            np.zeros(1, [("id", "i4"), ("at", "f4", (3,))]),
            "the field at needs 2 numbers, but has 3",
        ),
        (
            np.zeros(1, [("id", "c8"), ("at", "f4", (2,))]),
            "a struct's fields hold real numbers, but got complex64",
        ),
        ([(1, (None, 0))], "a struct's fields hold real numbers, but got None"),
        ([("1", (0, 0))], "a struct's fields hold real numbers, but got '1'"),
        ([(1, (0, 2j))], "a struct's fields hold real numbers, but got 2j"),
        (
            [collections.namedtuple("Swapped", "at id")(4, 5)],
            "a struct of id, at is made from a tuple in that order, but Swapped has "
            "at, id",
        ),
        ([7], SPREAD + "int"),
        ([[1, 2, 3]], SPREAD + "int"),
        (np.ones(1), SPREAD + "ndarray"),
    ],
)
def test_struct_data_that_does_not_fit(gpu, data, message):
    tensor = gpu.tensor([(3, (4, 5))], RECORD)
    for upload in (lambda: gpu.tensor(data, RECORD), lambda: tensor.write(data)):
        with raises(message):
            upload()
    assert tensor.numpy().tobytes() == np.array([(3, (4, 5))], RECORD).tobytes()


def test_struct_data_is_converted_field_by_field(gpu):
    wide = np.array([(-7, [[0.5], [2]])], [("id", ">i8"), ("at", "f8", (2, 1))])
    expected = np.array([(-7, (0.5, 2))], RECORD)
    for data in (wide, [(-7, (0.5, 2))], list(expected)):
        assert gpu.tensor(data, RECORD).numpy().tobytes() == expected.tobytes()


def test_a_result_has_its_own_calls_struct_dtype(gpu, ops):
    first = gpu.tensor([0])
    for shape in [(2, 3), (3, 2), (6,)]:
        x = gpu.tensor(np.zeros(2, [("m", "f4", shape)]))
        assert ops.gather(x, first).dtype == x.dtype
