"""Can this program serve this call? What it demands, and whether that is met.

The runtime answers with a whole call in hand. The builder knows only a part: a trace
has types and some sizes, and a device's profile has limits and no tensors. So each
demand is an expression, and whoever asks brings a `Knowledge` that works out those that
it can. `when = "x.rank == 2"` is met or refused for a trace, and open for a profile.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from wgpack import Error
from wgpack._spec.expressions import Scope
from wgpack._spec.forms import unpack
from wgpack._spec.records import Expr

from .._read.arguments import SCALARS
from .._read.axes import Axis
from .._read.model import KernelDecl, Program
from .._read.names import Formula
from .expand import Axes

# The value of an expression that only a call decides.
OPEN = object()
Knowledge = Callable[[Expr], Any]


class Demand(NamedTuple):
    """One thing that must hold for a call to get a program at a point of its axes."""

    expr: Expr  # None for what only the runtime can tell.
    # A `when` or a `prefer`, an axis that must equal its `from`, or a view's name.
    origin: Formula | Axis | str
    is_preference: bool = False  # A tuning table may overrule it.

    def is_met(self, axes: Axes, known: Knowledge) -> bool | None:
        """Return None while it is open."""
        if self.expr is None or (value := known(self.expr)) is OPEN:
            return None
        if isinstance(self.origin, Axis):
            return bool(value == axes[self.origin.name])
        return bool(value)


def demands(kernel: KernelDecl, program: Program, axes: Axes) -> Iterator[Demand]:
    first_preference = len(program.when) - len(program.prefer)
    for place, formula in enumerate(program.when):
        for test in _conjuncts(formula.expr):
            yield Demand(test, formula, place >= first_preference)
    yield from (Demand(axis.source.expr, axis) for axis in program.axes if axis.source)
    tensors = kernel.inputs + kernel.outputs + program.scratch
    types = {tensor.name: axes.get(tensor.type, tensor.type) for tensor in tensors}
    for name, view in program.shader.views.items() if program.shader else ():
        width = knowing(axes, program)(view.vector.expr)
        is_flat = view.shape is None and view.bound_as.expr is None
        if is_flat and width == 1:
            continue
        if is_flat and types.get(name) in SCALARS:
            yield Demand(["==", ["%", ["attr", name, "size"], width], 0], name)
        else:
            yield Demand(None, name)


def may_serve(asked: Iterable[Demand], axes: Axes, known: Knowledge) -> bool:
    """Say whether no demand is known to be refused, preferences aside."""
    return all(d.is_preference or d.is_met(axes, known) is not False for d in asked)


def knowing(
    values: Mapping[str, Any],
    owner: Program | KernelDecl,
    limits: Mapping[str, int] | None = None,
) -> Knowledge:
    """Return the knowledge of some plain values, such as axes, and of no tensor."""
    scope = Scope(dict(values), owner.names.lets, limits)

    def known(expr: Expr) -> Any:
        try:
            return scope.evaluate(expr, "")
        except Error:
            return OPEN

    return known


def _conjuncts(test: Expr) -> list[Expr]:
    """Split a test at each `and`, so that one part is refused while another is open."""
    match unpack(test):
        case "and", [left, right]:
            return _conjuncts(left) + _conjuncts(right)
    return [test]
