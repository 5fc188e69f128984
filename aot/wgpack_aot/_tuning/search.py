"""Finding the fastest choices for one call.

A *site* is a place where selection chooses: the call itself, or a step at any depth.
Each candidate of a site is pinned in turn, through the same lookup that a baked table
uses, so the runtime alone says which of them fit. One made of steps has its steps'
sites settled first, one after another. It is always the whole call that is checked and
timed, so steps see real data. A kernel with a prologue or an epilogue is timed as it
runs, and written down as its host.
"""

from collections.abc import Mapping
from typing import Any

from wgpack import Error
from wgpack._spec.expressions import Operand
from wgpack._spec.keys import shader_key, split_key
from wgpack._spec.layout import ITEMSIZE
from wgpack._spec.records import TuningEntry
from wgpack._spec.tape import Moving

from .._coverage.candidates import Candidate, list_candidates
from .._expand.jobs import Variant
from .._read.arguments import ANY_STRUCT
from .._read.axes import types_of
from .._read.model import KernelDecl
from .calls import TensorSpec, WrittenCall
from .copies import shapes_only
from .lower import free_axes, matched_arguments
from .race import race
from .tables import Finding
from .trials import Trials

# The key of the manifest's choice, and the call as it is written.
_Site = tuple[str, str]


class Search:
    def __init__(
        self, trials: Trials, kernels: dict[str, KernelDecl], variants: list[Variant]
    ) -> None:
        self._trials, self._kernels = trials, kernels
        self._candidates = list_candidates(kernels, variants)
        self._by_key = {c.key: c for group in self._candidates.values() for c in group}
        self._calls: dict[_Site, WrittenCall] = {}
        self._defaults: dict[_Site, Candidate] = {}
        self._pins: dict[_Site, Candidate] = {}
        self._found: dict[_Site, Finding] = {}
        self.faults: dict[str, str] = {}
        """Each key that fitted, but failed or disagreed, and how."""

    def run(self, call: WrittenCall) -> Finding:
        self._settle([*self._sites()][-1])
        *steps, finding = (self._found[site] for site in self._sites())
        finding.call = call
        finding.steps = [step for step in steps if len(step.microseconds) > 1]
        return finding

    def _settle(self, site: _Site) -> None:
        if site in self._found:
            return
        default, name = site[0], self._defaults[site].program.kernel
        options: dict[Any, Candidate] = {}
        for candidate in (self._defaults[site], *self._candidates[name]):
            free = free_axes(self._kernels[name], candidate)
            options.setdefault((candidate.program.name, *free.items()), candidate)
        fitting = {}
        for candidate in options.values():
            self._pins[site] = candidate
            sites = self._sites()
            if (key := sites.get(site)) is None:
                continue
            if key != default and (fault := self._fault()):
                self.faults[key] = fault
                continue
            callees = {
                self._kernels[s.call].original.name for s in candidate.program.steps
            }
            for inner in sites:
                if split_key(inner[0])[0] in callees:
                    self._settle(inner)
            fitting[key] = candidate
        runners = []
        for candidate in fitting.values():
            self._pins[site] = candidate
            runners.append(self._trials.runner(self._lookup))
        winner, seconds = race(runners)
        use = [*fitting][winner]
        self._pins[site] = fitting[use]
        ranked = sorted(zip(seconds, fitting, strict=True))
        times = {key: round(each * 1e6, 2) for each, key in ranked}
        self._found[site] = Finding(self._calls[site], default, use, times)

    def _fault(self) -> str | None:
        try:
            return self._trials.disagreement(self._lookup)
        except Error as error:
            return f"it does not run: {error}"

    def _sites(self) -> dict[_Site, str]:
        """Return each site whose pin fits, with the key that it takes."""
        swaps, key = self._trials.swaps(self._lookup), self._host_key
        return {(key(swap.default), swap.call): key(swap.key) for swap in swaps}

    def _host_key(self, key: str) -> str:
        name, program, axes = split_key(key)
        return shader_key(self._kernels[name].original.name, program, axes)

    def _lookup(self, default: str, values: Mapping[str, Any]) -> TuningEntry:
        usual = self._by_key[default]
        kernel = self._kernels[usual.program.kernel]
        host = kernel.original
        same, near = matched_arguments(host)
        named = {name: _written(values[name]) for name in same + near}
        for tensor in (t for t in host.inputs if t.name in shapes_only(kernel)):
            type = usual.axes.get(tensor.type, types_of(tensor.type, host.axes)[0])
            named[tensor.name] = TensorSpec(str(type), tuple(named[tensor.name]))
        call = WrittenCall(host.name, named).bound(host.record())
        site = self._host_key(default), str(call)
        self._calls[site] = call
        self._defaults.setdefault(site, usual)
        pin = self._pins.get(site) or usual
        program, axes = pin.program.name, free_axes(kernel, pin)
        return TuningEntry(call=site[1], same={}, near={}, program=program, axes=axes)


def _written(value: Any) -> Any:
    if isinstance(value, Operand):
        element = value.type if value.type in ITEMSIZE else ANY_STRUCT
        return TensorSpec(element, tuple(map(int, value.shape)))
    if isinstance(value, tuple):
        return [*map(_written, value)]
    # A size or a number that moves from call to call gives its present value.
    return value.present if type(value) is Moving else value
