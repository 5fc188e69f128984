"""Run WebGPU compute kernels that were baked at build time."""

from ._bundle import Bundle
from ._errors import BundleError, Error, MissingVariantError

__version__ = "1.0.0"
__all__ = ["Bundle", "BundleError", "Error", "MissingVariantError"]
