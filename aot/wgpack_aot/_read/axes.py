"""Axes, and their classification by what decides their values.

An axis with no `from` is an input's type, or else it is *free*: selection tries its
values in turn. An axis with a `from` rests on whatever that expression uses, and on all
that the axes among those rest on. Each class below is a question about that set.
"""

from collections.abc import Collection
from dataclasses import dataclass

from wgpack._spec.keys import AxisValue
from wgpack._spec.records import AxisRecord

from .names import LIMITS, Formula, Names
from .toml import Node


@dataclass
class Axis:
    name: str
    values: list[AxisValue]
    source: Formula | None
    node: Node

    def record(self) -> AxisRecord:
        source = self.source.expr if self.source else None
        return {"name": self.name, "values": self.values, "from": source}


@dataclass(frozen=True)
class AxisClasses:
    settled: list[str]
    """A call decides them on any device: they rest on no free axis and no limit."""
    late: set[str]
    """The arguments alone do not give them: they rest on a free axis or an output."""
    following: dict[str, Formula]
    """Their `from` uses only axes, so the builder works them out."""


def classify(axes: list[Axis], types: Collection[str], names: Names) -> AxisClasses:
    """Classify a kernel's or a program's axes. `types` are those of the inputs."""
    free = {a.name for a in axes if not a.source and a.name not in types}
    outputs = {name for name, kind in names.kinds.items() if kind == "output"}
    rests_on: dict[str, frozenset[str]] = {}
    for axis in axes:  # A `from` may use only the axes above it, so one pass will do.
        used = names.uses(axis.source.expr if axis.source else axis.name)
        rests_on[axis.name] = used.union(*(rests_on.get(name, ()) for name in used))
    return AxisClasses(
        settled=[name for name, on in rests_on.items() if not on & {*free, LIMITS}],
        late={name for name, on in rests_on.items() if on & (free | outputs)},
        following={
            axis.name: axis.source
            for axis in axes
            if axis.source and names.is_static(axis.source.expr)
        },
    )


def types_of(type: str, axes: list[Axis]) -> list[AxisValue]:
    """Return the types that a declared type, perhaps an axis, can stand for."""
    return next((axis.values for axis in axes if axis.name == type), [type])
