"""Seeded random calls for every family of stock kernels."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from benchmarks.common.harness import noise
from benchmarks.kernels import images, products
from benchmarks.kernels.calls import DEVICE, Call
from benchmarks.kernels.draw import Draw

_UNARY = {
    "erf": torch.erf,
    "exp": torch.exp,
    "floor": torch.floor,
    "gelu": functional.gelu,
    "relu": torch.relu,
    "silu": functional.silu,
    "sin": torch.sin,
    "tanh": torch.tanh,
}
_BINARY = {
    "add": torch.add,
    "greater": torch.gt,
    "maximum": torch.maximum,
    "mul": torch.mul,
}
_REDUCTIONS = {
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "max": torch.amax,
    "mean": torch.mean,
    "sum": torch.sum,
}


def unary(draw: Draw) -> Call:
    name = draw.pick([*_UNARY, "cast", "clip"])
    if name == "clip":
        bounds = {"min": -0.25, "max": 0.25}
        return Call(name, [draw.floats(1, 2)], lambda x: x.clip(**bounds), bounds)
    if name in _UNARY:
        return Call(name, [draw.floats(1, 2)], _UNARY[name])
    to, dtype = ("f16", torch.half) if draw.dtype == "f4" else ("f32", torch.float)
    return Call(name, [draw.floats(1, 2)], lambda x: x.to(dtype), {"to": to})


def broadcast(draw: Draw) -> Call:
    name, a = draw.pick([*_BINARY, "where"]), draw.floats(2, 3, 4)
    b = noise(tuple(draw.pick([1, n]) for n in a.shape), draw.dtype, 1)
    pair = draw.pick([[a, b], [b, a]])
    if name in _BINARY:
        return Call(name, pair, _BINARY[name])
    return Call(name, [(noise(a.shape, "f4", 2) > 0).astype("u4"), *pair], torch.where)


def reduction(draw: Draw) -> Call:
    name, x = draw.pick(list(_REDUCTIONS)), draw.floats(1, 2, 2, 3)
    axis = draw.pick(range(x.ndim))
    return Call(name, [x], lambda x: _REDUCTIONS[name](x, axis), {"axis": axis})


def softmax(draw: Draw) -> Call:
    x = draw.floats(2, 2, 3)
    axis = draw.pick([-1, *range(x.ndim)])
    return Call("softmax", [x], lambda x: x.softmax(axis), {"axis": axis})


def norm(draw: Draw) -> Call:
    name, x = draw.pick(["rms_norm", "layer_norm"]), draw.floats(2)
    function = getattr(functional, name)
    inputs = x, noise(x.shape[-1], draw.dtype, 1)
    return Call(
        name, inputs, lambda x, scale: function(x, scale.shape, scale, eps=1e-5)
    )


def scan(draw: Draw) -> Call:
    x = draw.floats(1)
    if draw.pick([True, False]):
        return Call("cumsum", [x], lambda x: x.cumsum(0, dtype=_wide(x)).to(x.dtype))
    mask = noise(x.shape, "f4", 1) > draw.pick([-0.4, 0, 0.4])
    count = int(mask.sum())

    def peer(x: Any, mask: Any) -> Any:
        # A graph cannot read a count back, so PyTorch is told it.
        kept = x[torch.nonzero_static(mask, size=count)[:, 0]]
        return functional.pad(kept, (0, len(x) - count))

    return Call("compact", [x, mask.astype("u4")], peer)


def axes(draw: Draw) -> Call:
    """Running sums along an axis, and reductions of several."""
    name, x = draw.pick(["cumsum", "cumsum", "sum", "max"]), draw.floats(3, 4)
    pair = draw.pick(list(itertools.permutations(range(x.ndim), 2)))
    if name in _REDUCTIONS:
        return Call(name, [x], lambda x: _REDUCTIONS[name](x, pair), {"axis": pair})
    peer = lambda x: x.cumsum(pair[0], dtype=_wide(x)).to(x.dtype)  # noqa: E731
    return Call(name, [x], peer, {"axis": pair[0]})


def sorting(draw: Draw) -> Call:
    name, x = draw.pick(["sort", "argsort", "topk"]), draw.floats(1, 2, 2)
    k = draw.size(1, min(x.shape[-1], 1000)) if name == "topk" else 0
    k = min(k, x.shape[-1])
    peer = {
        "sort": lambda x: x.sort(stable=True).values,
        "argsort": lambda x: x.argsort(stable=True),
        "topk": lambda x: x.topk(k).values,
    }[name]
    return Call(name, [x], peer, {"k": k} if k else {}, streams=False)


def joining(draw: Draw) -> Call:
    count, shape = draw.pick([3, 4, 8, 32]), draw.shape(2, 3)
    axis = draw.pick(range(len(shape)))
    piece = (*shape[:axis], -(-shape[axis] // count), *shape[axis + 1 :])
    inputs = [noise(piece, draw.dtype, seed) for seed in range(count)]
    return Call("concat", inputs, lambda *t: torch.cat(t, axis), {"axis": axis})


def drawing(draw: Draw) -> Call:
    """The generators differ, so the results' distributions are compared."""
    shape = draw.shape(1, 2)
    return Call(
        "random_uniform",
        [],
        lambda: torch.rand(shape, device=DEVICE),
        {"shape": shape, "seed": 1},
        tolerance=4 / math.prod(shape) ** 0.5,
        compared=lambda x: x.flatten().sort().values,
    )


