"""Placing a recording's spaces in buffers. Needs no device, and takes linear time.

A space lives from the first operation that uses it to the last. A *tenant* is what
occupies a buffer for a while: one space, or a pack of them.

1. Results, which the caller keeps, get a buffer each.
2. Small spaces that must start as zeros are packed side by side, so that one clear
   serves them all. WebGPU lets no operation read and write one buffer, so two spaces
   that meet in an operation go into different packs.
3. Each tenant, in order of birth, takes the smallest free buffer that it fits. A
   texture takes a free one of its own type.

A clear ends a compute pass, so that of a buffer's first tenant is moved to the start.
"""

import bisect
import heapq
from collections.abc import Collection
from dataclasses import dataclass, field

from .._gpu.memory import size_class
from .._spec.textures import TextureType
from .recording import Recording, Space

# From this size, memory of its own costs more than a clear of its own.
_PACK_BELOW = 64 << 10
# A full pack can die and give up its buffer, so equal calls meet equal places again.
_PACK_MEMBERS = 256


@dataclass(slots=True)
class Placement:
    """The sizes of the buffers to take, and what goes where. Results come first."""

    sizes: list[int | TextureType] = field(default_factory=list)
    # For a slot: the buffer's number and an offset.
    places: dict[int, tuple[int, int]] = field(default_factory=dict)
    # For an operation's number: the buffers to clear before it, and by how many bytes.
    clears: dict[int, list[tuple[int, int]]] = field(default_factory=dict)

    def add_buffer(self, nbytes: int, texture: TextureType | None = None) -> int:
        self.sizes.append(texture or size_class(nbytes))
        return len(self.sizes) - 1

    def add_clear(self, before: int, buffer: int, nbytes: int) -> None:
        self.clears.setdefault(before, []).append((buffer, nbytes))


@dataclass(eq=False, slots=True)
class _Tenant:
    birth: int
    cleared: bool
    death: int = 0
    nbytes: int = 0
    offsets: dict[int, int] = field(default_factory=dict)


def place(
    recording: Recording, results: Collection[int], *, apart: bool = False
) -> Placement:
    """With `apart` no two spaces share a buffer, so that each can be poisoned."""
    placement = Placement()
    if apart:
        others = [slot for slot, space in enumerate(recording.slots) if space]
        results = dict.fromkeys([*results, *others])
    for slot in results:
        space = recording.slots[slot]
        assert space is not None
        buffer = placement.add_buffer(space.nbytes, space.texture)
        placement.places[slot] = buffer, 0
        if space.cleared and space.nbytes:
            placement.add_clear(0, buffer, space.nbytes)
    if recording.slots.count(None) + len(results) == len(recording.slots):
        return placement
    uses: dict[int, list[int]] = {}
    for number, op in enumerate(recording.ops):
        for slot in op.slots:
            if recording.slots[slot] and slot not in placement.places:
                uses.setdefault(slot, []).append(number)
    _share_textures(recording, uses, placement)
    if uses:
        _share_buffers(_tenants(recording, uses), placement)
    return placement


def _share_textures(
    recording: Recording, uses: dict[int, list[int]], placement: Placement
) -> None:
    """Place the textures, and take them out of `uses`."""
    occupied: dict[TextureType, list[tuple[int, int]]] = {}
    for slot in [s for s in uses if (space := recording.slots[s]) and space.texture]:
        space, numbers = recording.slots[slot], uses.pop(slot)
        assert space and space.texture
        heap = occupied.setdefault(space.texture, [])
        if heap and heap[0][0] < numbers[0]:
            texture, clear_before = heapq.heappop(heap)[1], numbers[0]
        else:
            texture, clear_before = placement.add_buffer(0, space.texture), 0
        heapq.heappush(heap, (numbers[-1], texture))
        placement.places[slot] = texture, 0
        if space.cleared:
            placement.add_clear(clear_before, texture, space.nbytes)


def _tenants(recording: Recording, uses: dict[int, list[int]]) -> list[_Tenant]:
    """Return the tenants in order of birth. `uses` has each slot's operations."""
    tenants: list[_Tenant] = []
    open_packs: list[_Tenant] = []
    tenant_of: dict[int, _Tenant] = {}
    for slot, numbers in uses.items():
        space = recording.slots[slot]
        assert isinstance(space, Space)
        packs = space.cleared and space.nbytes < _PACK_BELOW
        tenant = None
        if packs:
            met = {tenant_of.get(s) for n in numbers for s in recording.ops[n].slots}
            tenant = next((pack for pack in open_packs if pack not in met), None)
        if tenant is None:
            tenant = _Tenant(numbers[0], space.cleared)
            tenants.append(tenant)
            if packs:
                open_packs.append(tenant)
        tenant_of[slot] = tenant
        tenant.offsets[slot] = tenant.nbytes
        tenant.nbytes += size_class(space.nbytes) if packs else space.nbytes
        tenant.death = max(tenant.death, numbers[-1])
        if len(tenant.offsets) == _PACK_MEMBERS:
            open_packs.remove(tenant)
    return tenants


def _share_buffers(tenants: list[_Tenant], placement: Placement) -> None:
    occupied: list[tuple[int, int]] = []  # a heap of (last use, buffer)
    free: dict[int, list[int]] = {}
    free_sizes: list[int] = []  # sorted; there are only a few hundred size classes
    for tenant in tenants:
        while occupied and occupied[0][0] < tenant.birth:
            buffer = heapq.heappop(occupied)[1]
            size = placement.sizes[buffer]
            assert isinstance(size, int)
            if size not in free:
                bisect.insort(free_sizes, size)
            free.setdefault(size, []).append(buffer)
        best = bisect.bisect_left(free_sizes, tenant.nbytes)
        if best == len(free_sizes):
            buffer, clear_before = placement.add_buffer(tenant.nbytes), 0
        else:
            buffer, clear_before = free[free_sizes[best]].pop(), tenant.birth
            if not free[free_sizes[best]]:
                del free[free_sizes.pop(best)]
        heapq.heappush(occupied, (tenant.death, buffer))
        if tenant.cleared:
            placement.add_clear(clear_before, buffer, tenant.nbytes)
        for slot, offset in tenant.offsets.items():
            placement.places[slot] = buffer, offset
