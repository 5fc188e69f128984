"""A cache that is bounded by weight, and can forget all that uses some memory."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Hashable
from typing import Any, TypeVar

V = TypeVar("V")


class Cache(dict[Any, Any]):
    """The oldest entries go first, since making one again is cheap. Not thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity, 0
        self._notes = OrderedDict[Hashable, tuple[int, Collection[Hashable]]]()
        self._users = defaultdict[Hashable, set[Hashable]](set)

    def put(
        self, key: Hashable, value: V, weight: int = 1, uses: Collection[Hashable] = ()
    ) -> V:
        if key in self._notes:
            self._remove(key)
        while self._notes and self._weight + weight > self._capacity:
            self._remove(next(iter(self._notes)))
        self._weight += weight
        self._notes[key] = weight, uses
        for used in uses:
            self._users[used].add(key)
        self[key] = value  # Last, so that Ctrl-C leaves none that `forget` would miss.
        return value

    def forget(self, used: Hashable) -> None:
        for key in [*self._users.get(used, ())]:
            self._remove(key)

    def clear(self) -> None:
        super().clear()
        self._notes.clear()
        self._users.clear()
        self._weight = 0

    def _remove(self, key: Hashable) -> None:
        self.pop(key, None)
        weight, uses = self._notes.pop(key, (0, ()))
        self._weight -= weight
        for used in uses:
            (keys := self._users[used]).discard(key)
            if not keys:
                del self._users[used]
