"""The bounded cache behind everything that the runtime remembers."""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Lru(Generic[K, V]):
    """Keeps the most recently used entries. `get` and `put` need no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._half = capacity, capacity // 2
        self._entries: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        value = self._entries.get(key)
        # The order costs a second look-up, and matters only to a cache that fills up.
        if value is not None and len(self._entries) > self._half:
            try:
                self._entries.move_to_end(key)
            except KeyError:  # Another thread has just dropped it.
                return None
        return value

    def put(self, key: K, value: V) -> V:
        self._entries[key] = value
        if len(self._entries) > self._capacity:
            with contextlib.suppress(KeyError):  # Another thread has just cleared it.
                self._entries.popitem(last=False)
        return value

    def clear(self) -> None:
        self._entries.clear()
