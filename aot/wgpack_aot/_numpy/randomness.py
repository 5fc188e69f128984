"""Random numbers, which are drawn once, by the build. So they need a seed."""

from typing import Any, NoReturn

import numpy as np

from .._array.values import Unsupported
from .arrays import TracedArray
from .operands import leaves

_UNSEEDED = (
    "random numbers would be drawn once, and be the same in every call; pass them in "
    "as an input, or if that is meant, use np.random.default_rng(seed) in the function"
)
_SEEDED = np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence


class OuterGenerator:
    """Stands for a generator from outside the function, which each call advances."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(_UNSEEDED)

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise Unsupported(_UNSEEDED)


def refuse_unseeded(real: Any, arguments: Any) -> None:
    is_shared = isinstance(getattr(real, "__self__", None), np.random.RandomState)
    takes_seed = real is np.random.default_rng or (
        isinstance(real, type) and issubclass(real, _SEEDED)
    )
    if is_shared or (takes_seed and all(seed is None for seed in leaves(arguments))):
        raise Unsupported(_UNSEEDED)


class _Shuffling:
    """NumPy would swap a traced array's rows through views, and so lose some."""

    permutation: Any

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, TracedArray):
            x[...] = x.take(self.permutation(x.shape[axis]), axis)
        else:
            super().shuffle(x, *[axis] * bool(axis))  # type: ignore[misc]


_Generator = type("Generator", (_Shuffling, np.random.Generator), {})
_RandomState = type("RandomState", (_Shuffling, np.random.RandomState), {})


def for_arrays(item: Any) -> Any:
    """Return a generator as one that can shuffle traced arrays, or else the item."""
    if type(item) is np.random.RandomState:
        return _RandomState(item._bit_generator)
    return _Generator(item.bit_generator) if type(item) is np.random.Generator else item
