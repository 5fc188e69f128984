"""Making a device, and choosing the backend object for any device."""

import contextlib
import importlib
import os
import re
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Literal

from .._errors import NO_ADAPTER_HINT, Error
from .._spec import textures
from . import dawn
from .backend import Backend
from .failures import Doing
from .wgpu_native import RawWgpu, Wgpu

BackendName = Literal["wgpu", "dawn"]
BACKENDS: tuple[BackendName, ...] = ("wgpu", "dawn")
# The tests change this, to run on each backend.
default_backend: BackendName = "wgpu"
_WANTED_FEATURES = (
    *("shader-f16", "subgroup", "subgroups", "timestamp-query"),
    dawn.SUBGROUP_MATRIX,
    *textures.FEATURES,
)
TESTED_WGPU = 0, 33


def backend_named(name: BackendName | None) -> BackendName:
    if name is None:
        return default_backend
    if not isinstance(name, str) or name not in BACKENDS:
        raise Error(f'backend is "wgpu" or "dawn", but got {name!r}')
    return name


def request_device(
    backend: BackendName | None = None,
    *,
    robust: bool = True,
    features: bool = True,
    limits: dict[str, int] | None = None,
) -> Any:
    """Return a new device, never wgpu's shared default one, which is the host's."""
    backend = backend_named(backend)
    if not robust and backend != "dawn":
        raise Error('robust=False needs backend="dawn": wgpu always checks')
    adapter = _request_dawn_adapter() if backend == "dawn" else _request_wgpu_adapter()
    wanted = [*(_WANTED_FEATURES if features else ()), dawn.SYNCHRONIZED]
    required = {
        "required_features": [name for name in wanted if name in adapter.features],
        "required_limits": adapter.limits | (limits or {}),
    }
    with Doing("making a device"):
        if backend == "dawn":
            device = _request_dawn_device(adapter, robust=robust, **required)
        else:
            device = adapter.request_device_sync(**required)
    # Dawn grants no less than WebGPU's defaults, but a runtime can still keep to less.
    device.limits.update(limits or {})
    # Both refer back to the device, which would keep it until a garbage collection.
    device._device = device.queue._device = weakref.proxy(device)
    return device


def backend_for(device: Any) -> Backend:
    if not all(hasattr(device, name) for name in ("queue", "features", "limits")):
        raise Error("Runtime(device) needs a wgpu GPUDevice")
    module = type(device).__module__
    if module.startswith("wgpudawn."):
        tested = sys.modules["wgpudawn"].version_info == dawn.TESTED_DAWN
        return dawn.RawDawn(device) if tested else dawn.Dawn(device)
    if module.startswith("wgpu.backends.wgpu_native."):
        tested = sys.modules["wgpu"].version_info[:2] == TESTED_WGPU
        return RawWgpu(device) if tested else Wgpu(device)
    return Backend(device)


# Starting wgpu.
_STRUCTS = """
    AdapterInfo BindGroupDescriptor BindGroupLayoutDescriptor BindGroupLayoutEntry
    BufferBindingLayout BufferDescriptor BufferMapCallbackInfo ChainedStruct
    CommandBufferDescriptor CommandEncoderDescriptor ComputePassDescriptor
    ComputePipelineDescriptor ComputeState DeviceDescriptor DeviceExtras
    DeviceLostCallbackInfo InstanceDescriptor Limits NativeLimits
    PipelineLayoutDescriptor QueueDescriptor QueueWorkDoneCallbackInfo
    RequestAdapterCallbackInfo RequestAdapterOptions RequestDeviceCallbackInfo
    ShaderModuleDescriptor ShaderSourceWGSL UncapturedErrorCallbackInfo
"""
_ARRAYS = "BindGroupEntry BindGroupLayout BindGroupLayoutEntry FeatureName"
_CALLBACKS = (
    "WGPURequestAdapterStatus, WGPUAdapter",
    "WGPURequestDeviceStatus, WGPUDevice",
    "WGPUDevice const *, WGPUDeviceLostReason",
    "WGPUDevice const *, WGPUErrorType",
)
# All that a first call names, spelt as wgpu spells it.
_TYPES = (
    *(f"WGPU{name} *" for name in _STRUCTS.split()),
    *(f"WGPU{name}[]" for name in _ARRAYS.split()),
    *(f"void({first}, WGPUStringView, void *, void *)" for first in _CALLBACKS),
    *("WGPUBufferMapCallback", "WGPUQueueWorkDoneCallback", "WGPUChainedStruct * "),
    *("char []", "uint8_t []", "uint8_t *", "uintptr_t", "void *"),
)


