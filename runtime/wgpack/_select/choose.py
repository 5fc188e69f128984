"""Choosing the programs and variants for a call.

A candidate is a program with a value for each free axis. Candidates are tried in the
manifest's order, and the first that fits the call and the device adds its dispatch to
the plan. A program of steps chooses again for each step, and is undone if one misses.
A tuning table may then put another candidate in the place of the first, if it fits too.

A call with a new shape should cost little, so all that does not depend on sizes is
worked out on first use and kept. Each level narrows the scope of the one above:

    Selector              a bundle on a device
      _Chooser            a kernel, for some kinds of arguments
        SettledProgram    one of its programs, for some values of the derived axes
          SettledCandidate    that program, for some values of its free axes
"""

import contextlib
from collections.abc import Collection, Hashable
from typing import Any

from .._bundle.reader import Bundle
from .._errors import BundleError, Error, MissingVariantError
from .._lru import Lru
from .._spec.expressions import Operand, Scope
from .._spec.keys import shader_key
from .._spec.limits import DeviceFacts
from .._spec.records import AxisRecord, TuningEntry
from .._spec.terms import Values
from .arguments import Interface, kinds_of
from .candidates import (
    Context,
    SettledCandidate,
    SettledProgram,
    baked_axes,
    derived_axes,
)
from .casts import possible_casts
from .plan import Plan, Swap, Zero
from .rejections import LeftOut, Misfit, Miss, Missed, Rejection
from .textures import check_size
from .tuning import Lookup
from .variadic import THIRD, add_pairs
from .wording import word_casts, word_left_out, word_miss

_MAX_NESTING = 32
# What only records that contradict each other can cause.
_INCONSISTENT = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


class Selector:
    """Plans calls of a bundle's kernels on a device. Threads may use it with no lock.

    It chooses as if the keys `passed_over` had not been baked, and with `as_if_whole`
    as if no usage file had left a variant out.
    """

    def __init__(
        self,
        bundle: Bundle,
        device: DeviceFacts,
        passed_over: Collection[str] = (),
        lookup: Lookup | None = None,
        *,
        as_if_whole: bool = False,
    ) -> None:
        self.bundle, self.device, self.lookup = bundle, device, lookup
        self.passed_over, self.as_if_whole = passed_over, as_if_whole
        self._choosers: Lru[Hashable, _Chooser] = Lru(256)

    def plan(
        self,
        name: str,
        args: dict[str, Any],
        given: list[Operand],
        adjustable: bool = False,
    ) -> Plan:
        """Plan a call. `given` lists the operands among `args`, in slot order.

        Steps of an `adjustable` call share nothing, since their numbers may part later.
        """
        outcome = self._attempt(name, args, given, adjustable)
        if isinstance(outcome, Miss) and LeftOut() in outcome.reasons():
            # Only the whole bundle can tell which keys the call needs, and all of them.
            whole = Selector(
                self.bundle, self.device, self.passed_over, as_if_whole=True
            )
            outcome = whole._attempt(name, args, given, adjustable)
            if isinstance(outcome, Plan):
                keys = list(dict.fromkeys(outcome.left_out))
                raise MissingVariantError(word_left_out(name, keys))
        if isinstance(outcome, Miss):
            casts = self._mending_casts(name, args, given, outcome)
            error = MissingVariantError(word_miss(outcome) + word_casts(casts))
            error._miss = outcome
            raise error
        return outcome

    def _mending_casts(
        self, name: str, args: dict[str, Any], given: list[Operand], miss: Miss
    ) -> dict[str, str]:
        """Return a type for each of some arguments, with which the call would run."""
        if miss.has_a_stock_type_missing():
            kernel, features = self.bundle._kernel(name), self.device.features
            for cast in possible_casts(kernel, args, "shader-f16" in features):
                with contextlib.suppress(Error):
                    if isinstance(self._attempt(name, args | cast, given, False), Plan):
                        return {name: operand.type for name, operand in cast.items()}
        return {}

    def _attempt(
        self, name: str, args: dict[str, Any], given: list[Operand], adjustable: bool
    ) -> Plan | Miss:
        plan = Plan(given, chosen=None if adjustable else {})
        try:
            if THIRD in args:
                plan.outputs = add_pairs(self, name, args, plan)
            else:
                plan.outputs = self.add_call(name, args, plan, 0)
        except Missed as missed:
            return missed.miss
        return plan

    def add_call(
        self, name: str, args: dict[str, Any], plan: Plan, depth: int
    ) -> dict[str, Operand]:
        """Add a call or a step to the plan, and return its outputs."""
        if depth > _MAX_NESTING:
            raise Error(f"steps are nested more than {_MAX_NESTING} deep")
        try:
            key = name, *kinds_of(args)
            chooser = self._choosers.get(key) or self._choosers.put(
                key, _Chooser(self, name, args)
            )
            return chooser.run(args, plan, depth)
        except BundleError:
            raise
        except Error as error:
            raise type(error)(f"{name}: {error}") from None
        except _INCONSISTENT as error:
            raise BundleError(
                f"the records of {name} are inconsistent: {error!r}"
            ) from error


