"""Quantize one projection of a real model, and run it with the stock `matmul_nbits`.

    pip install ".[llm]" onnx onnxruntime
    python examples/quantized_layer.py [--backend dawn]

Each result is compared with ONNX Runtime's CPU MatMulNBits on the same codes, and with
the product of the weights before they were quantized.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

import wgpack

Array = NDArray[Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROJECTION = "model.layers.0.mlp.up_proj.weight"
BLOCK = 32
TOLERANCE = 1e-4


def load_projection() -> Array:
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        return np.asarray(file.get_tensor(PROJECTION), np.float32)


def pack(codes: Array, bits: int) -> Array:
    """Pack the last axis into bytes, low bits first."""
    codes = codes.astype(np.uint8)
    return codes if bits == 8 else codes[..., 0::2] | codes[..., 1::2] << 4


def quantize(weights: Array, bits: int) -> tuple[Array, Array, Array]:
    """Return codes, scales and zero points that span each block's range."""
    blocks, top = weights.reshape(len(weights), -1, BLOCK), 2**bits - 1
    low, high = np.minimum(blocks.min(-1), 0), np.maximum(blocks.max(-1), 0)
    scales = np.maximum((high - low) / top, np.float32(1e-30))
    zeros = np.rint(-low / scales)
    codes = np.clip(np.rint(blocks / scales[..., None]) + zeros[..., None], 0, top)
    return pack(codes, bits), scales, pack(zeros, bits)


def onnx_product(a: Array, quantized: tuple[Array, ...], bits: int) -> Array:
    names = ["b", "scales", "zero_points"]
    sizes: dict[str, Any] = {"K": a.shape[1], "N": len(quantized[0]), "bits": bits}
    node = helper.make_node(
        "MatMulNBits",
        ["a", *names],
        ["y"],
        domain="com.microsoft",
        block_size=BLOCK,
        **sizes,
    )
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in "ay")
    constants = list(map(numpy_helper.from_array, quantized, names))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return np.asarray(session.run(None, {"a": a})[0])


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def compare(
    weights: Array, backend: Any = None
) -> Iterator[tuple[int, int, float, float]]:
    """Yield bits, rows, and the errors against ONNX Runtime and the float weights."""
    gpu, rng = wgpack.Runtime(backend=backend), np.random.default_rng(0)
    ops = gpu.load()
    for bits in (4, 8):
        quantized = quantize(weights, bits)
        b, scales, zero_points = map(gpu.tensor, quantized)
        for rows in (1, 64):
            a = rng.standard_normal((rows, weights.shape[1]), np.float32)
            y = ops.matmul_nbits(
                gpu.tensor(a), b, scales, zero_points, bits=bits, block_size=BLOCK
            ).numpy()
            error = relative_error(y, onnx_product(a, quantized, bits))
            yield bits, rows, error, relative_error(y, a @ weights.T)


def main() -> int:
    parser = argparse.ArgumentParser(description="Quantize a projection, and run it.")
    parser.add_argument("--backend", choices=["wgpu", "dawn"])
    backend = parser.parse_args().backend
    weights = load_projection()
    print(f"{PROJECTION} of {MODEL}: {list(weights.shape)}")
    print("bits   M  from ONNX Runtime  from the float weights")
    agree = True
    for bits, rows, error, loss in compare(weights, backend):
        print(f"{bits:4} {rows:3} {error:18.1e} {loss:23.1e}")
        agree &= error <= TOLERANCE
    if not agree:
        print(f"a relative error is over {TOLERANCE:g}", file=sys.stderr)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
