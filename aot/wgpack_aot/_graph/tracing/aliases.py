"""Which tensors may share memory with a loop's state.

Run eagerly, the state is the given tensors themselves in the first turn, and after that
whatever the body returned. So it shares memory with different tensors in different
turns. This follows the state from turn to turn until no new pair turns up. For
`loop(n, lambda i, a, b: (b, a + b), x, y)` the pairs are (a, x), (b, y) and (a, y),
and never (a, b).
"""

from collections.abc import Sequence

from .tensors import SharedStorage

# A state's storage, and another that may be the same memory in the same turn.
Pairs = set[tuple[SharedStorage, SharedStorage]]


class Aliases:
    """Made once the turn is over. Each argument has a storage for each state."""

    def __init__(
        self,
        seen: Sequence[SharedStorage],
        given: Sequence[SharedStorage],
        returned: Sequence[SharedStorage],
    ) -> None:
        self._seen = seen
        sources = (*given, *returned)
        self._outside = {s for one in sources for s in _near(one) if not s.has_ended}
        self.at_first, self.later = self._pairs(given, set()), Pairs()
        while (later := self._pairs(returned, self.ever)) != self.later:
            self.later = later

    @property
    def ever(self) -> Pairs:
        return self.at_first | self.later

    def _pairs(self, sources: Sequence[SharedStorage], before: Pairs) -> Pairs:
        """Return the pairs of a turn whose state is `sources`, given earlier ones."""

        def may_meet(a: SharedStorage, b: SharedStorage) -> bool:
            return b in _near(a) or any(
                (p, q) in before or (q, p) in before for p in _near(a) for q in _near(b)
            )

        states = dict(zip(self._seen, sources, strict=True))
        others = states | {storage: storage for storage in self._outside}
        return {
            (state, other)
            for state, source in states.items()
            for other, its_source in others.items()
            if other is not state and may_meet(source, its_source)
        }


def _near(storage: SharedStorage) -> set[SharedStorage]:
    return {storage, *storage.may_share}
