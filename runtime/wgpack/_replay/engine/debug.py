"""The device's side of a debug bake's log."""

from ..._gpu.commands import Transfer
from ..._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from ..._spec.records import VariantRecord
from ..log import ENTRY_BYTES, LOG_BYTES, Log, check_room
from ..recording import Fixed
from .core import Core


class DebugLogging(Core):
    def open_log(
        self, digest: str, key: str, variant: VariantRecord
    ) -> tuple[Fixed, int]:
        """Return the log's binding, and the number that a shader has in it."""
        with self._lock:
            check_room(key, variant, self.facts)
            if self._log is None:
                usage = STORAGE | COPY_SRC | COPY_DST
                self._log = Log(self._pool.create_buffer(LOG_BYTES, usage))
            number = self._log.enroll(digest, key, variant["log"])
            return Fixed(self._log.buffer, LOG_BYTES), number

    def report_log(self) -> None:
        """Wait for the work so far, print what it logged, and raise its first fault."""
        if (log := self._log) is None:
            return
        with self._lock:
            staging = self._queue.start_read(log.buffer, 0, LOG_BYTES)
            # Submitted now, or it could come after work that a host submits.
            self._queue.flush([Transfer(None, 0, log.buffer, 0, ENTRY_BYTES)])
        data = memoryview(bytearray(LOG_BYTES))
        self._queue.finish_read(staging, data)
        log.report(data)
