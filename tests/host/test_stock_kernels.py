"""What can be said of the stock kernels without an adapter."""

import itertools
import runpy
from importlib.resources import files
from pathlib import Path

import pytest

import wgpack
from wgpack._select.choose import Selector
from wgpack._spec.expressions import Operand
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts

ROOT = Path(__file__).resolve().parents[2]
SIZES = [0, 1, 3, 4, 130, 2048, 8196, 1 << 20]


@pytest.fixture(scope="module")
def stock():
    return wgpack.Bundle.open()


def test_the_page_is_current(stock):
    generator = runpy.run_path(str(ROOT / "docs" / "generate_kernels.py"))
    page = generator["PAGE"].read_text("utf-8")
    assert page == generator["updated_page"](stock), "run docs/generate_kernels.py"


def test_the_bundle_is_small(stock):
    assert len(set(map(stock.source, stock.keys()))) <= 800
    assert len((files("wgpack") / "kernels.wgpack").read_bytes()) < 1_000_000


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
    yield "where", {"condition": ("u32", (n,)), "a": x, "b": column}
    yield "cast", {"x": x, "to": "i32"}
    yield "slice", {"x": x, "starts": (1, 4), "ends": (m, n)}
    yield "pad", {"x": x, "pads": (1, 0, 2, 4)}
    for name in ("max_pool", "average_pool"):
        yield name, {"x": (t, (1, m, n)), "kernel_shape": 3, "pads": (1, 2)}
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


@pytest.mark.parametrize("type_", ["f32", "f16"])
def test_every_kernel_has_a_program_for_the_baseline_device(stock, type_):
    features = frozenset(["shader-f16"] if type_ == "f16" else [])
    selector = Selector(stock, DeviceFacts(features, BASELINE_LIMITS))
    planned = set()
    for m, n in itertools.product(SIZES, repeat=2):
        for name, args in calls(type_, m, n) if (m + 32) * (n + 32) < 1 << 26 else ():
            given = []
            for arg, value in args.items():
                if isinstance(value, tuple) and value[0] in ITEMSIZE:
                    element, shape = value
                    args[arg] = Operand(len(given), element, ITEMSIZE[element], shape)
                    given.append(args[arg])
            if all(operand.nbytes <= 64 << 20 for operand in given):
                selector.plan(name, args, given)  # raises if nothing fits
                planned.add(name)
    assert planned == set(stock.kernels())


UNITS = [
    "chromium-experimental-subgroup-matrix",
    "subgroup-matrix-f16-f32-16x16x16",
    "subgroup-size-32",
]


@pytest.mark.parametrize(("type_", "units"), [("f32", []), ("f16", []), ("f16", UNITS)])
def test_an_encoder_layer_takes_few_dispatches(stock, type_, units):
    """The sizes are MiniLM-L6's, whose six layers must leave room in 60 dispatches."""
    limits = BASELINE_LIMITS | {"max-compute-workgroup-storage-size": 48 << 10}
    features = frozenset(["shader-f16", "subgroups", *units])
    selector = Selector(stock, DeviceFacts(features, limits))

    def count(name, **shapes):
        given = {
            arg: Operand(i, type_, ITEMSIZE[type_], shape)
            for i, (arg, shape) in enumerate(shapes.items())
        }
        return len(selector.plan(name, given, list(given.values())).ops)

    weights = [(384, 1152), (384, 384), (384, 1536), (1536, 384)]
    lengths = [1, 2, 4, 5, 17, 64, 128, 129, 256, 257, 400, 512]
    for batch, tokens in itertools.product([1, 2, 3, 8, 32], lengths):
        heads = (batch, tokens, 12, 32)
        total = count("sdpa", q=heads, k=heads, v=heads, mask=(batch, 1, 1, tokens))
        total += sum(count("matmul", a=(batch, tokens, w[0]), b=w) for w in weights)
        total += 2 * count("layer_norm", x=(batch, tokens, 384), scale=(384,))
        assert total <= (7 if (batch, tokens) == (1, 128) else 9), (batch, tokens)
