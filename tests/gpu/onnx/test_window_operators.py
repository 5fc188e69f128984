"""Pooling, padding and resizing in models with a free batch, height and width.

Each test bakes one model, with an output for each of its lines.
"""

import functools
import itertools
import json

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import wgpack
import wgpack_aot
from gpu.kernels.cases import noise
from onnx_models import assert_agrees, bake_model, kernel_of, model_of

PLANAR = "float[n, 4, h, w] x"
SHAPES = [(1, 4, 10, 7), (3, 4, 5, 20)]


@pytest.fixture
def baked(gpu, tmp_path):
    def bake(model, **options):
        return gpu.load(bake_model(model, tmp_path, **options)).model

    return bake


@pytest.fixture
def compare(gpu, baked):
    def check(model, arrays, *, oracle=None, atol=2e-5, **options):
        kernel = baked(model, **options)
        for x in arrays:
            assert_agrees(gpu, kernel, model, {"x": x}, atol=atol, oracle=oracle)
        return kernel

    return check


def images(shapes=SHAPES, dtype="f4"):
    return [noise(shape, dtype) for shape in shapes]


def test_pooling(compare):
    window = "kernel_shape = [3, 2], strides = [2, 2]"
    lines = [
        f"y0 = MaxPool<{window}, pads = [1, 0, 2, 1], dilations = [1, 2]>(x)",
        f"y1 = MaxPool<{window}, ceil_mode = 1>(x)",
        f'y2 = MaxPool<{window}, auto_pad = "SAME_LOWER">(x)',
        f'y3 = AveragePool<{window}, auto_pad = "SAME_UPPER">(x)',
        f'y4 = AveragePool<{window}, auto_pad = "VALID", ceil_mode = 1>(x)',
        f"y5 = AveragePool<{window}, pads = [1, 1, 1, 1], ceil_mode = 1, "
        "count_include_pad = 1>(x)",
        f"y6 = LpPool<{window}, p = 3, pads = [1, 1, 0, 0], ceil_mode = 1>(x)",
        "y7 = GlobalAveragePool(x)",
        "y8 = GlobalMaxPool(x)",
        "y9 = GlobalLpPool<p = 1>(x)",
    ]
    compare(model_of(PLANAR, lines, 21), images())


@pytest.mark.parametrize("sizes", ["l", "d, h, w"])
def test_pooling_in_one_and_three_dimensions(compare, sizes):
    count = sizes.count(",") + 1
    taps, pads = [3, 2, 4][:count], [1, 0, 2][:count] + [2, 1, 1][:count]
    window = f"kernel_shape = {taps}, strides = {[2] * count}, pads = {pads}"
    lines = [f"y{op} = {op}Pool<{window}>(x)" for op in ("Max", "Average", "Lp")]
    shapes = [(2, 3, 5, 6, 7)[: 2 + count], (1, 3, 1, 4, 2)[: 2 + count]]
    compare(model_of(f"float[n, 3, {sizes}] x", lines), images(shapes))


def test_a_small_network_of_volumes(gpu, compare):
    halving = 'strides = [2, 2, 2], auto_pad = "SAME_UPPER"'
    growing = "strides = [2, 1, 3], pads = [1, 0, 0, 0, 1, 1], group = 2"
    lines = [
        'wide = Conv<auto_pad = "SAME_UPPER">(x, w, bias)',
        "active = Relu(wide)",
        f"half = MaxPool<kernel_shape = [2, 3, 2], {halving}>(active)",
        f"y = ConvTranspose<{growing}>(half, up)",
    ]
    shapes = {"w": (8, 2, 3, 2, 3), "bias": (8,), "up": (8, 3, 3, 2, 4)}
    weights = {name: noise(shape, "f4") / 4 for name, shape in shapes.items()}
    model = model_of("float[n, 2, d, h, l] x", lines, **weights)
    volumes = images([(1, 2, 5, 6, 7), (2, 2, 4, 3, 8)])
    kernel = compare(model, volumes)
    # Two transposes, and one for each layer.
    assert len(kernel.explain(gpu.tensor(volumes[0])).dispatches) == 5


def test_same_padding_counts_dilations(compare):
    """ONNX Runtime leaves them out, against the specification."""
    window = "kernel_shape = [3, 4], strides = [3, 3], dilations = [1, 2]"
    model = model_of(PLANAR, [f'y = AveragePool<{window}, auto_pad = "SAME_LOWER">(x)'])
    compare(model, images(), oracle=ReferenceEvaluator(model))


def test_one_window_over_the_whole_image_is_a_reduction(gpu, compare):
    model = model_of(
        "float[n, 4, 7, 7] x", ["y = AveragePool<kernel_shape = [7, 7]>(x)"]
    )
    [x] = images([(2, 4, 7, 7)])
    keys = compare(model, [x]).explain(gpu.tensor(x)).keys
    assert not any("pool" in key for key in keys)


