"""A damaged or foreign bundle is a BundleError, or reads exactly as the original."""

import collections
import random
import zipfile
import zlib

import msgpack
import pytest

from bundles import KEPT, Parts, with_header
from runtime_support import raises, watching
from wgpack import Bundle, BundleError, MissingVariantError


def readings(bundle):
    """Return a function for each thing that can be read from a bundle like KEPT."""
    reads = [lambda: (bundle.digest, bundle.kernels(), bundle.keys())]
    for key in ORIGINAL.index["shaders"]:
        reads.append(lambda key=key: bundle._variant(key))
        reads.append(lambda key=key: bundle.source(key))
        reads.append(lambda key=key: bundle.source(key, standard=True))
    return reads + [lambda n=n: bundle._kernel(n) for n in ORIGINAL.index["kernels"]]


def contents(parts):
    index = parts.index
    found = [(parts.container["digest"].hex(), index["public"], [*index["shaders"]])]
    for variant in map(parts.variant, index["shaders"]):
        standard = variant["standard_source"] or variant["source"]
        found += [variant, parts.item(variant["source"]), parts.item(standard)]
    return found + [parts.kernel(name) for name in index["kernels"]]


ORIGINAL = Parts()
CONTENTS = contents(ORIGINAL)


def outcome(data):
    """Check every reading by itself: one damaged block must not spoil the others."""
    try:
        bundle = Bundle.open(data)
    except BundleError:
        return "refused"
    result = "same"
    for read, expected in zip(readings(bundle), CONTENTS, strict=True):
        try:
            assert read() == expected
        except BundleError:
            result = "refused in part"
    return result


def test_the_original_reads_as_msgpack_and_zlib_read_it():
    assert outcome(KEPT) == "same"


def test_cut_short_at_any_point():
    assert {outcome(KEPT[:size]) for size in range(len(KEPT))} == {"refused"}


def test_any_byte_changed():
    rng, outcomes = random.Random(1), collections.Counter()
    for at, byte in enumerate(KEPT):
        changed = bytes([byte ^ rng.randrange(1, 256)])
        outcomes[outcome(KEPT[:at] + changed + KEPT[at + 1 :])] += 1
    assert min(outcomes["refused"], outcomes["refused in part"]) > 100


def test_every_value_of_every_byte_that_no_checksum_covers():
    covered = set()
    container = ORIGINAL.container
    for part in (container["index"], container["digest"], *container["blocks"]):
        covered.update(range(KEPT.index(part), KEPT.index(part) + len(part)))
    outcomes = collections.Counter(
        outcome(KEPT[:at] + bytes([byte]) + KEPT[at + 1 :])
        for at in set(range(len(KEPT))) - covered
        for byte in range(256)
        if byte != KEPT[at]
    )
    assert outcomes["refused"] > 10_000


def test_bytes_added_or_taken_out():
    rng = random.Random(2)
    for _ in range(300):
        at, size = rng.randrange(len(KEPT)), rng.randint(1, 9)
        assert outcome(KEPT[:at] + KEPT[at + size :]) != "same"
        assert outcome(KEPT[:at] + rng.randbytes(size) + KEPT[at:]) != "same"
    assert outcome(KEPT + b"\0") == outcome(KEPT * 2) == "refused"


def test_blocks_that_changed_places():
    blocks = ORIGINAL.container["blocks"]
    assert outcome(with_header(blocks=blocks[1:] + blocks[:1])) == "refused in part"
    with raises("the data is damaged: its blocks do not match its index", BundleError):
        Bundle.open(with_header(blocks=blocks[1:]))


def test_a_shader_edited_and_compressed_again():
    parts = Parts()
    number, place = parts.variant("drift[]")["source"]
    parts.blocks[number][place] = parts.blocks[number][place].replace("+=", "-=")
    bundle = Bundle.open(with_header(blocks=Parts(parts.seal()).container["blocks"]))
    message = f"block {number} of the data is damaged: its checksum does not match"
    with raises(message, BundleError):
        bundle.source("drift[]")


