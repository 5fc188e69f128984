"""What the names in a tuning table mean, once the kernels have changed a little.

A table changes only speed, and the runtime checks that a choice fits. So an entry may
safely reach more than what was timed.
"""

from wgpack._spec.keys import STOCK_PREFIX, spell, split_key

from .._coverage.candidates import Candidate, matches
from .._expand.expand import Axes
from .._read.model import KernelDecl
from .._support.errors import BuildError
from .._support.keys import FUSED
from .tables import Finding


def kernels_meant(name: str, kernels: dict[str, KernelDecl]) -> list[KernelDecl]:
    """Return the kernel of that name or else the stock one, and the copies of it."""
    for meant in (name, STOCK_PREFIX + name):
        if found := [k for k in kernels.values() if meant in (k.name, k.original.name)]:
            return found
    # A fused kernel's name ends in a digest of its code, which any release changes.
    stem = name.rpartition("_")[0]
    alike = [k for other, k in kernels.items() if other.rpartition("_")[0] == stem]
    return alike if name.startswith(FUSED) else []


def candidates_meant(
    finding: Finding, kernel: KernelDecl, candidates: list[Candidate]
) -> list[tuple[Candidate, Candidate]]:
    """Pair each of a kernel's candidates that is the default with its replacement."""
    keys, is_copy = (finding.default, finding.use), kernel.host is not None
    defaults, uses = (_named(key, candidates, is_copy) for key in keys)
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


def _named(
    key: str, candidates: list[Candidate], is_copy: bool
) -> list[tuple[Candidate, Axes]]:
    """Return the candidates that a key names, each with the axes that it leaves out.

    It may leave out an axis that has a `from`, since the call decides that one. A
    copy may lack some of its host's axes.
    """
    _, program, written = split_key(key)
    found = []
    for candidate in (c for c in candidates if c.program.name == program):
        derived = {axis.name for axis in candidate.program.axes if axis.source}
        more = {n: v for n, v in candidate.axes.items() if n in derived - {*written}}
        rest = {n: spell(v) for n, v in candidate.axes.items() if n not in more}
        wanted = {
            n: v for n, v in written.items() if n in candidate.axes or not is_copy
        }
        if rest == wanted:
            found.append((candidate, more))
    return found
