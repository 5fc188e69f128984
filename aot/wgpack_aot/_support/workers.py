"""Child processes that run functions of this package.

Unlike multiprocessing's, they never import the caller's main module, which may be a
setup.py, and each can have an environment of its own.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, BinaryIO, Self, TypeVar

from wgpack import Error

T = TypeVar("T")

# The parent's path is passed on because pip's build isolation sets it up by hand.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from wgpack_aot._support.workers import serve; serve()"
)


class WorkerDied(Exception):
    """A child ended without an answer. The message is the last that it printed."""


def cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def serve() -> None:
    """Answer calls until the parent closes the pipe, or is killed."""
    # The pipes leave the standard streams: drivers print, and on Windows loading a
    # library waits for any read of standard input to end.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls), daemon=True).start()
    while True:
        function, args = pickle.loads(calls.get())
        try:
            answer = function(*args)
        except Error as error:
            answer = error
        pickle.dump(answer, answers)
        answers.flush()


def _listen(requests: BinaryIO, calls: SimpleQueue[bytes]) -> None:
    """Pass calls on, and end the process, even in mid-call, when the pipe closes."""
    try:
        while True:
            calls.put(pickle.load(requests))
    finally:
        os._exit(0)


class _Child:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, **environment},
        )

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        assert self.process.stdin and self.process.stdout
        logged = os.fstat(self.log.fileno()).st_size
        try:
            # Wrapped as bytes, so that the child's listening thread imports nothing.
            pickle.dump(pickle.dumps((function, args)), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # The pipe closes just before the process ends.
            self.process.kill()
            status = self.process.wait()
            self.log.seek(logged)
            last = self.log.read().decode(errors="replace").strip().splitlines()[-3:]
            raise WorkerDied(" ".join([f"exit status {status}", *last])) from None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for file in (self.process.stdin, self.process.stdout, self.log):
            with contextlib.suppress(OSError):
                assert file is not None
                file.close()


class Workers:
    """Up to `count` children, each started when it is first needed."""

    def __init__(
        self, count: int, environment: Mapping[str, str] | None = None
    ) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._environment = environment or {}
        self._local = threading.local()
        self._children: list[_Child] = []

    def submit(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        return self._threads.submit(self._call, function, args)

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        child = getattr(self._local, "child", None)
        if child is None or child.process.poll() is not None:
            try:
                child = self._local.child = _Child(self._environment)
            except OSError as error:
                raise WorkerDied(f"cannot start {sys.executable}: {error}") from None
            self._children.append(child)
        answer = child.call(function, args)
        if isinstance(answer, Error):
            raise answer
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.process.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()
