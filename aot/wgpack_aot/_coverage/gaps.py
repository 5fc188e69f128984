"""Finding the calls that would have no program on a device that is not here.

Calls are grouped by the axes that they settle, such as their types. Each candidate of
a kernel makes its group an *offer*: the tests that a call must pass to get it, and the
obstacle, if any, that rules it out on this device. A program of steps inherits the
obstacles of the kernels that it calls.

A group has a *gap* if some offer is ruled out, and `prover` cannot show that the other
offers take all of its calls. A gap is therefore a risk, and not always a failure.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from wgpack import Error
from wgpack._spec.keys import STOCK_PREFIX, AxisValue, spell
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts

from .._expand.demands import OPEN, demands, knowing
from .._expand.jobs import Variant
from .._read.axes import Axis
from .._read.model import KernelDecl
from .._read.names import LIMITS, Formula, condition
from .candidates import Candidate, callee_axes, list_candidates, matches
from .prover import Signer, Term, covers

_SHOWN = 4

# The values of the axes that a call settles.
Call = tuple[tuple[str, AxisValue], ...]


def find_gaps(
    device: DeviceFacts, kernels: dict[str, KernelDecl], variants: list[Variant]
) -> list[str]:
    """Describe the calls that have a program somewhere, but may not on `device`."""
    survey = _Survey(device, kernels, list_candidates(kernels, variants))
    groups: dict[tuple[str, _Gap], dict[str, None]] = {}
    public = [kernel for kernel in kernels.values() if kernel.public]
    for name, own in ((k.name, n) for k in public for n in _run_by_a_call(k)):
        calls = survey.calls(own)
        for gap in dict.fromkeys(filter(None, calls.values())):
            where = _describe([c for c in calls if calls[c] == gap], list(calls))
            groups.setdefault((where, gap), {})[name] = None
    gaps = (f"{', '.join(names)}{at}: {gap}" for (at, gap), names in groups.items())
    return [*gaps, *dict.fromkeys(_large_constants(device, kernels))]


def _run_by_a_call(kernel: KernelDecl) -> list[str]:
    return [*(read["call"] for read in kernel.reads), kernel.name]


def _large_constants(
    device: DeviceFacts, kernels: dict[str, KernelDecl]
) -> Iterator[str]:
    for name, kernel in kernels.items():
        tensors = (tensor for program in kernel.programs for tensor in program.scratch)
        for array in filter(None, (tensor.array for tensor in tensors)):
            try:
                device.check_size(f"the constant {array.label}", array.size)
            except Error as error:
                yield f"{name}: {error}"


def _describe(failing: list[Call], calls: list[Call]) -> str:
    """Name the failing calls, by just the values that set them apart if any do."""
    common = (
        set(failing[0])
        .intersection(*failing)
        .difference(set(calls[0]).intersection(*calls))
    )
    if sum(common <= set(call) for call in calls) == len(failing):
        failing = [tuple(pair for pair in failing[0] if pair in common)]
    texts = [", ".join(f"{n}={spell(v)}" for n, v in call) for call in failing]
    more = [f"{len(texts) - _SHOWN} more"] if len(texts) > _SHOWN else []
    return f" with {' or '.join(texts[:_SHOWN] + more)}" if any(texts) else ""


@dataclass(frozen=True)
class _Gap:
    reason: str
    # The tests under which a program remains. With none, the call surely fails.
    unless: tuple[str, ...]

    def __str__(self) -> str:
        unless = f" unless {', or '.join(self.unless)}" if self.unless else ""
        return f"no program{unless} ({self.reason})"


@dataclass
class _Offer:
    """The calls that a candidate takes, and what on the device stands in its way."""

    candidate: Candidate
    obstacle: str | None
    # Tests that only a call can answer: each term, and its text.
    tests: dict[Term, str] = field(default_factory=dict)
    # The signature of each `from` that only a call can answer, and the value wanted.
    values: dict[str, tuple[str, AxisValue]] = field(default_factory=dict)

    def could_replace(self, lost: "_Offer") -> bool:
        """Say whether this takes the calls of `lost` wherever its own tests hold."""
        ours, theirs = self.candidate.variant, lost.candidate.variant
        if (
            ours
            and theirs
            and ours.job
            and theirs.job
            and ours.program == theirs.program
        ):
            for a, b in zip(ours.job["views"], theirs.job["views"], strict=True):
                if a["vector"] > b["vector"] or a["rank"] < b["rank"]:
                    return False
        return all(
            lost.values.get(key, pair)[1] == pair[1]
            for key, pair in self.values.items()
        )

    def signature(self) -> str:
        job = self.candidate.variant and self.candidate.variant.job
        views = [(view["vector"], view["rank"]) for view in job["views"]] if job else []
        label = self.candidate.program.label
        return f"{label}{views}{self.obstacle}{list(self.tests)}{self.values}"

    def terms(self) -> str:
        values = [f"{name}={spell(value)}" for name, value in self.values.values()]
        terms = [*dict.fromkeys(self.tests.values()), *values]
        return " and ".join(terms) or "a wider vector or a lower rank fits"


@dataclass
class _Survey:
    device: DeviceFacts
    kernels: dict[str, KernelDecl]
    candidates: dict[str, list[Candidate]]
    _done: dict[str, dict[Call, _Gap | None]] = field(default_factory=dict)

    def calls(self, name: str) -> dict[Call, _Gap | None]:
        """Return each group of a kernel's calls, with its gap if it has one."""
        if name not in self._done:
            kernel = self.kernels[name]
            settled = kernel.axis_classes.settled
            offers: dict[Call, list[_Offer]] = {}
            for candidate in self.candidates[name]:
                call = tuple((axis, candidate.axes[axis]) for axis in settled)
                for offer in self._offers(kernel, candidate, settled):
                    offers.setdefault(call, []).append(offer)
            self._done[name] = {call: _gap(each) for call, each in offers.items()}
        return self._done[name]

    def _offers(
        self, kernel: KernelDecl, candidate: Candidate, settled: list[str]
    ) -> Iterator[_Offer]:
        """Yield nothing if no call gets this candidate on any device.

        A step that fails for only some calls splits the offer in two: one that is
        ruled out, and one with a further test.
        """
        program, axes = candidate.program, candidate.axes
        known = knowing(axes, program, self.device.limits)
        signer = Signer(axes, program.names.lets)
        lack = self.device.lacks(candidate.needs)
        offer = _Offer(candidate, str(lack) if lack else None)
        # Views are left to `could_replace`, which compares them.
        for demand in demands(kernel, program, axes):
            expr, origin, is_met = (
                demand.expr,
                demand.origin,
                demand.is_met(axes, known),
            )
            if isinstance(origin, Formula) and not is_met:
                text = f"`{condition(origin)['text']}`"
                if is_met is None:
                    offer.tests[signer.term(expr)] = text
                elif LIMITS in program.names.uses(expr):
                    offer.obstacle = offer.obstacle or f"{text} is false"
                else:
                    return
            elif isinstance(origin, Axis) and origin.name not in settled:
                name = origin.name
                if is_met is None:
                    offer.values[signer.signature(expr)] = name, axes[name]
                elif not is_met:
                    offer.obstacle = offer.obstacle or f"{name} would be {known(expr)}"
        for step in program.steps:
            runs, callee = known(step.runs), self.kernels[step.call]
            calls = self.calls(step.call) if runs else {}
            wanted_axes = callee_axes(step, kernel, candidate, callee, known)
            results = [
                None if self._is_promised(step.call, call, gap) else gap
                for call, gap in calls.items()
                if matches(dict(call), wanted_axes)
            ]
            if not results and runs and runs is not OPEN:
                return
            if (gap := next(filter(None, results), None)) and not offer.obstacle:
                reason = f"in its step {step.call}, {gap.reason}"
                if runs is not OPEN and all(gap and not gap.unless for gap in results):
                    offer.obstacle = reason
                else:
                    yield _Offer(candidate, reason, dict(offer.tests), offer.values)
                    term = f"its step {step.call} is skipped or has a program"
                    offer.tests[term, True] = term
        yield offer

    def _is_promised(self, name: str, call: Call, gap: _Gap | None) -> bool:
        """Settle a doubt about a stock kernel: its tests show that it fits baseline."""
        device = self.device
        return (
            name.startswith(STOCK_PREFIX)
            and bool(gap and gap.unless)
            and ("shader-f16" in device.features or "f16" not in dict(call).values())
            and all(
                device.limits[limit] >= least
                for limit, least in BASELINE_LIMITS.items()
                if limit.startswith("max-")
            )
        )


def _gap(offers: list[_Offer]) -> _Gap | None:
    # Many variants differ only in what plays no part here.
    distinct = list({offer.signature(): offer for offer in offers}.values())
    alive = [offer for offer in distinct if not offer.obstacle]
    for lost in reversed(distinct):
        if not lost.obstacle:
            continue
        cases = {frozenset(o.tests) for o in alive if o.could_replace(lost)}
        if not covers(cases, lost.tests):
            terms = list(dict.fromkeys(offer.terms() for offer in alive))
            shown = terms[:_SHOWN] + ["..."] * (len(terms) > _SHOWN)
            return _Gap(lost.obstacle, tuple(shown))
    return None
