"""How the builder, while it traces a function, takes over `wgpack.loop`."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Given the count, the body, the state and `until`, it returns the last state.
LoopTracer = Callable[
    [Any, Callable[..., Any], tuple[Any, ...], Callable[..., Any] | None],
    tuple[Any, ...],
]
loop_tracer: ContextVar[LoopTracer | None] = ContextVar("wgpack_loops", default=None)


def next_state(returned: Any) -> tuple[Any, ...]:
    """Return what a loop's body returned as a tuple, whatever its length."""
    if isinstance(returned, tuple | list):
        return tuple(returned)
    return () if returned is None else (returned,)
