"""Pack: lay records and sources out in blocks, as docs/bundle-format.md describes."""

import zlib
from typing import Any

import msgpack

from wgpack import Bundle, BundleError
from wgpack._bundle import container
from wgpack._spec import records

from .._expand.jobs import Rendered, Variant, limits, standard_source
from .._read.project import Project
from .._support.cache import Cache
from .._support.errors import BuildError
from .capabilities import Contents, required
from .weights import Weights, arrays_of

# Records take ten times as long to decode as text, and a fetch decodes a whole block.
_RECORD_BLOCK = container.BLOCK_TARGET // 8


class _Blocks:
    """Blocks being filled. Each kind of item has its own, as like packs with like."""

    def __init__(self) -> None:
        self.items: list[list[bytes]] = []
        self._open: dict[str, tuple[int, int]] = {}
        self._stored: dict[bytes, records.Ref] = {}

    def add(self, kind: str, item: Any) -> records.Ref:
        """Return a reference to an item, which is stored only once."""
        # Messages name files, and a file's name need not be valid Unicode.
        data = msgpack.packb(item, unicode_errors="backslashreplace")
        if data not in self._stored:
            target = container.BLOCK_TARGET if kind == "source" else _RECORD_BLOCK
            number, size = self._open.get(kind, (0, target))
            if size + len(data) > target:
                number, size = len(self.items), 0
                self.items.append([])
            self._stored[data] = [number, len(self.items[number])]
            self.items[number].append(data)
            self._open[kind] = number, size + len(data)
        return self._stored[data]


def pack(
    project: Project,
    variants: list[Variant],
    left_out: list[Variant],
    tunings: dict[str, records.Tuning],
    cache: Cache,
    library: records.LibraryRecord | None = None,
    weights: Weights | None = None,
) -> tuple[bytes, str]:
    """Return a bundle's bytes and digest. Without `weights` it holds its arrays."""
    kernels = project.kernels
    blocks = _Blocks()
    kernel_records = {name: kernel.record() for name, kernel in kernels.items()}
    kernel_refs = {name: blocks.add("kernel", r) for name, r in kernel_records.items()}
    variant_records: list[records.VariantRecord] = []
    shaders: dict[str, records.Ref] = {}
    for variant in variants:
        shader = variant.rendered
        source, standard = blocks.add("source", shader["source"]), None
        if shader["subgroups"]:
            standard = blocks.add("source", standard_source(shader))
        record: records.VariantRecord = {
            "source": source,
            "standard_source": standard,
            "features": shader["features"],
            "limits": limits(shader),
            "workgroup_size": shader["workgroup_size"],
            "workgroup_memory": shader["workgroup_memory"],
            "bindings": shader["bindings"],
            "uniforms": shader["uniforms"],
            records.GRID_BLOCK: shader["grid_block"],
        }
        if "unfolded" in shader:
            record["unfolded"] = shader["unfolded"]
        if shader["poison"]:
            record["poison"] = True
        if shader["in_place"]:
            record["in_place"] = shader["in_place"]
        if shader["grid_block"]:
            record["reads_grid"] = True
        if "log" in shader:
            record["log"] = shader["log"]
        if "faults" in shader:
            record["faults"] = True
        variant_records.append(record)
        shaders[variant.key] = blocks.add("variant", record)
    outlines = {v.key: blocks.add("outline", _outline(v.rendered)) for v in left_out}
    outlines_ref = blocks.add("outline", outlines) if outlines else None
    tuning_refs = {adapter: blocks.add("tuning", t) for adapter, t in tunings.items()}
    library_ref = blocks.add("library", library) if library else None
    arrays = {
        name: weights.offsets[name]
        if weights
        else blocks.add("array", b"".join(array.pieces()))
        for name, array in arrays_of(project).items()
    }

    known = cache.load("blocks")
    deflated: dict[str, bytes] = {}

    def deflate(data: bytes) -> tuple[bytes, list[Any]]:
        if len(data) > container.MAX_BLOCK:
            raise BuildError(
                f"a shader, an array or the index takes {len(data):,} bytes, and a "
                f"bundle allows {container.MAX_BLOCK:,}"
            )
        digest = container.checksum(data)
        name = f"{digest.hex()} {zlib.ZLIB_RUNTIME_VERSION}"
        deflated[name] = known.get(name) or _deflated(data)
        return deflated[name], [len(data), digest]

    header = msgpack.Packer().pack_array_header
    packed = [deflate(header(len(items)) + b"".join(items)) for items in blocks.items]
    index: records.Index = {
        "blocks": [entry for _, entry in packed],
        "kernels": kernel_refs,
        "public": [name for name, kernel in kernels.items() if kernel.public],
        "shaders": shaders,
    }
    if outlines_ref:
        index["left_out"] = outlines_ref
    if tuning_refs:
        index["tuning"] = tuning_refs
    if library_ref:
        index["library"] = library_ref
    if arrays:
        index["arrays"] = arrays
    if weights:
        index["weights"] = weights.record()
    if project.is_stock:
        index["stock"] = True
    packed_index, (index_size, digest) = deflate(msgpack.packb(index))
    if deflated != known:
        cache.save("blocks", deflated)
    contents = Contents(
        [*kernel_records.values()], variant_records, [*tunings.values()]
    )
    outer = {
        "magic": container.MAGIC,
        "format": container.FORMAT,
        "requires": required(contents),
        "index": packed_index,
        "index_size": index_size,
        "digest": digest,
        "blocks": [data for data, _ in packed],
    }
    data = msgpack.packb(outer)
    # The reader has limits of its own, and what it refuses must not be written.
    try:
        bundle = Bundle.open(data)
        for name in kernels:
            bundle._kernel(name)
        for adapter in tunings:
            bundle._tuning(adapter)
    except BundleError as error:
        raise BuildError(f"the project is too large for a bundle: {error}") from None
    return data, digest.hex()


def _outline(shader: Rendered) -> records.Outline:
    return {
        "features": shader["features"],
        "limits": limits(shader),
        "bindings": shader["bindings"],
    }


def _deflated(data: bytes) -> bytes:
    """Weights hardly shrink, and would take a start 10 ms a megabyte to inflate."""
    small = zlib.compress(data, 9)
    return small if len(small) < 0.8 * len(data) else zlib.compress(data, 0)
