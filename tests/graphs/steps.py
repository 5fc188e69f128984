"""What a random graph is drawn from. Each step adds a node, or a few that go together.

A step need not be careful: one that ONNX Runtime refuses, or that has no tight answer,
raises `Unfit` and is taken back. Changing a step changes the graphs of most seeds, so
keep a graph that found a fault as a test of its own.
"""

import numpy as np

from .draft import ONE, fixed, is_fixed, new_draft
from .values import BOOL, F32, I8, I32, I64, U8, Unfit

_STEPS = {}
_ANY = "fibn"
_NOT_SCALAR = range(1, 6)


def draw_graph(seed):
    """Return a graph of 3 to 12 nodes or a few more, beside those on shapes."""
    g = new_draft(seed)
    wanted = g.random.randint(3, 12)
    while sum(value.name[0] == "v" for value in g.data) < wanted:
        g.attempt(*g.random.choices(list(_STEPS), list(_STEPS.values())))
    return g.graph()


def step(weight):
    def register(function):
        _STEPS[function] = weight
        return function

    return register


def _spelled(g, x, axis):
    return axis - x.rank * g.choose(0, 1)


def _axis(g, x):
    return g.choose(x.rank - 1, *range(x.rank))


def _axes(g, x):
    if g.chance(0.65):
        return [_spelled(g, x, _axis(g, x))]
    axes = g.random.sample(range(x.rank), g.random.randint(1, x.rank))
    return [_spelled(g, x, axis) for axis in axes]


def _positive(g, x):
    if x.everywhere(lambda array: array > 0.1):
        return x
    least = g.literal(0.5 if x.type.kind == "f" else 1, x.type)
    return g.node(g.choose("Add", "Max"), g.node("Abs", x), least)


# Elementwise


@step(12)
def unary(g, x=None):
    x = x or g.pick("f")
    operator = g.choose(
        *("Abs", "Neg", "Relu", "Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Sin", "Cos"),
        *("Softplus", "Softsign", "LeakyRelu", "Elu", "Selu", "HardSigmoid", "Gelu"),
        *("HardSwish", "Mish", "Atan", "Identity", "Sqrt", "Log", "Reciprocal"),
    )
    needs_positive = operator in ("Sqrt", "Log", "Reciprocal")
    return g.node(operator, _positive(g, x) if needs_positive else x)


@step(20)
def binary(g, x=None):
    x = x or g.pick("fi")
    operator = g.choose("Add", "Add", "Sub", "Sub", "Mul", "Mul", "Div", "Max", "Min")
    a, b = g.random.sample([x, g.partner(x)], 2)
    return g.node(operator, a, _positive(g, b) if operator == "Div" else b)


@step(3)
def other_arithmetic(g):
    x = g.pick("f")
    match g.choose("Pow", "Clip", "PRelu", "Sum", "Mean", "Max"):
        case "Pow":
            power = g.choose(2, 2, 3, 1, 0.5, -1, 1.5)
            base = x if power in (1, 2, 3) else _positive(g, x)
            g.node("Pow", base, g.literal(power, x.type))
        case "Clip":
            low, high = (g.literal(n, x.type) for n in (g.choose(-1, 0), 1.5))
            g.node("Clip", x, *g.choose([low, high], [low], [None, high]))
        case "PRelu":
            g.node("PRelu", x, g.weight(x.shape[-1:], x.type))
        case operator:
            g.node(operator, x, g.partner(x), g.partner(x))


@step(2)
def rounding(g):
    g.node(g.choose("Floor", "Ceil", "Round", "Sign"), g.pick("f"))


