"""The second backend: wgpudawn, which is wgpu-py's API on Chromium's Dawn.

As WebGPU requires, a lost Dawn device takes every call without a word and does
nothing. `RawDawn` therefore asks about a loss at each submit, wait and upload.
"""

import functools
import importlib
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .._spec.textures import FORMATS, Kind, TextureKind
from .backend import Backend, Fault, Read, Resource, T
from .flags import COPY_DST, COPY_SRC, MAP_READ, MAP_WRITE, TEXTURE_USAGES
from .raw import RawBackend, copy_bytes, interruption

EXTRAS = "wgpudawn.backends.dawn.extras"
SUBGROUP_MATRIX = "chromium-experimental-subgroup-matrix"
SYNCHRONIZED = "implicit-device-synchronization"
TESTED_DAWN = 0, 32, 0, 4
# Waking from the driver's wait takes longer than a short replay's tail does.
_SPIN_SECONDS = 0.004
# How long a wait may keep Ctrl-C, and other threads' submits, waiting.
_SLICE_NANOSECONDS = 2_000_000
# Dawn allocates new staging memory for large writes, which takes five times as long
# as the copy. So those take turns in two buffers of our own.
_LARGE_WRITE = 1 << 20
_STAGE_BYTES = 8 << 20
# Dawn takes as long to check an indirect dispatch as to launch this many workgroups.
_CHECKED_DIRECT_BOUND = 1 << 20


# Its `message` is what a callback leaves for the thread that waits, in which it runs.
_outcome = threading.local()
# The future loss of each device that a runtime has used, by its number.
_losses: dict[int, Any] = {}
# A device does not say how it was made.
unchecked_devices = weakref.WeakSet[Any]()


@functools.cache
def _callback(ffi: Any, kind: str) -> Any:
    """Never freed, since Dawn may call it even for a wait that was abandoned."""

    def note(*arguments: Any) -> None:
        # Every callback's arguments end with a message and two pointers.
        if (text := arguments[-3]).length:
            message = ffi.string(text.data, text.length)
            _outcome.message = message.decode(errors="replace")

    def keep(_: Any, error: BaseException, traceback: Any) -> None:
        interruption.error = error

    return ffi.callback(kind, note, onerror=keep)


class Dawn(Backend):
    """What holds for every version of wgpudawn."""

    name = "dawn"

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.is_thread_safe = SYNCHRONIZED in device.features
        if not self.is_software and device not in unchecked_devices:
            self.direct_bound = _CHECKED_DIRECT_BOUND

    def _more_features(self) -> set[str]:
        if SUBGROUP_MATRIX not in self.device.features:
            return set()
        extras = importlib.import_module(EXTRAS)
        properties = extras.get_adapter_properties(self.device.adapter)
        names = set()
        for c in properties.get("subgroup_matrix_configs", ()):
            types = f"{c['component_type']}-{c['result_component_type']}"
            names.add(f"subgroup-matrix-{types}-{c['m']}x{c['n']}x{c['k']}")
            if c["min_subgroup_size"] == c["max_subgroup_size"]:
                names.add(f"subgroup-size-{c['min_subgroup_size']}")
        return names

    def _try_binding(self, buffer: Any) -> None:
        self._try_group("read", (buffer, 0, 4))

    def _try_texture(self, texture: Any) -> None:
        device, end = self.device, {"texture": texture}
        rows = {"bytes_per_row": 256, "rows_per_image": 1}
        if texture.usage & TEXTURE_USAGES["COPY_DST"]:
            device.queue.write_texture(end, bytes(4), rows, (0, 0, 1))
        elif texture.usage & TEXTURE_USAGES["COPY_SRC"]:
            target = {"buffer": device.create_buffer(size=16, usage=COPY_DST), **rows}
            encoder = device.create_command_encoder()
            encoder.copy_texture_to_buffer(end, target, (1, 1, 1))
            device.queue.submit([encoder.finish()])
        elif texture.usage & TEXTURE_USAGES["TEXTURE_BINDING"]:
            sample = FORMATS[texture.format].sample
            kind = TextureKind(texture.dimension, "sampled", sample, False)
            self._try_group(kind, (texture, kind))
        elif texture.usage & TEXTURE_USAGES["STORAGE_BINDING"]:
            kind = TextureKind(texture.dimension, "write", texture.format, False)
            self._try_group(kind, (texture, kind))

    def _try_group(self, kind: Kind, resource: Resource) -> None:
        # The public encoder takes no bare handle, which `RawDawn` would make.
        group = Backend.bind_group(self, self.group_layout([kind]), [resource])
        # Dawn notices what is destroyed only at submit, and then drops the batch.
        encoder = self.device.create_command_encoder()
        compute_pass = encoder.begin_compute_pass()
        compute_pass.set_bind_group(0, group)
        compute_pass.end()
        self.device.queue.submit([encoder.finish()])


