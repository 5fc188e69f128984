"""A model's tensors are the array layer's arrays."""

from collections.abc import Iterable

import numpy as np
from onnx import helper

from .._array.values import *  # noqa: F403
from .._array.values import Array, DType, Unsupported

ModelValue = Array


class Sequence(Array):
    """A list of tensors, which exists only in the build."""

    def __init__(self, tensors: Iterable[Array]) -> None:
        super().__init__(np.dtype(object), ())
        self.tensors = tuple(tensors)


def dtype_of(element: int) -> DType:
    """Return NumPy's type for one of `onnx.TensorProto`'s."""
    if element not in helper.get_all_tensor_dtypes():
        raise Unsupported(f"the element type {element} is not known")
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))
