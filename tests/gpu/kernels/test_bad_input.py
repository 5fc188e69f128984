import numpy as np
import pytest

import wgpack

# Inputs are shapes of f32 tensors, or (type, shape).
REFUSED = [
    ("sort", [()], {}, "x needs at least one axis, but has shape ()"),
    ("topk", [(3,)], {"k": 4}, "k must be from 0 to 3 for x of shape (3,), but is 4"),
    (
        "add",
        [(2, 3), (4,)],
        {},
        "a of shape (2, 3) and b of shape (4,) do not broadcast",
    ),
    ("less", [(0,), (2,)], {}, "a of shape (0,) and b of shape (2,) do not broadcast"),
    ("add", [(2,), ("f16", (2,))], {}, "b must be f32, like a, but got f16"),
    ("where", [(2,), (2,), (2,)], {}, "condition must be u32, but got f32"),
    (
        "where",
        [("u32", (3,)), (2,), ()],
        {},
        "condition of shape (3,), a of shape (2,) and b of shape () do not broadcast",
    ),
    *[
        (
            name,
            [(2, 3)],
            {"axis": axis},
            f"axis {axis} is out of range for x of shape (2, 3)",
        )
        for name in ["sum", "mean", "max", "min", "argmax", "softmax", "cumsum"]
        for axis in (2, -3)
    ],
    (
        "softmax",
        [(2, 3)],
        {"axis": None},
        "axis cannot be None; leave it out for its default of -1",
    ),
    (
        "sum",
        [(2, 3)],
        {"axis": (0, 2)},
        "axis (0, 2) is out of range for x of shape (2, 3)",
    ),
    ("max", [(2, 3)], {"axis": (1, -1)}, "axis (1, -1) names an axis twice"),
    ("argmin", [(2, 3)], {"axis": (0, 1)}, "axis must be an integer, but got (0, 1)"),
    (
        "min",
        [(2, 0)],
        {"axis": None},
        "x of shape (2, 0) has no elements along axis (0, 1)",
    ),
    (
        "clip",
        [(2,), (3,)],
        {},
        "x of shape (2,), min of shape (3,) and max of shape () do not broadcast",
    ),
    (
        "random_uniform",
        [],
        {"shape": (2, -1), "seed": 0},
        "shape may not hold a negative size, but is (2, -1)",
    ),
    (
        "random_uniform",
        [],
        {"shape": 2, "seed": -1},
        "seed must be from 0 to 2**64 - 1, but is -1",
    ),
    (
        "concat",
        [(2, 3), (1, 3), (2, 4)],
        {},
        "a of shape (3, 3) and b of shape (2, 4) may differ only along axis 0 "
        "(here a is inputs 1 to 2 joined and b is input 3)",
    ),
    (
        "concat",
        [(2, 3), (2, 3)],
        {"axis": None},
        "axis cannot be None; leave it out for its default of 0",
    ),
    *[
        (name, [(2, 0)], {}, "x of shape (2, 0) has no elements along axis -1")
        for name in ["max", "min", "argmax"]
    ],
    *[
        (
            "transpose",
            [(2, 3)],
            {"perm": perm},
            f"perm must name each axis of x once, but is {perm} for shape (2, 3)",
        )
        for perm in [(0, 0), (1,), (0, 2), (-3, 0), (1, -1), (0, 1, 2)]
    ],
    (
        "gather",
        [(2, 3), ("i32", (1,))],
        {"axis": 2},
        "axis 2 is out of range for x of shape (2, 3)",
    ),
    (
        "slice",
        [(4,)],
        {"starts": (0, 0), "ends": (1, 1)},
        "starts has 2 items, but x has shape (4,)",
    ),
    (
        "slice",
        [(4,)],
        {"starts": (0,), "ends": ()},
        "ends must be as long as starts (0,), but is ()",
    ),
    (
        "slice",
        [(4,)],
        {"starts": (0,), "ends": (1,), "steps": (1, 1)},
        "steps must be as long as starts (0,), but is (1, 1)",
    ),
    (
        "slice",
        [(4,)],
        {"starts": (0,), "ends": (1,), "steps": (0,)},
        "steps may not hold 0, but is (0,)",
    ),
    ("concat", [(), ()], {}, "axis 0 is out of range for a of shape ()"),
    (
        "concat",
        [(2, 3), (2, 4)],
        {},
        "a of shape (2, 3) and b of shape (2, 4) may differ only along axis 0",
    ),
    (
        "concat",
        [(2, 3), (2,)],
        {"axis": 1},
        "a of shape (2, 3) and b of shape (2,) may differ only along axis 1",
    ),
    (
        "rms_norm",
        [(2, 4), (2,)],
        {},
        "scale must have shape (4,) or one element for x of shape (2, 4), "
        "but has shape (2,)",
    ),
    (
        "layer_norm",
        [(2, 4), (4,), (2, 4)],
        {},
        "bias must have shape (4,) or one element for x of shape (2, 4), "
        "but has shape (2, 4)",
    ),
    (
        "compact",
        [(2, 3), ("u32", (2, 3))],
        {},
        "x must be a vector, but has shape (2, 3)",
    ),
    (
        "compact",
        [(3,), ("u32", (4,))],
        {},
        "mask must have the shape of x, (3,), but has shape (4,)",
    ),
    (
        "matmul",
        [(), (3,)],
        {},
        "a and b need at least one axis, but have shapes () and (3,)",
    ),
    (
        "matmul",
        [(2, 3), (4, 5)],
        {},
        "a of shape (2, 3) has 3 columns, but b of shape (4, 5) has 4 rows",
    ),
    (
        "matmul",
        [(2, 1, 1), (3, 1, 1)],
        {},
        "the leading axes of a of shape (2, 1, 1) and b of shape (3, 1, 1) "
        "do not broadcast",
    ),
]


def tensor(gpu, spec):
    typed = spec and isinstance(spec[0], str)
    return gpu.empty(spec[1], spec[0]) if typed else gpu.empty(spec)


@pytest.mark.parametrize(("name", "inputs", "args", "message"), REFUSED)
def test_the_argument_is_named(gpu, ops, name, inputs, args, message):
    with pytest.raises(wgpack.Error) as caught:
        ops[name](*(tensor(gpu, spec) for spec in inputs), **args)
    assert str(caught.value) == f"{name}: {message}"


@pytest.mark.parametrize(
    ("name", "inputs", "cause"),
    [
        ("logical_or", [(2,)] * 2, "a is f32, and T is baked for u32"),
        ("exp", [("u32", (2,))], "x is u32, and T is baked for f32, f16"),
        ("mean", [("i32", (2,))], "x is i32, and T is baked for f32, f16"),
        ("sum", [("u8", (2,))], "x is u8, and T is baked for f32, f16, i32, u32"),
        ("gather", [(2,), (2,)], "indices is f32, and I is baked for i32, u32"),
    ],
)
def test_a_type_that_is_not_baked(gpu, ops, name, inputs, cause):
    with pytest.raises(wgpack.MissingVariantError, match=f"(?s)^{name}: .*{cause}\n"):
        ops[name](*(tensor(gpu, spec) for spec in inputs))


def test_structs_must_be_whole_words(gpu, ops):
    x = gpu.tensor(np.zeros(4, [("r", "f2"), ("g", "f2"), ("b", "f2")]))
    indices = gpu.zeros((4,), "u32")
    for name in ("gather", "compact"):
        with pytest.raises(wgpack.Error) as caught:
            ops[name](x, indices)
        assert str(caught.value) == (
            f"{name}: the elements of x must be whole 4-byte words, but have 6 bytes"
        )
