"""A bundle that is loaded on a runtime."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._bundle.reader import Bundle
from .._errors import Error
from .._replay.engine import Engine
from .._select.rules import nearest_entry
from .kernel import Kernel
from .naming import suggest


class _UnknownKernel(Error, AttributeError, KeyError):
    """Also Python's own errors, so that `hasattr` and `getattr` work."""

    __str__ = Error.__str__


class Library:
    """A bundle loaded on a runtime. Its only public attributes are its kernels."""

    __module__ = "wgpack"

    def __init__(self, engine: Engine, bundle: Bundle) -> None:
        self._engine, self._bundle = engine, bundle
        # Mapped now, so that a later build may remove the file.
        self._weights = bundle._weights
        self._used: set[str] = set()
        tuning = bundle._tuning(engine.adapter_name)
        lookup = functools.partial(nearest_entry, tuning) if tuning else None
        self._rules = engine.rules(bundle, lookup)
        self.__doc__ = f"A loaded bundle. Its kernels: {', '.join(self)}."

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Kernel:
        kernel = self.__dict__.get(name)
        if not isinstance(kernel, Kernel):
            if name not in self:
                hint = suggest(str(name), list(self))
                raise _UnknownKernel(f"the bundle has no kernel {name}; {hint}")
            kernel = Kernel(self._engine, self._rules, name, self._used)
            self.__dict__[name] = kernel
        return kernel

    def _under(self, name: str, **rules: Any) -> Kernel:
        """Return a kernel that chooses under other rules, as tests and tuning need."""
        return Kernel(
            self._engine, replace(self._rules, **rules), name, self._used, True
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._bundle.kernels())

    def __contains__(self, name: object) -> bool:
        return name in self._bundle.kernels()

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<wgpack.Library: {', '.join(self)}>"
