"""Parts: ranges of a tensor's bytes, which is what `t[i]` and `t[a:b]` are."""

from .._gpu.memory import Block, Lease


class Part(Block):
    """A range of a block. Equal ranges are equal, so that they share cached work."""

    __slots__ = ("fills_words", "whole")

    def __init__(self, whole: Block, start: int, size: int, is_last: bool) -> None:
        self.whole, self.buffer = whole, whole.buffer
        self.offset, self.size = whole.offset + start, size
        # Whether no word of it is shared with another part of the tensor.
        self.fills_words = start % 4 == 0 and (is_last or size % 4 == 0)

    @property
    def root(self) -> object:
        return self.whole.root

    @property
    def exposed(self) -> bool:  # type: ignore[override]
        return self.whole.exposed

    @property
    def reusable(self) -> bool:
        return self.whole.reusable

    @reusable.setter
    def reusable(self, value: bool) -> None:
        self.whole.reusable = value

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


class PartLease(Lease):
    """The right to `nbytes` from byte `start` of a tensor of `whole_bytes`."""

    __slots__ = ("nbytes", "start", "whole", "whole_bytes")

    def __init__(self, of: Lease, of_bytes: int, start: int, nbytes: int) -> None:
        if isinstance(of, PartLease):
            of_bytes, start, of = of.whole_bytes, of.start + start, of.whole
        self.pool = of.pool
        self.whole: Lease = of
        self.whole_bytes: int = of_bytes
        # At 0, an empty part can be bound, and overlaps nothing.
        self.start: int = start if nbytes else 0
        self.nbytes = nbytes

    @property
    def block(self) -> Part:  # type: ignore[override]
        # Not kept, since the end of a capture gives its tensors other blocks.
        is_last = self.start + self.nbytes == self.whole_bytes
        return Part(self.whole.block, self.start, self.nbytes, is_last)

    def __del__(self) -> None:
        """Nothing goes back to the pool until the whole tensor's lease dies."""


def whole_of(lease: Lease) -> Lease:
    return lease.whole if isinstance(lease, PartLease) else lease
