"""The file of a bundle's large arrays: its layout, and writing it beside the bundle."""

import contextlib
import glob
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wgpack import Bundle, BundleError
from wgpack._bundle.container import checksum
from wgpack._bundle.weights import WEIGHTS_MAGIC, weights_name
from wgpack._spec.fold import round_up
from wgpack._spec.records import WeightsRecord

from .._read.arguments import BakedArray
from .._read.project import Project
from .._support.files import write_atomically

# A bundle is read whole, so it holds its arrays only if they come to no more than this.
MOST_INSIDE = 8 << 20
_ALIGNMENT = 256


def arrays_of(project: Project) -> dict[str, BakedArray]:
    """Return each distinct constant, by its checksum."""
    programs = (p for kernel in project.kernels.values() for p in kernel.programs)
    arrays = (tensor.array for p in programs for tensor in p.scratch)
    return {array.checksum: array for array in arrays if array}


@dataclass
class Weights:
    arrays: dict[str, BakedArray]
    offsets: dict[str, int] = field(default_factory=dict)
    size: int = len(WEIGHTS_MAGIC)

    def __post_init__(self) -> None:
        for name, array in self.arrays.items():
            self.offsets[name] = round_up(self.size, _ALIGNMENT)
            self.size = self.offsets[name] + array.size

    def record(self) -> WeightsRecord:
        tag = checksum(" ".join(self.arrays).encode()).hex()[:16]
        return {"tag": tag, "size": self.size}

    def path(self, bundle: Path) -> Path:
        return bundle.with_name(weights_name(bundle.name, self.record()["tag"]))

    def write(self, bundle: Path) -> None:
        """Write the file, unless it is there already and whole."""
        path = self.path(bundle)
        with contextlib.suppress(OSError), path.open("rb") as file:
            same = all(
                file.read(len(piece)) == bytes(piece) for piece in self._pieces()
            )
            if same and not file.read(1):
                return
        write_atomically(path, self._pieces())

    def _pieces(self) -> Iterator[bytes | memoryview]:
        yield WEIGHTS_MAGIC
        end = len(WEIGHTS_MAGIC)
        for name, array in self.arrays.items():
            yield bytes(self.offsets[name] - end)
            yield from array.pieces()
            end = self.offsets[name] + array.size


def weights_of(project: Project) -> Weights | None:
    """Return the file that a project's bundle needs beside it, if it needs one."""
    arrays = arrays_of(project)
    size = sum(array.size for array in arrays.values())
    return Weights(arrays) if size > MOST_INSIDE else None


def weights_beside(bundle: Path) -> list[Path]:
    """Return the weights files that builds of this bundle have left."""
    pattern = weights_name(glob.escape(bundle.name), "[0-9a-f]" * 16)
    return sorted(bundle.parent.glob(pattern))


def remove_unused(bundle: Path) -> None:
    """Remove the weights files that the bundle now in place does not use."""
    if not (files := weights_beside(bundle)):
        return
    try:
        record = Bundle.open(bundle)._index.get("weights") if bundle.exists() else None
    except BundleError:
        return
    for file in files:
        if not record or file.name != weights_name(bundle.name, record["tag"]):
            with contextlib.suppress(OSError):  # Windows keeps a file that is mapped.
                file.unlink()
