"""What tensors and textures have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._gpu.memory import Lease
from .._replay.engine import Engine

# A type's or a format's name, and a shape: all that selection needs of an argument.
Signature = tuple[str, tuple[int, ...]]


class OnDevice:
    """A signature over device memory."""

    __slots__ = ("__weakref__", "_dtype", "_engine", "_lease", "_signature")
    _noun: str
    numpy: Callable[..., NDArray[Any]]

    def __init__(
        self, engine: Engine, lease: Lease, signature: Signature, dtype: np.dtype[Any]
    ) -> None:
        self._engine, self._lease = engine, lease
        self._signature, self._dtype = signature, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._signature[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type in memory: for a texture one channel's, as uint8 for rgba8unorm."""
        return self._dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"a {self._noun} cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise Error(
            f"a {self._noun} cannot be pickled or copied this way: use numpy() or "
            "copy()"
        )

    def __repr__(self) -> str:
        type, shape = self._signature
        return f"<wgpack.{self._noun.title()} {type} {list(shape)}>"
