"""Reading a bundle. Needs no adapter."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .._cache import Cache
from .._errors import BundleError, MissingVariantError
from .._spec.keys import STOCK_PREFIX
from .._spec.records import (
    Index,
    KernelRecord,
    LibraryRecord,
    Outline,
    Ref,
    Tuning,
    VariantRecord,
)
from .._spec.spelling import nearest
from . import container
from .verify import checker
from .weights import map_weights, piece_of, release_pages

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

    BundleSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Traversable

STOCK_FILE = "kernels.wgpack"
_UNPACKED_BYTES = 32 * container.BLOCK_TARGET


class Bundle:
    """Baked kernels, indexed by shader key. Make one with `Bundle.open`."""

    __module__ = "wgpack"

    def __init__(self, data: bytes, name: str) -> None:
        outer = container.read_container(data, name)
        self._name = name
        self._file: Any = None  # Its path or resource, if it has one.
        self._blocks: list[Any] = outer["blocks"]
        self._digest: Any = outer.get("digest")
        index = container.inflate(
            outer.get("index"),
            outer.get("index_size"),
            self._digest,
            f"the index of {name}",
        )
        self._index: Index = self._checked(index, Index, "the index")
        sums = self._index["blocks"]
        if len(sums) != len(self._blocks) or any(len(pair) != 2 for pair in sums):
            raise BundleError(f"{name} is damaged: its blocks do not match its index")
        self._unpacked = Cache[int, list[Any]](_UNPACKED_BYTES)
        self._kernels: dict[str, KernelRecord] = {}
        self._variants: dict[str, VariantRecord] = {}

    @classmethod
    def open(cls, source: BundleSource | None = None) -> Bundle:
        """Open a path, bytes or a package resource; by default the stock bundle."""
        file: Any = _stock_resource() if source is None else source
        in_memory = isinstance(file, bytes | bytearray | memoryview)
        is_path = isinstance(file, str | os.PathLike)
        if not (in_memory or is_path or hasattr(file, "read_bytes")):
            raise BundleError(
                "a bundle opens from a path, bytes or a package resource, "
                f"but got {type(source).__name__}"
            )
        name = "the data" if in_memory else os.fsdecode(file) if is_path else str(file)
        file = Path(name) if is_path else file
        try:
            if is_path:
                container.check_size(os.stat(name).st_size, name)
            data = bytes(file) if in_memory else _read(file)
        except BundleError:
            raise
        except Exception as error:  # a resource may be in any kind of archive
            reason = getattr(error, "strerror", None) or repr(error)
            if isinstance(error, FileNotFoundError):
                reason += _how_to_bake(file)
            raise BundleError(f"cannot read {name}: {reason}") from error
        bundle = cls(data, name)
        if not in_memory:
            bundle._file = file.absolute() if is_path else file
        return bundle

    @property
    def digest(self) -> str:
        """The SHA-256 that identifies the content, in hex."""
        return str(self._digest.hex())

    def kernels(self) -> list[str]:
        """Return the names of the kernels that can be called."""
        return list(self._index["public"])

    def keys(self) -> list[str]:
        """Return every shader key, the planners' too."""
        return list(self._index["shaders"])

    def source(self, key: str, *, standard: bool = False) -> str:
        """Return a shader's WGSL: wgpu's, or with `standard` that for browsers."""
        variant = self._variant(key)
        ref = (standard and variant["standard_source"]) or variant["source"]
        return cast(str, self._item(ref, str, f"the source of {key}"))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._index["shaders"]

    def __repr__(self) -> str:
        kernels, shaders = len(self._index["public"]), len(self._index["shaders"])
        return f"<wgpack.Bundle {self._name}: {kernels} kernels, {shaders} variants>"

    def _kernel(self, name: str) -> KernelRecord:
        if name not in self._kernels:
            ref = self._index["kernels"].get(name)
            self._kernels[name] = self._item(ref, KernelRecord, f"the kernel {name}")
        return self._kernels[name]

    def _variant(self, key: str) -> VariantRecord:
        if not isinstance(key, str) or key not in self._variants:
            if key not in self:
                near = nearest(str(key), self.keys(), 3)
                hint = f"; the nearest are {', '.join(near)}" if near else ""
                raise MissingVariantError(f"{self._name} has no shader {key}{hint}")
            ref = self._index["shaders"][key]
            self._variants[key] = self._item(ref, VariantRecord, f"the variant {key}")
        return self._variants[key]

    def _left_out(self, key: str) -> Outline | None:
        """Return the outline of a variant that a usage file left out, if known."""
        if "left_out" not in self._index:
            return None
        refs = self._item(self._index["left_out"], dict, "the keys left out")
        return self._item(refs[key], Outline, key) if key in refs else None

    def _tuning(self, adapter: str) -> Tuning:
        ref = self._index.get("tuning", {}).get(adapter)
        what = f"the tuning of {adapter}"
        return {} if ref is None else self._item(ref, Tuning, what)

    def _library(self) -> LibraryRecord:
        ref = self._index.get("library")
        if ref is None:
            return {"stamps": {}, "retired": []}
        return cast(LibraryRecord, self._item(ref, LibraryRecord, "the stock's stamps"))

    @functools.cached_property
    def _weights(self) -> Any:
        record = self._index.get("weights")
        return record and map_weights(self._file, record)

    @contextlib.contextmanager
    def _array(self, checksum: str, size: int) -> Iterator[memoryview]:
        """Lend the bytes of a constant, once they are checked."""
        place = self._index.get("arrays", {}).get(checksum)
        if self._weights and type(place) is int:
            data, home = piece_of(self._weights, place, size), "the weights file of "
        else:
            data, home = memoryview(self._item(place, bytes, "an array")), ""
        if len(data) != size or container.checksum(data).hex() != checksum:
            raise BundleError(
                f"{home}{self._name} is damaged: an array's checksum does not match"
            )
        yield data
        release_pages(self._weights)

    def _is_stock(self, kernel: str) -> bool:
        return kernel.startswith(STOCK_PREFIX) or self._index.get("stock") is True

    def _item(self, ref: Any, kind: Any, what: str) -> Any:
        if checker(Ref)(ref) and len(ref) == 2 and 0 <= ref[0] < len(self._blocks):
            items = self._block(ref[0])
            if 0 <= ref[1] < len(items):
                return self._checked(items[ref[1]], kind, what)
        raise BundleError(f"{self._name} is damaged: {what} is not where it should be")

    def _block(self, number: int) -> list[Any]:
        if (items := self._unpacked.get(number)) is None:
            size, digest = self._index["blocks"][number]
            what = f"block {number} of {self._name}"
            unchecked = container.inflate(self._blocks[number], size, digest, what)
            items = self._checked(unchecked, list, f"block {number}")
            self._unpacked.put(number, items, cast(int, size))
        return items

    def _checked(self, value: Any, kind: Any, what: str) -> Any:
        if not checker(kind)(value):
            raise BundleError(f"{self._name} is damaged: {what} is malformed")
        return value


