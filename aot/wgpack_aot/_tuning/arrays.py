"""Making a written call's tensors, and comparing what variants make of them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpack._spec.layout import SPELLED_OUT

from .._support.errors import BuildError, choices
from .calls import TensorSpec

Array = NDArray[Any]


def dtype_of(spec: TensorSpec, structs: Mapping[str, np.dtype[Any]]) -> np.dtype[Any]:
    known = {name: np.dtype(long) for long, name in SPELLED_OUT.items()} | dict(structs)
    if spec.type not in known:
        raise BuildError(f"{spec.type} is not a type{choices(spec.type, known)}")
    return known[spec.type]


def make_array(
    spec: TensorSpec, dtype: np.dtype[Any], rng: np.random.Generator
) -> Array:
    if spec.fill and isinstance(path := spec.fill[0], str):
        try:
            array: Array = np.load(path, allow_pickle=False)
            found = array.dtype, array.shape
        except (OSError, ValueError, EOFError, AttributeError) as error:
            reason = getattr(error, "strerror", None) or "it is not a .npy file"
            raise BuildError(f"cannot read {path}: {reason}") from None
        if found != (dtype, spec.shape):
            raise BuildError(f"{path} holds {found[0]} {list(found[1])}, not {spec}")
        return array
    array = np.zeros(spec.shape, dtype)
    for part in _parts(array):
        if part.dtype.kind == "f":
            most = float(np.finfo(part.dtype).max)
            least, usual = -most, (-1, 1)
        else:
            least, most = np.iinfo(part.dtype).min, np.iinfo(part.dtype).max
            usual = (0, 256 if part.dtype == np.uint8 else 100)
        low, high = spec.fill[0:1] * 2 if len(spec.fill) == 1 else spec.fill or usual
        is_whole = part.dtype.kind != "f"
        top = high - 1 if is_whole and low < high else high
        if low < least or top > most or (is_whole and (low % 1 or high % 1)):
            raise BuildError(f"{part.dtype} cannot hold the contents of {spec}")
        if low == high:
            part[...] = low
        elif is_whole:
            part[...] = rng.integers(int(low), int(high), part.shape, part.dtype)
        else:
            part[...] = rng.uniform(low, high, part.shape)
    return array


def usual_tolerance(arrays: list[Array]) -> float:
    """Allow for another order of summing, in the coarsest type among these."""
    has_halves = any(p.dtype == np.float16 for array in arrays for p in _parts(array))
    return 1e-2 if has_halves else 1e-4


def has_numbers(array: Array) -> bool:
    return any(np.isfinite(part).any() for part in _parts(array))


def difference(actual: Array, wanted: Array) -> float:
    """Return the largest error as a share of the largest wanted value.

    It is infinite if integers differ, or if what is not finite does.
    """
    worst = 0.0
    for ours, theirs in zip(_parts(actual), _parts(wanted), strict=True):
        close = np.isfinite(ours) & np.isfinite(theirs) & (theirs.dtype.kind == "f")
        if not np.array_equal(ours[~close], theirs[~close], equal_nan=True):
            return math.inf
        error = np.abs(ours[close].astype(np.float64) - theirs[close]).max(initial=0)
        if error:
            largest = float(np.abs(theirs[close]).max())
            worst = max(worst, float(error) / largest if largest else math.inf)
    return worst


def _parts(array: Array) -> Iterator[Array]:
    """Yield a view of each field or complex part, or else the array itself."""
    if array.dtype.names:
        yield from (array[name] for name in array.dtype.names)
    else:
        yield from (array.real, array.imag) if array.dtype.kind == "c" else [array]
