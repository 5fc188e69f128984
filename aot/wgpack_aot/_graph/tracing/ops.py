"""The `ops` that a traced function is given."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ..._read.model import KernelDecl
from ..._support.errors import suggest
from ..model import TraceError


class Kernels(Protocol):
    """Where a trace finds what it calls."""

    def names(self) -> list[str]: ...
    def find(self, name: str) -> KernelDecl | None: ...
    def stock(self, path: str) -> KernelDecl: ...


class Ops:
    """The project's kernels and the stock ones, as a `Library` offers them."""

    def __init__(
        self, kernels: Kernels, call: Callable[..., Any], bake: Callable[..., Any]
    ) -> None:
        """`bake` serves `wgpack.constant`."""
        self._kernels, self._call, self._bake = kernels, call, bake

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if (kernel := self._kernels.find(name)) is None:
            hint = suggest(name, set(self) - {name})  # It may be a private one.
            raise _NoSuchKernel(f"there is no kernel {name!r}{hint}")
        return functools.partial(self._call, kernel)

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels.names())


class _NoSuchKernel(TraceError, AttributeError):
    """Also Python's own error, so that `hasattr` works."""
