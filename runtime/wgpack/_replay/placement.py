"""Placing a plan's spaces in buffers. Needs no device, and takes linear time.

A space lives from the first operation that uses it to the last. A *tenant* is what
occupies a buffer for a while: one space, or a pack of them. A *home* is a buffer, as
large as its largest tenant, so one placement serves all sizes that are not far apart.

1. Results, which the caller keeps, get a home each.
2. Small spaces that must start as zeros are packed side by side, so that one clear
   serves them all. WebGPU lets no operation read and write one buffer, so two spaces
   that meet in an operation go into different packs.
3. Each tenant, in order of birth, takes the smallest free home that it fits, or else
   the largest. A texture takes one of its own type. A step's own scratch has homes
   apart, so that another choice for the step moves nothing else.

A clear ends a compute pass, so that of a home's first tenant is moved to the start.
"""

from __future__ import annotations

import bisect
import heapq
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .._gpu.blocks import Part
from .._gpu.memory import ALIGNMENT
from .._ops import Clear, Op, Size
from .._select.plan import Call, Plan
from .._spec.textures import TextureType
from .._spec.trail import getter

# From this size, memory of its own costs more than a clear of its own.
_PACK_BELOW = 64 << 10
# A full pack can die and give up its buffer, so equal calls meet equal places again.
_PACK_MEMBERS = 256
_MAX_PLACEMENTS = 16  # For one plan.
_SIZE = operator.attrgetter("size")

# With "apart" no two spaces share a buffer, so that each can be poisoned.
Style = Literal["packed", "unpacked", "apart"]
# Given a name and a size, it returns the memory of that name, with at least that size.
Scratch = Callable[[Hashable, Size], Any]


