"""Run WebGPU compute kernels that were baked at build time."""

import importlib
from typing import TYPE_CHECKING, Any

from ._bundle import Bundle
from ._errors import BundleError, Error, MissingVariantError

__version__ = "1.0.0"
__all__ = [
    "Bundle",
    "BundleError",
    "Capture",
    "Dispatch",
    "Error",
    "Explanation",
    "Kernel",
    "Library",
    "MissingVariantError",
    "Runtime",
    "Scalar",
    "StepTime",
    "Tensor",
]

if TYPE_CHECKING:
    from ._explain import Dispatch, Explanation
    from ._kernel import Kernel, Library
    from ._replay import Capture
    from ._runtime import Runtime
    from ._scalar import Scalar
    from ._tensor import Tensor
    from ._timing import StepTime
else:
    # Loaded on first use, so that reading or building a bundle needs no numpy.
    _MODULES = {
        "Capture": "_replay",
        "Dispatch": "_explain",
        "Explanation": "_explain",
        "Kernel": "_kernel",
        "Library": "_kernel",
        "Runtime": "_runtime",
        "Scalar": "_scalar",
        "StepTime": "_timing",
        "Tensor": "_tensor",
    }

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'wgpack' has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return __all__
