"""ONNX's operators, by family. `registry` says how one is written."""

from . import (  # noqa: F401  Each enters its operators in the table.
    convolution,
    elementwise,
    indexing,
    normalization,
    padding,
    pooling,
    products,
    reductions,
    resizing,
    shapes,
)
