"""What the names in a tuning table mean, once the kernels have changed a little.

A table changes only speed, and the runtime checks that a choice fits. So an entry may
safely reach more than what was timed.
"""

from wgpack._spec.keys import spell, split_key

from .._coverage.candidates import Candidate, matches
from .._expand.expand import Axes
from .._graph.fusion.circuit import PREFIX as FUSED
from .._read.model import KernelDecl
from .._support.errors import BuildError
from .tables import Finding


def kernels_meant(name: str, kernels: dict[str, KernelDecl]) -> list[KernelDecl]:
    """A fused kernel's name ends in a digest of its code, which any release changes."""
    if name in kernels:
        return [kernels[name]]
    stem = name.rpartition("_")[0]
    alike = [k for other, k in kernels.items() if other.rpartition("_")[0] == stem]
    return alike if name.startswith(FUSED) else []


def candidates_meant(
    finding: Finding, candidates: list[Candidate]
) -> list[tuple[Candidate, Candidate]]:
    """Pair each of a kernel's candidates that is the default with its replacement."""
    defaults, uses = (_named(k, candidates) for k in (finding.default, finding.use))
    pairs = [
        (default, use)
        for default, more in defaults
        for use, others in uses
        if matches(more, others)
    ]
    if not pairs:
        key = finding.use if defaults else finding.default
        raise BuildError(f"there is no {key}; `wgpack tune` times the call again")
    return pairs


def _named(key: str, candidates: list[Candidate]) -> list[tuple[Candidate, Axes]]:
    """Return the candidates that a key names, each with the axes that it leaves out.

    It may leave out an axis that has a `from`, since the call decides that one.
    """
    _, program, written = split_key(key)
    found = []
    for candidate in (c for c in candidates if c.program.name == program):
        derived = {axis.name for axis in candidate.program.axes if axis.source}
        more = {n: v for n, v in candidate.axes.items() if n in derived - {*written}}
        rest = {n: spell(v) for n, v in candidate.axes.items() if n not in more}
        if rest == written:
            found.append((candidate, more))
    return found