def test_free_sizes_stay_simple_through_a_deep_pyramid(compare):
    lines, window = ["level0 = Identity(x)"], "kernel_shape = [3, 3], ceil_mode = 1"
    pads = "pads = [1, 1, 1, 1]"
    for i in range(8):
        lines += [
            f"near{i} = MaxPool<{window}, {pads}>(level{i})",
            f"mixed{i} = Sub(near{i}, level{i})",
            f"half{i} = MaxPool<{window}, strides = [2, 2], {pads}>(mixed{i})",
            f'level{i + 1} = AveragePool<{window}, auto_pad = "SAME_UPPER">(half{i})',
        ]
    lines += ["y0 = Identity(level3)", "y1 = Identity(level8)"]
    compare(model_of(PLANAR, lines), images([(1, 4, 300, 41)]))


def test_padding(compare):
    lines = [
        "uneven = [0, 1, 2, -1, 0, 0, -3, 4]",
        "ends = [1, 2, 3, 0]",
        "axes = [-1, 2]",
        "value = Constant<value_float = 1.5>()",
        "peak = ReduceMax<keepdims = 0>(x)",
        "y0 = Pad(x, uneven, value)",
        "y1 = Pad(x, ends, peak, axes)",
        *(
            f'y_{mode} = Pad<mode = "{mode}">(x, ends, , axes)'
            for mode in ("reflect", "edge", "wrap")
        ),
        # Up to a multiple of 8, as models with windows do.
        "eight = [8]",
        "zeros = [0, 0, 0, 0, 0, 0]",
        "size = Shape<start = 2>(x)",
        "less = Neg(size)",
        "lacking = Mod(less, eight)",
        "pads = Concat<axis = 0>(zeros, lacking)",
        "y2 = Pad(x, pads)",
        "square = [8, 8]",
        "y3 = CenterCropPad<axes = [2, 3]>(x, square)",
    ]
    compare(model_of(PLANAR, lines), images())


def test_resizing(compare):
    def resize(inputs, mode="linear", way="half_pixel", **attributes):
        attributes |= {"mode": mode, "coordinate_transformation_mode": way}
        text = ", ".join(f"{k} = {json.dumps(v)}" for k, v in attributes.items())
        return f"Resize<{text}>(x, {inputs})"

    box = functools.partial(resize, ", , box", axes=[3, 2])
    crop = {"way": "tf_crop_and_resize", "extrapolation_value": 9.0}
    lines = [
        "twice = [1.0, 1.0, 2.0, 2.0]",
        "odd = [1.0, 1.0, 0.7, 1.3]",
        "thin = [6, 1]",
        "box = [8, 9]",
        "roi = [0.25, -0.2, 1.0, 0.9]",
        "y0 = " + resize(", twice", "nearest", "asymmetric", nearest_mode="floor"),
        # 10 times the f32 nearest to 0.7 is below 7, until it is rounded to f32.
        "y1 = " + resize(", odd"),
        "y2 = " + resize(", odd", way="half_pixel_symmetric"),
        "y3 = " + resize(", odd", antialias=1, exclude_outside=1),
        "y4 = " + resize(", , thin", way="pytorch_half_pixel", axes=[2, 3]),
        "y5 = " + resize("roi, , box", axes=[2, 3], **crop),
        "y6 = " + box(mode="cubic", way="align_corners"),
        "y7 = " + box(keep_aspect_ratio_policy="not_larger"),
        "y8 = " + box(keep_aspect_ratio_policy="not_smaller"),
        # Back to the input's size, as in a decoder.
        "size = Shape(x)",
        'y9 = Resize<mode = "linear">(y1, , , size)',
    ]
    compare(model_of(PLANAR, lines), images())


def test_resizing_to_nothing_with_a_wide_filter(gpu, tmp_path):
    lines = 's = Shape(like) \n y = Resize<mode = "linear", antialias = 1>(x, , , s)'
    model = model_of("float[1,1,9,9] x, float[1,1,h,3] like", lines)
    arrays = np.ones((1, 1, 9, 9), "f4"), np.ones((1, 1, 0, 3), "f4")
    assert kernel_of(gpu, model, tmp_path)(*arrays)[0].shape == (1, 1, 0, 3)


