"""Device profiles: which calls would have no program on a device that is not here."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wgpack import Error
from wgpack._spec.expressions import Scope
from wgpack._spec.keys import STOCK_PREFIX, AxisValue, spell
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts
from wgpack._spec.records import Expr

from .._expand.jobs import Variant
from .._read.expressions import operands
from .._read.model import Kernel, Step
from .._support.cache import fingerprint
from .._support.errors import BuildError, choices, suggest
from .._support.files import read_text
from .candidates import (
    Candidate,
    carry_types,
    list_candidates,
    matches,
    passed_types,
    settled_axes,
)

PROFILES = {"baseline": (), "no-f16": ("subgroups",), "no-subgroups": ("shader-f16",)}
_SHOWN = 4
_MAX_SPLITS = 8

# The values of the axes that a call settles.
Call = tuple[tuple[str, AxisValue], ...]
# The signature of a test, and the answer that is wanted.
Term = tuple[str, bool]


def read_profile(source: str | os.PathLike[str]) -> DeviceFacts:
    if isinstance(source, str) and source in PROFILES:
        return DeviceFacts(frozenset(PROFILES[source]), BASELINE_LIMITS)
    file = Path(source)
    if not file.exists():
        hint = choices(str(source), PROFILES)
        raise BuildError(f"{str(source)!r} is neither a profile nor a file{hint}")
    try:
        saved = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise BuildError(f"{file}: is not valid JSON: {error}") from None
    match saved:
        case {"features": list(features), "limits": dict(limits)} if all(
            isinstance(name, str) for name in features
        ):
            pass
        case _:
            raise BuildError(
                f'{file}: a profile is {{"features": [names], "limits": {{name: '
                "number}}, as `wgpack doctor --save-profile` writes it"
            )
    for name, value in limits.items():
        # An adapter has many more limits, but these spellings would be lost silently.
        if name not in BASELINE_LIMITS and (name != name.lower() or "_" in name):
            hint = suggest(name, BASELINE_LIMITS)
            raise BuildError(
                f"{file}: limits are spelled with hyphens, not {name!r}{hint}"
            )
        if name in BASELINE_LIMITS and (type(value) is not int or value < 0):
            raise BuildError(f"{file}: {name} must be a whole number, not {value!r}")
    names = ("subgroups" if name == "subgroup" else name for name in features)
    return DeviceFacts(frozenset(names), BASELINE_LIMITS | limits)


def gaps(
    device: DeviceFacts, kernels: dict[str, Kernel], variants: list[Variant]
) -> list[str]:
    """Describe the calls that have a program somewhere, but may not on `device`."""
    survey = _Survey(device, kernels, list_candidates(kernels, variants))
    groups: dict[tuple[str, _Gap], list[str]] = {}
    for name, kernel in kernels.items():
        calls = survey.calls(name) if kernel.public else {}
        for gap in dict.fromkeys(filter(None, calls.values())):
            where = _describe([c for c in calls if calls[c] == gap], list(calls))
            groups.setdefault((where, gap), []).append(name)
    return [
        f"{', '.join(names)}{where}: "
        + (f"no program unless {gap.unless}" if gap.unless else "no program")
        + f" ({gap.reason})"
        for (where, gap), names in groups.items()
    ]


def _describe(failing: list[Call], calls: list[Call]) -> str:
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
    unless: str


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
    kernels: dict[str, Kernel]
    candidates: dict[str, list[Candidate]]
    _done: dict[str, dict[Call, _Gap | None]] = field(default_factory=dict)

    def calls(self, name: str) -> dict[Call, _Gap | None]:
        if name not in self._done:
            kernel = self.kernels[name]
            settled = settled_axes(kernel)
            offers: dict[Call, list[_Offer]] = {}
            for candidate in self.candidates[name]:
                call = tuple((axis, candidate.axes[axis]) for axis in settled)
                for offer in self._offers(kernel, candidate, settled):
                    offers.setdefault(call, []).append(offer)
            self._done[name] = {call: _gap(each) for call, each in offers.items()}
        return self._done[name]

    def _offers(
        self, kernel: Kernel, candidate: Candidate, settled: list[str]
    ) -> Iterator[_Offer]:
        program = candidate.program
        scope = Scope(dict(candidate.axes), program.names.lets, self.device.limits)
        signatures = {name: repr(value) for name, value in candidate.axes.items()}

        def known(expr: Expr) -> object:
            try:
                return scope.evaluate(expr, "")
            except Error:
                return ...

        def sign(expr: Expr) -> str:
            """Give equal expressions equal text, whatever their lets are called."""
            if isinstance(expr, str) and expr in scope.lets and expr not in signatures:
                signatures[expr] = sign(scope.lets[expr])
            if isinstance(expr, str):
                return signatures.get(expr, expr)
            if inner := operands(expr):
                rest = expr[len(inner) + 1 :]
                return fingerprint(f"{expr[0]}{list(map(sign, inner))}{rest}")
            return repr(expr)

        offer = _Offer(candidate, candidate.obstacle(self.device))
        for formula in program.when:
            text = f"`{' '.join(str(formula.node.plain()).split())}`"
            for test in _conjuncts(formula.expr):
                if known(test) is ...:
                    positive, wanted = _positive(test)
                    offer.tests[sign(positive), wanted] = text
                elif not known(test) and "limits" in program.names.uses(test):
                    offer.obstacle = offer.obstacle or f"{text} is false"
                elif not known(test):
                    return
        for axis in program.axes:
            if axis.source and axis.name not in settled:
                value, baked = known(axis.source.expr), candidate.axes[axis.name]
                if value is ...:
                    offer.values[sign(axis.source.expr)] = axis.name, baked
                elif value != baked:
                    offer.obstacle = offer.obstacle or f"{axis.name} would be {value}"
        for step in program.steps:
            runs = known(step.when)
            pairs = passed_types(step, kernel, program, self.kernels[step.call])
            types = carry_types(pairs, candidate.axes)
            calls = self.calls(step.call) if runs else {}
            wanted_axes = _param_axes(step, self.kernels[step.call], known) | types
            results = [
                None if self._is_promised(step.call, call, gap) else gap
                for call, gap in calls.items()
                if matches(dict(call), wanted_axes)
            ]
            if not results and runs and runs is not ...:
                return
            if (gap := next(filter(None, results), None)) and not offer.obstacle:
                reason = f"in its step {step.call}, {gap.reason}"
                if runs is not ... and all(gap and not gap.unless for gap in results):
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


def _param_axes(
    step: Step, callee: Kernel, known: Callable[[Expr], object]
) -> dict[str, AxisValue]:
    """Return the callee's axes that follow from the params that a step gives it."""
    values = {
        p["name"]: known(step.args[p["name"]].expr)
        if p["name"] in step.args
        else p["default"]
        for p in callee.params
    }
    given = {name: value for name, value in values.items() if value is not ...}
    scope, axes = Scope(dict(given), callee.names.lets), {}
    for axis in callee.axes:
        if axis.source and callee.names.uses(axis.source.expr) <= given.keys():
            with contextlib.suppress(Error):
                axes[axis.name] = scope.evaluate(axis.source.expr, "")
    return axes


