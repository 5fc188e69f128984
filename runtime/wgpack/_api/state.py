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


class State:
    """One conversation, or one stream. `Session.new_state` makes it."""

    __module__ = "wgpack"

    def __init__(
        self, inputs: Inputs, capacity: Any, batch: Any, given: Mapping[str, Any]
    ) -> None:
        self._inputs, self._step = inputs, inputs.model.get("step")
        if (capacity is None) != (self._step is None):
            raise Error(
                "this state grows, so it needs a capacity"
                if capacity is None
                else "no state of this model grows, so it takes no capacity"
            )
        for name, size in {"capacity": capacity or 0, "batch": batch}.items():
            if not isinstance(size, int | np.integer) or size < 0:
                raise Error(f"{name} must be an integer, 0 or more, but got {size!r}")
        self._capacity = int(capacity or 0)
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
        self._is_shared, self._next = False, 0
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
            if value.dtype == stored and "grows" not in tensor:
                like = np.broadcast_to(np.zeros((), tensor["dtype"]), value.shape)
                fitting(like, tensor, self._sizes)
                return value.copy()
            value = value.numpy()
            if value.dtype == stored or np.can_cast(value.dtype, tensor["dtype"]):
                value = value.astype(tensor["dtype"])
        if (axis := tensor.get("grows")) is None:
            return self._inputs.uploaded(name, fitting(value, tensor, self._sizes))
        # An input that is no state must hold all that later runs will see.
        size = None if "state" in tensor else self._capacity
        shape = [size if i == axis else n for i, n in enumerate(tensor["shape"])]
        array = fitting(value, {**tensor, "shape": shape}, self._sizes)
        if "state" in tensor:
            self._lengths.add(array.shape[axis])
        return self._inputs.uploaded(name, self._padded(name, array))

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

    def _padded(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        axis, shape = self._inputs.tensors[name]["grows"], list(array.shape)
        if (size := shape[axis]) > self._capacity:
            raise Error(f"{name!r} holds {size}, but the capacity is {self._capacity}")
        shape[axis] = self._capacity
        whole = np.zeros(shape, array.dtype)
        whole[(slice(None),) * axis + (slice(size),)] = array
        return whole

    def _admit(
        self, arrays: dict[str, NDArray[Any]], sizes: Sizes
    ) -> dict[str, NDArray[Any]]:
        """Return a feed as the kernel takes it, if the state has room for it."""
        length, step = self.length, self._step or 0
        step = sizes[step][0] if isinstance(step, str) else step
        self._next = total = length + step
        if total > self._capacity:
            raise Error(
                f"the state holds {length}, so {step} more would pass its capacity of "
                f"{self._capacity}"
            )
        for name, array in arrays.items():
            if (axis := self._inputs.tensors[name].get("grows")) is not None:
                if array.shape[axis] != total:
                    raise Error(
                        f"the input {name!r} must cover the state's {length} and "
                        f"{step} more, but has the shape {list(array.shape)}"
                    )
                arrays[name] = self._padded(name, array)
        return arrays

    @contextlib.contextmanager
    def _advancing(self) -> Iterator[None]:
        """Count the run that was admitted. One that fails adds nothing."""
        try:
            yield
            self._length = self._next
        except BaseException:
            with contextlib.suppress(Error):
                self._set_length(self._length)
            raise
