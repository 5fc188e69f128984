"""Calls straight into webgpu.h, which both backends implement behind cffi.

They skip the Python wrappers, not validation: a pass's errors still surface at the
wrapped `finish()`.
"""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .._ops import Dispatch
from .backend import Backend, BufferRange, Pieces
from .host_copy import copy_bytes
from .raw_encoder import Encoder, Handle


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
        # For a number of bindings: a descriptor, the array that it points to, and that
        # array's entries. Filling them in again is far quicker than making them.
        self._requests: dict[int, tuple[Any, Any, list[Any]]] = {}

    def bind_group(self, layout: Any, ranges: Sequence[BufferRange]) -> Any:
        count = len(ranges)
        # Taken out while in use, so that no other thread can fill it in.
        spare = self._requests.pop(count, None) or self._new_request(count)
        request, _, entries = spare
        request.layout = layout._internal
        for i, entry in enumerate(entries):
            buffer, entry.offset, entry.size = ranges[i]
            entry.buffer = buffer._internal
        # `libf` has the same functions as `lib`, and raises their errors.
        group = self._api.libf.wgpuDeviceCreateBindGroup(self.device._internal, request)
        self._requests[count] = spare
        return Handle(self._api, group, self._lib.wgpuBindGroupRelease)

    def _new_request(self, count: int) -> tuple[Any, Any, list[Any]]:
        new = self._ffi.new
        array = new("WGPUBindGroupEntry[]", [{"binding": i} for i in range(count)])
        fields = {"entryCount": count, "entries": array}
        return new("WGPUBindGroupDescriptor *", fields), array, list(array)

    def new_encoder(self) -> Encoder:
        return Encoder(self._api, self.device)

    def write(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        where = self.device.queue._internal, buffer._internal, offset
        with self._ffi.from_buffer(data) as source:
            self._api.libf.wgpuQueueWriteBuffer(*where, source, len(data))

    def submission(self, finished: Any) -> Callable[[], None]:
        """Return a submit that runs no Python, so that Ctrl-C cannot land inside it."""
        queue = self.device.queue._internal
        return functools.partial(
            self._lib.wgpuQueueSubmit, queue, 1, [finished._internal]
        )

    def encode_pass(self, compute_pass: Any, run: Sequence[Dispatch]) -> None:
        lib, handle = self._lib, compute_pass._internal
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_group = lib.wgpuComputePassEncoderSetBindGroup
        direct = lib.wgpuComputePassEncoderDispatchWorkgroups
        indirect = lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect
        current = None
        for command in run:
            if command.pipeline is not current:
                current = command.pipeline
                set_pipeline(handle, current._internal)
            offsets = command.offsets
            set_group(handle, 0, command.group._internal, len(offsets), offsets)
            if command.is_indirect:
                block = command.memory[-1]
                indirect(
                    handle, block.buffer._internal, block.offset + command.grid_offset
                )
            else:
                x, y, z = command.value.grid
                direct(handle, x, y, z)

    def _check_alive(self) -> None:
        """Raise if the device is known to be lost."""

    def _copy_pieces(self, staging: Any, size: int, into: Pieces) -> None:
        start = self._lib.wgpuBufferGetConstMappedRange(staging._internal, 0, size)
        mapped = self._mapped(start, size)
        for at, piece in into:
            copy_bytes(piece, mapped[at : at + len(piece)], staging)

    def _mapped(self, start: Any, size: int) -> memoryview:
        if not start:
            self._check_alive()
            raise RuntimeError("a buffer could not be mapped")
        return memoryview(self._ffi.buffer(start, size))
