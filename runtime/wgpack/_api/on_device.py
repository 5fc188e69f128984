"""What tensors and textures have in common."""

from typing import Any

import numpy as np

from .._errors import Error
from .._gpu.memory import Lease
from .._replay.engine import Engine

# A type's or a format's name, and a shape: all that selection needs of an argument.
Signature = tuple[str, tuple[int, ...]]


class OnDevice:
    """A signature over device memory."""

    __slots__ = ("__weakref__", "_dtype", "_engine", "_lease", "_signature")
    _noun: str

    def __init__(
        self, engine: Engine, lease: Lease, signature: Signature, dtype: np.dtype[Any]
    ) -> None:
        self._engine, self._lease = engine, lease
        self._signature, self._dtype = signature, dtype

    def __reduce__(self) -> Any:
        raise Error(
            f"a {self._noun} cannot be pickled or copied this way: use numpy() or "
            "copy()"
        )

    def __repr__(self) -> str:
        type, shape = self._signature
        return f"<wgpack.{self._noun.title()} {type} {list(shape)}>"
