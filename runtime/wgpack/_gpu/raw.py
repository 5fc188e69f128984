"""Calls straight into webgpu.h, which both backends implement behind cffi.

They skip the Python wrappers, not validation: a pass's errors still surface at the
wrapped `finish()`.
"""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._ops import Dispatch
from .backend import Backend, Read

# One core copies far more slowly than the bus does, above all into fresh pages.
_BYTES_A_THREAD, _MOST_THREADS = 6 << 20, 4


def copy_bytes(target: memoryview, source: memoryview, owner: object) -> None:
    """Copy to or from mapped memory, which `owner` keeps alive even after Ctrl-C."""
    count = min(len(target) // _BYTES_A_THREAD, _MOST_THREADS)
    if count < 2:
        target[:] = source
        return
    # NumPy lets other threads run while it copies.
    ends = (
        np.array_split(np.frombuffer(end, np.uint8), count) for end in (target, source)
    )
    first, *rest = zip(*ends, strict=True)
    threads = [
        threading.Thread(target=lambda *part: np.copyto(*part[:2]), args=(*part, owner))
        for part in rest
    ]
    for thread in threads:
        try:
            thread.start()
        except RuntimeError:  # Python starts none once it is shutting down.
            thread.run()
    np.copyto(*first)
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()


class _Interruption(threading.local):
    """A Ctrl-C that landed in a callback, where cffi would swallow it."""

    error: BaseException | None = None

    def deliver(self) -> None:
        if (error := self.error) is not None:
            self.error = None
            raise error


interruption = _Interruption()


class Handle:
    """Releases `_internal` as wgpu's objects do, without their logging and counting."""

    __slots__ = ("_api", "_internal")

    def __init__(self, api: Any, handle: Any, release: Any) -> None:
        self._api, self._internal = api, api.ffi.gc(handle, release)


class _Pass(Handle):
    __slots__ = ()

    def end(self) -> None:
        self._api.lib.wgpuComputePassEncoderEnd(self._internal)


class Encoder(Handle):
    """A command encoder without the descriptors and records of the backends' own.

    It has only the methods that `commands.encode` calls, whose errors are all kept
    until `finish`.
    """

    __slots__ = ()

    def __init__(self, api: Any, device: Any) -> None:
        handle = api.lib.wgpuDeviceCreateCommandEncoder(device._internal, api.ffi.NULL)
        super().__init__(api, handle, api.lib.wgpuCommandEncoderRelease)

    def begin_compute_pass(self) -> _Pass:
        api = self._api
        handle = api.lib.wgpuCommandEncoderBeginComputePass(
            self._internal, api.ffi.NULL
        )
        return _Pass(api, handle, api.lib.wgpuComputePassEncoderRelease)

    def clear_buffer(self, buffer: Any, offset: int, size: int) -> None:
        clear = self._api.lib.wgpuCommandEncoderClearBuffer
        clear(self._internal, buffer._internal, offset, size)

    def copy_buffer_to_buffer(
        self, source: Any, start: int, target: Any, offset: int, size: int
    ) -> None:
        copy = self._api.lib.wgpuCommandEncoderCopyBufferToBuffer
        copy(self._internal, source._internal, start, target._internal, offset, size)

    # These are rare, and the backends' own read nothing of an encoder but its handle.

    def copy_buffer_to_texture(self, *arguments: Any) -> None:
        self._api.GPUCommandEncoder.copy_buffer_to_texture(self, *arguments)

    def copy_texture_to_buffer(self, *arguments: Any) -> None:
        self._api.GPUCommandEncoder.copy_texture_to_buffer(self, *arguments)

    def copy_texture_to_texture(self, *arguments: Any) -> None:
        self._api.GPUCommandEncoder.copy_texture_to_texture(self, *arguments)

    def finish(self) -> Handle:
        api = self._api
        handle = api.libf.wgpuCommandEncoderFinish(self._internal, api.ffi.NULL)
        return Handle(api, handle, api.lib.wgpuCommandBufferRelease)


def _request(ffi: Any, count: int) -> tuple[Any, Any, list[Any]]:
    """Return a bind group's descriptor, its array, and that's numbered items."""
    array = ffi.new("WGPUBindGroupEntry[]", [{"binding": i} for i in range(count)])
    fields = {"entryCount": count, "entries": array}
    return ffi.new("WGPUBindGroupDescriptor *", fields), array, [*enumerate(array)]


class RawBackend(Backend):
    """The fast paths, for the versions whose insides have been tested."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._api = api = sys.modules[type(device).__module__]
        self._lib, self._ffi = api.lib, api.ffi
        # Filling a descriptor in again, under the engine's lock, is far quicker than
        # making one.
        self._request_for = functools.cache(functools.partial(_request, api.ffi))

    def bind_group(self, layout: Any, resources: Sequence[Any]) -> Any:
        """Return only a handle, which is released when it is dropped."""
        request, _, entries = self._request_for(len(resources))
        try:
            for i, entry in entries:
                buffer, entry.offset, entry.size = resources[i]
                entry.buffer = buffer._internal
        except (TypeError, ValueError):  # It is a texture or a sampler.
            wrapped = super().bind_group(layout, resources)
            self._lib.wgpuBindGroupAddRef(group := wrapped._internal)
        else:
            request.layout = layout._internal
            # `libf` has the same functions as `lib`, and raises their errors.
            create = self._api.libf.wgpuDeviceCreateBindGroup
            group = create(self.device._internal, request)
        return self._ffi.gc(group, self._lib.wgpuBindGroupRelease)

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
            set_group(handle, 0, command.group, len(offsets), offsets)
            if command.is_indirect:
                block = command.memory[-1]
                indirect(
                    handle, block.buffer._internal, block.offset + command.grid_offset
                )
            else:
                x, y, z = command.value.grid
                direct(handle, x, y, z)

    def finish_read(self, read: Read, waits: bool) -> None:
        if self._is_mapped(read, waits):
            handle, size = read.staging._internal, read.size
            start = self._lib.wgpuBufferGetConstMappedRange(handle, 0, size)
            mapped = self._mapped(start, size)
            for at, piece in read.into:
                copy_bytes(piece, mapped[at : at + len(piece)], read.staging)
            read.is_done = True
            self._lib.wgpuBufferUnmap(handle)

    def _is_mapped(self, read: Read, waits: bool) -> bool:
        raise NotImplementedError

    def _check_alive(self) -> None:
        """Raise if the device is known to be lost."""

    def _mapped(self, start: Any, size: int) -> memoryview:
        if not start:
            self._check_alive()
            raise RuntimeError("a buffer could not be mapped")
        return memoryview(self._ffi.buffer(start, size))