def test_a_newer_format_whatever_else_it_changed():
    newer = msgpack.packb({"format": 2, "magic": "wgpack", "pages": []})
    message = "the data has format 2, but this wgpack reads up to 1: upgrade wgpack"
    for data in (with_header(format=2), newer):
        with raises(message, BundleError):
            Bundle.open(data)


def test_an_unknown_capability():
    with raises(
        "the data requires the capability 'holograms', which this wgpack lacks: "
        "upgrade wgpack",
        BundleError,
    ):
        Bundle.open(with_header(requires=["core", "holograms"]))


@pytest.mark.parametrize("key", ORIGINAL.container)
def test_a_header_entry_of_any_other_kind(key):
    for value in (None, True, 0, -1, 1.0, "", "core", b"", [None], [[]], {}):
        assert outcome(with_header(**{key: value})) == "refused", value
    rest = {k: value for k, value in ORIGINAL.container.items() if k != key}
    assert outcome(msgpack.packb(rest)) == "refused"


def test_unknown_keys_and_the_order_of_keys_are_ignored():
    parts = Parts()
    for record in (parts.index, parts.kernel("drift"), parts.variant("drift[]")):
        record["later"] = {"a": [1, b"2"]}
    parts.container = dict(reversed([*parts.container.items(), ("later", 1)]))
    bundle = Bundle.open(parts.seal())
    assert bundle._kernel("drift")["doc"] == ORIGINAL.kernel("drift")["doc"]
    assert bundle.source("drift[]") == Bundle.open(KEPT).source("drift[]")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"@compute fn main() {}",
        b"some text",
        random.Random(3).randbytes(5000),
        b"PK\5\6" + bytes(18),
        msgpack.packb({"magic": "other", "format": 1}),
        msgpack.packb(["magic", "wgpack"]),
        msgpack.packb([ORIGINAL.container]),
    ],
    ids=range(8),
)
def test_not_a_bundle(data):
    with raises("the data is not a wgpack bundle", BundleError):
        Bundle.open(data)


def test_what_cannot_be_read(tmp_path):
    with pytest.raises(FileNotFoundError) as absent:  # in the system's own words
        (tmp_path / "a").stat()
    with raises(f"cannot read {tmp_path / 'a'}: {absent.value.strerror}", BundleError):
        Bundle.open(tmp_path / "a")
    with raises(
        "a bundle opens from a path, bytes or a package resource, but got int",
        BundleError,
    ):
        Bundle.open(3)
    released = memoryview(KEPT)
    released.release()
    archive = tmp_path / "kernels.zip"
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("good", KEPT)
        writer.writestr("bad", KEPT + b"original")
    archive.write_bytes(archive.read_bytes().replace(b"original", b"modified"))
    assert Bundle.open(zipfile.Path(archive, "good")).kernels() == CONTENTS[0][1]
    members = [zipfile.Path(archive, name) for name in ("bad", "absent")]
    for source in (tmp_path, "", "a\0b", released, *members):
        with pytest.raises(BundleError, match=r"^cannot read "):
            Bundle.open(source)


def test_a_buffer_may_change_once_it_is_opened():
    buffer = bytearray(KEPT)
    bundle = Bundle.open(memoryview(buffer))
    buffer[:] = bytes(len(buffer))
    assert [read() for read in readings(bundle)] == CONTENTS


@pytest.mark.parametrize("key", ["drift", None, 3, ["drift[]"]])
def test_a_key_that_is_not_there(key):
    bundle = Bundle.open(KEPT)
    assert key not in bundle
    with pytest.raises(MissingVariantError, match=r"^the data has no shader "):
        bundle.source(key)


def test_only_what_is_used_is_unpacked():
    with watching(zlib, "decompressobj") as calls:
        bundle = Bundle.open(KEPT)
        keys = bundle.keys()
        assert bundle.kernels()
        assert len(calls["decompressobj"]) == 1
        assert all(map(bundle.source, keys))
        # The index, the variants and the sources, but not the kernels.
        assert len(calls["decompressobj"]) == 3
