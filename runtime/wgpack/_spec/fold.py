"""Folding a count of workgroups into a grid that the device accepts."""

from collections.abc import Sequence

from .._errors import Error

Grid = tuple[int, int, int]

U32_MAX = 2**32 - 1
# A folded grid is less than twice its count, so no flat index wraps in u32.
MAX_WORKGROUPS = 2**31


class TooManyWorkgroupsError(Error):
    """More workgroups than any grid on the device holds."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def unfolded(work: Sequence[int], unit: Sequence[int], limit: int) -> Grid:
    """Return the grid of a shader that reads its own ids, and so cannot be folded."""
    x, y, z = grid = [ceil_div(n, size) for n, size in zip(work, unit, strict=True)]
    if 0 in grid:
        return 0, 1, 1
    if max(grid) > limit:
        raise TooManyWorkgroupsError(
            f"needs {x} x {y} x {z} workgroups, but the device allows {limit} along "
            "each side (max-compute-workgroups-per-dimension), and a plain shader's "
            "grid cannot be folded"
        )
    return x, y, z


def fold(workgroups: int, limit: int) -> Grid:
    """Return a grid of at least `workgroups`, no side of it over `limit`.

    Planners repeat this arithmetic in WGSL.
    """
    if workgroups <= limit and workgroups <= MAX_WORKGROUPS:
        return workgroups, 1, 1
    most = min(limit**3, MAX_WORKGROUPS)
    if workgroups > most:
        raise TooManyWorkgroupsError(
            f"needs {workgroups} workgroups, but at most {most} can be dispatched "
            f"(max-compute-workgroups-per-dimension is {limit})"
        )
    z = ceil_div(workgroups, limit * limit)
    layer = ceil_div(workgroups, z)
    y = ceil_div(layer, limit)
    return ceil_div(layer, y), y, z
