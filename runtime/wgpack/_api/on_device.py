"""What tensors and textures have in common."""

import numbers
from typing import Any

import numpy as np

from .._errors import Error
from .._gpu.memory import Lease
from .._replay.engine import Engine
from .scalar import Scalar

# A type's or a format's name, and a shape: all that selection needs of an argument.
Signature = tuple[str, tuple[int, ...]]
_LIKE_DATA = numbers.Number, np.generic, np.ndarray, list, tuple, Scalar


class OnDevice:
    """A signature over device memory."""

    __slots__ = ("__weakref__", "_dtype", "_engine", "_lease", "_signature")
    _noun: str

    def __init__(
        self, engine: Engine, lease: Lease, signature: Signature, dtype: np.dtype[Any]
    ) -> None:
        self._engine, self._lease = engine, lease
        self._signature, self._dtype = signature, dtype

    def __eq__(self, other: object) -> bool:
        # A silent False would pass for a mask of zeros.
        if isinstance(other, _LIKE_DATA):
            raise Error(
                f"== and != do not compare a {self._noun}'s elements: use "
                "ops.equal(a, b), or read it with numpy()"
            )
        return True if self is other else NotImplemented

    __hash__ = object.__hash__

    def __reduce__(self) -> Any:
        raise Error(
            f"a {self._noun} cannot be pickled or copied this way: use numpy() or "
            "copy()"
        )

    def __repr__(self) -> str:
        type, shape = self._signature
        return f"<wgpack.{self._noun.title()} {type} {list(shape)}>"
