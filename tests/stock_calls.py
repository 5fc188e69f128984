"""A call of every stock kernel."""

import itertools


def calls(t, m, n):
    """A call of every public kernel, with tensors as (type, shape)."""
    x, row, column = (t, (m, n)), (t, (n,)), (t, (m, 1))
    binary = "add sub mul div pow maximum minimum greater less equal"
    binary += " greater_equal less_equal"
    for name, b in itertools.product(binary.split(), [x, row, column]):
        yield name, {"a": x, "b": b}
    unary = "neg abs exp log sqrt tanh sigmoid relu silu gelu gelu_tanh transpose"
    unary += " sin cos erf floor ceil round sign cumsum sort argsort"
    for name in unary.split():
        yield name, {"x": x}
    yield "topk", {"x": x, "k": min(n, 5)}
    for name, axis in itertools.product(("fft", "ifft", "rfft", "irfft"), (0, 1)):
        yield name, {"x": ("f32" if name == "rfft" else "c64", (m, n)), "axis": axis}
    mask = ("u32", (m, n))
    yield "logical_not", {"x": mask}
    for name in ("logical_and", "logical_or", "logical_xor"):
        yield name, {"a": mask, "b": mask}
    yield "clip", {"x": x, "min": 0, "max": row}
    yield "random_uniform", {"shape": (m, min(n, 4)), "seed": 1}
    extremes = ["max", "min", "argmax", "argmin"] * (m * n > 0)
    for axis in (0, 1):
        for name in ["sum", "mean", "softmax", *extremes]:
            yield name, {"x": x, "axis": axis}
        yield "gather", {"x": x, "indices": ("i32", (1,)), "axis": axis}
        yield "concat", {"a": x, "b": x, "axis": axis}
    for combine in (None, "sum", "prod", "max"):
        rows = {"indices": ("i32", (m,)), "updates": x, "combine": combine}
        yield "scatter", {"x": x, **rows}
        yield "scatter", {"x": (t, (3, n)), **rows}
    yield "where", {"condition": ("u32", (n,)), "a": x, "b": column}
    yield "cast", {"x": x, "to": "i32"}
    yield "slice", {"x": x, "starts": (1, 4), "ends": (m, n)}
    yield "pad", {"x": x, "pads": (1, 0, 2, 4)}
    for name in ("max_pool", "average_pool"):
        yield name, {"x": (t, (1, m, n)), "kernel_shape": 3, "pads": (1, 2)}
        yield name, {"x": (t, (1, m, 2, 2, n + 2)), "kernel_shape": (2, 2, 2)}
    for mode in ("nearest", "linear", "cubic"):
        yield "resize", {"x": x, "sizes": (m // 2, n), "mode": mode}
    yield "rms_norm", {"x": x, "scale": row}
    yield "layer_norm", {"x": x, "scale": row, "bias": row}
    yield "cumsum", {"x": (t, (m * n,))}
    yield "compact", {"x": (t, (m * n,)), "mask": ("u32", (m * n,))}
    yield "matmul", {"a": (t, (m, 12)), "b": (t, (12, n))}
    for name, size in itertools.product(("conv", "conv_transpose"), (1, 3, 8, 256)):
        line = (t, (1, size, min(m + 3, 8196)))
        yield name, {"x": line, "w": (t, (size, size, 3))}
        volume = (t, (1, size, min(m + 3, 33), 3, 4))
        yield name, {"x": volume, "w": (t, (size, size, 3, 3, 3))}

    blocks = {"b": ("u8", (n, 3, 16)), "scales": (t, (n, 3))}
    for level in (0, 4):
        yield "matmul_nbits", {"a": (t, (m, 96)), **blocks, "accuracy_level": level}
    yield "gather_nbits", {**blocks, "indices": ("i32", (5,))}
    tokens = min(m, 2048)
    for size in (2, 64, 128, 256):
        q, kv = (t, (1, tokens, 8, size)), (t, (1, tokens, 2, size))
        cache, angles = (t, (1, 2, 4096, size)), (t, (4096, size // 2))
        yield "rotary", {"x": q, "cos": angles, "sin": angles, "position": 7}
        caches = {"key_cache": cache, "value_cache": cache}
        yield "attention", {"q": q, "k": kv, "v": kv, **caches, "past": 7}
        yield "sdpa", {"q": q, "k": kv, "v": kv, "mask": ("u32", (tokens,))}
