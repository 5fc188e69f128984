"""Turning a model's names, which may be any text, into those that a manifest allows."""

from .._read.reserved import identifier

# The uniform of a model that has random numbers.
SEED = "seed"


class KernelNames:
    """Gives out the names of one kernel, each once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def fresh(self, text: str, noun: str) -> str:
        name = identifier(text, noun)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
