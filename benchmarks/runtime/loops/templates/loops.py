"""Loops whose count is the caller's."""

from typing import Any

import wgpack


def same_turns(ops: Any, x: Any, turns: int) -> Any:
    """The body ignores its turn."""
    return wgpack.loop(turns, lambda i, x: x + 1, x)


def numbered_turns(ops: Any, x: Any, turns: int) -> Any:
    """Each turn has an offset and a number of its own."""

    def body(i: int, x: Any) -> Any:
        x[i] = x[i] + i
        return x

    return wgpack.loop(turns, body, x.copy())


def stopped_early(ops: Any, x: Any, turns: int) -> Any:
    """From zeros, the GPU stops it after 50 turns."""
    return wgpack.loop(turns, lambda i, x: x + 1, x, until=lambda x: ops.max(x) >= 50)
