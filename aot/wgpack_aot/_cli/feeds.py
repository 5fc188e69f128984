"""What `verify` and `bench` run: a session, and inputs from a file or from sizes."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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

    def feed(self, session: wgpack.Session) -> Feed:
        """Inputs that the file lacks are seeded noise; integers are 0 or 1."""
        tensors, random = session._model["inputs"], np.random.default_rng(0)
        feed = _read(self.inputs) if self.inputs else {}
        free = [name for tensor in tensors for _, name in free_axes(tensor)]
        for name in (name for name in self.sizes if name not in free):
            hint = choices(name, dict.fromkeys(free)) if free else "; all are fixed"
            raise Error(f"the model's inputs have no free size {name!r}{hint}")
        sizes = {**self.sizes, **sizes_in(feed, tensors)}
        for tensor in (tensor for tensor in tensors if tensor["name"] not in feed):
            shape: list[Any] = list(tensor["shape"])
            for axis, name in free_axes(tensor):
                is_batch = axis == 0 and len(shape) > 1
                shape[axis] = sizes.setdefault(name, 1 if is_batch else _USUAL)
            is_float = np.dtype(tensor["dtype"]).kind == "f"
            data = random.normal(size=shape) if is_float else random.random(shape) < 0.9
            feed[tensor["name"]] = np.asarray(data, tensor["dtype"])
        return feed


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
    return ", ".join(f"{name} {list(array.shape)}" for name, array in feed.items())


def _read(file: Path) -> Feed:
    try:
        with zipfile.ZipFile(file), np.load(file) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (ValueError, zipfile.BadZipFile) as error:
        raise Error(
            f"{file} must hold arrays by name, as np.savez writes ({error})"
        ) from None
