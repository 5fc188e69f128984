"""Finding the casts that would mend a call whose types were not baked.

Advice is worth giving only if it works. So the call is planned again with other types,
the fewest changes first, and the arguments that share a type change together.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from .._spec.expressions import Operand
from .._spec.layout import ITEMSIZE
from .._spec.records import KernelRecord
from .variadic import further_names

# What the stock `cast` takes and gives, the best to advise first.
_CASTABLE = ("f32", "i32", "u32", "f16", "i16", "u16", "i8", "u8")
_MOST_TRIED = 512


def possible_casts(
    kernel: KernelRecord, args: dict[str, Any], has_f16: bool
) -> Iterator[dict[str, Operand]]:
    """Yield sets of arguments as casts would leave them."""
    types = [name for name in _CASTABLE if has_f16 or name != "f16"]
    # A cast makes a copy, so it is no use for an output.
    declared = {entry["name"]: entry["type"] for entry in kernel["inputs"]}
    # A variadic kernel's further inputs have the type of its first.
    first = next(iter(declared.values()), "")
    declared |= dict.fromkeys(further_names(len(args)), first)
    # For each axis that is a type: leaving it as it is, and then each other value.
    choices: list[list[dict[str, Operand]]] = []
    for axis in kernel["axes"]:
        named = (name for name in args if declared.get(name) == axis["name"])
        group = {name: args[name] for name in named if type(args[name]) is Operand}
        present = {operand.type for operand in group.values()}
        if present and present <= set(types):
            others = (t for t in types if t in axis["values"] and t not in present)
            choices.append([{}, *(_converted(group, other) for other in others)])
    trials = list(itertools.islice(itertools.product(*choices), 1, _MOST_TRIED))
    for trial in sorted(trials, key=lambda groups: sum(map(bool, groups))):
        yield {name: operand for group in trial for name, operand in group.items()}


def _converted(group: dict[str, Operand], type: str) -> dict[str, Operand]:
    return {n: Operand(o.slot, type, ITEMSIZE[type], o.shape) for n, o in group.items()}
