"""Operations that exporters spell out, found again by how a node's inputs were made.

A pattern never changes what is already traced. It makes its node's result afresh from
earlier values, and whatever nothing reads any more is dropped with the dead calls.
"""

from . import (  # noqa: F401  Each enters its patterns in the table.
    activations,
    angles,
    attention,
    masked,
    norms,
    quantized,
    ramps,
    weights,
)
