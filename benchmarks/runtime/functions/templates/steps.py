"""Functions of 100 calls, none of which can be fused with another."""

from typing import Any


def layers(ops: Any, x: Any, w: Any, gain: Any) -> Any:
    """As in a model, the same two calls come again and again."""
    for _ in range(50):
        x = ops.layer_norm(x, gain, epsilon=1e-5) @ w
    return x


def distinct(ops: Any, x: Any, w: Any, gain: Any) -> Any:
    """No two calls are equal, so each is chosen and bound by itself."""
    for i in range(100):
        x = ops.layer_norm(x, gain, epsilon=1e-3 * (i + 1))
    return x