@step(4)
def comparison(g, x=None):
    x = x or g.pick("fi")
    operator = g.choose("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
    y = g.partner(x)
    # Trials would step over Equal's one point, but Less is unfit if that is near.
    g.step("Less", x, y)
    return g.node(operator, x, y)


@step(5)
def where(g):
    x = g.pick("fi")
    mask = comparison(g, x) if g.chance(0.5) else g.partner(x, BOOL)
    g.node("Where", mask, *g.random.sample([x, g.partner(x)], 2))


@step(6)
def cast(g):
    x = g.pick(_ANY)
    types = g.float_type, g.float_type, F32, I32, I64, BOOL, g.choose(U8, I8)
    type = g.choose(*types)
    if type == BOOL and x.type.kind == "f":
        g.step("Sign", x)  # Unfit if rounding decides whether an element is 0.
    g.node("Cast", x, to=type)


@step(3)
def logic(g):
    x, operator = g.pick("b"), g.choose("And", "Or", "Xor", "Not")
    g.node(operator, x, *([] if operator == "Not" else [g.partner(x)]))


@step(5)
def integers(g):
    x = g.pick("i")
    match g.choose("Div", "Mod", "bits", "unary", "Clip", "Pow"):
        case "Div" | "Mod" as operator:
            y = g.choose(g.partner(x), g.literal(g.choose(2, 3, 7, -3), x.type))
            y = y if y.everywhere(lambda array: array != 0) else _positive(g, y)
            fmod = {"fmod": g.choose(0, 1)} if operator == "Mod" else {}
            g.node(operator, x, y, **fmod)
        case "bits":
            g.node(f"Bitwise{g.choose('And', 'Or', 'Xor')}", x, g.partner(x))
        case "unary":
            g.node(g.choose("Neg", "Abs", "Sign", "BitwiseNot"), x)
        case "Clip":
            g.node("Clip", x, g.literal(-2, x.type), g.literal(5, x.type))
        case "Pow":
            g.node("Pow", x, g.literal(2, x.type))


# Reductions


def _reduce(g, x, axes, keepdims):
    kinds = ["Sum", "Sum", "Sum", "Max", "Max", "Min", "L1", "SumSquare"]
    if x.type.kind == "f":
        kinds += ["Mean", "Mean", "Mean", "L2", "LogSumExp", "Prod"]
    axes = g.literal(axes) if axes else None
    return g.node(f"Reduce{g.choose(*kinds)}", x, axes, keepdims=keepdims)


@step(10)
def reduction(g):
    x = g.pick("fi", _NOT_SCALAR)
    _reduce(g, x, None if g.chance(0.1) else _axes(g, x), g.choose(0, 1, 1))


@step(10)
def reduce_and_spread(g):
    """Bring a reduction back over its axes, by broadcasting, Expand or Tile."""
    x = g.pick("fi", _NOT_SCALAR)
    axes, keepdims = _axes(g, x), g.choose(0, 1, 1, 1)
    y = _reduce(g, x, axes, keepdims)
    if not keepdims:
        y = g.node("Unsqueeze", y, g.literal(axes))
    if g.chance(0.3):
        y = unary(g, y) if y.type.kind == "f" and g.chance(0.5) else binary(g, y)
    how = g.choose("broadcast", "Expand", "Expand", "Tile")
    if how == "Expand":
        y = g.node("Expand", y, g.sizes(x.shape))
    elif how == "Tile":
        reduced = [axis % x.rank for axis in axes]
        times = [size if i in reduced else ONE for i, size in enumerate(x.shape)]
        y = g.node("Tile", y, g.sizes(times))
    if how == "broadcast" or g.chance(0.5):
        g.node(g.choose("Sub", "Add", "Mul", "Max"), *g.random.sample([x, y], 2))


@step(2)
def ranking(g):
    """Only of exact values, where ties are real and must go to the right index."""
    x = g.pick("fi", _NOT_SCALAR, lambda x: x.is_exact)
    axis = _axis(g, x)
    if g.chance(0.25):
        k = g.literal([g.random.randint(1, min(*x.shape[axis], 5))])
        g.node("TopK", x, k, count=2, axis=axis, largest=g.choose(0, 1))
    else:
        flags = {"keepdims": g.choose(0, 1), "select_last_index": g.choose(0, 0, 1)}
        g.node(g.choose("ArgMax", "ArgMin"), x, axis=_spelled(g, x, axis), **flags)


@step(2)
def cumsum(g):
    x = g.pick("fi", _NOT_SCALAR)
    flags = {name: g.choose(0, 0, 1) for name in ("exclusive", "reverse")}
    g.node("CumSum", x, g.literal(_spelled(g, x, _axis(g, x))), **flags)


@step(3)
def softmax(g):
    x = g.pick("f", _NOT_SCALAR)
    operator = g.choose("Softmax", "Softmax", "LogSoftmax")
    g.node(operator, x, axis=_spelled(g, x, _axis(g, x)))


# Layouts


@step(8)
def transpose(g):
    x = g.pick(_ANY, range(2, 6))
    g.node("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


@step(7)
def reshape(g):
    x = g.pick(_ANY, _NOT_SCALAR)
    shape, axis = x.shape, _axis(g, x)
    before, after = shape[:axis], shape[axis + 1 :]
    match g.choose("merge", "merge", "split", "split", "shuffle", "flatten"):
        case "merge":
            target = [*before, fixed(-1), *after[1:]]
        case "split":
            factors = [n for n in (2, 3, 4) if not any(s % n for s in shape[axis])]
            parts = g.random.sample([fixed(-1), fixed(g.choose(*factors or [1]))], 2)
            target = [*before, *parts, *after]
        case "shuffle":
            target = g.random.sample(shape, x.rank)
        case "flatten":
            g.node("Flatten", x, axis=g.random.randint(0, x.rank))
            return
    if target[:axis] == before and g.chance(0.3):
        target[:axis] = [fixed(0)] * axis  # A 0 copies the input's size.
    g.node("Reshape", x, g.sizes(target))


@step(3)
def squeeze(g):
    x = g.pick(_ANY, range(5))
    ones = [axis for axis, size in enumerate(x.shape) if size == ONE]
    if ones and g.chance(0.6):
        g.node("Squeeze", x, g.literal([_spelled(g, x, g.choose(*ones))]))
    else:
        g.node("Unsqueeze", x, g.literal([g.random.randint(-x.rank - 1, x.rank)]))


@step(5)
def spread(g):
    """Expand or Tile, and often reduce over what that made."""
    x = g.pick(_ANY, range(5))
    if x.rank and g.chance(0.4):
        y = g.node("Tile", x, g.literal([g.choose(1, 1, 2, 3) for _ in x.shape]))
    else:
        known = [size for value in g.data for size in value.shape]

        def longer():
            return g.choose(g.size(free=False), *known[-2:])

        shape = [longer() if s == ONE else g.choose(s, ONE) for s in x.shape]
        front = [longer()] if ONE not in x.shape or g.chance(0.2) else []
        y = g.node("Expand", x, g.sizes(front + shape))
    if y.type in (g.float_type, I32, I64) and g.chance(0.4):
        y = binary(g, y) if g.chance(0.4) else y
        _reduce(g, y, _axes(g, y), g.choose(0, 1))


@step(6)
def slicing(g):
    x = g.pick(_ANY, _NOT_SCALAR)
    axes, end = _axes(g, x)[:2], 2**63 - 1
    if g.chance(0.25):
        size = g.sizes([x.shape[axes[0]]])
        bound = g.step(g.choose("Div", "Sub"), size, g.literal([2]))
        bounds = g.choose([g.literal([0]), bound], [bound, g.literal([end])])
        g.node("Slice", x, *bounds, g.literal(axes[:1]))
        return
    forward = (1, end, 1), (0, -1, 1), (0, 1, 1), (-1, end, 1), (-3, 99, 1), (1, 5, 1)
    strided = (0, end, 2), (1, end, 3), (-1, -end, -1), (-2, 0, -2), (4, -99, -1)
    starts, ends, steps = zip(
        *(g.choose(*forward, *strided) for _ in axes), strict=True
    )
    g.node("Slice", x, *map(g.literal, (starts, ends, axes, steps)))


@step(5)
def concat(g):
    x = g.pick(_ANY, _NOT_SCALAR)
    axis = _axis(g, x)

    def around(value):
        return value.type, value.rank, value.shape[:axis], value.shape[axis + 1 :]

    def other():
        if x.type in (U8, I8) or g.chance(0.6):
            return g.choose(*(y for y in g.data if around(y) == around(x)))
        shape = [*x.shape[:axis], g.size(), *x.shape[axis + 1 :]]
        return g.fresh(shape, x.type, constant=0.4)

    parts = [x, *(other() for _ in range(g.choose(1, 1, 2, 4)))]
    g.random.shuffle(parts)
    g.node("Concat", *parts, axis=_spelled(g, x, axis))


@step(3)
def split(g):
    x = g.pick(_ANY, _NOT_SCALAR)
    axis = _axis(g, x)
    size = x.shape[axis]
    if is_fixed(size) and g.chance(0.5):
        first = g.random.randint(1, size[0])
        g.node("Split", x, g.literal([first, size[0] - first]), count=2, axis=axis)
    else:
        count = g.choose(2, 2, 3)
        g.node("Split", x, count=count, axis=_spelled(g, x, axis), num_outputs=count)


@step(3)
def pad(g):
    x = g.pick("fi", _NOT_SCALAR)
    mode = g.choose("constant", "constant", "edge", "reflect", "wrap")
    if mode == "wrap" and g.opset < 19:
        raise Unfit
    # ONNX leaves open what a crop does to the other modes, and a pad past the far edge.
    amounts = [
        g.choose(0, 0, 1, 2, -1 if min(size) > 2 else 3)
        if mode == "constant"
        else min(g.choose(0, 0, 1, 2), min(size) - 1)
        for size in x.shape * 2
    ]
    value = g.choose(None, g.literal(-2, x.type)) if mode == "constant" else None
    g.node("Pad", x, g.literal(amounts), value, mode=mode)


@step(5)
def gather(g):
    x = g.pick(_ANY, _NOT_SCALAR)
    axis = _axis(g, x)
    size = x.shape[axis]
    match g.choose("Gather", "Gather", "computed", "GatherElements", "GatherND"):
        case "Gather":
            shape = [g.size(1, 2, 3, 4, 5) for _ in range(g.choose(0, 1, 1, 2))]
            g.node("Gather", x, g.indices(shape, size), axis=_spelled(g, x, axis))
        case "computed":
            indices = g.pick("i", range(3))
            count = g.step("Cast", g.sizes([size]), to=indices.type)
            g.node("Gather", x, g.step("Mod", indices, count), axis=axis)
        case "GatherElements":
            shape = [*x.shape[:axis], g.size(1, 2, 4, 5), *x.shape[axis + 1 :]]
            g.node("GatherElements", x, g.indices(shape, size), axis=axis)
        case "GatherND":
            batch = g.choose(0, min(axis, 1))
            indexed = x.shape[batch : axis + 1]
            shape = [*x.shape[:batch], g.size(1, 3, 4), fixed(len(indexed))]
            indices = g.indices(shape, [min(map(min, indexed))])
            indices = g.step("Cast", indices, to=I64)
            g.node("GatherND", x, indices, batch_dims=batch)


@step(1)
def triangle(g):
    x = g.pick("fi", range(2, 6))
    g.node("Trilu", x, g.literal(g.choose(0, 1, -1)), upper=g.choose(0, 1))


@step(5)
def from_a_shape(g):
    """Meet a value with what is made of its sizes: a fill, positions or a count."""
    x = g.pick("fi", _NOT_SCALAR)
    axis = _axis(g, x)
    match g.choose("fill", "positions", "positions", "count"):
        case "fill":
            value = np.array([g.choose(0, 1, 2, -3)], x.type)
            y = g.node("ConstantOfShape", g.sizes(x.shape), value=value)
        case "positions":
            size = g.step("Gather", g.step("Shape", x), g.literal(axis))
            zero = g.literal(0)
            bounds = g.choose((zero, size, g.literal(1)), (size, zero, g.literal(-1)))
            y = g.node("Range", *bounds)
            if later := list(range(1, x.rank - axis)):
                y = g.node("Unsqueeze", y, g.literal(later))
        case "count":
            y = g.step("Size", x) if g.chance(0.4) else g.sizes([x.shape[axis]])
    y = y if y.type == x.type else g.node("Cast", y, to=x.type)
    g.node(g.choose("Add", "Mul", "Sub", "Min"), *g.random.sample([x, y], 2))


# Layers


def _epilogue(g, y):
    for _ in range(g.choose(0, 1, 1, 2, 3)):
        y = g.choose(unary, binary, binary)(g, y)


def _scale(size):
    """A power of 2 that keeps a sum of this many products near 1."""
    return 2.0 ** -round(np.log2(max(size)) / 2)


@step(8)
def product(g):
    x = g.pick("f", range(1, 5))
    if x.rank == 2 and g.chance(0.35):
        flip_a, flip_b = g.choose(0, 0, 1), g.choose(0, 1)
        inner, rows, columns = x.shape[1 - flip_a], x.shape[flip_a], g.size()
        shape = [columns, inner] if flip_b else [inner, columns]
        w = g.weight(shape, x.type, _scale(inner))
        shape = g.choose([columns], [columns], [rows, ONE], [rows, columns], [])
        bias = g.choose(None, g.weight(shape, x.type), g.weight(shape, x.type))
        factors = {"alpha": g.choose(1.0, 1.0, 0.5), "beta": g.choose(1.0, 1.0, -2.0)}
        y = g.node("Gemm", x, w, bias, transA=flip_a, transB=flip_b, **factors)
    elif x.rank > 1 and g.chance(0.2):
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        twin = g.pick("f", where=lambda y: (y.type, y.shape) == (x.type, x.shape))
        pair = [x, g.node("Transpose", twin, perm=order)]
        y = g.node("MatMul", *g.random.sample(pair, 2))
    elif x.rank > 1 and g.chance(0.2):
        w = g.weight([g.size(), x.shape[-2]], x.type, _scale(x.shape[-2]))
        y = g.node("MatMul", w, x)
    else:
        inner = x.shape[-1]
        batch = [g.choose(size, ONE) for size in x.shape[:-2]] * g.choose(0, 0, 1)
        shape = [inner] if g.chance(0.1) else [*batch, inner, g.size()]
        y = g.node("MatMul", x, g.weight(shape, x.type, _scale(inner)))
    _epilogue(g, y)


def _image(g, ranks=(3, 4)):
    """Return a batch of images with a fixed count of channels."""

    def is_image(x):
        return is_fixed(x.shape[1]) and x.shape[1][0] <= 33

    if any(x.rank in ranks and x.type.kind == "f" and is_image(x) for x in g.data):
        return g.pick("f", ranks, is_image)
    if g.data and g.chance(0.7):
        raise Unfit
    sides = [g.size(3, 4, 5, 7, 8, 9, 12) for _ in range(g.choose(*ranks, 4) - 2)]
    return g.start([g.size(1, 1, 2, 3), g.size(1, 3, 4, 6, 8, 16, free=False), *sides])


def _window(g, x):
    sides = [min(g.choose(1, 2, 3, 3), *size) for size in x.shape[2:]]
    pads = [g.choose(0, side // 2, side // 2) for side in sides * 2]
    strides = [g.choose(1, 1, 2) for _ in sides]
    return {"kernel_shape": sides, "pads": pads, "strides": strides}


def _batch_norm(g, x):
    def positive(source, call, shape):
        return source.uniform(0.5, 2, shape)

    channels = x.shape[1:2]
    statistics = [g.fresh(channels, x.type, constant=0.95) for _ in range(3)]
    variance = g.fresh(channels, x.type, constant=0.95, draw=positive)
    return g.node("BatchNormalization", x, *statistics, variance)


@step(7)
def convolution(g):
    x = _image(g)
    channels, window = x.shape[1][0], _window(g, x)
    groups = g.choose(1, 1, 1, channels, 2 - channels % 2)
    each = g.choose(1, 1, 2) if groups == channels > 1 else g.choose(1, 3, 4, 8)
    if g.chance(0.2):
        operator, shape = "ConvTranspose", [channels, each]
    else:
        operator, shape = "Conv", [groups * each, channels // groups]
        window["dilations"] = [g.choose(1, 1, 1, 2) for _ in x.shape[2:]]
    shape = list(map(fixed, shape + window["kernel_shape"]))
    w = g.weight(shape, x.type, _scale([4 * channels // groups]))
    bias = g.choose(None, g.weight([fixed(groups * each)], x.type))
    y = g.node(operator, x, w, bias, group=groups, **window)
    _epilogue(g, _batch_norm(g, y) if g.chance(0.3) else y)


@step(7)
def on_images(g):
    x = _image(g)
    channels = x.shape[1:2]
    match g.choose("pool", "pool", "global", "batch", "instance", "resize", "blocks"):
        case "pool" if g.chance(0.5):
            g.node("MaxPool", x, ceil_mode=g.choose(0, 0, 1), **_window(g, x))
        case "pool":
            g.node("AveragePool", x, count_include_pad=g.choose(0, 1), **_window(g, x))
        case "global":
            g.node(g.choose("GlobalAveragePool", "GlobalMaxPool"), x)
        case "batch":
            _batch_norm(g, x)
        # ONNX Runtime is inexact on an image of one pixel, which has no variance.
        case "instance" if all(array[0, 0].size > 1 for array in x.arrays):
            affine = (g.weight(channels, x.type) for _ in range(2))
            g.node("InstanceNormalization", x, *affine)
        case "resize":
            mode = g.choose("nearest", "linear")
            # These scales put no sample on the edge between two pixels by rounding.
            scales = [g.choose(2, 2, 1, 4, 0.5) for _ in x.shape[2:]]
            origin = g.choose("half_pixel", "asymmetric")
            options = {"mode": mode, "coordinate_transformation_mode": origin}
            g.node("Resize", x, None, g.literal([1, 1, *scales], F32), **options)
        case "blocks" if g.chance(0.5):
            g.node("DepthToSpace", x, blocksize=2, mode=g.choose("DCR", "CRD"))
        case "blocks":
            g.node("SpaceToDepth", x, blocksize=2)


@step(3)
def norm(g):
    x = g.pick("f", _NOT_SCALAR)
    axis = g.choose(-1, -1, -min(x.rank, 2))
    scale = g.weight(x.shape[axis:], x.type, 1)
    if g.chance(0.3):
        g.node("RMSNormalization", x, scale, axis=axis)
    else:
        bias = g.choose(None, g.weight(x.shape[axis:], x.type))
        g.node("LayerNormalization", x, scale, bias, axis=axis)


@step(3)
def spelled_norm(g):
    """Layer norm or RMS norm in the ways that exporters write them, on any axis."""
    x = g.pick("f", _NOT_SCALAR)
    type, axes = x.type, g.literal([-1] if g.chance(0.7) else _axes(g, x))
    add = g.node if g.chance(0.3) else g.step  # Others may read what lies inside.
    if type != F32 and g.chance(0.5):
        x = add("Cast", x, to=F32)

    def number(value):
        return g.literal(value, x.type)

    if g.chance(0.6):
        x = add("Sub", x, add("ReduceMean", x, axes))
    square = add("Pow", x, number(2)) if g.chance(0.5) else add("Mul", x, x)
    epsilon = number(g.choose(1e-5, 1e-3, 0.25))
    variance = add("Add", add("ReduceMean", square, axes), epsilon)
    match g.choose("Div", "Div", "Reciprocal", "Pow"):
        case "Div":
            y = g.node("Div", x, add("Sqrt", variance))
        case "Reciprocal":
            y = g.node("Mul", x, add("Reciprocal", add("Sqrt", variance)))
        case "Pow":
            y = g.node("Mul", add("Pow", variance, number(-0.5)), x)
    y = y if y.type == type else g.node("Cast", y, to=type)
    for operator in ("Mul", "Add")[: g.choose(0, 1, 2)]:
        y = g.node(operator, y, g.weight(y.shape[-1:], type, 1))


@step(1)
def spelled_gelu(g):
    x = g.pick("f")
    root, one, half = (g.literal(n, x.type) for n in (2**0.5, 1, g.choose(0.5, 0.5, 2)))
    add = g.node if g.chance(0.3) else g.step
    gate = add("Add", add("Erf", add("Div", x, root)), one)
    g.node("Mul", add("Mul", x, gate), half)


@step(4)
def spelled_attention(g):
    if g.data and g.chance(0.7):
        q = g.pick("f", (3, 4))
    else:
        heads = [g.size(1, 2, 3, free=False)] * g.choose(0, 1, 1)
        depth = g.size(4, 8, 16, 6, 64, free=False)
        q = g.start([g.size(1, 2), *heads, g.size(1, 3, 5, 8, 17), depth])
    *batch, queries, depth = q.shape
    keys, type = g.choose(queries, g.size(1, 2, 5, 8, 33)), q.type
    k, v = (
        q if keys == queries and g.chance(0.3) else g.fresh([*batch, keys, size], type)
        for size in (depth, g.choose(depth, depth, depth, fixed(5)))
    )
    add = g.node if g.chance(0.2) else g.step
    order = [*range(q.rank - 2), q.rank - 1, q.rank - 2]
    scores = add("MatMul", q, add("Transpose", k, perm=order))
    operator, power = g.choose(("Mul", -0.5), ("Div", 0.5))
    scores = add(operator, scores, g.literal(max(depth) ** power, type))
    for _ in range(g.choose(0, 1, 1, 2)):
        scores = _masked(g, scores)
    g.node("MatMul", add("Softmax", scores, axis=g.choose(-1, -1, -1, -2)), v)


def _masked(g, scores):
    type = scores.type
    *others, keys = scores.shape
    shape = [*(g.choose(size, ONE) for size in others), keys][g.choose(0, -2) :]
    if g.chance(0.25):
        return g.node("Add", scores, g.fresh(shape, type), role="masked")
    keep = g.fresh(shape, BOOL, constant=0.3)
    if g.chance(0.3):
        keep = g.step("Trilu", keep, upper=0)
    fill = g.literal(g.choose(-np.inf, np.finfo(type).min, -1e4, -3), type)
    if g.chance(0.3):
        bias = g.node("Where", keep, g.literal(0, type), fill, role="masked")
        return g.node("Add", scores, bias, role="masked")
    return g.node("Where", keep, *g.random.sample([scores, fill], 2), role="masked")
