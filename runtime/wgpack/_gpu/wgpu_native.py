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
from .backend import Backend, Read
from .flags import MAP_READ
from .forks import FORKED
from .raw import RawBackend, interruption

_THREADS = "max-compute-invocations-per-workgroup"
# Waking wgpu's poll thread takes longer than a short replay's tail does.
_SPIN_SECONDS = 0.002
_CALLBACK_SECONDS = 5.0
_LOSS_CHECK_SECONDS = 0.1

# Who is to be told the status of each mapping or wait that is still wanted.
_listeners: dict[int, Callable[[int], None]] = {}
_tickets = itertools.count(1)


@functools.cache
def _callback(ffi: Any, kind: str) -> Any:
    """Never freed, since wgpu calls it even for what was abandoned."""

    def tell(status: int, message: Any, userdata: Any, unused: Any) -> None:
        if listener := _listeners.get(int(ffi.cast("uintptr_t", userdata))):
            listener(status)

    def tell_again(_: Any, error: BaseException, traceback: Any) -> None:
        # Someone waits, so even after Ctrl-C it must be told, if need be twice.
        interruption.error, given = error, traceback.tb_frame.f_locals
        tell(given["status"], None, given["userdata"], None)

    return ffi.callback(kind, tell, onerror=tell_again)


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
        # The poll thread does not survive a fork.
        if device._poller is not None and not device._poller.is_alive():
            raise Error(FORKED)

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
        self._check_alive()
        request = self._request("WGPUQueueWorkDoneCallback", ticket)
        asleep = threading.Lock()
        asleep.acquire()
        polling = poller.get_token()

        def wake(status: int) -> None:
            polling.set_done()
            if asleep.locked():
                asleep.release()

        try:
            _listeners[ticket] = wake
            queue = self.device.queue._internal
            self._lib.wgpuQueueOnSubmittedWorkDone(queue, request)
            while not asleep.acquire(timeout=_LOSS_CHECK_SECONDS):
                if not poller.is_alive():
                    raise RuntimeError("the device was lost")
        finally:
            _listeners.pop(ticket, None)
            polling.set_done()

    def start_read(self, read: Read) -> None:
        # wgpu's `map_sync` would submit again, build a callback and wake a thread.
        ticket, read.mapping = next(_tickets), []  # Empty until its status comes.
        weakref.finalize(read, _listeners.pop, ticket, None)
        _listeners[ticket] = read.mapping.append
        request = self._request("WGPUBufferMapCallback", ticket)
        handle = read.staging._internal
        self._lib.wgpuBufferMapAsync(handle, MAP_READ, 0, read.size, request)

    def _is_mapped(self, read: Read, waits: bool) -> bool:
        told, deadline = read.mapping, math.inf
        self._check_alive()
        if not waits:
            self._lib.wgpuDevicePoll(self.device._internal, 0, self._ffi.NULL)
        # Another thread's poll may be the one that is running the callback.
        while waits and not told and time.perf_counter() < deadline:
            self.wait()
            deadline = min(deadline, time.perf_counter() + _CALLBACK_SECONDS)
        interruption.deliver()
        self._check_alive()  # Destroying a device unmaps every buffer.
        status = told[:1]
        if (status or waits) and status != [self._lib.WGPUMapAsyncStatus_Success]:
            raise RuntimeError("a buffer could not be mapped")
        return bool(status)

    def _check_alive(self) -> None:
        if self.device._poller is None:
            raise RuntimeError("the device was lost")

    def _request(self, kind: str, ticket: int) -> Any:
        request = self._ffi.new(f"{kind}Info *")
        request.mode = self._lib.WGPUCallbackMode_AllowProcessEvents
        request.callback = _callback(self._ffi, kind)
        request.userdata1 = self._ffi.cast("void *", ticket)
        return request[0]