def _conjuncts(expr: Expr) -> list[Expr]:
    if isinstance(expr, list) and expr[0] == "and":
        return _conjuncts(expr[1]) + _conjuncts(expr[2])
    return [expr]


def _positive(test: Expr) -> tuple[Expr, bool]:
    """Write a test so that it and its opposite differ only in the flag."""
    match test:
        case ["not", inner]:
            positive, wanted = _positive(inner)
            return positive, not wanted
        case ["!=", a, b]:
            return ["==", a, b], False
        case [">=", a, b] | ["<=", b, a]:
            return ["<", a, b], False
        case [">", b, a]:
            return ["<", a, b], True
    return test, True


def _exhaustive(cases: set[frozenset[Term]], given: Iterable[Term], tries: int) -> bool:
    """Say whether, where `given` holds, all the terms of some case surely do."""
    for sign, wanted in given:
        cases = {c - {(sign, wanted)} for c in cases if (sign, not wanted) not in c}
    if frozenset() in cases:
        return True
    terms = frozenset().union(*cases)
    split = min((s for s, wanted in terms if (s, not wanted) in terms), default=None)
    return (
        split is not None
        and tries > 0
        and all(_exhaustive(cases, [(split, b)], tries - 1) for b in (True, False))
    )


def _gap(offers: list[_Offer]) -> _Gap | None:
    # Many variants differ only in what plays no part here.
    distinct = list({offer.signature(): offer for offer in offers}.values())
    alive = [offer for offer in distinct if not offer.obstacle]
    for lost in reversed(distinct):
        if not lost.obstacle:
            continue
        cases = {frozenset(o.tests) for o in alive if o.could_replace(lost)}
        if not _exhaustive(cases, lost.tests, _MAX_SPLITS):
            terms = list(dict.fromkeys(offer.terms() for offer in alive))
            shown = terms[:_SHOWN] + ["..."] * (len(terms) > _SHOWN)
            return _Gap(lost.obstacle, ", or ".join(shown))
    return None
