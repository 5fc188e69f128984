"""Seeded block-quantized weights, and NumPy references for their kernels."""

import numpy as np


def weights(rng, n, k, bits, block_size, dtype, zero_points):
    blocks = -(-k // block_size)
    case = {
        "b": rng.integers(0, 256, (n, blocks, block_size * bits // 8), np.uint8),
        "scales": (rng.uniform(-1, 1, (n, blocks)) / 2**bits).astype(dtype),
        "bits": bits,
        "block_size": block_size,
    }
    if zero_points:
        case["zero_points"] = rng.integers(
            0, 256, (n, -(-blocks * bits // 8)), np.uint8
        )
    return case


def unpack(packed, bits):
    """Split the last axis of bytes into levels, low bits first."""
    planes = np.unpackbits(packed, axis=-1, bitorder="little")
    groups = planes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits, bits)
    return groups @ 2.0 ** np.arange(bits)


def dequantize(b, scales, zero_points=None, bits=4, block_size=32):
    n, blocks, _ = b.shape
    zeros = np.full((n, blocks), 2.0 ** (bits - 1))
    if zero_points is not None:
        zeros = unpack(zero_points.reshape(n, -(-blocks * bits // 8)), bits)[:, :blocks]
    levels = unpack(b, bits) - zeros[..., None]
    return (levels * scales.reshape(n, blocks, 1)).reshape(n, blocks * block_size)


def matmul_nbits(a, bias=None, accuracy_level=0, **quantized):
    product = a.astype("f8") @ dequantize(**quantized)[:, : a.shape[-1]].T
    return product if bias is None else product + bias


def gather_nbits(indices, **quantized):
    table = dequantize(**quantized)
    rows = len(table)
    inside = (indices.astype("i8") >= -rows) & (indices.astype("i8") < rows)
    padded = np.concatenate([table, np.zeros((1, table.shape[1]))])
    return padded[np.where(inside, indices.astype("i8") % max(rows, 1), rows)]
