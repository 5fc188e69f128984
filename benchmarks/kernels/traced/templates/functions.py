"""The functions that benchmarks.kernels.fused bakes."""

from typing import Any


def activate(ops: Any, x: Any) -> Any:
    return ops.gelu(x * 2 + 1)


def standardize(ops: Any, x: Any, *, gain: Any) -> Any:
    centred = x - ops.mean(x, keepdims=True)
    variance = ops.mean(centred * centred, keepdims=True)
    return ops.tanh(centred * gain / ops.sqrt(variance + 1e-5))
