"""Fast paths through wgpu's cffi layer. No other module touches wgpu's insides.

Raw calls skip the Python wrappers, not validation: errors still surface at the
wrapped `finish()`.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .commands import Compute

_BACKEND = "wgpu.backends.wgpu_native"
_TESTED_VERSIONS = ((0, 33),)
# Waking wgpu's poll thread takes longer than a short replay's tail does.
_SPIN_SECONDS = 0.002
_CALLBACK_SECONDS = 5.0
_LOSS_CHECK_SECONDS = 0.1

# The status of each mapping that someone still waits for.
_outcomes: dict[int, int | None] = {}
# How to wake each thread that still waits for the queue.
_sleepers: dict[int, Callable[[], None]] = {}
_tickets = itertools.count(1)


@functools.cache
def _map_callback(ffi: Any) -> Any:
    """Never freed, since wgpu calls it even for a mapping that was abandoned."""

    def on_mapped(status: int, message: Any, userdata: Any, unused: Any) -> None:
        ticket = int(ffi.cast("uintptr_t", userdata))
        if ticket in _outcomes:
            _outcomes[ticket] = status

    return ffi.callback("WGPUBufferMapCallback", on_mapped)


@functools.cache
def _done_callback(ffi: Any) -> Any:
    """Never freed, since wgpu calls it even for a wait that was abandoned."""

    def on_done(status: int, message: Any, userdata: Any, unused: Any) -> None:
        if wake := _sleepers.get(int(ffi.cast("uintptr_t", userdata))):
            wake()

    return ffi.callback("WGPUQueueWorkDoneCallback", on_done)


class Native:
    def __init__(self, device: Any) -> None:
        module = importlib.import_module(f"{_BACKEND}._ffi")
        self._device, self._lib, self._null = device, module.lib, module.ffi.NULL
        self._ffi = module.ffi
        self._on_mapped = module.ffi.new("WGPUBufferMapCallbackInfo *")
        self._on_mapped.mode = module.lib.WGPUCallbackMode_AllowProcessEvents
        self._on_mapped.callback = _map_callback(module.ffi)
        self._on_done = _done_callback(module.ffi)

    @staticmethod
    def for_device(device: Any) -> Native | None:
        """Return the fast paths, or None on any other version or backend."""
        if type(device).__module__ != f"{_BACKEND}._api":
            return None
        version = tuple(sys.modules["wgpu"].version_info[:2])
        return Native(device) if version in _TESTED_VERSIONS else None

    def is_inherited(self) -> bool:
        """Whether the device came through a fork, which its poll thread did not."""
        poller = self._device._poller
        return poller is not None and not poller.is_alive()

    def encode_pass(self, compute_pass: Any, run: Sequence[Compute]) -> None:
        lib, null, handle = self._lib, self._null, compute_pass._internal
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_group = lib.wgpuComputePassEncoderSetBindGroup
        direct = lib.wgpuComputePassEncoderDispatchWorkgroups
        indirect = lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect
        current = None
        for command in run:
            if command.pipeline is not current:
                current = command.pipeline
                set_pipeline(handle, current._internal)
            set_group(handle, 0, command.group._internal, 0, null)
            if command.indirect is None:
                x, y, z = command.grid
                direct(handle, x, y, z)
            else:
                indirect(handle, command.indirect._internal, 0)

    def submission(self, finished: Any) -> Callable[[], None]:
        """Return a submit that runs no Python, so that Ctrl-C cannot land inside it."""
        queue = self._device.queue._internal
        return functools.partial(
            self._lib.wgpuQueueSubmit, queue, 1, [finished._internal]
        )

    def spin_until_idle(self) -> bool:
        """Poll briefly, and return whether the queue ran dry."""
        if self._device._poller is None:  # destroyed
            return False
        deadline = time.perf_counter() + _SPIN_SECONDS
        # Only the low byte of the result is set.
        while not self._lib.wgpuDevicePoll(self._device._internal, 0, self._null) & 1:
            if time.perf_counter() > deadline:
                return False
        return True

    def sleep_until_idle(self) -> None:
        """Wait while wgpu's thread polls.

        wgpu's own wait never ends if the device is destroyed meanwhile, and after
        Ctrl-C it frees a callback that is still to be called.
        """
        poller, ticket = self._device._poller, next(_tickets)
        if poller is None:
            raise RuntimeError("the device was lost")
        request = self._ffi.new("WGPUQueueWorkDoneCallbackInfo *")
        request.mode = self._lib.WGPUCallbackMode_AllowProcessEvents
        request.callback = self._on_done
        request.userdata1 = self._ffi.cast("void *", ticket)
        asleep = threading.Lock()
        asleep.acquire()
        polling = poller.get_token()

        def wake() -> None:
            polling.set_done()
            asleep.release()

        try:
            _sleepers[ticket] = wake
            queue = self._device.queue._internal
            self._lib.wgpuQueueOnSubmittedWorkDone(queue, request[0])
            while not asleep.acquire(timeout=_LOSS_CHECK_SECONDS):
                if not poller.is_alive():
                    raise RuntimeError("the device was lost")
        finally:
            _sleepers.pop(ticket, None)
            polling.set_done()

    def read(
        self, staging: Any, size: int, into: memoryview, wait: Callable[[], None]
    ) -> None:
        """Copy out of a buffer whose own copy has been submitted.

        wgpu's `map_sync` would submit again, build a callback and wake a thread.
        """
        lib, handle, outcomes = self._lib, staging._internal, _outcomes
        ticket = next(_tickets)
        outcomes[ticket] = None
        try:
            self._on_mapped.userdata1 = self._ffi.cast("void *", ticket)
            lib.wgpuBufferMapAsync(
                handle, lib.WGPUMapMode_Read, 0, size, self._on_mapped[0]
            )
            # Another thread's poll may be the one that is running the callback.
            deadline = math.inf
            while outcomes[ticket] is None and time.perf_counter() < deadline:
                wait()
                deadline = min(deadline, time.perf_counter() + _CALLBACK_SECONDS)
            if outcomes[ticket] != lib.WGPUMapAsyncStatus_Success:
                raise RuntimeError("a buffer could not be mapped")
        finally:
            del outcomes[ticket]
        mapped = lib.wgpuBufferGetConstMappedRange(handle, 0, size)
        self._ffi.memmove(into, mapped, len(into))
        lib.wgpuBufferUnmap(handle)

    def nanoseconds_per_tick(self) -> float:
        queue = self._device.queue._internal
        return float(self._lib.wgpuQueueGetTimestampPeriod(queue))
