"""Looking a call up in the tuning that a bundle holds for one adapter."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from .._spec.records import Tuning, TuningEntry
from .._spec.tape import extreme

# Takes the key of the manifest's choice, and the call's arguments.
Lookup = Callable[[str, Mapping[str, Any]], TuningEntry | None]

# An entry reaches calls whose every size is within this factor of its own.
_REACH = 2


def nearest_entry(
    tuning: Tuning, default: str, values: Mapping[str, Any]
) -> TuningEntry | None:
    best, least = None, math.inf
    for entry in tuning.get(default, ()):
        if (distance := _distance(entry, values)) < least:
            best, least = entry, distance
    return best


def _distance(entry: TuningEntry, values: Mapping[str, Any]) -> float:
    for name, value in entry["same"].items():
        if values[name] != (tuple(value) if type(value) is list else value):
            return math.inf
    distance = 1.0
    for name, timed in entry["near"].items():
        if (value := values[name]) is None:
            return math.inf
        sizes = getattr(value, "shape", (value,))
        for i in range(1, max(len(sizes), len(timed)) + 1):
            a, b = (max(s[-i], 1) if i <= len(s) else 1 for s in (sizes, timed))
            ratio = extreme(max, a, b) / extreme(min, a, b)
            distance *= ratio if ratio <= _REACH else math.inf
    return distance