def _request_wgpu_adapter() -> Any:
    wgpu = importlib.import_module("wgpu")
    try:
        if wgpu.version_info[:2] == TESTED_WGPU:
            with contextlib.suppress(Exception):  # it only saves time
                # This loads the implementation that the next call would.
                api = importlib.import_module("wgpu.backends.auto").gpu.__module__
                _parse_types(importlib.import_module(api).ffi)
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except Exception as error:
        raise Error(f"no GPU adapter was found: {NO_ADAPTER_HINT}") from error


def _parse_types(ffi: Any) -> None:
    """Start wgpu sooner than it would alone.

    wgpu names its C types in strings. cffi parses each on first use, and each time
    reads all of webgpu.h's type names again, which is most of the time to a first
    result. As the parameters of one function they take one parse. They then go into
    cffi's cache, exactly as wgpu's own calls would have put them there, so nothing
    behaves differently.
    """
    # An array would decay to a pointer, so a pointer to it stands in.
    signature = f"void(*)({', '.join(_TYPES).replace('[]', '(*)[]')})"
    parsed, cache = ffi.typeof(signature), ffi._parsed_types
    if cache[signature] != (parsed, False):  # a cffi whose cache has another form
        return
    for name, kind in zip(_TYPES, parsed.args, strict=True):
        is_function = name.endswith(")")
        cache.setdefault(name, (kind.item if name.endswith("]") else kind, is_function))


# Starting Dawn.
_DAWN_API = "wgpudawn.backends.dawn._api"
# Dawn hides matrix units, and f16 on NVIDIA, unless it is started with these.
_TOGGLES = "allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"
# Baked shaders zero their own workgroup memory, wherever they need to, and the
# runtime has checked each command before Dawn sees it.
_UNCHECKED = "disable_robustness", "disable_workgroup_init", "skip_validation"
_UNWANTED = (
    # Browsers round timestamps, to about 0.1 ms.
    "timestamp_quantization",
    # This checks Dawn's own compiler, and slows every pipeline.
    "enable_spirv_validation",
)
_NO_DAWN_HINT = (
    "install your GPU's driver, or a software one that Dawn takes (conda-forge's "
    "mesa-lavapipe, named in VK_DRIVER_FILES; Debian 12's is too old)"
)
_WARNING = re.compile(rb"^Warning: (.*)\n(?:(?: -|    at) .*\n)*\n?", re.MULTILINE)
# What Dawn says of nearly every Vulkan driver.
_ROUTINE = "artificially reduced"
_STDERR = 2

_starting = threading.Lock()
# Dawn tries each driver only once in a process, and says only then why it will not do.
_refusals: list[str] = []


def _request_dawn_adapter() -> Any:
    with _starting:
        try:
            extras = importlib.import_module(dawn.EXTRAS)
        except ImportError as error:
            raise Error(
                f'backend="dawn" needs the extra dawn: install wgpack[dawn] ({error})'
            ) from None
        gpu = importlib.import_module("wgpudawn").gpu
        # wgpudawn would raise what a lost device left behind, in its next call.
        with contextlib.suppress(ImportError, AttributeError):  # an untested version
            importlib.import_module(_DAWN_API).error_handler.log_pending()
        try:
            with _warnings_held():
                # If Dawn has been started already, its settings stand.
                with contextlib.suppress(RuntimeError):
                    extras.set_instance_extras(enable_toggles=_TOGGLES)
                return gpu.request_adapter_sync(power_preference="high-performance")
        except Exception as error:
            said = f' (it says "{" ".join(_refusals)}")' if _refusals else ""
            message = f"Dawn found no GPU adapter{said}: {_NO_DAWN_HINT}"
            raise Error(message) from error


def _request_dawn_device(adapter: Any, *, robust: bool, **required: Any) -> Any:
    device = importlib.import_module(dawn.EXTRAS).request_device_sync(
        adapter,
        enable_toggles=() if robust else _UNCHECKED,
        disable_toggles=_UNWANTED,
        **required,
    )
    if not robust:
        dawn.unchecked_devices.add(device)
    return device


@contextlib.contextmanager
def _warnings_held() -> Iterator[None]:
    """Keep Dawn's warnings off stderr, and pass on all else that is written there.

    Dawn prints them from C, and has no setting or callback for them.
    """
    import tempfile  # slow to import, and wgpu has no need of it

    with contextlib.ExitStack() as stack:
        try:
            real = stack.enter_context(open(os.dup(_STDERR), "wb", buffering=0))
            held = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # no stderr, or no folder to write in
            held = None
        if held is None:
            yield
            return
        try:
            os.dup2(held.fileno(), _STDERR)
            yield
        finally:
            os.dup2(real.fileno(), _STDERR)
            held.seek(0)
            text = held.read()
            warnings = (
                line.decode(errors="replace") for line in _WARNING.findall(text)
            )
            _refusals.extend(line.strip() for line in warnings if _ROUTINE not in line)
            with contextlib.suppress(OSError):
                real.write(_WARNING.sub(b"", text))
