"""Fast paths through wgpu's cffi layer. No other module touches wgpu's insides.

Raw calls skip the Python wrappers, not validation: errors still surface at the
wrapped `finish()`.
"""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Sequence
from typing import Any

from ._commands import Compute

_BACKEND = "wgpu.backends.wgpu_native"
_TESTED_VERSIONS = ((0, 33),)
# Waking wgpu's poll thread takes longer than a short replay's tail does.
_SPIN_SECONDS = 0.002


class Native:
    def __init__(self, device: Any) -> None:
        module = importlib.import_module(f"{_BACKEND}._ffi")
        self._device, self._lib, self._null = device, module.lib, module.ffi.NULL

    @staticmethod
    def for_device(device: Any) -> Native | None:
        """Return the fast paths, or None on any other version or backend."""
        if type(device).__module__ != f"{_BACKEND}._api":
            return None
        version = tuple(sys.modules["wgpu"].version_info[:2])
        return Native(device) if version in _TESTED_VERSIONS else None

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

    def map_for_reading(self, buffer: Any, size: int, *, spin: bool) -> None:
        """Map a buffer whose copy has been submitted, without wgpu's extra submit."""
        promise = buffer.map_async("READ_NOSYNC", 0, size)
        if spin:
            self.spin_until_idle()
        promise.sync_wait()

    def nanoseconds_per_tick(self) -> float:
        queue = self._device.queue._internal
        return float(self._lib.wgpuQueueGetTimestampPeriod(queue))
