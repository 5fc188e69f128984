"""What can be said of the stock kernels without an adapter."""

import itertools
import runpy
from importlib.resources import files
from pathlib import Path

import pytest

import wgpack
from planning import selector_for
from stock_calls import calls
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
    assert len(set(map(stock.source, stock.keys()))) <= 1000
    assert len((files("wgpack") / "kernels.wgpack").read_bytes()) < 1_000_000


SMALL_UNITS = [
    "chromium-experimental-subgroup-matrix",
    "subgroup-matrix-f16-f32-8x8x8",
    "subgroup-size-8",
]


@pytest.mark.parametrize(
    ("type_", "features"),
    [("f32", []), ("f16", ["shader-f16"]), ("f16", ["shader-f16", *SMALL_UNITS])],
)
def test_every_kernel_has_a_program_for_the_baseline_device(stock, type_, features):
    """Even where the driver limits loops, as old Mesa does."""
    device = DeviceFacts(frozenset(features), BASELINE_LIMITS, most_iterations=60_000)
    selector = selector_for(stock, device)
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
                selector.plan(name, args)  # raises if nothing fits
                planned.add(name)
    assert planned == set(stock.kernels())


@pytest.mark.parametrize("channels", [768, 832, 2048])
def test_a_convolution_of_many_channels_fits_the_loops_of_old_mesa(stock, channels):
    def keys(memory, **more):
        limits = BASELINE_LIMITS | {"max-compute-workgroup-storage-size": memory}
        selector = selector_for(stock, DeviceFacts(frozenset(), limits, **more))
        args = {"x": Operand(0, "f32", 4, (1, channels, 66, 66))}
        args["w"] = Operand(1, "f32", 4, (256, channels, 3, 3))
        return " ".join(op.key for op in selector.plan("conv", args).plan.ops)

    assert ("winograd" in keys(32 << 10, most_iterations=60_000)) == (channels == 768)
    assert "winograd" in keys(48 << 10)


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
    selector = selector_for(stock, DeviceFacts(features, limits))

    def count(name, **shapes):
        given = {
            arg: Operand(i, type_, ITEMSIZE[type_], shape)
            for i, (arg, shape) in enumerate(shapes.items())
        }
        return len(selector.plan(name, given).plan.ops)

    weights = [(384, 1152), (384, 384), (384, 1536), (1536, 384)]
    lengths = [1, 2, 4, 5, 17, 64, 128, 129, 256, 257, 400, 512]
    for batch, tokens in itertools.product([1, 2, 3, 8, 32], lengths):
        heads = (batch, tokens, 12, 32)
        total = count("sdpa", q=heads, k=heads, v=heads, mask=(batch, 1, 1, tokens))
        total += sum(count("matmul", a=(batch, tokens, w[0]), b=w) for w in weights)
        total += 2 * count("layer_norm", x=(batch, tokens, 384), scale=(384,))
        assert total <= (7 if (batch, tokens) == (1, 128) else 9), (batch, tokens)


def keys_on_matrix_units(stock, name, shapes, **args):
    limits = BASELINE_LIMITS | {"max-compute-workgroup-storage-size": 48 << 10}
    features = frozenset(["shader-f16", "subgroups", *UNITS])
    for i, (arg, shape) in enumerate(shapes.items()):
        type_ = "u8" if (name, arg) == ("matmul_nbits", "b") else "f16"
        args[arg] = Operand(i, type_, 1 if type_ == "u8" else 2, shape)
    plan = selector_for(stock, DeviceFacts(features, limits)).plan(name, args).plan
    return " ".join(op.key for op in plan.ops)


@pytest.mark.parametrize(("bits", "block"), [(2, 16), (2, 128), (4, 16), (4, 32)])
def test_every_quantized_product_of_many_rows_takes_matrix_units(stock, bits, block):
    for m, k, n in itertools.product([5, 100, 2000], [99, 336, 8192], [7, 1024]):
        blocks = -(-k // block)
        shapes = {"a": (m, k), "b": (n, blocks, block * bits // 8)}
        shapes["scales"] = n, blocks
        options = {"bits": bits, "block_size": block}
        keys = keys_on_matrix_units(stock, "matmul_nbits", shapes, **options)
        assert ".matrix_units[" in keys, (m, k, n)


@pytest.mark.parametrize(
    ("size", "width", "masked_width"),
    [(64, 64, 64), (72, 96, 128), (104, 128, 128), (160, 192, 256), (200, 256, 256)],
)
def test_matrix_units_pad_a_head_little(stock, size, width, masked_width):
    heads = dict.fromkeys("qkv", (1, 1000, 8, size))
    assert f"D={width}," in keys_on_matrix_units(stock, "sdpa", heads)
    masked = heads | {"mask": (1000, 1000)}
    assert f"D={masked_width}," in keys_on_matrix_units(stock, "sdpa", masked)
