"""A number that can change between replays."""

from typing import Any

import numpy as np

from .._errors import Error

Number = int | float | tuple[int | float, ...]


class Scalar:
    """Stands for a uniform or a number operand. Make one with `Runtime.scalar`."""

    __module__ = "wgpack"

    def __init__(self, value: Any) -> None:
        self._version = 0
        self.set(value)

    @property
    def value(self) -> Number:
        """The number, or for a vector uniform the numbers, last set."""
        return self._value

    def set(self, value: Any) -> None:
        """Change the value for later calls and replays."""
        plain = plain_value(value)
        items = plain if type(plain) is tuple else (plain,)
        if not all(isinstance(item, int | float) for item in items):
            raise Error(f"a scalar holds a number or several, but got {value!r}")
        self._value: Number = plain
        self._version += 1

    def __repr__(self) -> str:
        return f"<wgpack.Scalar {self._value!r}>"


def plain_value(value: Any) -> Any:
    """Turn NumPy numbers into Python's, and short sequences into tuples."""
    if isinstance(value, np.generic):
        return float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= 4096:
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(plain_value(v) if isinstance(v, np.generic) else v for v in value)
    return value