def _wide(x: Any) -> Any:
    return torch.promote_types(x.dtype, torch.float32)


def transpose(draw: Draw) -> Call:
    x = draw.floats(2, 3, 4)
    perm = draw.pick(list(itertools.permutations(range(x.ndim)))[1:])

    def peer(x: Any) -> Any:
        # Like ours, it fills a new tensor. `contiguous` may return x, with no work.
        return x.permute(perm).clone(memory_format=torch.contiguous_format)

    return Call("transpose", [x], peer, {"perm": perm})


def movement(draw: Draw) -> Call:
    name, x = (
        draw.pick(["slice", "concat", "gather", "gather_nbits"]),
        draw.floats(2, 3),
    )
    axis = draw.pick(range(x.ndim))
    length = x.shape[axis]
    if name == "concat":
        other = (*x.shape[:axis], draw.size(1, length), *x.shape[axis + 1 :])
        inputs = x, noise(other, draw.dtype, 1)
        return Call(name, inputs, lambda *t: torch.cat(t, axis), {"axis": axis})
    if name == "gather":
        inputs = x, draw.indices(draw.size(max(length / 4, 1), length), length)
        select = lambda x, indices: x.index_select(axis, indices)  # noqa: E731
        return Call(name, inputs, select, {"axis": axis}, streams=False)
    if name == "gather_nbits":
        rows, k = draw.size(1000, 8192), 32 * draw.size(4, 128)
        indices = draw.indices(draw.size(64, 4096), rows)
        return products.gather_nbits(
            indices, rows, k, draw.dtype, draw.pick([4, 8]), 32
        )
    starts = [draw.pick([0, n // 3]) for n in x.shape]
    steps = [draw.pick([1, 1, 1, 2]) for _ in x.shape]
    index = tuple(map(slice, starts, x.shape, steps))
    args = {"starts": starts, "ends": list(x.shape), "steps": steps}
    return Call(name, [x], lambda x: x[index].clone(), args, streams=False)


def rotary(draw: Draw) -> Call:
    def peer(x: Any, cos: Any, sin: Any) -> Any:
        (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)

    (heads, _, size), tokens = draw.heads(), draw.size(128, 2048)
    tables = [noise((tokens, size // 2), draw.dtype, seed) for seed in (1, 2)]
    x = noise((1, tokens, heads, size), draw.dtype)
    return Call("rotary", [x, *tables], peer, {"position": 0})


def matmul(draw: Draw) -> Call:
    return products.matmul(*draw.product(), draw.dtype)


def batched_matmul(draw: Draw) -> Call:
    m, k, n = (draw.size(3, 512) for _ in range(3))
    most = 2**24 / max(m * k, k * n, m * n)
    return products.matmul(m, k, n, draw.dtype, (draw.size(most / 16, most),))


def linear(draw: Draw) -> Call:
    return products.linear(*draw.product(), draw.dtype)


def matmul_nbits(draw: Draw) -> Call:
    m, k, n = draw.product()
    bits, block = draw.pick([2, 4, 4, 4, 8]), draw.pick([16, 32, 32, 64, 128])
    k = draw.pick([k, *[-(-k // block) * block] * 3])
    return products.matmul_nbits(m, k, n, draw.dtype, bits, block, draw.pick([0, 0, 4]))


def decoding(draw: Draw) -> Call:
    tokens, batch = draw.pick([1, 1, draw.size(2, 16)]), draw.pick([1, draw.size(1, 8)])
    past = draw.size(100, 16384 / batch)
    return products.attention(tokens, *draw.heads(), draw.dtype, batch=batch, past=past)


def prefill(draw: Draw, *, windowed: bool = False) -> Call:
    tokens, past = draw.size(17, 2048), draw.pick([0, 0, draw.size(1, 2048)])
    window = draw.size(16, past + tokens) if windowed else None
    return products.attention(
        tokens, *draw.heads(), draw.dtype, past=past, window=window
    )


def sdpa(draw: Draw) -> Call:
    keys, causal = draw.size(32, 2048), draw.pick([False, False, True])
    queries = keys if causal else draw.pick([keys, keys, 1, draw.size(2, 2048)])
    batch = draw.size(1, min(32, 2048 / max(queries, keys)))
    return products.sdpa(
        queries, keys, *draw.heads(), draw.dtype, batch=batch, causal=causal
    )


FAMILIES: dict[str, Callable[[Draw], Call]] = {
    family.__name__: family
    for family in (
        *(
            unary,
            broadcast,
            reduction,
            softmax,
            norm,
            scan,
            *(axes, sorting, joining, drawing),
            transpose,
            movement,
            rotary,
        ),
        *(matmul, batched_matmul, linear, matmul_nbits, decoding, prefill, sdpa),
        *(images.conv, images.conv_transpose, images.pooling, images.resampling),
    )
} | {"window": functools.partial(prefill, windowed=True)}
