"""Blocks: places in buffers, and textures."""

from __future__ import annotations

from typing import Any

from .._errors import Error
from .._ops import Size
from . import flags


class Block:
    """A place in a buffer, or a whole texture, which then stands for the buffer.

    Until its capture ends, a new tensor's block has no buffer.
    """

    __slots__ = (
        *("__weakref__", "buffer", "exposed", "keeper"),
        *("offset", "range", "rank", "reusable", "size", "texture"),
    )
    rank: int  # Of a pool's free blocks that fit, the lowest is taken.

    def __init__(self, buffer: Any, size: Size, offset: int = 0) -> None:
        self.buffer, self.offset = buffer, offset
        self.texture = None if isinstance(size, int) else size
        self.size = size if isinstance(size, int) else size.nbytes
        # The host has the buffer too, so it may map or destroy it at any time.
        self.exposed = False
        # False once the host has the buffer, or commands that use it.
        self.reusable = True
        # While it is a whole buffer that only a pool has, that pool's mark.
        self.keeper: object = None
        # What a shader is bound to.
        self.range = buffer, offset, self.size + -self.size % 4

    @property
    def whole(self) -> Block:
        """The block that this is, or is a part of."""
        return self

    @property
    def root(self) -> object:
        """What two blocks have in common if they share a buffer."""
        return self.whole if self.buffer is None else self.buffer

    @property
    def start(self) -> tuple[object, int]:
        """What two blocks have in common if they start at the same byte."""
        return self.root, self.offset

    def overlaps(self, other: Block) -> bool:
        return (
            self.root is other.root
            and self.offset < other.offset + other.size
            and other.offset < self.offset + self.size
        )

    def require(self, flag: str, purpose: str, what: str = "") -> None:
        """Refuse the host's memory if it lacks a usage. `what` names a texture."""
        usages = flags.TEXTURE_USAGES if self.texture else vars(flags)
        if self.buffer is not None and not self.buffer.usage & usages[flag]:
            what = what if self.texture else "a wrapped buffer"
            raise Error(f"{what} needs the usage {flag} to be {purpose}")


class Part(Block):
    """A range of a block. Equal ranges are equal, so that they share cached work."""

    __slots__ = ("fills_words", "whole")

    def __init__(self, whole: Block, start: int, size: int, is_last: bool) -> None:
        super().__init__(whole.buffer, size, whole.offset + start)
        self.whole, self.exposed = whole, whole.exposed  # type: ignore[misc]
        # Whether no word of it is shared with another part of the tensor.
        self.fills_words = start % 4 == 0 and (is_last or size % 4 == 0)

    def is_addressable(self, alignment: int) -> bool:
        # What an open capture made has no buffer yet, and a slot only as a whole.
        has_place = self.buffer is not None and self.offset % alignment == 0
        return has_place and self.fills_words

    def is_copyable(self, usage: int) -> bool:
        return self.is_addressable(4) and bool(self.buffer.usage & usage)

    def __eq__(self, other: object) -> bool:
        if type(other) is not Part:
            return False
        mine = self.whole, self.offset, self.size
        return mine == (other.whole, other.offset, other.size)

    def __hash__(self) -> int:
        return hash((self.whole, self.offset, self.size))
