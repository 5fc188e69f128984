"""The log: a buffer where shaders record a fault, and a debug bake's printed lines.

A shader writes only numbers: which dispatch it is, which of its messages it means, and
that message's values. The words are in the bundle.

Every read also fetches the log's first four words. One counts the faults and is never
reset, so a read knows whether there was one since its thread's work began, whichever
reads have been dropped or have raised in other threads since.
"""

import struct
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._errors import Error
from .._gpu.queue import ReadRange
from .._spec.limits import STORAGE_BINDINGS, DeviceFacts, has_room_for_log
from .._spec.records import LOG_ENTRY_WORDS, LOG_PRINTS, Message, VariantRecord

_ENTRY_BYTES = 4 * LOG_ENTRY_WORDS
# The first entry is the head, and the second is kept for the first fault.
LOG_BYTES = (2 + LOG_PRINTS) * _ENTRY_BYTES
# Whether the second entry is taken, the lines printed, the faults, and a line.
_HEAD = struct.Struct("<4I")
# The first two of those are zeroed once they have been read.
RESET_BYTES = 8


def check_room(key: str, variant: VariantRecord, device: DeviceFacts) -> None:
    # A debug bake's log is not among a variant's limits, so it changes no choice.
    if "faults" not in variant and not has_room_for_log(
        variant["limits"], device.limits
    ):
        raise Error(
            f"{key} cannot be debugged on this device: a debug bake needs a storage "
            "binding for its log, and the shader's tensors take all "
            f"{device.limits[STORAGE_BINDINGS]} that the device has"
        )


class Watch(NamedTuple):
    """One read's copy of the log's head, and the count of faults that are old to it."""

    ranges: list[ReadRange]
    known: int

    @property
    def head(self) -> tuple[int, ...]:
        return _HEAD.unpack(self.ranges[0][2]) if self.ranges else (0, 0, 0, 0)

    @property
    def has_news(self) -> bool:
        is_taken, printed, faults, _ = self.head
        return bool(is_taken or printed or faults > self.known)


class Log:
    def __init__(self) -> None:
        self.buffer: Any = None  # Made when a shader first needs it.
        self._signers: list[tuple[str, tuple[str, ...], list[Message]]] = []
        self._numbers: dict[tuple[str, str, tuple[str, ...]], int] = {}
        self._raised = 0
        # `known`, for a thread that has started work and not read since.
        self._thread = threading.local()

    def enroll(
        self, digest: str, key: str, lines: tuple[str, ...], messages: list[Message]
    ) -> int:
        """Return the number with which a shader signs, where `lines` call it."""
        if (digest, key, lines) not in self._numbers:
            self._signers.append((key, lines, messages))
            self._numbers[digest, key, lines] = len(self._signers) - 1
        return self._numbers[digest, key, lines]

    def note_work(self) -> None:
        self._thread.__dict__.setdefault("known", self._raised)

    def watch(self) -> Watch:
        known = self._thread.__dict__.pop("known", self._raised)
        if self.buffer is None:
            return Watch([], known)
        return Watch([(self.buffer, 0, memoryview(bytearray(_HEAD.size)))], known)

    def report(self, watch: Watch, data: memoryview) -> None:
        """Print the lines in a copy of the buffer, and then raise its fault."""
        is_taken, printed, _, line = _HEAD.unpack_from(data)
        for entry in range(2, 2 + min(printed, LOG_PRINTS)):
            print(self._read(data, entry)[2])
        if printed > LOG_PRINTS:
            print(f"and {printed - LOG_PRINTS:,} more lines, which the log cannot hold")
        faults = watch.head[2]
        if is_taken or faults > watch.known:
            self._raised = max(self._raised, faults)
            if hasattr(self._thread, "known"):
                self._thread.known = faults
            key, lines, text = self._read(data, 1)
            # A fused shader counts back from its last line to the one at fault.
            place = ", ".join(lines[-line:][:1] if line else lines)
            raise Error(f"{place}{': ' * bool(place)}{text}\n  in {key}")

    def _read(self, data: memoryview, entry: int) -> tuple[str, tuple[str, ...], str]:
        """Return an entry's shader key, the lines that called that, and its text."""
        start = entry * _ENTRY_BYTES
        signer, number = struct.unpack_from("<2I", data, start)
        try:
            key, lines, messages = self._signers[signer]
            return key, lines, "".join(_pieces(messages[number], data, start + 8))
        except IndexError:
            raise Error("a shader has written over the log") from None


def _pieces(message: Message, data: memoryview, start: int) -> Iterator[str]:
    yield message["parts"][0]
    for i, type in enumerate(message["types"]):
        code = {"f": "<f", "d": "<i"}.get(type, "<I")
        (value,) = struct.unpack_from(code, data, start + 4 * i)
        yield format(value, {"f": ".9g", "x": "x"}.get(type, "d"))
        yield message["parts"][i + 1]
