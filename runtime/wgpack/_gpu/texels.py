"""Commands that move a texture's texels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._spec.fold import round_up
from .._spec.textures import TextureType
from .blocks import Block, TextureBlock

# In a copy, a buffer's rows lie a multiple of this many bytes apart.
ROW_ALIGNMENT = 256
FILLER_BYTES = 4 << 20


class Slab(NamedTuple):
    """Whole rows that follow each other: part of one layer, or several whole ones."""

    origin: tuple[int, int, int]
    size: tuple[int, int, int]

    @property
    def rows(self) -> int:
        return self.size[1] * self.size[2]


def pitch_of(type: TextureType) -> int:
    return round_up(type.row_bytes, ROW_ALIGNMENT)


def slabs(type: TextureType, most_rows: int) -> Iterator[Slab]:
    width, height, depth = type.size
    rows, layers = min(height, most_rows), max(most_rows // height, 1)
    for z in range(0, depth, layers):
        for y in range(0, height, rows):
            size = width, min(rows, height - y), min(layers, depth - z)
            yield Slab((0, y, z), size)


class Move(NamedTuple):
    """A copy's texels, and their place in the buffer at its other end."""

    slab: Slab
    offset: int = 0
    pitch: int = 0


def encode_move(
    encoder: Any, source: Block, target: Block, move: Move | TextureType
) -> None:
    """Encode a copy with a texture at one end or both. A type stands for all of one."""
    slab, offset, pitch = (
        move if isinstance(move, Move) else Move(Slab((0, 0, 0), move.size))
    )
    rows = {"bytes_per_row": pitch, "rows_per_image": slab.size[1]}
    ends = [
        {"texture": end.buffer, "origin": slab.origin}
        if end.texture
        else {"buffer": end.buffer, "offset": end.offset + offset, **rows}
        for end in (source, target)
    ]
    if source.texture and target.texture:
        encoder.copy_texture_to_texture(*ends, slab.size)
    elif source.texture:
        encoder.copy_texture_to_buffer(*ends, slab.size)
    else:
        encoder.copy_buffer_to_texture(*ends, slab.size)


def encode_fill(encoder: Any, filler: Block, target: TextureBlock) -> None:
    pitch = pitch_of(target.texture)
    for slab in slabs(target.texture, FILLER_BYTES // pitch):
        encode_move(encoder, filler, target, Move(slab, 0, pitch))
