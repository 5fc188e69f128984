"""Choosing the groups that become the epilogue or the prologue of another call."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from wgpack._spec.layout import NARROW

from ..._read.arguments import SCALARS
from ..._read.project import Catalog
from ..._support.keys import FUSED
from ..model import Call, Operation, Value
from .groups import Group
from .hooks import Hook, epilogue_nest, hook_of, prologue_nest
from .hosts import Hosts
from .nests import NestWriter, words_of
from .networks import Rank
from .shapes_only import NoShape
from .stages import MAX_COST, Block
from .terms import Nest

Unit = Operation | Group


class Schedule:
    """A block's nodes and groups by position, and who makes and reads each value."""

    def __init__(self, units: dict[int, Unit], block: Block, kept: set[Value]) -> None:
        self._block, self.kept = block, kept
        self.positions: dict[Unit, int] = {}
        self.makers: dict[Value, Unit] = {}
        self.readers: dict[Value, dict[Unit, None]] = defaultdict(dict)
        for position, unit in sorted(units.items()):
            self._enter(unit, position)

    def units(self) -> list[Unit]:
        return sorted(self.positions, key=self.positions.__getitem__)

    def _reads(self, units: Iterable[Unit]) -> list[Value]:
        return [self._block.root(value) for unit in units for value in unit.reads()]

    def _enter(self, unit: Unit, position: int) -> None:
        self.positions[unit] = position
        self.makers |= dict.fromkeys(unit.makes(), unit)
        for value in self._reads([unit]):
            self.readers[value][unit] = None

    def place_for(self, units: list[Unit], between: Value) -> int | None:
        """Return where units can run as one, if only `between` passes among them."""
        reads = [value for value in self._reads(units) if value is not between]
        made = [v for unit in units for v in unit.makes() if v is not between]
        ready = (self.positions[self.makers[v]] for v in reads if v in self.makers)
        wanted = (self.positions[unit] for v in made for unit in self.readers[v])
        own = sorted(map(self.positions.__getitem__, units))
        low, high = max(ready, default=-1), min(wanted, default=own[-1] + 1)
        # A read that moved past a write to its tensor would need a copy of it.
        writes = (self._block.overwritten.get(value, -1) for value in reads)
        if any(own[0] < at < own[-1] for at in writes):
            return None
        last = own[bisect.bisect_left(own, high) - 1]
        return last if low < last < high else None

    def merge(self, units: list[Unit], call: Call, position: int) -> None:
        for unit in units:
            del self.positions[unit]
            for value in self._reads([unit]):
                self.readers[value].pop(unit, None)
        self._enter(call, position)


def reasons_of(groups: list[Group]) -> tuple[str, ...]:
    """Say why the groups' results are stored, each after the line that makes it."""
    stages = (stage for group in groups for stage in group.results)
    lines = ((*s.definition.call.lines[-1:], s.reason) for s in stages)
    return (*dict.fromkeys(map(": ".join, lines)),)


