"""Calls that copy between textures, tensors and the host.

A tensor's rows are dense, whereas a copy needs them a multiple of 256 bytes apart. But
every nth row of a tensor does lie so, for some n up to 256. Each of those n sets of
rows therefore passes through a small texture to its places in a padded buffer, which is
then copied whole. That needs no shader, and 2n + 1 copies, not one for each row.
"""

import math
from collections.abc import Iterator

from .._gpu.commands import ROW_ALIGNMENT, Slab, pitch_of, slabs
from .._gpu.queue import TRANSFER_CHUNK
from .._ops import Copy
from .._select.plan import Call, Recording, Space
from .._spec.fold import ceil_div
from .._spec.textures import TextureType

_MAX_PADDED_BYTES = 64 << 20
_MAX_SHUTTLE_ROWS = 2048


def host_slabs(type: TextureType) -> list[Slab]:
    """Return the pieces in which a texture travels to or from the host."""
    return list(slabs(type, TRANSFER_CHUNK))


def prepare_upload(type: TextureType, target_given: bool) -> Call:
    """Its arguments are a padded buffer for each of `host_slabs`, then any target."""
    pieces, recording = host_slabs(type), Recording()
    sources = [recording.add(slab.rows * slab.pitch, None) for slab in pieces]
    target = recording.add(type, None if target_given else Space())
    for slot, slab in zip(sources, pieces, strict=True):
        recording.ops.append(Copy((slot, target), slab))
    names = ["the data"] * len(pieces)
    if target_given:
        return recording.call("write", [*names, "the texture"], [])
    return recording.call("texture", names, [target])


def prepare_readback(type: TextureType) -> Call:
    """Its results are a padded buffer for each of `host_slabs`."""
    recording = Recording([None], [type])
    for slab in host_slabs(type):
        slot = recording.add(slab.rows * slab.pitch)
        recording.ops.append(Copy((0, slot), slab))
    return recording.call("numpy", ["the texture"], range(1, len(recording.sizes)))


def prepare_blit(
    type: TextureType, source: str, target: str, target_given: bool
) -> Call:
    """Prepare a copy whose ends are each a "texture" or a "tensor"."""
    sizes = [type if end == "texture" else type.nbytes for end in (source, target)]
    recording = Recording([None, None if target_given else Space()], sizes)
    if source == target:
        recording.ops.append(Copy((0, 1), type))
    else:
        _add_rows(recording, type, to_texture=target == "texture")
    ends = ["source", "target"] if source == target else [source, target]
    names = [f"the {end}" for end in ends[: 1 + target_given]]
    return recording.call("copy", names, [] if target_given else [1])


def _add_rows(recording: Recording, type: TextureType, to_texture: bool) -> None:
    tensor, texture = (0, 1) if to_texture else (1, 0)
    row, pitch = type.row_bytes, pitch_of(type)
    sets = ROW_ALIGNMENT // math.gcd(row, ROW_ALIGNMENT)

    def link(buffer: int, texture: int, inward: bool, slab: Slab) -> Copy:
        """Copy into the texture, or out of it."""
        return Copy((buffer, texture) if inward else (texture, buffer), slab)

    if sets == 1:
        whole = Slab(type.size, pitch=row)
        recording.ops.append(link(tensor, texture, to_texture, whole))
        return
    pieces = list(slabs(type, min(_MAX_PADDED_BYTES, _MAX_SHUTTLE_ROWS * sets * pitch)))
    padded = recording.add(pieces[0].rows * pitch)
    size = type.size[0], ceil_div(pieces[0].rows, sets), 1
    shuttle = recording.add(TextureType(type.format, "2d", size))

    def regroup(start: int, rows: int) -> Iterator[Copy]:
        for first in range(min(sets, rows)):
            part = size[0], ceil_div(rows - first, sets), 1
            dense = Slab(part, offset=start + first * row, pitch=sets * row)
            spaced = Slab(part, offset=first * pitch, pitch=sets * pitch)
            pair = [
                link(tensor, shuttle, to_texture, dense),
                link(padded, shuttle, not to_texture, spaced),
            ]
            yield from pair if to_texture else reversed(pair)

    start = 0
    for slab in pieces:
        whole_slab = link(padded, texture, to_texture, slab)
        steps = list(regroup(start, slab.rows))
        recording.ops += [*steps, whole_slab] if to_texture else [whole_slab, *steps]
        start += slab.rows * row