@dataclass(eq=False, slots=True)
class _Tenant:
    birth: int
    cleared: bool
    # Only tenants of one kind share homes: inner or not, and any texture's type.
    kind: tuple[bool, TextureType | None]
    # Its place among a call's sizes, which those of the packs follow.
    number: int
    size: Any
    death: int = 0
    # For a pack, each slot's offset and room.
    members: dict[int, tuple[int, int]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class _Home:
    size: Any
    tenants: list[_Tenant]


def placement_of(call: Call, style: Style, is_exact: bool = False) -> Placement:
    """Return a placement that suits a call's sizes, making it only if none does.

    An exact one is made from these very sizes, so no earlier call has a say in it.
    """
    plan = call.plan
    sizes: Any = call.sizes
    key: Any = style
    if plan.scratch:
        own: Any = [*map(sizes.__getitem__, plan.scratch)]
        if is_exact or TextureType in map(type, own):
            key = style, *own
        else:
            key = style, sum(own).bit_length() // 2
            for slot in plan.cleared:
                key += (_room(sizes[slot]),)
    if (placement := plan.derived.get(key)) is None:
        if len(plan.derived) >= _MAX_PLACEMENTS:
            plan.derived.clear()
        placement = plan.derived[key] = Placement(plan, sizes, style)
    return placement


def _room(nbytes: int) -> int:
    """Return a space's room in a pack, or 0 if it is too large for one."""
    return max(1 << (nbytes - 1).bit_length(), ALIGNMENT) * (nbytes < _PACK_BELOW)


class Placement:
    """Memory comes in this order: the caller's, its own, homes, constants and parts."""

    def __init__(self, plan: Plan, sizes: Sequence[Size], style: Style) -> None:
        tenants = _tenants(plan, sizes, style == "packed")
        self._packs = [tenant.size for tenant in tenants if tenant.members]
        homes = _share(tenants, style == "apart")
        # Scratch textures come from the pool, as results do, since it keeps all types.
        pooled = [h for h in homes if h.tenants[0].kind[1] and style != "unpacked"]
        self.own = getter([*plan.results, *(h.tenants[0].number for h in pooled)])
        # With the largest first, other plans' homes of one name have like sizes.
        homes = sorted((home for home in homes if home not in pooled), key=_rank)
        outer = sum(not home.tenants[0].kind[0] for home in homes)
        self._homes = [
            (i if i < outer else outer - i - 1, getter([t.number for t in h.tenants]))
            for i, h in enumerate(homes)
        ]
        self._lay_out(plan, pooled + homes)

    def _lay_out(self, plan: Plan, homes: list[_Home]) -> None:
        spaces: Any = plan.spaces
        given = [slot for slot, space in enumerate(spaces) if space is None]
        at = {slot: i for i, slot in enumerate([*given, *plan.results])}
        # Before each operation: the memory to clear, and the number of its size.
        clears = {0: [(at[s], s) for s in plan.results if spaces[s].cleared]}
        first, parts = len(at), dict[int, tuple[int, int, int]]()
        for place, home in enumerate(homes, first):
            for tenant in home.tenants:
                at[tenant.number] = place
                parts |= {slot: (place, *how) for slot, how in tenant.members.items()}
                if tenant.cleared:
                    before = 0 if tenant is home.tenants[0] else tenant.birth
                    clears.setdefault(before, []).append((place, tenant.number))
        arrays = {i: s.array for i, s in enumerate(spaces) if s and s.array}
        self._arrays, self._parts = list(arrays.values()), list(parts.values())
        at |= {s: i for i, s in enumerate([*arrays, *parts], first + len(homes))}
        # Each operation, what picks its memory, and the place of its value.
        self._steps: list[tuple[Op, Callable[[Any], Any], int]] = []
        for number, op in enumerate([*plan.ops, None]):
            for place, size in clears.get(number, ()):
                self._steps.append((_CLEAR, getter([place]), len(plan.ops) + size))
            if op is not None:
                self._steps.append((op, getter([at[s] for s in op.memory]), number))

    def ops(
        self, call: Call, taken: Sequence[Any], scratch: Scratch, level: int = 0
    ) -> list[Op]:
        """Return a call's operations on its memory, with the clears that they need.

        `taken` has the arguments, and then memory for each size that `own` picks.
        A loop's turns, at the next `level`, have other homes than what is around them.
        """
        memory, sizes = [*taken], (*call.sizes, *self._packs)
        for name, tenants in self._homes:
            memory.append(scratch((level, name), max(tenants(sizes))))
        memory += self._arrays
        for home, at, room in self._parts:
            memory.append(Part(memory[home], at, room, True))
        ops, blocks, values = [], tuple(memory), (*call.values, *sizes)
        for op, pick, i in self._steps:
            ops.append(op.on(pick(blocks), values[i]))
        return ops


_CLEAR = Clear((), 0)


def _rank(home: _Home) -> tuple[bool, int]:
    return home.tenants[0].kind[0], -getattr(home.size, "nbytes", home.size)


def _tenants(plan: Plan, sizes: Sequence[Size], packs: bool) -> list[_Tenant]:
    """Return the tenants in order of birth."""
    uses: dict[int, list[int]] = {}
    for number, op in enumerate(plan.ops):
        for slot in op.memory:
            if (space := plan.spaces[slot]) and not space.array:
                uses.setdefault(slot, []).append(number)
    for slot in plan.results:
        uses.pop(slot, None)
    tenants: list[_Tenant] = []
    open_packs: list[_Tenant] = []
    tenant_of: dict[int, _Tenant] = {}
    numbered = len(sizes)
    for slot, numbers in uses.items():
        (cleared, is_inner, _), size = plan.spaces[slot], sizes[slot]  # type: ignore[misc]
        texture = size if isinstance(size, TextureType) else None
        tenant: Any = _Tenant(numbers[0], cleared, (is_inner, texture), slot, size)
        if room := packs and cleared and isinstance(size, int) and _room(size):
            met = {tenant_of.get(s) for n in numbers for s in plan.ops[n].memory}
            if pack := next((pack for pack in open_packs if pack not in met), None):
                tenant = pack
            else:
                tenant.number, tenant.size, numbered = numbered, 0, numbered + 1
                open_packs.append(tenant)
            tenant.members[slot] = tenant.size, room
            tenant.size += room
            if len(tenant.members) == _PACK_MEMBERS:
                open_packs.remove(tenant)
        if len(tenant.members) <= 1:
            tenants.append(tenant)
        tenant_of[slot], tenant.death = tenant, max(tenant.death, numbers[-1])
    return tenants


def _share(tenants: list[_Tenant], apart: bool) -> list[_Home]:
    homes: list[_Home] = []
    occupied: list[tuple[int, int, _Home]] = []  # a heap, by last use
    free: dict[Hashable, list[_Home]] = {}  # for each kind, by size
    for order, tenant in enumerate(tenants):
        while occupied and occupied[0][0] < tenant.birth and not apart:
            home = heapq.heappop(occupied)[2]
            bisect.insort(free.setdefault(home.tenants[0].kind, []), home, key=_SIZE)
        if spare := free.get(tenant.kind):
            wanted = min(tenant.size, spare[-1].size)
            best = spare[bisect.bisect_left(spare, wanted, key=_SIZE)].size
            # Of equal ones the last, so that taking it moves few others.
            home = spare.pop(bisect.bisect(spare, best, key=_SIZE) - 1)
            home.size = max(home.size, tenant.size)
        else:
            homes.append(home := _Home(tenant.size, []))
        home.tenants.append(tenant)
        heapq.heappush(occupied, (tenant.death, order, home))
    return homes
