"""A bundle's shaders by key, as one device takes them."""

import itertools
from collections.abc import Iterator

from .._bundle.reader import Bundle
from .._ops import Recipe
from .._spec.limits import DeviceFacts
from .._spec.records import (
    LOG_KINDS,
    POISON_OVERRIDE,
    SWAP_OVERRIDE,
    in_place_bindings,
    in_place_override,
)
from .._spec.textures import kind_of


class Recipes(dict[str, Recipe]):
    """With `poison`, each has the switches that make a wrong claim show."""

    def __init__(
        self, bundle: Bundle, device: DeviceFacts, poison: bool = False
    ) -> None:
        self.bundle, self.device, self._poison = bundle, device, poison

    def __missing__(self, key: str) -> Recipe:
        variant = self.bundle._variant(key)
        kinds = tuple(map(kind_of, variant["bindings"])) + LOG_KINDS * (
            "log" in variant
        )
        switches = (POISON_OVERRIDE,) if self._poison and variant.get("poison") else ()
        text = self.bundle.source(key, standard=self.device.takes_standard_text)
        return self.setdefault(key, Recipe(text, kinds, key, switches))

    def in_place_switches(self, binding: int) -> tuple[str, ...]:
        """Return the overrides to turn on when an output takes an input's place."""
        return in_place_override(binding), *[SWAP_OVERRIDE] * self._poison

    def every_form(self, key: str) -> Iterator[Recipe]:
        """Yield a shader's recipe for each set of inputs that may be overwritten."""
        inputs = in_place_bindings(self.bundle._variant(key))
        for switches in itertools.product(
            *(((), self.in_place_switches(binding)) for binding in inputs)
        ):
            yield self[key].switched(itertools.chain(*switches))
