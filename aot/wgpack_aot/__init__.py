"""Bake manifests and templates into a bundle for wgpack."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._build import bake, build
    from ._quantize import quantize
    from ._report import Report
    from ._support.errors import BuildError

__all__ = ["BuildError", "Report", "bake", "build", "quantize"]

# Every setuptools build imports this package for its hook, so nothing loads early.
_HOMES = {
    "BuildError": "_support.errors",
    "Report": "_report",
    "bake": "_build",
    "build": "_build",
    "quantize": "_quantize",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
