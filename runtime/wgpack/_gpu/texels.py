"""Commands that move a texture's texels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._spec.fold import round_up
from .._spec.textures import TextureType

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
    """Which end of a copy is a texture, its texels, and their place in a buffer."""

    texture: Literal["source", "target", "both"]
    slab: Slab
    offset: int = 0
    pitch: int = 0


@dataclass(slots=True)
class TexelCopy:
    """`start` is where the buffer's memory starts, if either end is one."""

    source: Any
    target: Any
    start: int
    move: Move
    key = "(copy)"

    def encode(self, encoder: Any) -> None:
        end, slab, offset, pitch = self.move
        rows = {
            "offset": self.start + offset,
            "bytes_per_row": pitch,
            "rows_per_image": slab.size[1],
        }
        source, target = (
            {"texture": resource, "origin": slab.origin}
            if end in (side, "both")
            else {"buffer": resource, **rows}
            for side, resource in (("source", self.source), ("target", self.target))
        )
        if end == "both":
            encoder.copy_texture_to_texture(source, target, slab.size)
        elif end == "source":
            encoder.copy_texture_to_buffer(source, target, slab.size)
        else:
            encoder.copy_buffer_to_texture(source, target, slab.size)


@dataclass(slots=True)
class Fill:
    """WebGPU cannot clear a texture, so this copies one buffer all over it."""

    texture: Any
    type: TextureType
    filler: Any
    key = "(clear)"

    def encode(self, encoder: Any) -> None:
        pitch = pitch_of(self.type)
        for slab in slabs(self.type, FILLER_BYTES // pitch):
            move = Move("target", slab, 0, pitch)
            TexelCopy(self.filler, self.texture, 0, move).encode(encoder)
