"""Products and convolutions of 8-bit integers, with exact sums.

One kernel makes them all. It gives i32, so whatever scales them is its epilogue.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from ..._array.broadcasting import broadcast_shape
from ..._array.orders import channels_last, with_last
from ..._graph.tracing.tensors import TracedTensor
from ..builder import Builder
from ..registry import operator
from ..values import FLOAT, GpuValue, HostValue, ModelValue, Shape, product, same
from .convolution import AutoPad, Ints, pads_of
from .quantization import BYTES, floats_of

_I32 = np.dtype("i4")
_RUN = 16  # The bytes that the kernel loads at once.


def is_single(x: ModelValue | None) -> bool:
    return x is None or same(product(x.shape), 1)


def expanded(g: Builder, x: ModelValue, shape: Shape) -> Any:
    """As Expand, but a constant stays one at any size, to be baked among weights."""
    if (array := x.constant()) is not None and all(isinstance(n, int) for n in shape):
        return HostValue(np.broadcast_to(array, shape))
    return g.op("Expand", x, shape)


def _left(
    g: Builder, x: ModelValue, zero: ModelValue | None
) -> tuple[Any, dict[str, Any]]:
    """Return the floats that the kernel reads for x, and what it must know of them."""
    g.require(x.dtype in BYTES, f"it takes 8-bit integers, but is given {x.dtype}")
    made, named = x.made_by("dynamic levels"), {"is_signed": x.dtype.kind == "i"}
    if made and zero is made.inputs[3]:
        return made.inputs[1], named | {"zero": made.inputs[2], "dynamic": True}
    offset = g.tensor(floats_of(g, zero or HostValue.of(0, FLOAT)), type="f32")
    return floats_of(g, x), named | {"zero": offset, "dynamic": False}


def _right(g: Builder, rows: ModelValue, zero: ModelValue | None) -> TracedTensor:
    """Return weights of [..., columns, K] as the kernel's rows. `zero` broadcasts to
    [..., columns, 1]."""
    g.require(
        rows.dtype in BYTES, f"it takes 8-bit integers, but is given {rows.dtype}"
    )
    *leading, depth = rows.shape
    zero = zero or HostValue.of(0, rows.dtype)
    tail = expanded(g, zero, (*leading, _RUN - depth % _RUN))
    whole = g.tensor(g.op("Concat", rows, tail, axis=-1))
    return whole.reshape(product(tuple(leading)), whole.shape[-1])


def _by_rows(g: Builder, rows: TracedTensor, w: TracedTensor, **named: Any) -> Any:
    ones, sizes = (1, 1, 1), (1, 1, rows.shape[0])
    named |= {"taps": ones, "strides": ones, "dilations": ones, "before": (0, 0, 0)}
    x = rows.reshape(1, 1, 1, *rows.shape)
    return g.ops["steps/integer_product"](x, w=w, sizes=sizes, **named)


@operator("MatMulInteger")
def integer_matmul(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    a_zero: ModelValue | None = None,
    b_zero: ModelValue | None = None,
) -> Any:
    if a_zero and not is_single(a_zero):  # One for each row.
        a_zero = g.op("Unsqueeze", a_zero, (1,)) if a_zero.rank == 1 else a_zero
        ones = g.op("Expand", HostValue.of(1, a.dtype), (1, a.shape[-1]))
        whole, totals = (integer_matmul(g, x, b, None, b_zero) for x in (a, ones))
        a_zero = g.op("Cast", a_zero, to=TensorProto.INT32)
        return g.op("Sub", whole, g.op("Mul", a_zero, totals))
    if b.rank == 1:
        made = integer_matmul(g, a, g.op("Unsqueeze", b, (1,)), a_zero, b_zero)
        return g.op("Squeeze", made, (-1,))
    depth, columns = b.shape[-2:]
    g.require(a.shape[-1] == depth, "cannot multiply ", a.shape, " by ", b.shape)
    x, named = _left(g, a, a_zero)
    b = g.op("Transpose", b, perm=(*range(b.rank - 2), b.rank - 1, b.rank - 2))
    if b_zero:
        lined = (*b_zero.shape[:-2], product(b_zero.shape[-2:]), 1)
        b_zero = g.op("Reshape", b_zero, lined)
    if b.rank == 2:
        order = with_last(x, x.rank - 1)
        data = g.tensor(x, order, "f32")
        rows = data.reshape(product(data.shape[:-1]), depth)
        made = _by_rows(g, rows, _right(g, b, b_zero), groups=1, **named)
        return GpuValue(made.reshape((*data.shape[:-1], columns)), _I32, order)
    # Each matrix of a batch is a group of channels.
    batch = broadcast_shape(g.require, x.shape[:-2], b.shape[:-2])
    count, groups, rank = (1, *x.shape)[-2], product(batch), len(batch)
    order = rank, *range(rank), rank + 1
    data = g.tensor(g.op("Expand", x, (*batch, count, depth)), order, "f32")
    w = _right(g, expanded(g, b, (*batch, columns, depth)), b_zero)
    made = _by_rows(g, data.reshape(count, groups * depth), w, groups=groups, **named)
    result = GpuValue(made.reshape(count, *batch, columns), _I32, order)
    return result if a.rank > 1 else g.op("Squeeze", result, (-2,))


@operator("ConvInteger", folds=False, limits="in one to three dimensions")
def integer_conv(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    x_zero: ModelValue | None = None,
    w_zero: ModelValue | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    rank, sides, taps = x.rank - 2, x.shape[2:], w.shape[2:]
    g.require(rank in (1, 2, 3), f"it is not supported in {rank} dimensions")
    g.require(is_single(x_zero), "its input must have one zero point")
    problem = "weights of ", w.shape, f" in {group} groups do not suit an input of "
    g.require(x.shape[1] == w.shape[1] * group, *problem, x.shape)
    g.require(w.shape[0] % group == 0, *problem, x.shape)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    edges, sizes = pads_of(auto_pad, pads, sides, taps, strides, dilations), []
    for i in range(rank):
        spare = sides[i] + edges[i] + edges[rank + i] - (taps[i] - 1) * dilations[i] - 1
        g.require(spare >= 0, "its kernel spans more than the padded input ", x.shape)
        sizes.append(spare // strides[i] + 1)

    def in_three(items: Shape, other: int = 1) -> Shape:
        return (other,) * (3 - rank) + items

    floats, named = _left(g, x, x_zero)
    data = g.tensor(floats, channels_last(x.rank), "f32")
    rows = g.op("Flatten", g.op("Transpose", w, perm=channels_last(w.rank)))
    made = g.ops["steps/integer_product"](
        data.reshape(x.shape[0], *in_three(sides), x.shape[1]),
        w=_right(g, rows, w_zero and g.op("Reshape", w_zero, (-1, 1))),
        sizes=in_three(tuple(sizes)),
        taps=in_three(taps),
        strides=in_three(strides),
        dilations=in_three(dilations),
        before=in_three(edges[:rank], 0),
        groups=group,
        **named,
    )
    made = made.reshape(x.shape[0], *sizes, w.shape[0])
    return GpuValue(made, _I32, channels_last(x.rank))


def scaled(g: Builder, sums: ModelValue, factor: ModelValue, bias: Any = None) -> Any:
    """Return a product's sums as floats."""
    made = g.op("Mul", floats_of(g, sums), factor)
    return g.op("Add", made, floats_of(g, bias)) if bias else made


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    a_scale: ModelValue,
    b_scale: ModelValue,
    a_zero: ModelValue | None = None,
    b_zero: ModelValue | None = None,
    bias: ModelValue | None = None,
) -> Any:
    factor = g.op("Mul", floats_of(g, a_scale), floats_of(g, b_scale))
    made = scaled(g, integer_matmul(g, a, b, a_zero, b_zero), factor, bias)
    return g.op("CastLike", made, a_scale)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    b_scale: ModelValue,
    b_zero: ModelValue | None = None,
    bias: ModelValue | None = None,
) -> Any:
    levels, scale, zero = g.op("DynamicQuantizeLinear", a, outputs=3)
    return matmul_to_float(g, levels, b, scale, b_scale, zero, b_zero, bias)
