"""ONNX's operators, by family. `registry` says how one is written."""

from . import (  # noqa: F401  Each enters its operators in the table.
    attention,
    convolution,
    elementwise,
    indexing,
    integer_products,
    microsoft,
    normalization,
    padding,
    places,
    pooling,
    products,
    quantization,
    quantized_layers,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    signals,
)
