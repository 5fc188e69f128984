"""Selection's front door: a call's plan, or the words for why it has none.

Plans that are kept know nothing of reasons. So a call that is refused, or is to be
explained, is planned once more from its plain numbers, by rules that keep them.
"""

import contextlib
from dataclasses import replace
from typing import Any

from .._errors import Error, MissingVariantError
from .._spec.tape import Tape
from .casts import possible_casts
from .join import Context
from .plan import Call
from .planner import Planner, Planners, task_of
from .rejections import LeftOut, Miss, Missed
from .wording import word_casts, word_left_out, word_miss


class Selector:
    """Plans calls of a bundle's kernels on a device. It is not thread-safe."""

    def __init__(self, context: Context) -> None:
        self._context, self._planners = context, Planners(context)

    def plan(self, name: str, args: dict[str, Any]) -> Call:
        """Plan a call whose operands' slots are 0, 1, 2 and so on."""
        try:
            return self._planners.plan(name, args)
        except (Missed, Error):
            pass
        # It succeeds where some turn of a loop misses, and a later program fits.
        return self.explain(name, args)[0]

    def explain(self, name: str, args: dict[str, Any]) -> tuple[Call, Context]:
        """Return a call with its views, and the account of its choices."""
        outcome, context = self._attempt(name, args)
        if isinstance(outcome, Miss) and LeftOut() in outcome.reasons():
            # Only the whole bundle can tell which keys the call needs, and all of them.
            outcome, context = self._attempt(name, args, as_if_whole=True)
            if isinstance(outcome, Call):
                keys = list(dict.fromkeys(context.left_out))
                raise MissingVariantError(word_left_out(name, keys))
        if isinstance(outcome, Miss):
            casts = self._mending_casts(name, args, outcome)
            error = MissingVariantError(word_miss(outcome) + word_casts(casts))
            error._miss = outcome
            raise error
        return outcome, context

    def _mending_casts(
        self, name: str, args: dict[str, Any], miss: Miss
    ) -> dict[str, str]:
        """Return a type for each of some arguments, with which the call would run."""
        if miss.has_a_stock_type_missing():
            recipes = self._context.rules.recipes
            has_f16 = "shader-f16" in recipes.device.features
            for cast in possible_casts(recipes.bundle._kernel(name), args, has_f16):
                with contextlib.suppress(Error):
                    if isinstance(self._attempt(name, args | cast)[0], Call):
                        return {name: operand.type for name, operand in cast.items()}
        return {}

    def _attempt(
        self, name: str, args: dict[str, Any], as_if_whole: bool = False
    ) -> tuple[Call | Miss, Context]:
        own = self._context
        rules = replace(own.rules, explains=True, as_if_whole=as_if_whole)
        context = Context(rules, own.array, own.enroll)
        try:
            return Planner(context, Tape(), task_of(name, args), args).plan(()), context
        except Missed as missed:
            return missed.miss, context
