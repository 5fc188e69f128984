"""The bounded caches behind everything that the runtime remembers.

Both are bounded by weight. A hit notes nothing, so it costs no more than a dict's.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(dict[K, V]):
    """The oldest entries go first. Threads need no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        self._order = deque[tuple[K, int]]()

    def put(self, key: K, value: V, weight: int = 1) -> V:
        while self._room < weight and self._order:
            with contextlib.suppress(IndexError):  # Another thread took the last.
                oldest, freed = self._order.popleft()
                self._room += freed
                self.pop(oldest, None)
        self._order.append((key, weight))
        self._room -= weight
        self[key] = value
        return value

    def clear(self) -> None:
        super().clear()
        self._order.clear()
        self._room = self._capacity


class BoundWork(dict[Hashable, Any]):
    """Work on blocks. It forgets what uses a dropped buffer, or all if it is full."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        # Keys with their blocks. Few are ever forgotten, so they are indexed only then.
        self._recent: list[tuple[Hashable, Iterable[Any]]] = []
        # For each buffer's id, the keys of the work that uses it. A key holds all of
        # its buffers, so their lists share one box for it, which can be emptied.
        self._users = defaultdict[int, list[list[Hashable]]](list)

    def put(self, key: Hashable, work: Any, weight: int, blocks: Iterable[Any]) -> None:
        if self._room < weight:
            self.clear()
        self._room -= weight
        self._recent.append((key, blocks))
        self[key] = work  # Last, so that Ctrl-C leaves none that `forget` would miss.

    def forget(self, buffer: object) -> None:
        while self._recent:
            *box, blocks = self._recent[-1]
            for block in blocks:
                self._users[id(block.buffer)].append(box)
            self._recent.pop()
        for box in self._users.get(id(buffer), ()):
            self.pop(box[0], None)
            box[0] = None
        self._users.pop(id(buffer), None)

    def clear(self) -> None:
        super().clear()
        self._users.clear()
        self._recent.clear()
        self._room = self._capacity
