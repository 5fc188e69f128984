"""Bundles taken apart, altered and sealed again, without the code under test."""

import hashlib
import random
import zlib
from pathlib import Path

import msgpack

KEPT = (Path(__file__).parent / "host" / "fixtures" / "format1.wgpack").read_bytes()


class Parts:
    """A bundle's container, index and blocks, decoded."""

    def __init__(self, data=KEPT):
        self.container = msgpack.unpackb(data)
        self.index = _unpack(self.container["index"])
        self.blocks = [_unpack(block) for block in self.container["blocks"]]

    def item(self, ref):
        return self.blocks[ref[0]][ref[1]]

    def kernel(self, name):
        return self.item(self.index["kernels"][name])

    def variant(self, key):
        return self.item(self.index["shaders"][key])

    def seal(self, edit_index=None):
        """Return a bundle with true checksums. A block of bytes is taken as packed."""
        blocks = [b if type(b) is bytes else msgpack.packb(b) for b in self.blocks]
        index = self.index | {"blocks": [[len(b), _sum(b)] for b in blocks]}
        if edit_index:
            edit_index(index)
        packed = [zlib.compress(block, 1) for block in blocks]
        return with_index(msgpack.packb(index), self.container | {"blocks": packed})


def with_index(index, container=None):
    """Return a bundle whose index is these bytes, with a true checksum."""
    entries = {
        "index": zlib.compress(index, 1),
        "index_size": len(index),
        "digest": _sum(index),
    }
    return msgpack.packb((container or msgpack.unpackb(KEPT)) | entries)


def with_header(**entries):
    return msgpack.packb(msgpack.unpackb(KEPT) | entries)


def _unpack(packed):
    return msgpack.unpackb(zlib.decompress(packed))


def _sum(data):
    return hashlib.sha256(data).digest()


def nested(depth, form="not"):
    expr = 1
    for _ in range(depth):
        expr = [form, expr]
    return expr


ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 3, 5, 64, 2**31, 2**32, 2**64 - 1, -(2**63)),
    *(1.5, float("nan"), float("inf"), b"", b"x", [], [[]], {}, {"a": 1}, [0, 0]),
    *("", "x", "y", "n", "T", "f16", "u8", "class", "_engine", "a b", "\0", "é" * 300),
    *("read", "read_write", "uniform", "zeroed", "workgroups", "grand_total"),
    *(["tuple"], ["tuple", 0, 3], ["str", "f32"], ["//", 1, 0], ["limit", "none"]),
    *(["star", "x"], ["attr", "x"], ["range", 2000], nested(100), nested(400)),
]


def _places(value):
    """Yield (container, key) for everything within a decoded value."""
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from _places(value[key])


def _mutate(rng, root):
    places = list(_places(root))
    container, key = rng.choice(places)
    old, way = container[key], rng.randrange(8)
    if way == 0:
        del container[key]
    elif way == 1 and isinstance(container, list):
        container.insert(rng.randrange(len(container)), old)
    elif way == 2 and type(old) is int and abs(old) < 2**32:
        container[key] = rng.choice([old - 1, old + 1, old * 2, old + 16])
    else:
        # A value of the same type most often gets past the checks of form.
        alike = [c[k] for c, k in places if type(c[k]) is type(old)]
        new = rng.choice(alike if way < 6 else ODD_VALUES)
        container[key] = msgpack.unpackb(msgpack.packb(new))


def forge(seed, data=KEPT):
    """Return a bundle with true checksums, and one random change to what they cover."""
    rng, parts = random.Random(seed), Parts(data)
    if rng.random() < 0.1:
        return parts.seal(lambda index: _mutate(rng, index))
    records = [block for block in parts.blocks if type(block[0]) is dict]
    _mutate(rng, rng.choice(records) if rng.random() < 0.95 else parts.blocks)
    return parts.seal()
