"""Arrays in a function that runs both eagerly and in a trace."""

from typing import Any

from numpy.typing import ArrayLike

from .._errors import Error
from .library import Library
from .on_device import OnDevice
from .tensor import Tensor, TypeLike, uploaded


def constant(data: ArrayLike, dtype: TypeLike | None = None, *, like: object) -> Tensor:
    """Return an array as a tensor that goes with `like`, which is a tensor or `ops`.

    A trace bakes the array. Eagerly it is uploaded, as by `Runtime.tensor`.
    """
    if isinstance(like, OnDevice | Library):
        return uploaded(like._engine, data, dtype)
    bake: Any = getattr(like, "_bake", None)
    if bake is None:
        raise Error(f"like must be a tensor or a library, but got {like!r}")
    tensor: Tensor = bake(data, dtype)
    return tensor
