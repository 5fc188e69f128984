"""The memory that an array shares with its views. A write replaces its content."""

import weakref
from typing import Any

from numpy.typing import NDArray

from .._array.values import Array, DType, Unsupported
from .tracing import builder, current


class NotCarried(BaseException):
    """A loop's body writes to an array from outside, and must be traced again."""

    def __init__(self, storage: "Storage", carried: list["Storage"]) -> None:
        self.storage, self.carried = storage, carried


class Storage:
    """While its elements are known it holds a real array, which is written in place."""

    def __init__(
        self, content: NDArray[Any] | Array, dtype: DType, is_ordered: bool
    ) -> None:
        self._content, self.dtype = content, dtype
        self.is_ordered = is_ordered  # Whether NumPy is sure to make it C-contiguous.
        self.read_only: str | None = None  # Why it is, if so.
        self.reads = self.writes = 0
        self.loops = len(current().loops)  # How many it was made inside.
        self._may_share: weakref.WeakKeyDictionary[Storage, str]
        self._may_share = weakref.WeakKeyDictionary()
        self._spoiled: str | None = None

    @property
    def content(self) -> NDArray[Any] | Array:
        if self._spoiled:
            raise Unsupported(self._spoiled)
        self.reads += 1
        return self._content

    @content.setter
    def content(self, new: NDArray[Any] | Array) -> None:
        self._content = new

    def may_share(self, other: "Storage", why: str) -> None:
        """Note that only NumPy could tell whether the two are one.

        A write to either then *spoils* the other, which may not be read again.
        """
        for one in (other, *other._may_share):
            if one is not self:
                self._may_share[one] = one._may_share[self] = why

    def before_write(self) -> None:
        if self.read_only:
            raise Unsupported(self.read_only)
        for carried in current().loops[self.loops :]:
            if self not in carried:
                raise NotCarried(self, carried)
        self.writes += 1
        for other, why in self._may_share.items():
            other.spoil(why)

    def spoil(self, why: str) -> None:
        place = "".join(builder().tracer.where())
        self._spoiled = (
            f"the write at {place} may have changed this array, since {why}; "
            "make one of the two a copy()"
        )
