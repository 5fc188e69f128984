"""What earlier builds worked out, found by content. Losing any of it is harmless."""

import contextlib
import functools
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import msgpack

from wgpack._bundle.container import checksum

from .files import sweep, write_atomically
from .folders import list_files

_ERRORS = "surrogatepass"  # A path need not be valid Unicode.


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def package_stamp(name: str) -> str | None:
    """Identify an installed package without importing it; None if there is none."""
    from importlib.util import find_spec

    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None or spec.origin is None:
        return None
    # These packages spell their version in one of these files.
    files = [Path(spec.origin), *sorted(Path(spec.origin).parent.glob("*_version.py"))]
    content = b"".join(file.read_bytes() for file in files if file.is_file())
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def code_stamp() -> str:
    """Identify the code that made a result, so that another's is never used.

    Every module of both packages counts, since a list of those that matter goes stale.
    """
    versions = f"{package_stamp('jinja2')} {zlib.ZLIB_RUNTIME_VERSION}"
    digest = hashlib.sha256(versions.encode())
    for package in ("wgpack", "wgpack_aot"):
        for module in _modules(resources.files(package)):
            digest.update(module.name.encode() + checksum(module.read_bytes()))
    return digest.hexdigest()[:16]


def _modules(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".txt")):
            yield entry
        elif entry.is_dir():
            yield from _modules(entry)


def folders_stamp(folders: Iterable[Path]) -> str | None:
    """Identify the names and contents of all files under some folders.

    Return None if a folder cannot be listed, since a build may still read from it.
    """
    digest = hashlib.sha256()
    for listing in map(list_files, folders):
        if listing.unreadable:
            return None
        files = [(name, _content(listing.folder / name)) for name in listing.files]
        digest.update(ascii((listing.folder, files)).encode())
    return digest.hexdigest()


def _content(path: Path) -> bytes | None:
    """A file that cannot be read counts too, since it may be what fails a build."""
    try:
        return checksum(path.read_bytes()) if path.is_file() else None
    except OSError:
        return None


class Cache:
    """Named tables, each in a checksummed file that is replaced in one step."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._prepared = False
        self.problem: str | None = None

    def load(self, name: str) -> dict[str, Any]:
        if self._folder is not None:
            with contextlib.suppress(OSError):
                data = (self._folder / fingerprint(name)).read_bytes()
                if data[:32] == checksum(data[32:]):
                    return dict(
                        msgpack.unpackb(
                            zlib.decompress(data[32:]), unicode_errors=_ERRORS
                        )
                    )
        return {}

    def save(self, name: str, table: dict[str, Any]) -> None:
        if self._folder is None or self.problem:
            return
        data = zlib.compress(msgpack.packb(table, unicode_errors=_ERRORS), 1)
        try:
            if not self._prepared:
                self._prepare(self._folder)
            path = self._folder / fingerprint(name)
            write_atomically(path, checksum(data) + data, durable=False)
        except OSError as error:
            self.problem = f"cannot write the cache in {self._folder}: {error.strerror}"

    def _prepare(self, folder: Path) -> None:
        self._prepared = True
        if not folder.exists():
            write_atomically(folder / ".gitignore", b"*\n", durable=False)
        sweep(folder)
