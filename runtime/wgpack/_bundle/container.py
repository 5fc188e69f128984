"""The bundle's container: its constants, and checked unpacking."""

import hashlib
import io
import zlib
from typing import Any

import msgpack

from .._errors import BundleError
from .._spec.capabilities import supported

MAGIC = "wgpack"
FORMAT = 1

BLOCK_TARGET = 256 << 10
MAX_BLOCK = 64 << 20
MAX_FILE = 1 << 30
MAX_ARRAY = 1 << 16
# One byte can stand for an empty map, which takes 72 in Python.
MAX_ITEMS = 1 << 21

_LFS_POINTER = b"version https://git-lfs"
_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


def checksum(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


def refusal_of_pointer(data: Any) -> str | None:
    """Git LFS leaves a few lines of text in place of a file that it has not fetched."""
    if data[: len(_LFS_POINTER)] != _LFS_POINTER:
        return None
    return "is a Git LFS pointer; get the file itself with git lfs pull"


def decode(data: bytes, what: str) -> Any:
    try:
        _survey(data)
        return msgpack.unpackb(data, max_array_len=MAX_ARRAY, max_ext_len=0)
    except (msgpack.StackError, RecursionError):  # Pure-Python msgpack recurses.
        reason = "nested too deeply"
    except msgpack.OutOfData:
        reason = "it ends too soon"
    except (ValueError, TypeError, msgpack.UnpackException, MemoryError) as error:
        reason = str(error) or type(error).__name__
    raise BundleError(f"{what} cannot be read as msgpack ({reason})")


def _survey(data: bytes) -> None:
    """Refuse too many items, or false lengths, before msgpack allocates for them."""
    reader = msgpack.Unpacker(io.BytesIO(data), max_buffer_size=MAX_FILE)
    if len(data) <= MAX_ITEMS:  # every item takes a byte
        reader.skip()
        return
    seen, declared = 0, 1
    while seen < declared:
        start = data[min(reader.tell(), len(data) - 1)]
        if start in _ARRAY_STARTS:
            declared += reader.read_array_header()
        elif start in _MAP_STARTS:
            declared += 2 * reader.read_map_header()
        else:
            reader.skip()
        if declared > MAX_ITEMS:
            raise ValueError(f"over {MAX_ITEMS} items")
        seen += 1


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
    except MemoryError:
        raise BundleError(f"there is no memory for {what} ({size} bytes)") from None
    if len(data) != size or checksum(data) != digest:
        raise BundleError(f"{what} is damaged: its checksum does not match")
    return decode(data, what)


def check_size(size: int, name: str) -> None:
    if size > MAX_FILE:
        raise BundleError(f"{name} is over the limit of {MAX_FILE} bytes")


def read_container(data: bytes, name: str) -> dict[str, Any]:
    check_size(len(data), name)
    # Looking for the magic first tells a foreign file from a damaged bundle.
    if msgpack.packb("magic") + msgpack.packb(MAGIC) not in data:
        problem = refusal_of_pointer(data) or "is not a wgpack bundle"
        raise BundleError(f"{name} {problem}")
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
    kinds = type(version), type(requires), type(blocks)
    if kinds != (int, list, list) or version != FORMAT:
        raise BundleError(f"{name} is damaged: its header is malformed")
    known = supported()
    for capability in container["requires"]:
        if capability not in known:
            shown = capability[:80] if isinstance(capability, str) else "?"
            raise BundleError(
                f"{name} requires the capability {shown!r}, which this wgpack "
                "lacks: upgrade wgpack"
            )
    return container
