"""Encoding commands, which are operations on blocks, with their dispatches bound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._ops import Clear, Copy, Dispatch
from .._spec.fold import round_up
from .._spec.textures import TextureType
from .blocks import Block

Command = Dispatch | Copy | Clear
PassEncoder = Callable[[Any, Sequence[Dispatch]], None]
# In a copy, a buffer's rows lie a multiple of this many bytes apart.
ROW_ALIGNMENT = 256
FILLER_BYTES = 4 << 20


def encode(
    encoder: Any, commands: Sequence[Command], fill: PassEncoder, **options: Any
) -> None:
    """Encode commands. Each run of dispatches has one pass, made with `options`."""
    run: list[Dispatch] = []
    for command in (*commands, None):
        if type(command) is Dispatch:
            if command.group is None and command.make_group:  # for this encoding only
                command = replace(command, group=command.make_group())
            run.append(command)
            continue
        if run:
            compute_pass = encoder.begin_compute_pass(**options)
            try:
                fill(compute_pass, run)
            finally:
                compute_pass.end()
            run = []
        if command is not None:
            encode_transfer(encoder, command)


def encode_transfer(encoder: Any, command: Any) -> None:
    """Encode a copy or a clear."""
    source, target, size = command.memory[0], command.memory[-1], command.value
    if type(command) is Clear and target.texture:
        for slab in slabs(target.texture, FILLER_BYTES):
            encode_slab(encoder, command.filler, target, slab)
    elif type(command) is Clear:
        encoder.clear_buffer(target.buffer, target.offset, round_up(size, 4))
    elif type(size) is int:
        ends = source.buffer, source.offset, target.buffer, target.offset
        encoder.copy_buffer_to_buffer(*ends, round_up(size, 4))
    else:
        slab = size if type(size) is Slab else Slab(size.size)  # or all of a texture
        encode_slab(encoder, source, target, slab)


class Slab(NamedTuple):
    """A copy's texels, and their place in the buffer at its other end.

    They are whole rows that follow each other: part of one layer, or several whole
    ones. In the buffer they start at `offset`, and lie `pitch` bytes apart.
    """

    size: tuple[int, int, int]
    origin: tuple[int, int, int] = 0, 0, 0
    offset: int = 0
    pitch: int = 0

    @property
    def rows(self) -> int:
        return self.size[1] * self.size[2]


def pitch_of(type: TextureType) -> int:
    return round_up(type.row_bytes, ROW_ALIGNMENT)


def slabs(type: TextureType, most_bytes: int) -> Iterator[Slab]:
    """Cut a texture into pieces that each fit a buffer, with their rows padded."""
    (width, height, depth), pitch = type.size, pitch_of(type)
    most_rows = most_bytes // pitch
    rows, layers = min(height, most_rows), max(most_rows // height, 1)
    for z in range(0, depth, layers):
        for y in range(0, height, rows):
            size = width, min(rows, height - y), min(layers, depth - z)
            yield Slab(size, (0, y, z), pitch=pitch)


def encode_slab(encoder: Any, source: Block, target: Block, slab: Slab) -> None:
    """Encode a copy with a texture at one end or both."""
    rows = {"bytes_per_row": slab.pitch, "rows_per_image": slab.size[1]}
    ends = [
        {"texture": end.buffer, "origin": slab.origin}
        if end.texture
        else {"buffer": end.buffer, "offset": end.offset + slab.offset, **rows}
        for end in (source, target)
    ]
    if source.texture and target.texture:
        encoder.copy_texture_to_texture(*ends, slab.size)
    elif source.texture:
        encoder.copy_texture_to_buffer(*ends, slab.size)
    else:
        encoder.copy_buffer_to_texture(*ends, slab.size)
