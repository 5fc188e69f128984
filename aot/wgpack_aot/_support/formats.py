"""Telling what a file is by its first bytes, when it is not what was wanted."""

import contextlib
import os
import re
from pathlib import Path

from wgpack._bundle.container import refusal_of_pointer

_EXPORT = "export the model to ONNX first"
_UNPACK = "unpack it first"
_WEIGHTS = f"it holds weights but no graph, so {_EXPORT}"
# The first that matches the start of a file says what it is.
_FORMATS = {
    rb"GGUF": f"a GGUF file; {_WEIGHTS}",
    rb"....TFL3": f"a TensorFlow Lite model; {_EXPORT}",
    rb"....ORTM": "in ONNX Runtime's own format, .ort; use the original .onnx",
    rb"....\0\0\0\0\{\"": f"a safetensors file; {_WEIGHTS}",
    rb"PK\x03\x04.*\.pkl": f"a PyTorch checkpoint; {_EXPORT}",
    rb"PK\x03\x04": f"a zip archive; {_UNPACK}, or if it is a Keras model, {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a pickle, as PyTorch and scikit-learn write; {_EXPORT}",
    rb"\x89HDF\r\n": f"an HDF5 file, as Keras writes; {_EXPORT}",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": f"compressed with gzip; {_UNPACK}",
    rb".{257}ustar": f"a tar archive; {_UNPACK}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)": (
        "an HTML page, as a failed download leaves; download the file itself"
    ),
}


def _start(file: Path) -> bytes:
    """Return nothing for what cannot be read. Whoever needs the file will say why."""
    with contextlib.suppress(OSError):
        if os.path.isfile(file):
            with file.open("rb") as stream:
                return stream.read(512)
    return b""


def why_pointer(file: Path) -> str | None:
    """Return the words to follow a file's name, if Git LFS has not fetched it."""
    return refusal_of_pointer(_start(file))


def why_not_a_model(file: Path) -> str | None:
    """Return the words to follow a file's name, if it is of another known format."""
    start = _start(file)
    found = (what for mark, what in _FORMATS.items() if re.match(mark, start, re.S))
    what = next(found, None)
    return f"is not an ONNX model, but {what}" if what else why_pointer(file)
