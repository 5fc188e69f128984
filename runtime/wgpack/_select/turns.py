"""A loop's turns in one call. Each is a call of the loop's body."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._errors import Error, MissingVariantError
from .plan import Call, Plan
from .rejections import Miss

# The operations of the turns that are kept once they are planned.
_KEPT_OPS = 1 << 15
# Under `until`, later turns are planned as they come, since the GPU may not reach them.
_EARLY = 256


class Body(NamedTuple):
    # What plans the first turn, the odd ones and the even ones. Mostly all are one.
    plans: list[Callable[[Sequence[Any]], Call]]
    varies: bool  # Whether it reads the turn's number.
    stops: bool  # Whether it has `until`.
    # Under its own `until` or an outer loop's, what plans a call of the gate.
    gate: Callable[[dict[str, Any]], Call] | None


class Turns:
    """Making it refuses a turn that cannot run. `inputs` has each phase's numbers."""

    def __init__(
        self, title: str, body: Body, count: int, inputs: Sequence[tuple[Any, ...]]
    ) -> None:
        self._title, self._inputs, self.body, self.count = title, inputs, body, count
        early = (_EARLY if body.stops else count) if body.varies else 3
        # A turn for each phase and plan that turns have had, and the gates' keys.
        self.samples: dict[tuple[int, Plan], Call] = {}
        self._keys: set[str] = set()
        self._kept = [first := self._plan(0)]
        each = 1 + sum(getattr(value, "weight", 1) for value in first.values)
        most = max(_KEPT_OPS // each, 3)
        for turn in range(1, min(count, early)):
            self._kept += [self._plan(turn)] * (turn < most)
        # About how many operations are kept of it, once it has run.
        self.weight = min(count, most) * each

    def __getitem__(self, turn: int) -> Call:
        if not self.body.varies:
            return self._kept[phase_of(turn)]
        if turn < len(self._kept):
            return self._kept[turn]
        return self._worded(self._plan, turn)

    def gate(self, args: dict[str, Any]) -> Call:
        call = self._worded(self.body.gate, args)
        self._keys |= call.plan.keys
        return call

    def keys(self) -> set[str]:
        return self._keys.union(*(call.keys() for call in self.samples.values()))

    def _plan(self, turn: int) -> Call:
        inputs = self._inputs[phase := phase_of(turn)]
        call = self.body.plans[phase]((*inputs, turn) if self.body.varies else inputs)
        self.samples.setdefault((phase, call.plan), call)
        return call

    def _worded(self, plan: Any, argument: Any) -> Call:
        try:
            call: Call = plan(argument)
        except Miss as miss:
            raise MissingVariantError(str(miss)) from None
        except Error as error:
            raise type(error)(f"{self._title or 'a loop'}: {error}") from None
        return call


def phase_of(turn: int) -> int:
    return turn and 2 - turn % 2
