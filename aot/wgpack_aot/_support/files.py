"""Reading text however it was saved, and writing files whole or not at all."""

import codecs
import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from wgpack._bundle.container import refusal_of_pointer

from .errors import BuildError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)
_ABANDONED_AFTER = 3600


def read_text(path: Path) -> str:
    """Return a file's text with plain newlines and no byte order mark."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}") from None
    if problem := refusal_of_pointer(data):
        raise BuildError(f"{path}: {problem}")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "UTF-8")
    if encoding == "UTF-8" and b"\0" in data:
        raise BuildError(
            f"{path}: holds zero bytes, so it is UTF-16 or UTF-32 without a byte "
            "order mark, or not text; save it as UTF-8"
        )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "UTF-8":
            raise BuildError(f"{path}: is not valid {encoding}") from None
        line = len(data[: error.start + 1].splitlines())
        raise BuildError(
            f"{path}:{line}: byte 0x{data[error.start]:02x} is not UTF-8; the file "
            "may be in Windows-1252 or another legacy encoding, so save it as UTF-8"
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(
    path: Path, data: bytes | Iterable[bytes | memoryview], *, durable: bool = True
) -> None:
    """Replace a file in one step, so that no reader sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def sweep(folder: Path, name: str = "") -> None:
    """Delete old temporary files that killed builds left for `name`, or for any."""
    with contextlib.suppress(OSError):
        for path in folder.glob(f".*.{'[0-9a-f]' * 12}.tmp"):
            old = time.time() - path.stat().st_mtime > _ABANDONED_AFTER
            if old and path.name.startswith(f".{name}"):
                path.unlink()
