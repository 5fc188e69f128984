"""The stock kernels that operators and views use, loaded when first needed."""

from .._bundle.reader import Bundle
from .._replay.engine import Engine
from .._replay.prepared import Prepared
from .._replay.staging import ByteCopy
from .._spec.expressions import Operand
from .._spec.fold import ceil_div
from .kernel import Kernel
from .library import Library


class StockKernels:
    def __init__(self, engine: Engine) -> None:
        self._library = Library(engine, Bundle.open())
        self._copy_bytes = self._library._passing_over("copy_bytes", frozenset())

    def kernel(self, name: str) -> Kernel:
        return self._library[name]

    def used_keys(self, digest: str) -> set[str]:
        """Return the keys chosen here, if this is the bundle with that digest."""
        library = self._library
        return library._used if library._bundle.digest == digest else set()

    def prepare(self, copy: ByteCopy) -> Prepared:
        words = ceil_div(copy.target_bytes or copy.nbytes, 4)
        named = {
            "x": Operand(0, "u32", 4, (ceil_div(copy.source_bytes, 4),)),
            **{"words": words, "skip": copy.skip, "start": copy.start},
            **{"count": copy.nbytes, "keeps": int(copy.target_bytes is not None)},
        }
        if copy.target_bytes is not None:
            named["out"] = Operand(1, "u32", 4, (words,))
        return self._copy_bytes._prepare(named)[1]
