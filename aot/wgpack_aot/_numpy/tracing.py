"""What one run of a function shares: the builder, and the results so far."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .._array.builder import ArrayBuilder
from .._array.values import Array, Unsupported

# What a function takes in place of an array: also a number, a list or a free size.
Like = Any


@dataclass
class Tracing:
    g: ArrayBuilder
    # `dispatch.dispatch`, which is given NumPy's function and its arguments.
    dispatch: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    # For each loop that is being traced, the storages from outside that it writes to.
    loops: list[list[Any]] = field(default_factory=list)
    results: dict[Hashable, Array] = field(default_factory=dict)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is made inside, as in one turn of a loop."""
        before, self.results = self.results, dict(self.results)
        try:
            with self.g.scope():
                yield
        finally:
            self.results = before


running: ContextVar[Tracing] = ContextVar("NumPy function")


def current() -> Tracing:
    if (tracing := running.get(None)) is None:
        raise Unsupported(
            "this array or function was made for baking, and serves only in the thread "
            "that bakes, until the function returns"
        )
    return tracing


def builder() -> ArrayBuilder:
    return current().g


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().dispatch(function, args, kwargs)


def require(test: Any, *message: Any) -> None:
    builder().require(test, *message)


def once(key: Hashable, make: Callable[[], Array]) -> Array:
    """Give equal work one result. So `x[x < 0] = -x[x < 0]` has one mask, twice."""
    results = current().results
    if key not in results:
        results[key] = make()
    return results[key]
