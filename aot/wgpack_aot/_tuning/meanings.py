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
    finding: Finding, candidates: list[Candidate]
) -> list[tuple[Candidate, Candidate]]:
    """Pair each of a kernel's candidates that is the default with its replacement."""
    defaults, uses = (_named(key, candidates) for key in (finding.default, finding.use))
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
    """Return the candidates that a key names, each with what the key leaves open.

    A key does not know of axes that were added since, and may have some that are gone.
    If its kernel had only one program then, it leaves the program open too.
    """
    _, program, written = split_key(key)
    found = []
    for candidate in (c for c in candidates if program in ("", c.program.name)):
        axes = candidate.axes
        if all(spell(axes[name]) == written[name] for name in written if name in axes):
            more = {name: axes[name] for name in axes if name not in written}
            more |= {} if program else {"the program": candidate.program.name}
            found.append((candidate, more))
    return found
