"""Run WebGPU compute kernels that were baked at build time."""

import importlib
from typing import TYPE_CHECKING, Any

from ._bundle.reader import Bundle as Bundle
from ._errors import BundleError as BundleError
from ._errors import Error as Error
from ._errors import MissingVariantError as MissingVariantError

__version__ = "2.0.0"

if TYPE_CHECKING:
    from ._api.capture import Capture as Capture
    from ._api.kernel import Kernel as Kernel
    from ._api.library import Library as Library
    from ._api.readback import Readback as Readback
    from ._api.runtime import Runtime as Runtime
    from ._api.scalar import Scalar as Scalar
    from ._api.session import Session as Session
    from ._api.state import State as State
    from ._api.tensor import Tensor as Tensor
    from ._api.texture import Texture as Texture
    from ._api.traceable import constant as constant
    from ._api.traceable import loop as loop
    from ._replay.captures import StepTime as StepTime
    from ._select.explain import Dispatch as Dispatch
    from ._select.explain import Explanation as Explanation
else:
    # Loaded on first use, so that reading or building a bundle needs no numpy.
    _MODULES = {
        "Capture": "_api.capture",
        "Dispatch": "_select.explain",
        "Explanation": "_select.explain",
        "Kernel": "_api.kernel",
        "Library": "_api.library",
        "Readback": "_api.readback",
        "Runtime": "_api.runtime",
        "Scalar": "_api.scalar",
        "Session": "_api.session",
        "State": "_api.state",
        "StepTime": "_replay.captures",
        "Tensor": "_api.tensor",
        "Texture": "_api.texture",
        "constant": "_api.traceable",
        "loop": "_api.traceable",
    }
    __all__ = ["Bundle", "BundleError", "Error", "MissingVariantError"]
    __all__ += _MODULES

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'wgpack' has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return __all__
