"""Pooling, padding and resizing."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import wgpack
from gpu.kernels.cases import (
    FLOATS,
    INF,
    MOVED,
    NAN,
    RANK_8,
    TYPES,
    check,
    noise,
    with_steps,
)

EXACTLY = {"rtol": 0, "atol": 0}
WINDOWS = [
    ((9, 11), {"kernel_shape": (3, 3), "strides": (2, 2), "pads": (1, 1, 1, 1)}),
    ((8, 6), {"kernel_shape": (2, 2), "strides": (2, 2)}),
    ((7, 13), {"kernel_shape": (2, 7), "pads": (0, 3, 1, 2)}),
    ((10, 9), {"kernel_shape": (3, 2), "dilations": (2, 3), "pads": (2, 0, 1, 1)}),
    ((2, 3), {"kernel_shape": (5, 4), "pads": (2, 1, 2, 3)}),
    ((8, 7), {"kernel_shape": (3, 2), "strides": (2, 3), "ceil_mode": True}),
    # Rounding up would start a window in the padding.
    (
        (2, 5),
        {
            "kernel_shape": (3, 2),
            "strides": (3, 2),
            "pads": (1,) * 4,
            "ceil_mode": True,
        },
    ),
    (
        (4, 4),
        {
            "kernel_shape": (5, 3),
            "strides": (2, 2),
            "pads": (0, 1, 0, 1),
            "ceil_mode": True,
        },
    ),
    ((37,), {"kernel_shape": (4,), "strides": (3,), "pads": (3, 1)}),
    ((1,), {"kernel_shape": (1,)}),
]
VOLUMES = [
    ((5, 6, 7), {"kernel_shape": (3, 2, 4), "pads": (2, 0, 1, 1, 1, 3)}),
    (
        (8, 5, 6),
        {"kernel_shape": (3, 2, 2), "strides": (2, 3, 1), "ceil_mode": True},
    ),
    ((7, 4, 3), {"kernel_shape": (2, 2, 1), "dilations": (3, 2, 1)}),
]


def pooled(operator, x, **attributes):
    node = helper.make_node(operator, ["x"], ["y"], **attributes)
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in "xy"]
    model = helper.make_model(
        helper.make_graph([node], "pool", *ends),
        opset_imports=[helper.make_opsetid("", 22)],
        ir_version=10,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": x.astype("f4")})[0]


def resized(x, sizes, **attributes):
    node = helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **attributes)
    whole = np.array(x.shape[: -len(sizes)] + sizes)
    return ReferenceEvaluator(node).run(None, {"x": x, "sizes": whole})[0]


@pytest.fixture(scope="module")
def steps():
    """The stock bundle with the steps made public, as only they take channels last."""
    return with_steps("pool", "pool_volume", "resample")


@pytest.mark.parametrize(
    ("name", "operator", "options"),
    [
        ("max_pool", "MaxPool", {}),
        ("average_pool", "AveragePool", {}),
        ("average_pool", "AveragePool", {"count_include_pad": True}),
    ],
)
def test_pooling(name, operator, options):
    cases = [
        {"x": noise((2, 3, *size), t), **window, **options}
        for t, (size, window) in itertools.product(FLOATS, WINDOWS + VOLUMES)
    ]
    folded = [{"x": noise((3, 2, 50, 41), "f4"), **WINDOWS[0][1]}] * (not options)
    check(name, lambda **case: pooled(operator, **case), cases, everywhere=folded)


@pytest.mark.parametrize(
    ("name", "windows"), [("pool", WINDOWS), ("pool_volume", VOLUMES)]
)
def test_pooling_with_channels_last(steps, name, windows):
    def reference(x, mode, **window):
        operator = "MaxPool" if mode == "max" else "AveragePool"
        return np.moveaxis(pooled(operator, np.moveaxis(x, -1, 1), **window), 1, -1)

    cases = [
        {"x": noise((2, *size, 8), t), "mode": mode, **window}
        for t, mode in itertools.product(FLOATS, ("max", "mean"))
        for size, window in windows
    ]
    size, window = windows[0]
    folded = {"x": noise((12, *size, 8), "f4"), "mode": "max", **window}
    check(name, reference, cases, bundle=steps, everywhere=[folded])


def test_pooling_of_special_values(gpu, ops):
    x = gpu.tensor(np.array([[[1, NAN, -INF, -INF, INF, 2]]], "f4"))
    window = {"kernel_shape": 2, "strides": 2, "pads": (2, 2)}
    greatest, mean = ops.max_pool(x, **window), ops.average_pool(x, **window)
    np.testing.assert_array_equal(greatest.numpy(), [[[-INF, NAN, -INF, INF, -INF]]])
    np.testing.assert_array_equal(mean.numpy(), [[[0, NAN, -INF, INF, 0]]])


def test_empty_tensors(gpu, ops):
    x = gpu.empty((0, 3, 4, 6))
    assert ops.max_pool(x, kernel_shape=(2, 2)).shape == (0, 3, 3, 5)
    assert ops.resize(x, sizes=(8, 2)).shape == (0, 3, 8, 2)
    assert ops.resize(gpu.zeros((2, 3)), sizes=0).shape == (2, 0)
    assert ops.pad(x, pads=(0, 0, 1, 1) * 2, mode="edge").shape == (0, 3, 6, 8)
    nothing = gpu.empty((1, 1, 0))
    assert ops.average_pool(nothing, kernel_shape=2, pads=(1, 1)).item() == 0
    assert ops.pad(nothing, 7, pads=(0, 0, 1, 0, 0, 0)).item() == 7


def test_pad():
    def reference(x, pads, value=0, mode="constant"):
        pairs = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
        x = x[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]
        fill = {"constant_values": value} if mode == "constant" else {}
        return np.pad(x, np.maximum(pairs, 0), mode, **fill) if pairs else x

    layouts = [
        ((5,), (2, 3)),
        ((3,), (11, 8)),
        ((1, 2), (3, 2, 1, 5)),
        ((2, 3, 9, 7), (0, 0, 1, 2, 0, 0, 3, 1)),
        ((2, 5, 6, 8), (0, 2, 1, 0, 1, 1, 4, 0)),
        ((6, 8), (1, 4, 0, 8)),
        ((6, 12), (-2, -4, 7, 4)),
        ((7, 6, 5), (3, -1, -2, -3, 6, -1)),
        (RANK_8, (1, 0, 0, 2, -1, 0, 1, 0, 0, 1, 0, 0, 1, 1, 0, 0)),
    ]
    modes = "constant", "reflect", "edge", "wrap", "symmetric"
    cases = [
        {"x": noise(shape, t), "pads": pads, "mode": mode}
        for t, mode, (shape, pads) in itertools.product(MOVED, modes, layouts)
    ]
    fills = -INF, 0.1, -3, 2**32 - 1, 255, -128, 2**16 - 1, -7, 1 - 2j
    for t, value in zip(MOVED, fills, strict=True):
        case = {"x": noise((6, 8), t), "pads": (1, 4, 2, 0)}
        cases += [{**case, "value": np.array([value], t)}]
    cases += [{"x": noise((3,), "f2"), "pads": (1, 1), "value": 1.5}]
    cases += [{"x": noise((), "f4"), "pads": ()}]
    folded = [{"x": noise((150, 70), "f4"), "pads": (1, 2, 3, 4), "mode": "wrap"}]
    folded += [{"x": noise((150, 71), "i1"), "pads": (1, 2, 3, 4), "mode": "symmetric"}]
    check("pad", reference, cases, everywhere=folded, **EXACTLY)


def test_a_constant_fills_what_was_cut_off_whole(gpu, ops):
    assert ops.pad(gpu.zeros((3,)), 2, pads=(-5, 4)).numpy().tolist() == [2, 2]


def test_resize():
    # The scales are exact in binary, or no place is a tie, so the reference is exact.
    layouts = [
        ((2, 3, 4, 8), (8, 12)),
        ((2, 16, 8), (6, 3)),
        ((4, 8), (1, 20)),
        ((1, 1), (5, 2)),
        ((2, 3, 16), (7,)),
    ]
    nearest = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    filters = [{"nearest_mode": way} for way in nearest]
    filters += [{"mode": "cubic", "cubic_coeff_a": -0.5}]
    for mode, wide, inside in itertools.product(("linear", "cubic"), (0, 1), (0, 1)):
        filters.append({"mode": mode, "antialias": wide, "exclude_outside": inside})
    ways = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    cases = [
        {"x": noise(shape, "f4"), "sizes": sizes, **how}
        | {"coordinate_transformation_mode": way}
        for (shape, sizes), how, way in itertools.product(layouts, filters, ways)
    ]
    cases += [{"x": noise((3, 4), t), "sizes": (6, 8)} for t in ("i4", "u4")]
    folded = [{"x": noise((3, 31, 43), "f4"), "sizes": (70, 61), "mode": "linear"}]
    check("resize", resized, cases, everywhere=folded)


def test_resize_with_channels_last(steps):
    def reference(x, sizes, mode, row_scale=1, **places):
        planes, wide = np.moveaxis(x, -1, 1), row_scale < 1
        return np.moveaxis(resized(planes, sizes, mode=mode, antialias=wide), 1, -1)

    places = {"sizes": (5, 10), "rows": (16, 3, 10), "columns": (8, -6, 20)}
    filters = [{"mode": mode} for mode in ("nearest", "linear", "cubic")]
    filters += [{"mode": "cubic", "row_scale": 5 / 8}]
    cases = [
        {"x": noise((2, 8, 4, 8), t), **places, **how}
        for t in TYPES
        for how in (filters if t in FLOATS else filters[:1])
    ]
    check("resample", reference, cases, bundle=steps)


def test_places_on_a_long_axis_are_exact(gpu, ops):
    old, new = 300_007, 900_001
    asymmetric = {"coordinate_transformation_mode": "asymmetric"}
    x = gpu.tensor(np.arange(old, dtype="i4"))
    picked = ops.resize(x, sizes=new, nearest_mode="floor", **asymmetric)
    np.testing.assert_array_equal(picked.numpy(), np.arange(new) * old // new)
    x = noise((old,), "f4")
    mixed = ops.resize(gpu.tensor(x), sizes=new, mode="linear", **asymmetric)
    expected = np.interp(np.arange(new) * old / new, np.arange(old), x)
    np.testing.assert_allclose(mixed.numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_nan_stays_in_its_row_if_rows_are_not_resized(gpu, ops, mode):
    x = gpu.tensor(np.array([[1, 1], [NAN, INF], [2, 2]], "f4"))
    result = ops.resize(x, sizes=(3, 4), mode=mode).numpy()
    np.testing.assert_allclose(result[::2], [[1] * 4, [2] * 4], rtol=1e-6)
    assert np.isnan(result[1, :2]).all()


def test_a_trace_with_free_sizes_and_a_free_mode(gpu, bake):
    manifest = """
        trace = "zoom.py:zoom"
        inputs.x = { type = "f32", shape = ["n", 2, "h", "w"] }
        params.border = { type = "word", values = ["edge", "wrap"], default = "edge" }
    """
    source = """
        def zoom(ops, x, *, border):
            y = ops.pad(x, pads=(0, 0, 1, 1, 0, 0, 1, 1), mode=border)
            y = ops.max_pool(y, kernel_shape=(3, 3), strides=(2, 2), ceil_mode=True)
            return ops.resize(y, sizes=x.shape[2:], mode="linear") + x
    """
    files = {"manifests/zoom.toml": manifest, "templates/zoom.py": source}
    zoom = gpu.load(bake(files)).zoom
    for shape, border in [((1, 2, 6, 9), "edge"), ((3, 2, 1, 4), "wrap")]:
        x = noise(shape, "f4")
        y = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], border)
        y = pooled("MaxPool", y, kernel_shape=(3, 3), strides=(2, 2), ceil_mode=True)
        result = zoom(gpu.tensor(x), border=border).numpy()
        expected = resized(y, shape[2:], mode="linear") + x
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "shape", "args", "message"),
    [
        ("max_pool", (4, 4), {"kernel_shape": 2}, "x must have a batch, channels and"),
        ("max_pool", (1, 1, 4, 4), {"kernel_shape": 2}, "kernel_shape must be 2 sizes"),
        ("max_pool", (1, 1, 4), {"kernel_shape": 0}, "kernel_shape must be 1 sizes"),
        ("max_pool", (1, 1, 4), {"kernel_shape": 2, "strides": 0}, "strides must be"),
        ("max_pool", (1, 1, 4), {"kernel_shape": 2, "dilations": ()}, "dilations must"),
        ("max_pool", (1, 1, 4), {"kernel_shape": 2, "pads": (-1, 0)}, "pads must be 2"),
        ("max_pool", (1, 1, 4), {"kernel_shape": 2, "strides": 2**32}, "at most 2**30"),
        ("average_pool", (1, 1, 4), {"kernel_shape": 5}, "(5,) does not fit in (4,)"),
        ("pad", (2, 2), {"pads": (1, 1)}, "pads must be 4 sizes for x of shape (2, 2)"),
        ("pad", (2,), {"pads": (-2, -1)}, "pads (-2, -1) cut off more than x"),
        ("pad", (2,), {"pads": (-2, 1), "mode": "edge"}, "needs elements to repeat"),
        ("pad", (1,) * 9, {"pads": (0,) * 18}, "x may have at most 8 axes"),
        ("pad", (2,), {"pads": (2**40, -(2**40))}, "at most 2**30"),
        (
            "pad",
            (2,),
            {"pads": (1, 1), "mode": "mirror"},
            "'symmetric', but got 'mirror'",
        ),
        ("pad", (2,), {"pads": (1, 1), "mode": 1}, "mode must be 'constant' or 'refl"),
        ("resize", (2,), {"sizes": (2, 2)}, "the last one or two axes of x"),
        ("resize", (2,), {"sizes": -1}, "the last one or two axes of x"),
        ("resize", (2, 0), {"sizes": 3}, "has no elements to resize to (3,)"),
        ("resize", (2,), {"sizes": 2**24 + 1}, "at most 2**24 elements"),
        ("resize", (2,), {"sizes": 1, "antialias": True}, "antialias needs the mode"),
    ],
)
def test_bad_input(gpu, ops, name, shape, args, message):
    with pytest.raises(wgpack.Error, match=f"^{name}: ") as caught:
        ops[name](gpu.empty(shape), **args)
    assert message in str(caught.value)


def test_integers_are_not_interpolated(gpu, ops):
    with pytest.raises(wgpack.Error, match="linear needs f32 or f16, but x is i32"):
        ops.resize(gpu.zeros((2,), "i32"), sizes=3, mode="linear")
