"""The fused operators that ONNX Runtime's transformer optimizer leaves in a model."""

from typing import Any, Literal

from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue
from .convolution import AutoPad, Ints
from .normalization import normalized, rms_norm
from .places import counting
from .products import swapped


def _sum(g: Builder, *terms: ModelValue | None) -> Any:
    return g.op("Sum", *filter(None, terms))


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(g: Builder, x: ModelValue, bias: ModelValue | None = None) -> Any:
    return g.op("Gelu", g.op("Add", x, bias) if bias else x)


@operator("com.microsoft.FastGelu")
def fast_gelu(g: Builder, x: ModelValue, bias: ModelValue | None = None) -> Any:
    return g.op("Gelu", g.op("Add", x, bias) if bias else x, approximate="tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(g: Builder, x: ModelValue, *, alpha: float = 1.702) -> Any:
    return g.op("Mul", x, g.op("Sigmoid", g.op("Mul", x, alpha)))


@operator("com.microsoft.FusedConv")
def fused_conv(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    bias: ModelValue | None = None,
    residual: ModelValue | None = None,
    *,
    activation: Literal[
        "Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"
    ] = "Identity",
    activation_params: tuple[float, ...] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    sizes = {"dilations": dilations, "pads": pads, "strides": strides}
    given = {name: ints for name, ints in sizes.items() if ints}
    made = g.op("Conv", x, w, bias, auto_pad=auto_pad, group=group, **given)
    made = g.op("Add", made, residual) if residual else made
    if activation == "LeakyRelu":
        return g.op(activation, made, alpha=activation_params[0])
    if activation == "HardSigmoid":
        slope, offset = activation_params
        return g.op("Clip", g.op("Add", g.op("Mul", made, slope), offset), 0, 1)
    return g.op(activation, made, *activation_params)


@operator("com.microsoft.FusedMatMul", limits="only floats")
def fused_matmul(
    g: Builder,
    a: ModelValue,
    b: ModelValue,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Any:
    a, b = swapped(g, a) if transA else a, swapped(g, b) if transB else b
    made = g.op("MatMul", a, b)
    return made if alpha == 1 else g.op("Mul", made, alpha)


operator("com.microsoft.SimplifiedLayerNormalization")(rms_norm)


def _after_skip(
    g: Builder,
    total: ModelValue,
    epsilon: float,
    scale: ModelValue,
    bias: ModelValue | None,
    centred: bool,
) -> list[ModelValue | None]:
    """The two outputs in the middle are for training."""
    made = normalized(g, total, (total.rank - 1,), epsilon, centred, scale, bias)
    return [made, None, None, total]


_NO_STATISTICS = "no `mean` or `inv_std_var`"


@operator("com.microsoft.SkipLayerNormalization", outputs=4, limits=_NO_STATISTICS)
def skip_layer_norm(
    g: Builder,
    x: ModelValue,
    skip: ModelValue,
    gamma: ModelValue,
    beta: ModelValue | None = None,
    bias: ModelValue | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[ModelValue | None]:
    return _after_skip(g, _sum(g, x, bias, skip), epsilon, gamma, beta, True)


@operator(
    "com.microsoft.SkipSimplifiedLayerNormalization", outputs=4, limits=_NO_STATISTICS
)
def skip_simplified_layer_norm(
    g: Builder,
    x: ModelValue,
    skip: ModelValue,
    gamma: ModelValue,
    bias: ModelValue | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[ModelValue | None]:
    return _after_skip(g, _sum(g, x, bias, skip), epsilon, gamma, None, False)


@operator("com.microsoft.EmbedLayerNormalization", outputs=3)
def embed_layer_norm(
    g: Builder,
    ids: ModelValue,
    segment_ids: ModelValue | None,
    words: ModelValue,
    positions: ModelValue,
    segments: ModelValue | None,
    gamma: ModelValue,
    beta: ModelValue,
    mask: ModelValue | None = None,
    position_ids: ModelValue | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[ModelValue]:
    batch, tokens = ids.shape
    if not position_ids:
        most = positions.shape[0]
        g.require(tokens <= most, "it has ", most, " positions for ", tokens, " tokens")
    total = _sum(
        g,
        g.op("Gather", words, ids),
        g.op("Gather", positions, position_ids or counting(g, tokens)),
        segments and segment_ids and g.op("Gather", segments, segment_ids),
    )
    if mask:
        lengths = g.op("ReduceSum", mask, (1,), keepdims=0)
    else:
        lengths = g.op("Expand", HostValue.of(0, ids.dtype), (batch,))
    return [normalized(g, total, (2,), epsilon, True, gamma, beta), lengths, total]
