"""Calls that copy between textures, tensors and the host.

A tensor's rows are dense, whereas a copy needs them a multiple of 256 bytes apart. But
every nth row of a tensor does lie so, for some n up to 256. Each of those n sets of
rows therefore passes through a small texture to its places in a padded buffer, which is
then copied whole. That needs no shader, and 2n + 1 copies, not one for each row.
"""

import math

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
    elif target == "texture":
        recording.ops += _into_texture(recording, type, 0, 1)
    else:
        copies = reversed(_into_texture(recording, type, 1, 0))
        recording.ops += [Copy(copy.memory[::-1], copy.value) for copy in copies]
    ends = ["source", "target"] if source == target else [source, target]
    names = [f"the {end}" for end in ends[: 1 + target_given]]
    return recording.call("copy", names, [] if target_given else [1])


def _into_texture(
    recording: Recording, type: TextureType, tensor: int, texture: int
) -> list[Copy]:
    """Return the copies between two slots. Run backwards, they fill the tensor."""
    row, pitch = type.row_bytes, pitch_of(type)
    sets = ROW_ALIGNMENT // math.gcd(row, ROW_ALIGNMENT)
    if sets == 1:
        return [Copy((tensor, texture), Slab(type.size, pitch=row))]
    pieces = list(slabs(type, min(_MAX_PADDED_BYTES, _MAX_SHUTTLE_ROWS * sets * pitch)))
    padded = recording.add(pieces[0].rows * pitch)
    size = type.size[0], ceil_div(pieces[0].rows, sets), 1
    shuttle = recording.add(TextureType(type.format, "2d", size))
    copies, start = list[Copy](), 0
    for slab in pieces:
        for first in range(min(sets, slab.rows)):
            part = size[0], ceil_div(slab.rows - first, sets), 1
            dense = Slab(part, offset=start + first * row, pitch=sets * row)
            spaced = Slab(part, offset=first * pitch, pitch=sets * pitch)
            copies += Copy((tensor, shuttle), dense), Copy((shuttle, padded), spaced)
        copies.append(Copy((padded, texture), slab))
        start += slab.rows * row
    return copies
