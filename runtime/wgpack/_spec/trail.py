"""What a later call runs of a tape: operations on registers, and guards."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from .._errors import Error

# What Python raises for an expression that makes no sense.
FAULTS = (
    *(ArithmeticError, AttributeError, LookupError),
    *(RecursionError, TypeError, ValueError),
)


@dataclass(slots=True)
class Trail:
    """The operations and guards on which some choices rest, each by its register."""

    # A function, its operands' registers and its result's.
    ops: dict[int, tuple[Callable[[Any, Any], Any], int, int, int]] = field(
        default_factory=dict
    )
    # The least and the greatest value.
    guards: dict[int, tuple[float, float]] = field(default_factory=dict)

    def run(self, registers: list[Any]) -> bool:
        """Run the operations, and say whether all of them could be."""
        try:
            for function, a, b, result in self.ops.values():
                registers[result] = function(registers[a], registers[b])
        except (Error, *FAULTS):
            return False
        return True

    def holds(self, registers: list[Any]) -> bool:
        for register, (low, high) in self.guards.items():
            if not low <= registers[register] <= high:
                return False
        return True

    def guard(self, register: int, low: float, high: float) -> None:
        if before := self.guards.get(register):
            low, high = max(low, before[0]), min(high, before[1])
        self.guards[register] = low, high

    def absorb(self, other: Self) -> None:
        self.ops |= other.ops
        for register, (low, high) in other.guards.items():
            self.guard(register, low, high)


def getter(indexes: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return a function that picks these items. From a tuple it gives a tuple."""
    if len(indexes) > 1:
        return operator.itemgetter(*indexes)
    return operator.itemgetter(
        slice(indexes[0], indexes[0] + 1) if indexes else slice(0)
    )