def _read(file: Any) -> bytes:
    """Read in pieces, since a pipe or an archive's member does not tell its size."""
    pieces, most = [], container.MAX_FILE + 1
    with file.open("rb") as stream:
        while most > 0 and (piece := stream.read(min(most, 1 << 20))):
            pieces.append(piece)
            most -= len(piece)
    return b"".join(pieces)


def _how_to_bake(file: Any) -> str:
    """Return advice if a missing bundle should have come with a Python package."""
    folder = getattr(file, "parent", None)
    if folder is None or not (folder / "__init__.py").is_file():
        return ""
    return (
        "\nIts package's kernels were not baked. In a checkout, run `wgpack build`. "
        "To bake on install, pyproject.toml needs wgpack[aot] among the build's "
        "requirements and a [tool.wgpack] table; with hatchling, also the line "
        "[tool.hatch.build.hooks.wgpack]; with meson-python or scikit-build-core, a "
        "target that runs `wgpack build`."
    )


def _stock_resource() -> Traversable:
    from importlib.resources import files

    resource = files("wgpack") / STOCK_FILE
    if resource.is_file():
        return resource
    if getattr(sys, "frozen", False):
        raise BundleError(
            "the stock bundle was left out of this frozen app: freeze it with wgpack's "
            "data files (for PyInstaller, add `--collect-data wgpack`)"
        )
    raise BundleError(
        "the stock bundle has not been baked: run `python3 build.py` in the "
        "checkout, or install wgpack with pip"
    )
