"""Which of NumPy's and SciPy's functions can be given arrays that are not known."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
_PREFIXES = "scipy", "builtins", "operator", "math"


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    # Whether it serves known arrays too, as one that writes or gives a view must.
    is_always_ours: bool
    takes_selections: bool  # Whether it is given `x[mask]` as that is.
    limits: str  # For the docs.

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


# By names such as "sum", "fft.rfft", "ndarray.astype" and "scipy.ndimage.sobel".
FUNCTIONS: dict[str, Entry] = {}


def implements(
    *names: str, always: bool = False, selections: bool = False, limits: str = ""
) -> Callable[[F], F]:
    """With no names, a function has NumPy's name as its own."""

    def register(function: F) -> F:
        for name in names or [function.__name__.removesuffix("_")]:
            FUNCTIONS[name] = Entry(function, always, selections, limits)
        return function

    return register


def name_of(real: Any) -> str | None:
    """Return the name under which a function is implemented."""
    # SciPy's modules count once the user's code has imported them.
    return _names(tuple(filter(sys.modules.__contains__, _modules()))).get(id(real))


def _place(name: str) -> tuple[str, list[str]]:
    first, *rest = parts = name.split(".")
    if first == "scipy":
        return ".".join(parts[:2]), parts[2:]
    return (first, rest) if first in _PREFIXES else ("numpy", parts)


@functools.cache
def _modules() -> tuple[str, ...]:
    return tuple(dict.fromkeys(_place(name)[0] for name in FUNCTIONS))


@functools.cache
def _names(modules: tuple[str, ...]) -> dict[int, str]:
    found: dict[int, str] = {}
    for name in FUNCTIONS:
        module, path = _place(name)
        real: Any = sys.modules[module] if module in modules else None
        for part in path:  # An older release may lack it.
            real = getattr(real, part, None)
        if real is not None:
            found.setdefault(id(real), name)
    return found
