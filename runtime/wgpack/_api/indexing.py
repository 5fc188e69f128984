"""Which elements `t[i]` and `t[a:b]` stand for."""

import math
import operator
from typing import Any

import numpy as np

from .._errors import Error


class _OutOfRange(Error, IndexError):
    """Also Python's own error, which ends a `for` loop."""


class WrongType(Error, TypeError):
    """Also Python's own error, where an index or an operator does not apply."""


def length(shape: tuple[int, ...]) -> int:
    if not shape:
        raise WrongType("a 0-d tensor has no length, and cannot be indexed")
    return shape[0]


def locate(shape: tuple[int, ...], index: Any) -> tuple[int, tuple[int, ...]]:
    """Return the first element of the view that an index gives, and its shape."""
    if index is Ellipsis:
        return 0, shape
    rows, row = length(shape), math.prod(shape[1:])
    try:
        is_mask = isinstance(index, bool | np.bool_)
        taken = range(rows)[None if is_mask else index]  # type: ignore[index]
    except IndexError:
        raise _OutOfRange(
            f"index {operator.index(index)} is out of range for the shape {list(shape)}"
        ) from None
    except (TypeError, ValueError):
        taken = None
    if isinstance(taken, int):
        return taken * row, shape[1:]
    if taken is None or taken.step != 1:
        raise WrongType(
            "a tensor takes one integer, or one slice with no step, but got "
            f"{index!r}: use ops.slice or ops.gather"
        )
    return taken.start * row, (len(taken), *shape[1:])
