"""Selection's front door: a call's plan, or the words for why it has none.

Plans that are kept know nothing of reasons. So a call that is refused, or is to be
explained, is planned once more from its plain numbers, with an account.
"""

import contextlib
from dataclasses import replace
from typing import Any

from .._errors import Error, MissingVariantError
from .._spec.tape import Tape
from .casts import possible_casts
from .choice import Invocation, step_of
from .plan import Call
from .planner import Planner, Planners
from .rejections import Miss, word_casts, word_left_out
from .rules import Account, Rules


class Selector:
    """Plans calls of a bundle's kernels on a device. It is not thread-safe."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._planners = rules, Planners(rules)

    def plan(self, name: str, args: dict[str, Any]) -> Call:
        """Plan a call whose operands' slots are 0, 1, 2 and so on."""
        try:
            return self._planners.plan(name, args)
        except (Miss, Error):
            pass
        # It succeeds where some turn of a loop misses, and a later program fits.
        return self.explain(name, args)[0]

    def explain(self, name: str, args: dict[str, Any]) -> tuple[Call, Account]:
        """Return a call with its views, and the account of its choices."""
        outcome, account = self._attempt(name, args)
        if isinstance(outcome, Miss) and "left out" in outcome.causes():
            # Only the whole bundle can tell which keys the call needs, and all of them.
            outcome, account = self._attempt(name, args, as_if_whole=True)
            if isinstance(outcome, Call):
                keys = list(dict.fromkeys(account.left_out))
                raise MissingVariantError(word_left_out(name, keys))
        if isinstance(outcome, Miss):
            casts = self._casts(name, args) if outcome.lacks_a_stock_type() else {}
            error = MissingVariantError(f"{outcome}{word_casts(casts)}")
            error._miss = outcome
            raise error
        return outcome, account

    def _casts(self, name: str, args: dict[str, Any]) -> dict[str, str]:
        """Return a type for each of some arguments, with which the call would run."""
        has_f16 = "shader-f16" in self._rules.device.features
        for cast in possible_casts(self._rules.bundle._kernel(name), args, has_f16):
            with contextlib.suppress(Error):
                if isinstance(self._attempt(name, args | cast)[0], Call):
                    return {name: operand.type for name, operand in cast.items()}
        return {}

    def _attempt(
        self, name: str, args: dict[str, Any], as_if_whole: bool = False
    ) -> tuple[Call | Miss, Account]:
        account, step = Account([], [], []), step_of(Invocation(name), args)
        rules = replace(self._rules, account=account, as_if_whole=as_if_whole)
        try:
            return Planner(rules, Tape(), step).plan(()), account
        except Miss as miss:
            return miss, account
