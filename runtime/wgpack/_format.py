"""The bundle's container: its constants, and checked unpacking."""

import hashlib
import zlib
from typing import Any

import msgpack

from ._errors import BundleError

MAGIC = "wgpack"
FORMAT = 1
CAPABILITIES = ("core",)

BLOCK_TARGET = 256 << 10
MAX_BLOCK = 64 << 20
MAX_FILE = 1 << 30
# msgpack allocates an array at its declared length, so lengths are bounded too.
MAX_ARRAY = 1 << 16
MAX_MAP = 1 << 20
# One byte can stand for an empty list, which takes 56 in Python.
MAX_ITEMS = 1 << 22


def checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def decode(data: bytes, what: str) -> Any:
    items = 0

    def count(container: Any) -> Any:
        nonlocal items
        items += len(container)
        if items > MAX_ITEMS:
            raise ValueError(f"over {MAX_ITEMS} items")
        return container

    hook = count if len(data) > MAX_ITEMS else None
    try:
        return msgpack.unpackb(
            data,
            max_array_len=MAX_ARRAY,
            max_map_len=MAX_MAP,
            list_hook=hook,
            object_hook=hook,
        )
    except (ValueError, TypeError, msgpack.UnpackException, MemoryError) as error:
        reason = str(error) or type(error).__name__
        raise BundleError(f"{what} cannot be read as msgpack ({reason})") from None


def inflate(packed: Any, size: Any, digest: Any, what: str) -> Any:
    """Decompress, verify and decode the index or a block."""
    if type(packed) is not bytes or type(size) is not int or size < 0:
        raise BundleError(f"{what} is damaged: its entry is malformed")
    if size > MAX_BLOCK:
        raise BundleError(f"{what} claims {size} bytes; the limit is {MAX_BLOCK}")
    try:
        data = zlib.decompressobj().decompress(packed, size + 1)
    except zlib.error as error:
        raise BundleError(f"{what} is damaged: {error}") from None
    if len(data) != size or checksum(data) != digest:
        raise BundleError(f"{what} is damaged: its checksum does not match")
    return decode(data, what)


def read_container(data: bytes, name: str) -> dict[str, Any]:
    if len(data) > MAX_FILE:
        raise BundleError(f"{name} is over the limit of {MAX_FILE} bytes")
    # Looking for the magic first tells a foreign file from a damaged bundle.
    if msgpack.packb("magic") + msgpack.packb(MAGIC) not in data:
        raise BundleError(f"{name} is not a wgpack bundle")
    container = decode(data, f"{name} is cut short or damaged: it")
    if type(container) is not dict or container.get("magic") != MAGIC:
        raise BundleError(f"{name} is not a wgpack bundle")
    version, requires = container.get("format"), container.get("requires")
    if type(version) is int and version > FORMAT:
        raise BundleError(
            f"{name} has format {version}, but this wgpack reads up to {FORMAT}: "
            "upgrade wgpack"
        )
    blocks = container.get("blocks")
    if version != FORMAT or type(requires) is not list or type(blocks) is not list:
        raise BundleError(f"{name} is damaged: its header is malformed")
    for capability in requires:
        if capability not in CAPABILITIES:
            shown = capability if isinstance(capability, str) else "?"
            raise BundleError(
                f"{name} requires the capability {shown!r}, which this wgpack "
                "lacks: upgrade wgpack"
            )
    return container
