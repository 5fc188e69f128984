"""What selection chooses from, and how."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._bundle.reader import Bundle
from .._ops import Recipe
from .._spec import records
from .._spec.limits import DeviceFacts
from .._spec.textures import kind_of
from .rejections import Rejection
from .tuning import Lookup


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
