"""The log that the shaders of a debug bake write to, and the host reads.

A shader writes only numbers: which shader it is, which of its messages it means, and
that message's values. The words are in the bundle.
"""

import struct
from collections.abc import Iterator
from typing import Any

from .._errors import Error
from .._spec.limits import STORAGE_BINDINGS, DeviceFacts, has_room_for_log
from .._spec.records import LOG_ENTRY_WORDS, LOG_PRINTS, Message, VariantRecord

ENTRY_BYTES = 4 * LOG_ENTRY_WORDS
# The first entry counts the others, and the second is kept for the first fault.
LOG_BYTES = (2 + LOG_PRINTS) * ENTRY_BYTES


def check_room(key: str, variant: VariantRecord, device: DeviceFacts) -> None:
    # The log is not among a variant's limits, so that it cannot change the choice.
    if not has_room_for_log(variant["limits"], device.limits):
        raise Error(
            f"{key} cannot be debugged on this device: a debug bake needs a storage "
            "binding for its log, and the shader's tensors take all "
            f"{device.limits[STORAGE_BINDINGS]} that the device has"
        )


class Log:
    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self._shaders: list[tuple[str, list[Message]]] = []
        self._numbers: dict[tuple[str, str], int] = {}

    def enroll(self, digest: str, key: str, messages: list[Message]) -> int:
        """Return the number that a bundle's shader is to sign its entries with."""
        if (digest, key) not in self._numbers:
            self._shaders.append((key, messages))
            self._numbers[digest, key] = len(self._shaders) - 1
        return self._numbers[digest, key]

    def report(self, data: memoryview) -> None:
        """Print the lines in a copy of the buffer, and then raise its fault."""
        faulted, printed = struct.unpack_from("<2I", data)
        for entry in range(2, 2 + min(printed, LOG_PRINTS)):
            print(self._read(data, entry)[1])
        if printed > LOG_PRINTS:
            print(f"and {printed - LOG_PRINTS:,} more lines, which the log cannot hold")
        if faulted:
            key, text = self._read(data, 1)
            raise Error(f"{text}\n  in {key}")

    def _read(self, data: memoryview, entry: int) -> tuple[str, str]:
        """Return an entry's shader key and its text."""
        start = entry * ENTRY_BYTES
        shader, number = struct.unpack_from("<2I", data, start)
        try:
            key, messages = self._shaders[shader]
            return key, "".join(_pieces(messages[number], data, start + 8))
        except IndexError:
            raise Error("a shader has written over the debug bake's log") from None


def _pieces(message: Message, data: memoryview, start: int) -> Iterator[str]:
    yield message["parts"][0]
    for i, type in enumerate(message["types"]):
        code = {"f": "<f", "d": "<i"}.get(type, "<I")
        (value,) = struct.unpack_from(code, data, start + 4 * i)
        yield format(value, {"f": ".9g", "x": "x"}.get(type, "d"))
        yield message["parts"][i + 1]
