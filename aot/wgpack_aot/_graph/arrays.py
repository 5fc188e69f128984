"""The arrays that a project bakes, each kept and hashed once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpack._api.dtypes import as_dtype
from wgpack._api.host_data import as_array, bytes_of, convert
from wgpack._bundle.container import checksum

from .._read.arguments import BakedArray


class Arrays:
    def __init__(self) -> None:
        self._by_content: dict[Any, NDArray[Any]] = {}
        # By identity, for those that are kept above.
        self._checksums: dict[int, str] = {}

    def keep(self, data: Any, dtype: Any = None) -> NDArray[Any]:
        """Return data as `Runtime.tensor` would upload it, safe from later changes."""
        if id(data) in self._checksums and dtype is None:
            kept: NDArray[Any] = data
            return kept
        given, element = as_array(data, None if dtype is None else as_dtype(dtype))
        array = convert(given, element)
        digest = checksum(bytes_of(array)).hex()
        if (key := (digest, element, array.shape)) not in self._by_content:
            if np.may_share_memory(array, given) and _may_change(data):
                array = array.copy()
            self._by_content[key], self._checksums[id(array)] = array, digest
        return self._by_content[key]

    def baked(self, array: NDArray[Any], label: str) -> BakedArray:
        if id(array) not in self._checksums:  # A pass made it.
            array = self.keep(array, array.dtype)
        return BakedArray(self._checksums[id(array)], bytes_of(array), label)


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
