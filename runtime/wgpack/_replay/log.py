"""The log: a buffer where shaders record a fault, and a debug bake's printed lines.

A shader writes only numbers: which dispatch it is, which of its messages it means, and
that message's values. The words are in the bundle.

Every read also fetches the log's first four words. One counts the faults and is never
reset, so a read knows whether there was one since its thread's work began, whichever
reads have been dropped or have raised in other threads since.
"""

import struct
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from .._bundle.reader import Bundle
from .._errors import Error
from .._gpu.blocks import Block
from .._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from .._gpu.memory import Pool
from .._gpu.queue import Queue, ReadRange
from .._ops import Clear
from .._spec.limits import STORAGE_BINDINGS, DeviceFacts, has_room_for_log
from .._spec.records import LOG_ENTRY_WORDS, LOG_PRINTS, Message

_ENTRY_BYTES = 4 * LOG_ENTRY_WORDS
# The first entry is the head, and the second is kept for the first fault.
_LOG_BYTES = (2 + LOG_PRINTS) * _ENTRY_BYTES
# Whether the second entry is taken, the lines printed, the faults, and a line.
_HEAD = struct.Struct("<4I")
# The first two of those are zeroed once they have been read.
_RESET_BYTES = 8


class Watch(NamedTuple):
    """One read's copy of the log's head, and the count of faults that are old to it."""

    ranges: list[ReadRange]
    known: int


class Log:
    def __init__(self, pool: Pool, queue: Queue, lock: Any) -> None:
        self._pool, self._queue, self._lock = pool, queue, lock
        self._block: Block | None = None  # Made when a shader first needs it.
        self._signers: list[tuple[str, tuple[str, ...], list[Message]]] = []
        self._numbers: dict[tuple[str, str, tuple[str, ...]], int] = {}
        self._raised = 0
        # The latest faults that were raised, each with the count that it went up to.
        self._told = deque[tuple[int, str]](maxlen=64)
        # `known`, for a thread that has started work and not read since.
        self._thread = threading.local()

    def enroll(
        self, bundle: Bundle, device: DeviceFacts, key: str, lines: tuple[str, ...]
    ) -> int:
        """Return the number with which a shader signs, where `lines` call it."""
        variant, signer = bundle._variant(key), (bundle.digest, key, lines)
        # A debug bake's log is not among a variant's limits, so it changes no choice.
        has_room = has_room_for_log(variant["limits"], device.limits)
        if "faults" not in variant and not has_room:
            raise Error(
                f"{key} cannot be debugged on this device: a debug bake needs a "
                "storage binding for its log, and the shader's tensors take all "
                f"{device.limits[STORAGE_BINDINGS]} that the device has"
            )
        with self._lock:
            if signer not in self._numbers:
                self._signers.append((key, lines, variant["log"]))
                self._numbers[signer] = len(self._signers) - 1
            return self._numbers[signer]

    def binding(self) -> tuple[Any, int, int]:
        if self._block is None:
            buffer = self._pool.create_buffer(_LOG_BYTES, STORAGE | COPY_SRC | COPY_DST)
            self._block = Block(buffer, _LOG_BYTES)
        return self._block.buffer, 0, _LOG_BYTES

    def note_work(self) -> None:
        self._thread.__dict__.setdefault("known", self._raised)

    def watch(self) -> Watch:
        known = self._thread.__dict__.pop("known", self._raised)
        if self._block is None:
            return Watch([], known)
        return Watch([(self._block, memoryview(bytearray(_HEAD.size)))], known)

    def report(self, watch: Watch) -> None:
        """After a read, print what was logged before it, and raise the first fault."""
        if not (self._block and watch.ranges):
            return
        is_taken, printed, faults, _ = _HEAD.unpack(watch.ranges[0][1])
        if not (is_taken or printed or faults > watch.known):
            return
        if watch.known < faults <= self._raised:
            # Another read has raised it, and the log may hold a later one by now.
            told = (text for count, text in list(self._told) if count > watch.known)
            self._raise(faults, next(told, "a shader had a fault"))
        data = memoryview(bytearray(_LOG_BYTES))
        with self._lock:
            started = self._queue.start_read([(self._block, data)])
            # Submitted now, or it could come after work that a host submits.
            self._queue.flush([Clear((self._block,), _RESET_BYTES)])
        self._queue.finish_read(started)
        is_taken, printed, _, line = _HEAD.unpack_from(data)
        for entry in range(2, 2 + min(printed, LOG_PRINTS)):
            print(self._read(data, entry)[2])
        if printed > LOG_PRINTS:
            print(f"and {printed - LOG_PRINTS:,} more lines, which the log cannot hold")
        if is_taken or faults > watch.known:
            key, lines, text = self._read(data, 1)
            # A fused shader counts back from its last line to the one at fault.
            place = ", ".join(lines[-line:][:1] if line else lines)
            text = f"{place}{': ' * bool(place)}{text}\n  in {key}"
            self._told.append((faults, text))
            self._raise(faults, text)

    def _raise(self, faults: int, text: str) -> NoReturn:
        self._raised = max(self._raised, faults)
        if hasattr(self._thread, "known"):
            self._thread.known = max(self._thread.known, faults)
        raise Error(text)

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
