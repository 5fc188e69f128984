"""Calls straight into webgpu.h, which both backends implement behind cffi.

They skip the Python wrappers, not validation: a pass's errors still surface at the
wrapped `finish()`.
"""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .backend import Backend, BufferRange
from .commands import Compute


class _Interruption(threading.local):
    """A Ctrl-C that landed in a callback, where cffi would swallow it."""

    error: BaseException | None = None

    def deliver(self) -> None:
        if (error := self.error) is not None:
            self.error = None
            raise error


interruption = _Interruption()


class RawBackend(Backend):
    """The fast paths, for the versions whose insides have been tested."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._api = api = sys.modules[type(device).__module__]
        self._lib, self._ffi = api.lib, api.ffi

    def bind_group(self, layout: Any, ranges: Sequence[BufferRange]) -> Any:
        # By position, since cffi is slow to look fields up by name.
        null = self._ffi.NULL
        entries = self._ffi.new(
            "WGPUBindGroupEntry[]",
            [
                (null, i, buffer._internal, offset, size)
                for i, (buffer, offset, size) in enumerate(ranges)
            ],
        )
        request = self._ffi.new(
            "WGPUBindGroupDescriptor *",
            (null, (), layout._internal, len(ranges), entries),
        )
        # `libf` has the same functions as `lib`, and raises their errors.
        group = self._api.libf.wgpuDeviceCreateBindGroup(self.device._internal, request)
        return self._api.GPUBindGroup("", group, self.device)

    def submission(self, finished: Any) -> Callable[[], None]:
        """Return a submit that runs no Python, so that Ctrl-C cannot land inside it."""
        queue = self.device.queue._internal
        return functools.partial(
            self._lib.wgpuQueueSubmit, queue, 1, [finished._internal]
        )

    def encode_pass(self, compute_pass: Any, run: Sequence[Compute]) -> None:
        lib, null, handle = self._lib, self._ffi.NULL, compute_pass._internal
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
