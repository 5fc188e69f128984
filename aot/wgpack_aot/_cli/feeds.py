"""What `verify` and `bench` run: a session, and inputs from a file or from sizes."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpack
from wgpack import Error
from wgpack._spec.records import ModelTensor

from .._support.errors import choices

Feed = dict[str, NDArray[Any]]
# A free size that nothing gives, unless it is a batch.
_USUAL = 32
_MOST_SHOWN = 6


@dataclass(frozen=True)
class Trial:
    """The arguments that the two commands share."""

    bundle: Path
    kernel: str | None
    backend: Any
    sizes: Mapping[str, int]
    inputs: Path | None

    def open(self) -> wgpack.Session:
        runtime = wgpack.Runtime(backend=self.backend) if self.backend else None
        return wgpack.Session(self.bundle, kernel=self.kernel, runtime=runtime)

    def feeds(self, session: wgpack.Session) -> list[Feed]:
        """Where state grows, a call that adds one follows, unless sizes were chosen."""
        step = session._model.get("step")
        if not isinstance(step, str) or step in self.sizes or self.inputs:
            return [self._feed(session)]
        one = replace(self, sizes={**self.sizes, step: 1})
        return [self._feed(session), one._feed(session)]

    def _feed(self, session: wgpack.Session) -> Feed:
        """Inputs that the file lacks are seeded noise; integers are 0 or 1."""
        tensors, random = _inputs_of(session), np.random.default_rng(0)
        feed = _read(self.inputs) if self.inputs else {}
        free = [name for tensor in tensors for _, name in free_axes(tensor)]
        for name in (name for name in self.sizes if name not in free):
            hint = choices(name, dict.fromkeys(free)) if free else "; all are fixed"
            raise Error(f"the model's inputs have no free size {name!r}{hint}")
        sizes = {**self.sizes, **sizes_in(feed, tensors)}
        for name in (name for name, n in self.sizes.items() if n != sizes[name]):
            raise Error(
                f"--size makes {name} {self.sizes[name]}, but in {self.inputs} it is "
                f"{sizes[name]}"
            )
        missing = [tensor for tensor in tensors if tensor["name"] not in feed]
        # Those that are as long as the past and the new together come last.
        for tensor in sorted(missing, key=_is_total):
            shape: list[Any] = list(tensor["shape"])
            for axis, name in free_axes(tensor):
                is_batch = axis == 0 and len(shape) > 1
                shape[axis] = sizes.setdefault(name, 1 if is_batch else _USUAL)
            if _is_total(tensor):
                shape[tensor["grows"]] = _total(session, feed, sizes)
            is_float = np.dtype(tensor["dtype"]).kind == "f"
            # With state, GroupQueryAttention takes no padding.
            ones = 1 if _is_total(tensor) else 0.9
            data = (
                random.normal(size=shape) if is_float else random.random(shape) < ones
            )
            feed[tensor["name"]] = np.asarray(data, tensor["dtype"])
        return feed


def _inputs_of(session: wgpack.Session) -> list[ModelTensor]:
    """Return the file's inputs, state among them."""
    return [t for t in session._model["inputs"] if t.get("state") != "length"]


def _is_total(tensor: ModelTensor) -> bool:
    return "grows" in tensor and "state" not in tensor


def _total(session: wgpack.Session, feed: Feed, sizes: Mapping[str, int]) -> int:
    """Return the state's length after a call."""
    step = session._model["step"]
    past = next(t for t in _inputs_of(session) if "grows" in t and "state" in t)
    length = sum(feed[past["name"]].shape[past["grows"] :][:1])
    return length + (sizes.get(step, 0) if isinstance(step, str) else step)


def with_state(session: wgpack.Session, feed: Feed) -> tuple[Feed, wgpack.State]:
    """Return a feed of all the file's inputs as a session takes it."""
    tensors, capacity = _inputs_of(session), None
    given = {t["name"]: feed[t["name"]] for t in tensors if "state" in t}
    if "step" in session._model:  # With room to spare, as there usually is.
        capacity = _total(session, feed, sizes_in(feed, tensors)) + 1
    rest = {name: array for name, array in feed.items() if name not in given}
    return rest, session.new_state(capacity, given=given)


def free_axes(tensor: ModelTensor) -> Iterator[tuple[int, str]]:
    """Yield each free axis, with the name by which `--size` knows it."""
    for axis, size in enumerate(tensor["shape"]):
        if not isinstance(size, int):
            yield axis, size or f"{tensor['name']}_{axis}"


def sizes_in(feed: Feed, tensors: list[ModelTensor]) -> dict[str, int]:
    return {
        name: feed[tensor["name"]].shape[axis]
        for tensor in tensors
        for axis, name in free_axes(tensor)
        if tensor["name"] in feed and axis < feed[tensor["name"]].ndim
    }


def shapes_text(feed: Feed) -> str:
    shapes = [f"{name} {list(array.shape)}" for name, array in feed.items()]
    more = f" and {len(shapes) - _MOST_SHOWN} more" * (len(shapes) > _MOST_SHOWN)
    return ", ".join(shapes[:_MOST_SHOWN]) + more


def _read(file: Path) -> Feed:
    try:
        with zipfile.ZipFile(file), np.load(file) as arrays:
            feed = {name: np.asarray(array) for name, array in arrays.items()}
        if not feed:
            raise ValueError("it is empty")
        return feed
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(
            f"{file} must hold arrays by name, as np.savez writes ({error})"
        ) from None
