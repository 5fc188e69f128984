"""The functions that benchmarks.kernels.indexed bakes."""

from typing import Any


def _neighbours(ops: Any, u: Any) -> list[Any]:
    """Return the inner points of a grid, and those on each side of them."""
    ends = -2, -1, 2**31
    return [
        ops.slice(u, starts=(i, j), ends=(ends[i], ends[j]))
        for i, j in [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]
    ]


def stencil(ops: Any, u: Any) -> Any:
    centre, north, south, west, east = _neighbours(ops, u)
    return north + south + west + east - 4 * centre


def wrapped(ops: Any, u: Any) -> Any:
    return stencil(ops, ops.pad(u, pads=(1, 1, 1, 1), mode="wrap"))


def gravity(ops: Any, places: Any, masses: Any) -> Any:
    d = places.reshape(1, -1, 3) - places.reshape(-1, 1, 3)
    inverse_cubes = (ops.sum(d * d, keepdims=True) + 0.01) ** -1.5
    return ops.sum(d * (inverse_cubes * masses.reshape(1, -1, 1)), axis=1)


def nearest(ops: Any, points: Any, centres: Any) -> Any:
    d = points.reshape(-1, 1, 16) - centres.reshape(1, -1, 16)
    return ops.argmin(ops.sum(d * d), axis=1)


def symmetric(ops: Any, x: Any) -> Any:
    return (x + ops.transpose(x)) * 0.5


def columns(ops: Any, x: Any) -> Any:
    centred = x - ops.mean(x, axis=0, keepdims=True)
    return ops.sqrt(ops.mean(centred * centred, axis=0))


def planes(ops: Any, image: Any) -> Any:
    return ops.transpose(ops.cast(image, to="f32") / 255, perm=(2, 0, 1))
