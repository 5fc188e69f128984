"""Seeded random calls of the kernels that slide a window over images."""

import functools
import math
from typing import Any

from torch.nn import functional

from benchmarks.common.harness import noise
from benchmarks.kernels.calls import Array, Call
from benchmarks.kernels.draw import Draw

# PyTorch's name for each of ours.
_PADS = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}
_FILTERS = {"linear": "bilinear", "cubic": "bicubic"}


def _images(draw: Draw, channels: int, most: float = 2**23) -> Array:
    """Return a batch of up to about `most` elements, whose sides are at least 8."""
    batch = draw.pick([1, draw.size(2, 16)])
    longest = math.sqrt(most / batch / channels)
    sides = (max(draw.size(longest / 4, longest), 8) for _ in range(2))
    return noise((batch, channels, *sides), draw.dtype)


def conv(draw: Draw) -> Call:
    taps, stride = draw.pick([1, 3, 3, 3, 5, 7]), draw.pick([1, 1, 2])
    c, m = draw.size(3, 512), draw.size(8, 512)
    groups = draw.pick([1, 1, 1, c])
    m = c if groups > 1 else m
    x = _images(draw, c, 2**23 * min(1, c / m))
    w = noise((m, c // groups, taps, taps), draw.dtype, 1)
    peer = functools.partial(
        functional.conv2d, stride=stride, padding=taps // 2, groups=groups
    )
    args = {"strides": (stride,) * 2, "pads": (taps // 2,) * 4, "groups": groups}
    flop = 2 * w.size * x.size // c // stride**2
    return Call("conv", [x, w], peer, args, flop=flop, streams=groups > 1)


def conv_transpose(draw: Draw) -> Call:
    taps, c, m = draw.pick([2, 3, 4]), draw.size(16, 512), draw.size(3, 256)
    x = _images(draw, c, 2**21 * min(1, c / m))
    w = noise((c, m, taps, taps), draw.dtype, 1)
    edge = (taps - 1) // 2
    peer = functools.partial(functional.conv_transpose2d, stride=2, padding=edge)
    args = {"strides": (2, 2), "pads": (edge,) * 4}
    flop = 2 * w.size * x.size // c
    return Call("conv_transpose", [x, w], peer, args, flop=flop, streams=False)


def pooling(draw: Draw) -> Call:
    taps, stride = draw.pick([(2, 2), (3, 2), (3, 1), (5, 1)])
    x, edge = _images(draw, draw.size(3, 512)), (taps - 1) // 2
    args: dict[str, Any] = {"kernel_shape": (taps,) * 2, "strides": (stride,) * 2}
    args["pads"] = (edge,) * 4
    window = {"kernel_size": taps, "stride": stride, "padding": edge}
    if draw.pick([True, False]):
        return Call("max_pool", [x], lambda x: functional.max_pool2d(x, **window), args)
    peer = functools.partial(functional.avg_pool2d, **window, count_include_pad=False)
    return Call("average_pool", [x], peer, args)


def resampling(draw: Draw) -> Call:
    x, mode = _images(draw, draw.size(3, 256), 2**22), draw.pick([*_PADS, *_FILTERS])
    if mode in _PADS:
        edge = draw.pick([1, 3])
        args = {"pads": (0, 0, edge, edge) * 2, "mode": mode}
        return Call(
            "pad", [x], lambda x: functional.pad(x, [edge] * 4, _PADS[mode]), args
        )
    scale = draw.pick([0.5, 1.5, 2])
    sizes = tuple(int(side * scale) for side in x.shape[2:])
    peer = functools.partial(functional.interpolate, size=sizes, mode=_FILTERS[mode])
    return Call("resize", [x], peer, {"sizes": sizes, "mode": mode})
