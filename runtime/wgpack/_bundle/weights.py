"""The file beside a bundle that holds its large arrays."""

import mmap
import os
from pathlib import Path
from typing import Any

from .._errors import BundleError
from .._spec.records import WeightsRecord
from .container import refusal_of_pointer

WEIGHTS_MAGIC = b"wgpack weights\n\0"


def weights_name(bundle: str, tag: str) -> str:
    """The tag follows the content, so a new file never replaces one that is in use."""
    return f"{bundle}.{tag}.weights"


def map_weights(bundle: Any, record: WeightsRecord) -> Any:
    """Map the file beside a bundle's path or resource. One in an archive is read."""
    if not hasattr(bundle, "parent"):
        raise BundleError(
            "this bundle keeps its weights in a file beside it, so open it by its path "
            "or as a package resource, and not from bytes"
        )
    file = bundle.parent / weights_name(bundle.name, record["tag"])
    data: Any = b""
    try:
        if isinstance(file, Path) and not file.exists():  # The bundle may be a link.
            real = Path(os.path.realpath(bundle))
            file = real.with_name(weights_name(real.name, record["tag"]))
        if not isinstance(file, Path):
            data = file.read_bytes()
        elif file.stat().st_size:
            with file.open("rb") as stream:
                data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except Exception as error:  # a resource may be in any kind of archive
        reason = getattr(error, "strerror", None) or repr(error)
        raise BundleError(
            f"cannot read the weights file {file}: {reason}; it must go wherever "
            "its bundle does, and be renamed with it"
        ) from error
    if problem := refusal_of_pointer(data):
        raise BundleError(f"the weights file {file} {problem}")
    if len(data) != record["size"] or data[: len(WEIGHTS_MAGIC)] != WEIGHTS_MAGIC:
        raise BundleError(
            f"the weights file {file} is damaged: it has {len(data):,} bytes, and must "
            f"have {record['size']:,} that start with {WEIGHTS_MAGIC[:14].decode()!r}"
        )
    return data


def piece_of(data: Any, offset: int, size: int) -> memoryview:
    # To touch a mapping past the end of a file that has shrunk would kill the process.
    is_cut = isinstance(data, mmap.mmap) and data.size() < offset + size
    return memoryview(b"" if is_cut else data)[offset : offset + size]


def release_pages(data: Any) -> None:
    """Keep what has been uploaded from counting as the process's memory."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)
