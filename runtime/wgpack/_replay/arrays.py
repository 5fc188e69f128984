"""Baked constants on the device."""

import functools
import weakref
from collections.abc import Callable

from .._bundle.reader import Bundle
from .._gpu.blocks import Block
from .._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from .._spec.fold import round_up
from .core import Core


class Arrays:
    """Uploads each constant once. Libraries and planned calls keep them alive."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._blocks = weakref.WeakValueDictionary[tuple[str, int], Block]()

    def uploader(self, bundle: Bundle) -> Callable[[str, int], Block]:
        """Return a function from a checksum and a size to a block, which it keeps."""
        return functools.cache(functools.partial(self._block, bundle))

    def _block(self, bundle: Bundle, checksum: str, size: int) -> Block:
        core = self._core
        with core.lock:
            if (block := self._blocks.get((checksum, size))) is None:
                with bundle._array(checksum, size) as data:
                    room, usage = round_up(size, 4), STORAGE | COPY_SRC | COPY_DST
                    block = Block(core.pool.create_buffer(room, usage), room)
                    core.queue.write(block, data)
                self._blocks[checksum, size] = block
            return block
