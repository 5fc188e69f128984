"""The default backend: wgpu-py on wgpu-native."""

import functools
import itertools
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._errors import Error
from .backend import Backend, PendingRead, Pieces
from .raw import RawBackend, copy_pieces, interruption

_THREADS = "max-compute-invocations-per-workgroup"
# Waking wgpu's poll thread takes longer than a short replay's tail does.
_SPIN_SECONDS = 0.002
_CALLBACK_SECONDS = 5.0
_LOSS_CHECK_SECONDS = 0.1

# The status of each mapping that someone still waits for.
_outcomes: dict[int, int | None] = {}
# How to wake each thread that still waits for the queue.
_sleepers: dict[int, Callable[[], None]] = {}
_UNMAPPED = -1
_tickets = itertools.count(1)


def _callback(ffi: Any, kind: str, body: Callable[[int, Any, Any, Any], None]) -> Any:
    """Wrap a body that may be run twice. Someone waits for it, so it must finish."""

    def run_again(_: Any, error: BaseException, traceback: Any) -> None:
        interruption.error, given = error, traceback.tb_frame.f_locals
        body(given["status"], None, given["userdata"], None)

    return ffi.callback(kind, body, onerror=run_again)


@functools.cache
def _map_callback(ffi: Any) -> Any:
    """Never freed, since wgpu calls it even for a mapping that was abandoned."""

    def on_mapped(status: int, message: Any, userdata: Any, unused: Any) -> None:
        ticket = int(ffi.cast("uintptr_t", userdata))
        if ticket in _outcomes:
            _outcomes[ticket] = status

    return _callback(ffi, "WGPUBufferMapCallback", on_mapped)


@functools.cache
def _done_callback(ffi: Any) -> Any:
    """Never freed, since wgpu calls it even for a wait that was abandoned."""

    def on_done(status: int, message: Any, userdata: Any, unused: Any) -> None:
        if wake := _sleepers.get(int(ffi.cast("uintptr_t", userdata))):
            wake()

    return _callback(ffi, "WGPUQueueWorkDoneCallback", on_done)


