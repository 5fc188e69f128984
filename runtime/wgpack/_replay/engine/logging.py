"""The device's side of the log."""

from ..._gpu.commands import Transfer
from ..._gpu.flags import COPY_DST, COPY_SRC, STORAGE
from ..._spec.records import VariantRecord
from ..log import LOG_BYTES, RESET_BYTES, Watch, check_room
from ..recording import Fixed
from .core import Core


class Logging(Core):
    def open_log(
        self, digest: str, key: str, lines: tuple[str, ...], variant: VariantRecord
    ) -> tuple[Fixed, int]:
        """Return the log's binding, and the number that a dispatch has in it."""
        with self._lock:
            check_room(key, variant, self.facts)
            log = self._log
            if log.buffer is None:
                usage = STORAGE | COPY_SRC | COPY_DST
                log.buffer = self._pool.create_buffer(LOG_BYTES, usage)
            number = log.enroll(digest, key, lines, variant["log"])
            return Fixed(log.buffer, LOG_BYTES), number

    def report_log(self, watch: Watch) -> None:
        """After a read, print what was logged before it, and raise the first fault."""
        if not watch.has_news:
            return
        buffer, data = self._log.buffer, memoryview(bytearray(LOG_BYTES))
        with self._lock:
            started = self._queue.start_read([(buffer, 0, data)])
            # Submitted now, or it could come after work that a host submits.
            self._queue.flush([Transfer(None, 0, buffer, 0, RESET_BYTES)])
        self._queue.finish_read(*started)
        self._log.report(watch, data)
