"""Deciding which of several ways to do the same work is fastest, despite noise.

The runners take turns, so that a drift in clocks or load falls on all alike. The best
of many is partly the luckiest, so it then meets the first runner afresh, and must
clearly beat it.
"""

import statistics
from collections.abc import Callable, Sequence

# Runs once, and returns the seconds that it took.
Runner = Callable[[], float]

_LAPS = 7
# After so many laps, a runner so many times slower than the best has no more turns.
_HOPELESS = {1: 8, 2: 1.5}
_DUELS, _WINS_NEEDED, _MARGIN = 11, 9, 1.05


def race(runners: Sequence[Runner]) -> tuple[int, list[float]]:
    """Return the winner's place in `runners`, and the median time of each."""
    samples: list[list[float]] = [[] for _ in runners]
    running = list(range(len(runners)))
    for lap in range(_LAPS):
        if lap in _HOPELESS:
            most = _HOPELESS[lap] * min(map(min, samples))
            running = [i for i in running if min(samples[i]) <= most]
        for i in running[:: -1 if lap % 2 else 1]:
            samples[i].append(runners[i]())
    winner = min(running, key=lambda i: statistics.median(samples[i]))
    if winner:
        samples[0], samples[winner] = [], []
        for lap in range(_DUELS):
            for i in (0, winner)[:: -1 if lap % 2 else 1]:
                samples[i].append(runners[i]())
        gains = [a / b for a, b in zip(samples[0], samples[winner], strict=True)]
        wins = sum(gain > 1 for gain in gains)
        if wins < _WINS_NEEDED or statistics.median(gains) < _MARGIN:
            winner = 0
    return winner, [statistics.median(times) for times in samples]
