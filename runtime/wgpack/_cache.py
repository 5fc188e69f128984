"""The bounded cache behind everything that the runtime remembers."""

import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_tickets = itertools.count()


class Cache(dict[K, V]):
    """A dict that is bounded by weight, and can forget all that uses a buffer.

    The oldest entries go first, so that a hit costs no more than a dict's. Threads need
    a lock only for entries that use `blocks`.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        # These know an entry by a number, which is far quicker to hash than its key.
        self._notes = OrderedDict[int, tuple[K, int, Iterable[Any]]]()
        self._users = defaultdict[Hashable, set[int]](set)

    def put(self, key: K, value: V, weight: int = 1, blocks: Iterable[Any] = ()) -> V:
        while self._room < weight and self._notes:
            for oldest in self._notes:
                self._remove(oldest)
                break
        self._notes[ticket := next(_tickets)] = key, weight, blocks
        self._room -= weight
        for block in blocks:
            self._users[block.buffer].add(ticket)
        self[key] = value  # Last, so that Ctrl-C leaves none that `forget` would miss.
        return value

    def forget(self, buffer: Hashable) -> None:
        for ticket in [*self._users.get(buffer, ())]:
            self._remove(ticket)

    def clear(self) -> None:
        super().clear()
        self._notes.clear()
        self._users.clear()
        self._room = self._capacity

    def _remove(self, ticket: int) -> None:
        if note := self._notes.get(ticket):
            key, weight, blocks = note
            self.pop(key, None)
            for block in blocks:
                (tickets := self._users[block.buffer]).discard(ticket)
                if not tickets:
                    del self._users[block.buffer]
            self._room += weight if self._notes.pop(ticket, None) else 0