def select(
    bundle: Bundle,
    name: str,
    args: dict[str, Any],
    given: list[Operand],
    device: DeviceFacts,
    passed_over: Collection[str] = (),
    lookup: Lookup | None = None,
) -> Plan:
    """Plan a single call, keeping nothing for the next."""
    return Selector(bundle, device, passed_over, lookup).plan(name, args, given)


class _Chooser:
    """Adds one kernel's work to a plan, for calls of the same kinds as `args`."""

    def __init__(self, selector: Selector, name: str, args: dict[str, Any]) -> None:
        self._selector, self._name, self._device = selector, name, selector.device
        self._kernel = kernel = selector.bundle._kernel(name)
        derived = derived_axes(kernel["axes"])
        self._scope = scope = Scope({}, kernel["let"] | derived, self._device.limits)
        self._interface = interface = Interface(kernel, args, scope)
        self._context = Context(selector, name, interface)
        self._require_baked(kernel["axes"], scope.known)
        self._derived = {n: scope.term(n, f"the axis {n}") for n in derived}
        self._outputs = [
            (entry["name"], entry["start"], interface.tensor_maker(entry, scope))
            for entry in kernel["outputs"]
        ]
        # By the values of the derived axes.
        self._programs: dict[tuple[Any, ...], list[SettledProgram]] = {}

    def run(self, args: dict[str, Any], plan: Plan, depth: int) -> dict[str, Operand]:
        interface = self._interface
        values = interface.bind(args, plan)
        interface.check(values)
        point: tuple[Any, ...] = ()
        if self._derived:
            point = tuple([term(values) for term in self._derived.values()])
        programs = self._programs.get(point) or self._settle(point)
        interface.check_derived_types(values)
        outputs = {}
        for name, start, make in self._outputs:
            given = args.get(name)
            values[name] = outputs[name] = output = make(values, plan, given)
            if output.nbytes > self._device.largest_tensor:
                check_size(self._device, f"{name}, {output},", output)
            if start == "zeroed" and given is not None:
                plan.ops.append(Zero(output))
        self._choose(programs, values, plan, depth)
        return outputs

    def _choose(
        self, programs: list[SettledProgram], values: Values, plan: Plan, depth: int
    ) -> None:
        selector, rejections = self._selector, []
        mark = plan.mark() if selector.lookup else []
        # A test that passes over variants is to reach all that a table could.
        preferring = not selector.passed_over
        for program in programs:
            for candidate in program.candidates():
                refusal = candidate.refusal if preferring else candidate.firm_refusal
                outcome = refusal(values) or candidate.attempt(values, plan, depth)
                if isinstance(outcome, Rejection):
                    rejections.append(outcome)
                    continue
                plan.rejected += rejections
                lookup = selector.lookup
                entry = lookup and lookup(outcome, values | self._scope.known)
                if entry and (tuned := _candidate_of(entry, programs)):
                    plan.undo(mark)
                    if key := _try_tuned(tuned, values, plan, depth):
                        plan.swaps.append(Swap(outcome, key, entry["call"]))
                    else:
                        candidate.attempt(values, plan, depth)
                return
        raise self._missed(rejections)

    def _settle(self, point: tuple[Any, ...]) -> list[SettledProgram]:
        """Return the programs for these values of the derived axes."""
        values = self._scope.known | dict(zip(self._derived, point, strict=True))
        scope = self._scope.child(self._require_baked(self._kernel["axes"], values), {})
        programs = [
            SettledProgram(self._context, p, scope) for p in self._kernel["programs"]
        ]
        return self._programs.setdefault(point, programs)

    def _require_baked(
        self, axes: list[AxisRecord], values: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the baked value of each axis that is among `values`."""
        settled = [axis for axis in axes if axis["name"] in values]
        try:
            return baked_axes(settled, values, self._interface)
        except Misfit as misfit:
            asked = {axis["name"]: values[axis["name"]] for axis in settled}
            key = shader_key(self._name, "", asked)
            raise self._missed([Rejection(key, misfit.reason)]) from None

    def _missed(self, rejections: list[Rejection]) -> Missed:
        is_stock = self._selector.bundle._is_stock(self._name)
        file = None if is_stock else self._kernel["file"]
        return Missed(Miss(self._name, file, tuple(rejections)))


def _candidate_of(
    entry: TuningEntry, programs: list[SettledProgram]
) -> SettledCandidate | None:
    for program in programs:
        if program.record["name"] == entry["program"]:
            return next((c for c in program.candidates() if c.has(entry["axes"])), None)
    return None


def _try_tuned(
    tuned: SettledCandidate, values: Values, plan: Plan, depth: int
) -> str | None:
    """Add a table's candidate to the plan and return its key, if it fits."""
    mark = plan.mark()
    try:
        outcome = tuned.firm_refusal(values) or tuned.attempt(values, plan, depth)
    except Error:  # such as scratch too large for the device
        plan.undo(mark)
        return None
    return None if isinstance(outcome, Rejection) else outcome
