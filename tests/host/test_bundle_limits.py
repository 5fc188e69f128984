"""What is past the reader's limits is refused before it can take the memory."""

import sys
import zlib
from pathlib import Path

import msgpack
import pytest

from bundles import Parts, with_header, with_index
from runtime_support import isolated, raises
from wgpack import Bundle, BundleError
from wgpack_aot._cli.inspect import diff

MIB = 1 << 20
UNREADABLE = "the index of the data cannot be read as msgpack"


def cap_memory(spare=192 * MIB):
    """Allow this process only so much more. Only Linux both tells and enforces it."""
    if sys.platform == "linux":
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[0])
        most = pages * resource.getpagesize() + spare
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        with pytest.raises(MemoryError):
            bytes(spare + 256 * MIB)


def array(count, item=b""):
    return b"\xdd" + count.to_bytes(4, "big") + item * count


def zeros(mebibytes):
    """Return the start of a zlib stream of so many zeros, without making them."""
    packer = zlib.compressobj(9)
    first, later = (
        packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12"
    )
    return first + later * (mebibytes - 1)


def refused(data, message):
    with raises(message, BundleError):
        Bundle.open(data)


@isolated
def test_sizes_and_decompression(tmp_path):
    cap_memory()
    large = tmp_path / "large.wgpack"
    with large.open("wb") as file:
        file.truncate(2**30 + 1)
    refused(large, f"{large} is over the limit of 1073741824 bytes")
    large.unlink()

    bomb, mismatch = zeros(4096), "is damaged: its checksum does not match"
    claim = "claims 67108865 bytes; the limit is 67108864"
    for size, reason in ((64 * MIB + 1, claim), (8 * MIB, mismatch), (0, mismatch)):
        data = with_header(index=bomb, index_size=size)
        refused(data, f"the index of the data {reason}")

        parts = Parts()
        number = parts.index["shaders"]["drift[]"][0]
        parts.index["blocks"][number][0] = size
        parts.container["blocks"][number] = bomb
        bundle = Bundle.open(with_index(msgpack.packb(parts.index), parts.container))
        with raises(f"block {number} of the data {reason}", BundleError):
            bundle.source("drift[]")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
@isolated
def test_no_memory_to_decompress_into():
    data = with_header(index=zeros(4096), index_size=64 * MIB)
    cap_memory(16 * MIB)
    refused(
        data,
        "there is no memory for the index of the data (67108864 bytes)",
    )


@isolated
def test_lengths_items_and_nesting():
    cap_memory()
    short, many = "it ends too soon", "over 2097152 items"
    header = b"\x82" + msgpack.packb("magic") + msgpack.packb("wgpack") + b"\xa1x"
    for packed, reason in [
        (b"\xdd\x3f\xff\xff\xff", short),
        (b"\xdf\x1f\xff\xff\x00", short),
        (b"\xdb\x3f\xff\xff\xff", short),
        # Each length is allowed, but together they would take 200 MB.
        (array(65535) * 400 + bytes(70_000), short),
        (b"\x91" * 100_000 + b"\0", "nested too deeply"),
        (b"\x81\xa1k" * 100_000 + b"\0", "nested too deeply"),
        (array(3 * MIB, b"\x80"), many),
        # No array here is complete until the very end.
        (array(65535) * 30 + (array(65535) + b"\x90" * 65534) * 80, many),
        (array(65537, b"\0"), "65537 exceeds max_array_len(65536)"),
    ]:
        refused(with_index(packed), f"{UNREADABLE} ({reason})")
        outer = "the data is cut short or damaged: it cannot be read as msgpack"
        refused(header + packed, f"{outer} ({reason})")


@isolated
def test_large_blocks_are_not_all_kept():
    parts = Parts()
    variant, text = parts.variant("drift[]"), " " * (6 * MIB)
    for i in range(16):
        parts.index["shaders"][f"large[N={i}]"] = [len(parts.blocks), 0]
        parts.blocks.append([variant | {"source": [len(parts.blocks), 1]}, text])
    bundle = Bundle.open(parts.seal())
    del parts
    cap_memory(64 * MIB)
    assert all(bundle.source(f"large[N={i}]") == text for i in range(16))


@isolated(environment=lambda: {"MSGPACK_PUREPYTHON": "1"})
def test_nesting_under_pure_python_msgpack():
    assert msgpack.Unpacker.__module__ == "msgpack.fallback"
    data = with_index(b"\x91" * 100_000 + b"\0")
    refused(data, f"{UNREADABLE} (nested too deeply)")
    # As in msgpack 1.0, which lets the RecursionError out.
    msgpack.Unpacker.skip = lambda self: self._unpack(msgpack.fallback.EX_SKIP)
    refused(data, f"{UNREADABLE} (nested too deeply)")


def test_diff_of_a_record_too_deep_for_repr():
    bundle, deep = Bundle.open(Parts().seal()), []
    for _ in range(100_000):
        deep = [deep]
    bundle._kernel("drift")["unknown"] = deep
    with raises("a record is nested too deeply to compare", BundleError):
        diff(bundle, bundle, sources=False)


def test_a_large_index_within_the_limits_opens():
    parts = Parts()
    ref = parts.index["shaders"]["drift[]"]
    parts.index["shaders"] |= {f"drift[{'N' * 30}={i}]": ref for i in range(70_000)}
    data = parts.seal()
    assert msgpack.unpackb(data)["index_size"] > 2 * MIB
    bundle = Bundle.open(data)
    assert bundle.source(bundle.keys()[-1]) == bundle.source("drift[]")
