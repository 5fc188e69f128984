"""The arrays that a project bakes, with as few copies as can be.

A large array that cannot change is kept as it was given: a transposed view of a model's
weights stays a view, and f32 that is to be baked as f16 stays f32. Its final bytes are
made a piece at a time, once for their checksum and once as the file is written. So a
build holds each weight once, and a constant that turns out to be dead costs nothing.
"""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpack._api.dtypes import as_dtype
from wgpack._api.host_data import as_array, bytes_of, convert

from .._read.arguments import BakedArray
from .model import Constant

Array = NDArray[Any]
# A smaller array is laid out at once, so that it keeps no large one alive.
_LEAST_DEFERRED = 1 << 16
_PIECE = 1 << 22


class Arrays:
    def __init__(self) -> None:
        self.size = 0  # The bytes of all that `baked` has returned.
        self._by_content: dict[Any, Array] = {}
        # By the place of an array in memory, and its type once baked. The array is
        # there so that no other takes its place.
        self._checksums: dict[Any, tuple[str, Array]] = {}

    def keep(
        self, data: Any, dtype: Any = None, *, is_settled: bool = False
    ) -> tuple[Array, np.dtype[Any]]:
        """Return a `Constant`'s data, and the type that `Runtime.tensor` would give it.

        It is safe from later changes. With `is_settled` there will be none.
        """
        given, element = as_array(data, None if dtype is None else as_dtype(dtype))
        is_safe = is_settled or not _may_change(data)
        # Only floats convert with no check that could fail.
        can_wait = given.dtype == element or given.dtype.kind == element.kind == "f"
        if is_safe and can_wait and given.nbytes >= _LEAST_DEFERRED:
            return given, element
        array = convert(given, element)
        key = _checksum(array, element), element, array.shape
        if key not in self._by_content:
            array = array.copy() if np.may_share_memory(array, given) else array
            self._by_content[key] = array
            self._checksums[place_of(array, element)] = key[0], array
        return self._by_content[key], element

    def baked(self, constant: Constant) -> BakedArray:
        data, element = constant.data, constant.dtype
        if (place := place_of(data, element)) not in self._checksums:
            self._checksums[place] = _checksum(data, element), data
        pieces = functools.partial(_pieces, data, element)
        size = data.size * element.itemsize
        self.size += size
        return BakedArray(self._checksums[place][0], size, pieces, constant.label())


def place_of(array: Array, element: np.dtype[Any]) -> Any:
    return array.ctypes.data, array.shape, array.strides, array.dtype, element


def _checksum(array: Array, element: np.dtype[Any]) -> str:
    """Return the runtime's `checksum` of all the pieces."""
    digest = hashlib.sha256()
    for piece in _pieces(array, element):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(array: Array, element: np.dtype[Any]) -> Iterator[memoryview]:
    """Yield an array's bytes in row-major order, as elements of a type."""
    if array.nbytes <= _PIECE or array.ndim == 0:
        # NumPy transposes far faster what is compact, and so fits the cache.
        compact = array if array.flags.c_contiguous else array.copy("K")
        yield bytes_of(convert(compact, element))
    elif rows := _PIECE // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield from _pieces(array[start : start + rows], element)
    else:
        for row in range(len(array)):
            yield from _pieces(array[row, ...], element)


def _may_change(data: Any) -> bool:
    """Only a file that is mapped for reading, or a `bytes`, is safe without a copy."""
    while isinstance(data, np.ndarray) and data.base is not None:
        data = data.base
    return isinstance(data, np.ndarray) or not _is_read_only(data)


def _is_read_only(data: Any) -> bool:
    try:
        return memoryview(data).readonly
    except TypeError:
        return False
