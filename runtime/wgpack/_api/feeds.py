"""A model's inputs by the names and types of its file, and their checks."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._spec.records import KernelRecord, ModelTensor
from .naming import suggest
from .runtime import Runtime

# Each named size that was met so far, and the input that had it.
Sizes = dict[str, tuple[int, str]]


class Inputs:
    def __init__(self, runtime: Runtime, kernel: KernelRecord) -> None:
        self.runtime, self.model = runtime, kernel["model"]
        self.tensors = {tensor["name"]: tensor for tensor in self.model["inputs"]}
        self.entries = dict(zip(self.tensors, kernel["inputs"], strict=True))

    def names_in(self, feed: Mapping[str, Any]) -> list[str]:
        """Return the inputs that a feed has. One that was fixed must have its value."""
        if not isinstance(feed, Mapping):
            raise Error(f"a feed maps names to arrays, but got {type(feed).__name__}")
        fixed, names = self.model["constants"], []
        for name in feed:
            if name in self.tensors:
                names.append(name)
                continue
            if name not in fixed:
                hint = suggest(str(name), list(self.tensors))
                raise Error(f"the model has no input {name!r}; {hint}")
            given = np.ravel(feed[name])
            # Python's 0.1 means the f32 that was baked.
            near = given.astype("f4") if given.dtype == float else given
            if fixed[name] not in (given.tolist(), near.tolist()):
                raise Error(
                    f"the input {name!r} was baked as {fixed[name]}, but got "
                    f"{feed[name]!r}"
                )
        return names

    def checked(
        self, feed: Mapping[str, Any], held: Collection[str], sizes: Sizes
    ) -> dict[str, NDArray[Any]]:
        """Return a feed's arrays, which are all the inputs that are not `held`."""
        names = self.names_in(feed)
        if twice := [name for name in names if name in held]:
            raise Error(f"the state holds {twice[0]!r}, so the feed may not have it")
        if len(names) + len(held) < len(self.tensors):
            missing = [n for n in self.tensors if n not in feed and n not in held]
            raise Error(f"the feed lacks {', '.join(map(repr, missing))}")
        return {name: fitting(feed[name], self.tensors[name], sizes) for name in names}


def fitting(value: Any, tensor: ModelTensor, sizes: Sizes) -> NDArray[Any]:
    name, dtype, shape = tensor["name"], tensor["dtype"], tensor["shape"]
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise Error(f"the input {name!r} is not an array: {error}") from None
    # Python's numbers have no width, so only their kind must fit.
    if array.dtype != dtype:
        kinds = "bif" if np.dtype(dtype).kind == "f" else "bi" * (dtype != "bool")
        is_kind = array.dtype.kind in kinds or not array.size
        if not (is_kind and type(value) in (list, tuple, int, float)):
            raise Error(f"the input {name!r} must be {dtype}, but is {array.dtype}")
    fits, why = array.ndim == len(shape), ""
    for size, found in zip(shape, array.shape, strict=False):
        if isinstance(size, str):
            first, where = sizes.setdefault(size, (found, name))
            if fits and found != first:
                place = repr(where) if where else "the state"
                fits, why = False, f"; {size} is {first} in {place}"
        elif isinstance(size, int) and size != found:
            fits = False
    if not fits:
        raise Error(
            f"the input {name!r} must have the shape {shape}, but has "
            f"{list(array.shape)}{why}"
        )
    return array
