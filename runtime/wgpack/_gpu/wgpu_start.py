"""Starting wgpu, sooner than it would alone.

wgpu names its C types in strings. cffi parses each on first use, and each time reads
all of webgpu.h's type names again, which is most of the time to a first result. As
the parameters of one function they take one parse. They then go into cffi's cache,
exactly as wgpu's own calls would have put them there, so nothing behaves differently.
"""

import contextlib
import importlib
from typing import Any

from .._errors import NO_ADAPTER_HINT, Error

TESTED_WGPU = 0, 33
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


def request_wgpu_adapter() -> Any:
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
    # An array would decay to a pointer, so a pointer to it stands in.
    signature = f"void(*)({', '.join(_TYPES).replace('[]', '(*)[]')})"
    parsed, cache = ffi.typeof(signature), ffi._parsed_types
    if cache[signature] != (parsed, False):  # a cffi whose cache has another form
        return
    for name, kind in zip(_TYPES, parsed.args, strict=True):
        is_function = name.endswith(")")
        cache.setdefault(name, (kind.item if name.endswith("]") else kind, is_function))
