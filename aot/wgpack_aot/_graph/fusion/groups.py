"""Stages that one shader can do together.

The stages are taken in order. One joins the open groups whose values it reads, if it
reads each only at the element that the same thread has just made. It also joins those
that go through the same tensor. A group closes when anything else reads one of its
values. So no path leads out of an open group, which can run where its last stage stood.

A group with a reduction has *rows*. Its other stages make an element for each row, or,
where a row is one run of elements, one for each element of each row.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..model import Value
from ..symbols.sizes import Size
from ..symbols.symbolic import size_of
from .definitions import Definition, Formula, Reduction
from .indices import divided, times
from .stages import MAX_BINDINGS, MAX_CALLS, MAX_COST, Block, Stage
from .typical import typical_count


@dataclass(eq=False)
class Group:
    stages: list[Stage]
    # The first reduction, and the stages that make one element for each of its rows.
    lead: Reduction | None = None
    by_row: set[Stage] = field(default_factory=set)
    results: list[Stage] = field(default_factory=list)  # Those that are stored.
    is_open: bool = True

    @property
    def position(self) -> int:
        return self.stages[-1].position

    @property
    def definitions(self) -> list[Definition]:
        return [*dict.fromkeys(d for stage in self.stages for d in stage.definitions)]

    def reads(self) -> list[Value]:
        own = {stage.value for stage in self.stages}
        read = (v for s in self.stages for v in (*s.reads, *filter(None, [s.whole])))
        return [value for value in dict.fromkeys(read) if value not in own]

    def makes(self) -> list[Value]:
        return [stage.value for stage in self.results]

    def bindings(self) -> int:
        """Count its tensors, and the log if it may fault."""
        made = sum(not stage.whole for stage in self.results)
        return len(self.reads()) + made + any(d.may_fault for d in self.definitions)


class Groups:
    """Give it each stage in turn, and each other node's reads between them."""

    def __init__(self, stages: list[Stage], block: Block) -> None:
        self._block = block
        self._readers: dict[Value, list[Stage]] = {}
        for stage in stages:
            for value in stage.reads:
                self._readers.setdefault(value, []).append(stage)
        self._makers: dict[Value, Stage] = {}
        self._groups: dict[Stage, Group] = {}

    def all(self) -> list[Group]:
        return [*dict.fromkeys(self._groups.values())]

    def close(self, read: list[Value], written: list[Value]) -> None:
        """A read that moved past a write to its tensor would need a copy of it."""
        stages = [self._makers.get(value) for value in read]
        stages += (s for value in written for s in self._readers.get(value, []))
        for group in self._open(stages):
            group.is_open = False

    def is_plain_pool(self, stage: Stage) -> bool:
        """Say whether a stage only reduces leading axes, and its reader only converts.

        With few rows its own kernel is quicker, since that takes more threads.
        """
        own, readers = stage.definition, self._readers.get(stage.value, [])
        if not isinstance(own, Reduction) or own.is_trailing or not own.is_together:
            return False
        if stage.inlined or len(readers) != 1 or stage.value in self._block.needed:
            return False
        return not readers[0].cost and isinstance(readers[0].definition, Formula)

    def add(self, stage: Stage) -> None:
        written = [stage.whole] if stage.whole else []
        self.close(written, written)
        makers = self._open([self._makers.get(value) for value in stage.reads])
        options = [makers, *([group] for group in makers if len(makers) > 1), []]
        taken, group = next(
            (taken, group) for taken in options if (group := self._joined(stage, taken))
        )
        for other in makers:
            other.is_open = False
        for sibling in self._siblings(stage):
            if larger := self._joined(stage, [*taken, sibling]):
                taken, group = [*taken, sibling], larger
        group.is_open = not written
        self._groups |= dict.fromkeys(group.stages, group)
        self._makers[stage.value] = stage

    def _open(self, stages: list[Any]) -> list[Group]:
        groups = dict.fromkeys(self._groups.get(stage) for stage in stages)
        return [group for group in groups if group and group.is_open]

    def _siblings(self, stage: Stage) -> list[Group]:
        """Return the open groups that go through a tensor just as this stage does."""
        walk = _walk(stage)
        found: list[Stage] = []
        for value in stage.reads:
            share = typical_count(stage.shape) / typical_count(value.shape)
            # Parts of a tensor, such as its halves, may have nothing in common.
            if share <= 2 and (share > 0.5 or stage.source):
                readers = self._readers[value]
                at = readers.index(stage) if len(readers) < MAX_CALLS else 0
                earlier = readers[max(at - MAX_BINDINGS, 0) : at]
                found += (other for other in earlier if _walk(other) == walk)
        return self._open(found)

    def _joined(self, new: Stage, groups: list[Group]) -> Group | None:
        """Return open groups and a stage as one, if a shader can do them all."""
        stages = sorted((s for g in groups for s in g.stages), key=lambda s: s.position)
        group = Group([*stages, new])
        members = set(group.stages)
        group.results = [
            stage
            for stage in group.stages
            if stage.value in self._block.needed
            or not members.issuperset(self._readers.get(stage.value, [stage]))
        ]
        if not _takes_rows(group) or not _reads_in_step(group):
            return None
        if not groups:
            return group
        is_short = sum(stage.cost for stage in group.stages) <= MAX_COST
        has_room = group.bindings() + bool(group.lead) <= MAX_BINDINGS
        fits = is_short and has_room and len(group.definitions) <= MAX_CALLS
        return group if fits else None


def _layout(reduction: Reduction) -> tuple[Any, ...]:
    """Return what is equal for reductions that go over the same rows in one order."""
    if reduction.is_trailing:
        return reduction.rows, reduction.length
    return reduction.source.shape, reduction.axes, None


def _walk(stage: Stage) -> Any:
    own = stage.definition
    return _layout(own) if isinstance(own, Reduction) else (stage.shape, stage.whole)


def _takes_rows(group: Group) -> bool:
    """Say whether the stages have sizes that go together, and note their levels."""
    own = (stage.definition for stage in group.stages)
    reductions = [d for d in own if isinstance(d, Reduction)]
    counts: dict[Stage, Size] = {s: size_of(s.shape) for s in group.stages}
    if not reductions:
        return len(set(counts.values())) == 1
    lead = group.lead = reductions[0]
    group.by_row = {
        stage
        for stage, count in counts.items()
        if count == lead.rows or isinstance(stage.definition, Reduction)
    }
    full = {times(lead.rows, lead.length)} if lead.is_trailing else set()
    others = {count for stage, count in counts.items() if stage not in group.by_row}
    return len({_layout(r) for r in reductions}) == 1 and others <= full


def _reads_in_step(group: Group) -> bool:
    """Say whether each stage reads the others only where its own thread made them."""
    makers = {stage.value: stage for stage in group.stages}
    for stage in group.stages:
        row, full = stage.own, stage.source
        if group.lead and stage not in group.by_row:
            row, full = divided(stage.own, group.lead.length)[0], stage.own
        for value in stage.reads.keys() & makers.keys():
            is_row = not group.lead or makers[value] in group.by_row
            wanted = row if is_row else full
            if any(read.place != wanted for read in stage.reads[value].values()):
                return False
    return True