class Wgpu(Backend):
    """What holds for every version of wgpu."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        if self.info.get("backend_type") == "Metal":
            # It skips a dispatch whose workgroup outgrows the registers, and wgpu does
            # not say how many fit. Only WebGPU's default is promised for every shader.
            why = "under wgpu, since Metal may silently skip a larger workgroup"
            self.facts = self.facts.at_baseline(_THREADS, why)

    def nanoseconds_per_tick(self) -> float:
        # wgpu gives the hardware's own ticks, and no public way to tell their length.
        try:
            lib = sys.modules[type(self.device).__module__].lib
            return float(lib.wgpuQueueGetTimestampPeriod(self.device.queue._internal))
        except AttributeError:
            raise Error(
                "this version of wgpu does not say how long a timestamp's tick is: "
                "profile with wgpu 0.33"
            ) from None


class RawWgpu(Wgpu, RawBackend):
    """wgpu 0.33, with waits and reads that are faster and safer than its own."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        # Spinning would take a core from a software adapter.
        self._spins = not self.is_software
        self._on_mapped = _map_callback(self._ffi)
        self._on_done = _done_callback(self._ffi)

    def is_inherited(self) -> bool:
        # The poll thread does not survive a fork.
        poller = self.device._poller
        return poller is not None and not poller.is_alive()

    def wait(self) -> None:
        if not (self._spins and self._spin_until_idle()):
            self._sleep_until_idle()
        interruption.deliver()

    def _spin_until_idle(self) -> bool:
        """Poll briefly, and return whether the queue ran dry."""
        if self.device._poller is None:  # destroyed
            return False
        deadline = time.perf_counter() + _SPIN_SECONDS
        # Only the low byte of the result is set.
        while (
            not self._lib.wgpuDevicePoll(self.device._internal, 0, self._ffi.NULL) & 1
        ):
            if time.perf_counter() > deadline:
                return False
        return True

    def _sleep_until_idle(self) -> None:
        """Wait while wgpu's thread polls.

        wgpu's own wait never ends if the device is destroyed meanwhile, and after
        Ctrl-C it frees a callback that is still to be called.
        """
        poller, ticket = self.device._poller, next(_tickets)
        if poller is None:
            raise RuntimeError("the device was lost")
        request = self._request(
            "WGPUQueueWorkDoneCallbackInfo *", self._on_done, ticket
        )
        asleep = threading.Lock()
        asleep.acquire()
        polling = poller.get_token()

        def wake() -> None:
            polling.set_done()
            if asleep.locked():
                asleep.release()

        try:
            _sleepers[ticket] = wake
            queue = self.device.queue._internal
            self._lib.wgpuQueueOnSubmittedWorkDone(queue, request[0])
            while not asleep.acquire(timeout=_LOSS_CHECK_SECONDS):
                if not poller.is_alive():
                    raise RuntimeError("the device was lost")
        finally:
            _sleepers.pop(ticket, None)
            polling.set_done()

    def read(self, staging: Any, size: int, into: Pieces) -> None:
        # wgpu's `map_sync` would submit again, build a callback and wake a thread.
        ticket, outcomes = next(_tickets), _outcomes
        try:
            self._map(staging, size, ticket)
            # Another thread's poll may be the one that is running the callback.
            deadline = math.inf
            while outcomes[ticket] is None and time.perf_counter() < deadline:
                self.wait()
                deadline = min(deadline, time.perf_counter() + _CALLBACK_SECONDS)
            self._copy_out(staging, size, into, ticket)
        finally:
            outcomes.pop(ticket, None)

    def start_mapping(self, staging: Any, into: Pieces) -> PendingRead:
        return _WgpuRead(self, staging, into)

    def _map(self, staging: Any, size: int, ticket: int) -> None:
        lib, handle = self._lib, staging._internal
        _outcomes[ticket] = None
        request = self._request("WGPUBufferMapCallbackInfo *", self._on_mapped, ticket)
        lib.wgpuBufferMapAsync(handle, lib.WGPUMapMode_Read, 0, size, request[0])

    def _copy_out(self, staging: Any, size: int, into: Pieces, ticket: int) -> None:
        lib, handle = self._lib, staging._internal
        interruption.deliver()
        if self.device._poller is None:  # destroyed, which unmaps every buffer
            raise RuntimeError("the device was lost")
        if _outcomes[ticket] != lib.WGPUMapAsyncStatus_Success:
            raise RuntimeError("a buffer could not be mapped")
        mapped = lib.wgpuBufferGetConstMappedRange(handle, 0, size)
        copy_pieces(self._ffi, mapped, staging, into)
        _outcomes[ticket] = _UNMAPPED
        lib.wgpuBufferUnmap(handle)

    def _request(self, kind: str, callback: Any, ticket: int) -> Any:
        request = self._ffi.new(kind)
        request.mode = self._lib.WGPUCallbackMode_AllowProcessEvents
        request.callback = callback
        request.userdata1 = self._ffi.cast("void *", ticket)
        return request


class _WgpuRead(PendingRead):
    backend: RawWgpu

    def __init__(self, backend: RawWgpu, staging: Any, into: Pieces) -> None:
        super().__init__(backend, staging, into)
        self._ticket = next(_tickets)
        weakref.finalize(self, _outcomes.pop, self._ticket, None)
        backend._map(staging, self.size, self._ticket)

    def attempt(self) -> bool:
        backend, device = self.backend, self.backend.device
        if device._poller is None:
            raise RuntimeError("the device was lost")
        backend._lib.wgpuDevicePoll(device._internal, 0, backend._ffi.NULL)
        interruption.deliver()
        if (outcome := _outcomes[self._ticket]) not in (None, _UNMAPPED):
            backend._copy_out(self.staging, self.size, self.into, self._ticket)
        return outcome is not None
