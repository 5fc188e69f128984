"""Turning a model's names, which may be any text, into those that a manifest allows."""

import re

from .._read.reserved import prelude_objection, python_objection


def identifier(text: str, noun: str) -> str:
    """`noun` goes before a name that would not do alone, such as "0" or "class"."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    if python_objection(name) or prelude_objection(name):
        return f"{noun}_{name}".removesuffix("_")
    return name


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