class RawDawn(Dawn, RawBackend):
    """The tested version, with fast waits, and errors that reach the right thread."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._instance = self._api.get_wgpu_instance()
        self._loss = self._lib.wgpuDeviceGetLostFuture(device._internal)
        # Dawn keeps 70 KB of a dropped device until someone hears of its loss.
        for number, loss in _losses.copy().items():
            if self._has_happened(loss):
                _losses.pop(number, None)
        _losses[self._loss.id] = self._loss
        # Spinning would take a core from a software adapter.
        self._spin_seconds = 0.0 if self.is_software else _SPIN_SECONDS
        self._stages: list[Any] = []
        self._when_done = self._request("WGPUQueueWorkDoneCallback")
        self._when_mapped = self._request("WGPUBufferMapCallback")
        self._when_popped = self._request("WGPUPopErrorScopeCallback")
        # The futures of reads that were dropped. Each holds a buffer until it is asked.
        self._dropped: deque[Any] = deque()

    def check(self) -> None:
        self._check_alive()
        while self._dropped and self._has_happened(self._dropped[0]):
            self._dropped.popleft()
        if (errors := self._api.error_handler).pending:
            errors.raise_pending()

    def _check_alive(self) -> None:
        if self._has_happened(self._loss):
            # wgpudawn would raise these in its next call, for whichever device.
            self._api.error_handler.log_pending()
            raise RuntimeError("the device was lost")

    def attempt(self, fault: Fault, action: Callable[[], T]) -> T:
        # wgpudawn keeps one list of errors, and raises them in whichever thread
        # calls next. Dawn's error scopes belong to a thread.
        lib, handle = self._lib, self.device._internal
        wanted = getattr(lib, f"WGPUErrorFilter_{fault}")
        _outcome.message = ""
        try:
            lib.wgpuDevicePushErrorScope(handle, wanted)
            result = action()
        finally:
            self._has_happened(lib.wgpuDevicePopErrorScope(handle, self._when_popped))
        self._check_alive()
        if _outcome.message:
            raise RuntimeError(_outcome.message)
        return result

    def write(self, buffer: Any, offset: int, data: bytes | memoryview) -> None:
        if len(data) < _LARGE_WRITE:
            super().write(buffer, offset, data)
            return
        for start in range(0, len(data), _STAGE_BYTES):
            piece = data[start : start + _STAGE_BYTES]
            # Taken out while mapped, so that an interrupted write cannot leave it so.
            if len(self._stages) > 1:
                stage = self._stages.pop(0)
            else:
                stage = self.create_buffer(_STAGE_BYTES, MAP_WRITE | COPY_SRC)
            self._await(self._map(stage, _STAGE_BYTES, MAP_WRITE))
            mapped = self._lib.wgpuBufferGetMappedRange(stage._internal, 0, len(piece))
            copy_bytes(self._mapped(mapped, len(piece)), memoryview(piece), stage)
            self._lib.wgpuBufferUnmap(stage._internal)
            encoder = self.new_encoder()
            encoder.copy_buffer_to_buffer(stage, 0, buffer, offset + start, len(piece))
            finished = encoder.finish()
            self.submission(finished)()
            self._stages.append(stage)

    def wait(self) -> None:
        lib, queue = self._lib, self.device.queue._internal
        ask = lib.wgpuQueueOnSubmittedWorkDone
        self._await(self.attempt("Validation", lambda: ask(queue, self._when_done)))
        # This frees the memory that the finished work held.
        lib.wgpuDeviceTick(self.device._internal)

    def start_read(self, read: Read) -> None:
        future = self._map(read.staging, read.size, MAP_READ)
        read.mapping = future, weakref.finalize(read, self._dropped.append, future)

    def _is_mapped(self, read: Read, waits: bool) -> bool:
        future, if_dropped = read.mapping
        if not waits and not self._has_happened(future):
            self._check_alive()
            return False
        self._await(future)
        if_dropped.detach()
        if not waits:  # Even a loop of these must free what finished work held.
            self._lib.wgpuDeviceTick(self.device._internal)
        return True

    def _map(self, staging: Any, size: int, mode: int) -> Any:
        """Return the future of a mapping."""
        lib = self._lib
        request = staging._internal, mode, 0, size, self._when_mapped
        return self.attempt("Validation", lambda: lib.wgpuBufferMapAsync(*request))

    def _try_binding(self, buffer: Any) -> None:
        if not buffer.usage & COPY_DST:
            return super()._try_binding(buffer)
        # An empty write is cheaper, and is checked even when validation is off.
        queue, nothing = self.device.queue._internal, self._ffi.NULL
        self._lib.wgpuQueueWriteBuffer(queue, buffer._internal, 0, nothing, 0)

    def _await(self, future: Any) -> None:
        deadline = time.perf_counter() + self._spin_seconds
        patience = 0
        while not self._has_happened(future, patience):
            if time.perf_counter() > deadline:
                patience = _SLICE_NANOSECONDS
                self._check_alive()
        self._check_alive()

    def _has_happened(self, future: Any, nanoseconds: int = 0) -> bool:
        wait = self._ffi.new("WGPUFutureWaitInfo *", [future])
        self._lib.wgpuInstanceWaitAny(self._instance, 1, wait, nanoseconds)
        interruption.deliver()
        return bool(wait.completed)

    def _request(self, kind: str) -> Any:
        request = self._ffi.new(f"{kind}Info *")
        request.mode = self._lib.WGPUCallbackMode_WaitAnyOnly
        request.callback = _callback(self._ffi, kind)
        return request[0]
