"""What selection chooses from, and how."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._bundle.reader import Bundle
from .._ops import Recipe
from .._spec import records
from .._spec.limits import DeviceFacts
from .._spec.records import Tuning, TuningEntry
from .._spec.tape import extreme
from .._spec.textures import kind_of
from .rejections import Rejection

# Takes the key of the manifest's choice, and the call's arguments.
Lookup = Callable[[str, Mapping[str, Any]], TuningEntry | None]

# An entry reaches calls whose every size is within this factor of its own.
_REACH = 2


class Swap(NamedTuple):
    """A tuned choice: the manifest's key, the one in its place, and the timed call."""

    default: str
    key: str
    call: str


class Account(NamedTuple):
    """The reasons for one call's choices."""

    rejected: list[Rejection]
    swaps: list[Swap]
    # The keys that it would use, had a usage file not left them out.
    left_out: list[str]
    stored: list[str]


@dataclass(frozen=True)
class Rules:
    bundle: Bundle
    device: DeviceFacts
    # Given a constant's checksum and size, it returns its block.
    array: Callable[[str, int], Any] = lambda *constant: constant
    # Given a shader's key and the lines that call it, it returns its number in the log.
    enroll: Callable[[str, tuple[str, ...]], int] = lambda key, lines: 0
    # Whether shaders have the switches that make a wrong claim show.
    poison: bool = False
    lookup: Lookup | None = None
    # Keys to treat as if they had not been baked.
    passed_over: Collection[str] = ()
    # Whether to choose as if no usage file had left a variant out.
    as_if_whole: bool = False
    # Whether this is a loop's body that reads the turn's number.
    in_turn: bool = False
    # With this, reasons and views are kept.
    account: Account | None = None
    recipes: dict[str, Recipe] = field(default_factory=dict, repr=False)

    def recipe(self, key: str) -> Recipe:
        """Return a shader as the device takes it."""
        if key not in self.recipes:
            variant = self.bundle._variant(key)
            kinds = tuple(map(kind_of, variant["bindings"]))
            kinds += records.LOG_KINDS * ("log" in variant)
            poisons = self.poison and variant.get("poison")
            switches = (records.POISON_OVERRIDE,) * bool(poisons)
            text = self.bundle.source(key, standard=self.device.takes_standard_text)
            self.recipes[key] = Recipe(text, kinds, key, switches)
        return self.recipes[key]

    def in_place_switches(self, binding: int) -> tuple[str, ...]:
        """Return the overrides to turn on when an output takes an input's place."""
        swaps = [records.SWAP_OVERRIDE] * self.poison
        return records.in_place_override(binding), *swaps

    def every_form(self, key: str) -> Iterator[Recipe]:
        """Yield a shader's recipe for each set of inputs that may be overwritten."""
        inputs = records.in_place_bindings(self.bundle._variant(key))
        options = [((), self.in_place_switches(binding)) for binding in inputs]
        for switches in itertools.product(*options):
            yield self.recipe(key).switched(itertools.chain(*switches))


def nearest_entry(
    tuning: Tuning, default: str, values: Mapping[str, Any]
) -> TuningEntry | None:
    best, least = None, math.inf
    for entry in tuning.get(default, ()):
        if (distance := _distance(entry, values)) < least:
            best, least = entry, distance
    return best


def _distance(entry: TuningEntry, values: Mapping[str, Any]) -> float:
    for name, value in entry["same"].items():
        if values[name] != (tuple(value) if type(value) is list else value):
            return math.inf
    distance = 1.0
    for name, timed in entry["near"].items():
        if (value := values[name]) is None:
            return math.inf
        sizes = getattr(value, "shape", (value,))
        for i in range(1, max(len(sizes), len(timed)) + 1):
            a, b = (max(s[-i], 1) if i <= len(s) else 1 for s in (sizes, timed))
            ratio = extreme(max, a, b) / extreme(min, a, b)
            distance *= ratio if ratio <= _REACH else math.inf
    return distance
