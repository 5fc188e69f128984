"""What a session keeps on the GPU from one run to the next."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._spec.records import ModelTensor
from .dtypes import DTYPES
from .feeds import Inputs, Sizes, fitting
from .tensor import Tensor


def _fits_f16(value: Tensor) -> bool:
    sizes = value._call_stock("abs", value.reshape(-1))
    return not value._call_stock("sum", sizes >= 65520).item()


class State:
    """One conversation, or one stream. `Session.new_state` makes it."""

    __module__ = "wgpack"

    def __init__(
        self, inputs: Inputs, capacity: Any, batch: Any, given: Mapping[str, Any]
    ) -> None:
        if (capacity is None) == ("step" in inputs.model):
            raise Error(
                "this state grows, so it needs a capacity"
                if capacity is None
                else "no state of this model grows, so it takes no capacity"
            )
        for name, size in {"capacity": capacity or 0, "batch": batch}.items():
            if not isinstance(size, int | np.integer) or size < 0:
                raise Error(f"{name} must be an integer, 0 or more, but got {size!r}")
        self._inputs, self._capacity = inputs, int(capacity or 0)
        self._sizes: Sizes = {}
        self._lengths: set[int] = set()
        self._held = {n: self._taken(n, given[n]) for n in inputs.names_in(given)}
        for name, tensor in inputs.tensors.items():
            if "state" in tensor and name not in given:
                self._held[name] = self._blank(tensor, batch)
        if len(self._lengths) > 1:
            raise Error(f"the caches must be equally long, not {sorted(self._lengths)}")
        names = (n for n, t in inputs.tensors.items() if t.get("state") == "length")
        self._count = next((self._held[name] for name in names), None)
        self._is_shared = False
        self._set_length(max(self._lengths, default=0))

    @property
    def length(self) -> int:
        """How much the state that grows holds."""
        if self._is_shared and self._count is not None:
            self._length = int(self._count.item())
        return self._length

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Its tensors as keywords of the model's kernel, to call or capture that."""
        self._is_shared = True  # From now on, only the GPU knows the length.
        return {self._inputs.entries[n]["name"]: t for n, t in self._held.items()}

    def reset(self) -> None:
        """Empty what grows, and make zeros of what else is carried."""
        for name, held in self._held.items():
            tensor = self._inputs.tensors[name]
            if tensor.get("state") == "carried" and "grows" not in tensor:
                held[...] = 0
        self._set_length(0)

    def _set_length(self, length: int) -> None:
        self._length = length
        if self._count is not None:
            self._count.write([length])

    def _taken(self, name: str, value: Any) -> Tensor:
        tensor = self._inputs.tensors[name]
        if isinstance(value, Tensor):
            stored = DTYPES[self._inputs.entries[name]["type"]]
            narrows = value.dtype == np.float32 and stored == np.float16
            if "grows" not in tensor and (
                _fits_f16(value) if narrows else value.dtype == stored
            ):
                like = np.broadcast_to(np.zeros((), tensor["dtype"]), value.shape)
                fitting(like, tensor, self._sizes)
                return value._call_stock("cast", value) if narrows else value.copy()
            value = value.numpy()
            if value.dtype == stored or np.can_cast(value.dtype, tensor["dtype"]):
                value = value.astype(tensor["dtype"])
        # A past may be shorter than the capacity, but a mask must serve every run.
        axis, size = tensor.get("grows"), None if "state" in tensor else self._capacity
        shape = [size if i == axis else n for i, n in enumerate(tensor["shape"])]
        array = fitting(value, {**tensor, "shape": shape}, self._sizes)
        if axis is not None and size is None:
            if (n := array.shape[axis]) > self._capacity:
                raise Error(f"{name!r} holds {n}, but the capacity is {self._capacity}")
            self._lengths.add(n)
        return self._uploaded(name, array)

    def _blank(self, tensor: ModelTensor, batch: int) -> Tensor:
        name, shape, batches = tensor["name"], list[Any](tensor["shape"]), 0
        if tensor["state"] == "given":
            raise Error(f"no output sets the input {name!r}, so it must be given")
        for axis, size in enumerate(shape):
            if axis == tensor.get("grows"):
                shape[axis] = self._capacity
                self._lengths.add(0)
            elif not isinstance(size, int):
                known = self._sizes.setdefault(size or f"{name}_{axis}", (batch, ""))
                shape[axis], batches = known[0], batches + (not known[1])
        if batches > 1:
            raise Error(
                f"the state {name!r} has the shape {tensor['shape']}, where only the "
                "batch may be free: give it, or fix the others with --size"
            )
        return self._inputs.runtime.zeros(shape, self._inputs.entries[name]["type"])

    def _uploaded(self, name: str, array: NDArray[Any]) -> Tensor:
        """What grows is padded to the capacity."""
        if (axis := self._inputs.tensors[name].get("grows")) is not None:
            shape, part = list(array.shape), array
            shape[axis] = self._capacity
            array = np.zeros(shape, part.dtype)
            array[tuple(map(slice, part.shape))] = part
        type = self._inputs.entries[name]["type"]
        try:
            if array.dtype.kind == "f" == type[0] and array.dtype != DTYPES[type]:
                with np.errstate(over="raise"):
                    array = array.astype(DTYPES[type])
            return self._inputs.runtime.tensor(array, type)
        except FloatingPointError:
            raise Error(f"the input {name!r} does not fit {type}") from None
        except Error as error:
            raise Error(f"the input {name!r}: {error}") from None

    @contextlib.contextmanager
    def _running(self, feed: Mapping[str, Any]) -> Iterator[list[Tensor]]:
        """Yield the kernel's inputs, and count the run unless it fails."""
        inputs, sizes, length = self._inputs, dict(self._sizes), self.length
        arrays = inputs.checked(feed, self._held, sizes)
        step = inputs.model.get("step", 0)
        step = sizes[step][0] if isinstance(step, str) else step
        if length + step > self._capacity:
            raise Error(
                f"the state holds {length}, so {step} more would pass its capacity of "
                f"{self._capacity}"
            )
        for name, array in arrays.items():
            axis = inputs.tensors[name].get("grows")
            if axis is not None and array.shape[axis] != length + step:
                raise Error(
                    f"the input {name!r} must cover the state's {length} and "
                    f"{step} more, but has the shape {list(array.shape)}"
                )
        tensors = self._held | {n: self._uploaded(n, a) for n, a in arrays.items()}
        try:
            yield [*map(tensors.__getitem__, inputs.tensors)]
            self._length = length + step
        except BaseException:
            with contextlib.suppress(Error):
                self._set_length(length)
            raise
