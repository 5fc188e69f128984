"""A number that can change between replays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._bundle.verify import MAX_FIELD_DEPTH, MAX_UNIFORM_BYTES
from .._errors import Error

Number = int | float | tuple[Any, ...] | dict[str, Any]


class Scalar:
    """Stands for a uniform or a number operand. Make one with `Runtime.scalar`."""

    __module__ = "wgpack"

    def __init__(self, value: Any) -> None:
        self._version = 0
        self.set(value)

    @property
    def value(self) -> Number:
        """The number, or for a larger uniform the numbers, last set."""
        return self._value

    def set(self, value: Any) -> None:
        """Change the value for later calls and replays."""
        plain = plain_value(value)
        if not _is_numbers(plain):
            raise Error(f"a scalar holds a number or several, but got {value!r}")
        self._value: Number = plain
        self._version += 1

    def __repr__(self) -> str:
        return f"<wgpack.Scalar {self._value!r}>"


def _is_numbers(value: Any) -> bool:
    if type(value) in (tuple, dict):
        return all(map(_is_numbers, value.values() if type(value) is dict else value))
    return isinstance(value, int | float)


def plain_value(value: Any, depth: int = 3 * MAX_FIELD_DEPTH) -> Any:
    """Turn NumPy's numbers into Python's, sequences into tuples, structs into dicts."""
    if type(value) in (int, float) or not depth:
        return value
    if isinstance(value, np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif isinstance(value, np.generic):
        return float(value) if isinstance(value, np.floating) else value.item()
    elif isinstance(value, np.ndarray) and value.size <= MAX_UNIFORM_BYTES:
        if not value.ndim:
            return plain_value(value[()], depth - 1)
        value = list(value) if value.dtype.names else value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple([plain_value(item, depth - 1) for item in value])
    if isinstance(value, Mapping):
        return {key: plain_value(item, depth - 1) for key, item in value.items()}
    # Planners tell calls apart by exact types, so an enum's member becomes its value.
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, str):
        return str.__str__(value)
    return value
