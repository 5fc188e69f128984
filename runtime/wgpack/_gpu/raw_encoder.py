"""A command encoder without the descriptors and records of wgpu's and wgpudawn's own.

It has only the methods that `commands.encode` calls. Like their objects, these
keep their handles as `_internal`, which is all that `RawBackend` reads.
"""

from typing import Any


class Handle:
    """Releases a handle when dropped, without the logging and counting of wgpu's."""

    __slots__ = ("__weakref__", "_api", "_internal")

    def __init__(self, api: Any, handle: Any, release: Any) -> None:
        self._api, self._internal = api, api.ffi.gc(handle, release)


class _Pass(Handle):
    __slots__ = ()

    def end(self) -> None:
        self._api.lib.wgpuComputePassEncoderEnd(self._internal)


class Encoder(Handle):
    """The errors of all its methods are kept until `finish`."""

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