class Hosting:
    def __init__(self, catalog: Catalog, root: Callable[[Value], Value]) -> None:
        self._hosts, self._root = Hosts(catalog), root
        self._hooks: dict[Any, Hook | None] = {}

    def attach(self, schedule: Schedule) -> None:
        """A group that reads several calls' results goes to the last of them."""
        for unit in reversed(schedule.units()):
            if isinstance(unit, Call) and self.may_take_epilogue(unit):
                self._add_epilogue(unit, schedule)
        for unit in schedule.units():
            if isinstance(unit, Call):
                for name in unit.args:
                    unit = self._add_prologue(unit, name, schedule) or unit

    def may_take_epilogue(self, call: Call) -> bool:
        if len(call.results) != 1 or call.updates():
            return False
        return self._hosts.may_take(call.kernel, *call.results)

    def _add_epilogue(self, host: Call, schedule: Schedule) -> None:
        ((name, value),) = host.results.items()
        readers = [*schedule.readers[value]]
        groups = [unit for unit in readers if isinstance(unit, Group)]
        if (
            not groups
            or groups != readers
            or not self._suits(host, name, value, groups)
        ):
            return
        if value in schedule.kept or self._writes_what_is_read(host, groups):
            return
        if (position := schedule.place_for([host, *groups], value)) is None:
            return
        calls = [host, *(d.call for group in groups for d in group.definitions)]
        writer = NestWriter(groups, calls, self._root, f"{FUSED}out_")
        nest = epilogue_nest(writer, value, groups)
        if nest and (call := self._hooked(host, name, value, groups, writer, nest)):
            call.why = reasons_of(groups)
            schedule.merge([host, *groups], call, position)

    def _writes_what_is_read(self, host: Call, groups: list[Group]) -> bool:
        """In one shader, a thread could store an element before another loads it."""
        taken = {*map(self._root, (*host.reads(), *host.makes()))}
        return any(
            stage.whole in taken
            or any(stage.whole in other.reads() for other in groups if other is not own)
            for own in groups
            for stage in own.stages
            if stage.whole
        )

    def _add_prologue(self, host: Call, name: str, schedule: Schedule) -> Call | None:
        """Return the call that has taken the host's place, if any."""
        if not isinstance(given := host.args[name], Value):
            return None
        value = self._root(given)
        group = schedule.makers.get(value)
        if not isinstance(group, Group) or not self._suits(host, name, given, [group]):
            return None
        updated = {self._root(host.args[other]) for other in host.updates()}
        if not updated.isdisjoint(map(self._root, group.reads())):
            return None
        is_alone = [*schedule.readers[value]] == [host] and value not in schedule.kept
        is_once = [*map(self._root, host.reads())].count(value) == 1
        if (
            not is_alone
            or not is_once
            or len(group.results) > 1
            or group.results[0].whole
        ):
            return None
        if (position := schedule.place_for([group, host], value)) is None:
            return None
        calls = [*(d.call for d in group.definitions), host]
        prefix = f"{FUSED}in{len(host.kernel.hooked) or ''}_"
        writer = NestWriter([group], calls, self._root, prefix)
        nest = prologue_nest(writer, group)
        if call := self._hooked(host, name, given, [group], writer, nest):
            schedule.merge([group, host], call, position)
        return call

    def _suits(self, host: Call, name: str, value: Value, groups: list[Group]) -> bool:
        stages = [stage for group in groups for stage in group.stages]
        return (
            self._hosts.may_take(host.kernel, name)
            and value.type in SCALARS
            and not any(group.lead for group in groups)
            and not any(isinstance(stage.definition, Rank) for stage in stages)
            and not any(v.type in NARROW for group in groups for v in group.makes())
            and sum(stage.cost for stage in stages) <= MAX_COST
        )

    def _hooked(
        self,
        host: Call,
        name: str,
        value: Value,
        groups: list[Group],
        writer: NestWriter,
        nest: Nest,
    ) -> Call | None:
        # A stage may know that it never reaches a part of a join, which is then not
        # made. On the host's axes a hook cannot always tell.
        known = {self._root(x) for group in groups for x in group.reads()}
        if any(isinstance(x, Value) and x not in known for x in writer.args.values()):
            return None
        definitions = [d for group in groups for d in group.definitions]
        moves = any(d.call.kernel.fusion.move for d in definitions)
        if (
            key := (nest, value.type, moves, *writer.number_types.items())
        ) not in self._hooks:
            self._hooks[key] = hook_of(
                nest, value.type, writer.number_types, writer.prefix, moves
            )
        hook = self._hooks[key]
        if not hook or (absent := self._hosts.fitted(host, name, hook)) is None:
            return None
        try:
            kernel = self._hosts.hooked(
                host.kernel, name, value.type, hook, words_of(definitions), absent
            )
        except NoShape:
            return None
        if not kernel.programs:
            return None
        args, results = hook.signature.arguments(writer.args, writer.results)
        results |= {n: made for n, made in host.results.items() if n != name}
        return Call(
            kernel,
            host.args | args | {name: value.shape},
            results,
            writer.lines,
            host.why,
        )