def test_resizing_by_scales_of_free_sizes_and_along_any_axes(compare):
    lines = [
        "size = Shape(x)",
        "floats = Cast<to = 1>(size)",
        "wanted = [2.0, 6.0, 4.0, 16.0]",
        "scales = Div(wanted, floats)",
        'y0 = Resize<mode = "linear">(x, , scales)',
        "apart = [1.0, 1.5, 1.0, 0.5]",
        'y1 = Resize<mode = "cubic">(x, , apart)',
    ]
    model = model_of(PLANAR, lines)
    shapes = [(1, 4, 8, 2), (4, 4, 2, 32)]
    compare(model, images(shapes), oracle=ReferenceEvaluator(model))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample(compare, mode):
    line = f'y = Upsample<mode = "{mode}", scales = [1.0, 1.0, 2.0, 3.0]>(x)'
    compare(model_of(PLANAR, [line], opset=7), images())


def test_bytes(compare):
    lines = [
        "pads = [0, 0, 1, 2, 0, 0, 3, 0]",
        "value = Constant<value = int8 {-7}>()",
        "twice = [1.0, 1.0, 2.0, 2.0]",
        "y0 = Pad(x, pads, value)",
        "y1 = Resize(x, , twice)",
        "y2 = MaxPool<kernel_shape = [2, 3], pads = [1, 1, 1, 1]>(x)",
    ]
    compare(model_of("int8[n, 4, h, w] x", lines), images(dtype="i1"))


@pytest.mark.parametrize("f16", [False, True])
def test_channels_stay_last(gpu, compare, f16):
    lines = [
        "pads = [0, 0, 1, 2, 0, 0, 2, 1]",
        "twice = [1.0, 1.0, 2.0, 2.0]",
        "planes = Transpose<perm = [0, 3, 1, 2]>(x)",
        'padded = Pad<mode = "reflect">(planes, pads)',
        "pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(padded)",
        'large = Resize<mode = "linear">(pooled, , twice)',
        "smooth = AveragePool<kernel_shape = [2, 2]>(large)",
        "y0 = Transpose<perm = [0, 2, 3, 1]>(smooth)",
        "y1 = GlobalAveragePool(smooth)",
    ]
    arrays = images([(1, 9, 6, 8), (2, 4, 13, 8)])
    model = model_of("float[n, h, w, 8] x", lines)
    kernel = compare(model, arrays, f16=f16, atol=1e-2 if f16 else 2e-5)
    keys = kernel.explain(gpu.tensor(arrays[0])).keys
    assert not any("transpose" in key or "regroup" in key for key in keys)
    ours = [
        key for key in keys if key.startswith(("stock:pad", "stock:pool", "stock:res"))
    ]
    assert len(ours) == 4
    assert all("V=4" in key for key in ours)


def test_an_image_smaller_than_the_window_names_the_node(gpu, baked):
    kernel = baked(model_of(PLANAR, ["y = MaxPool<kernel_shape = [3, 3]>(x)"]))
    with pytest.raises(wgpack.Error, match=r"model.onnx:y: .*does not fit in \(2, 5\)"):
        kernel(gpu.zeros((1, 4, 2, 5)))


def test_what_cannot_be_baked_is_named(baked):
    lines = [
        "twice = [1.0, 1.0, 2.0, 2.0]",
        "none = [1.0, 1.0, 0.0, 2.0]",
        "pair = [1, 1]",
        "whole = Cast<to = 6>(x)",
        "greatest, y0 = MaxPool<kernel_shape = [2, 2]>(x)",
        "y1 = Identity(y0)",
        'y2 = Resize<mode = "linear">(whole, , twice)',
        "y3 = Resize(x, , given)",
        "y4 = Resize(x, , none)",
        "y5 = Pad(x, pair)",
        "y6 = AveragePool<kernel_shape = [2]>(x)",
        "y7 = AveragePool<kernel_shape = [2, 2], dilations = [2, 2], ceil_mode = 1, "
        "count_include_pad = 1>(x)",
    ]
    model = model_of(f"{PLANAR}, float[4] given", lines)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    with pytest.raises(wgpack_aot.BuildError) as caught:
        baked(model)
    for part in [
        "MaxPool: only its first output is supported",
        "Resize: int32 takes only the mode nearest",
        "Resize: 'given' decides a shape or an option",
        "a scale must be above 0, but is 0.0",
        "Pad: pads must have 8 sizes",
        "AveragePool: kernel_shape, strides, dilations and pads do not all fit",
        "AveragePool: runtimes disagree on dilations together with ceil_mode",
    ]:
        assert part in str(caught.value)


def test_resize_in_opset_10(compare):
    lines = ["less = [1.0, 1.0, 0.6, 0.75]", "more = [1.0, 1.0, 1.5, 2.0]"]
    for mode, scales in itertools.product(("nearest", "linear"), ("less", "more")):
        lines.append(f'y_{mode}_{scales} = Resize<mode = "{mode}">(x, {scales})')
    lines += ["both = [1.0, 1.0, 0.6, 2.0]", "y_both = Resize(x, both)"]
    compare(model_of(PLANAR, lines, 10), images())
