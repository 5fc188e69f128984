"""Making a device, and choosing the backend object for any device."""

import importlib
import sys
import weakref
from typing import Any

from .._errors import NO_ADAPTER_HINT, Error
from .backend import Backend
from .dawn import (
    SUBGROUP_MATRIX,
    SYNCHRONIZED,
    TESTED_VERSION,
    Dawn,
    RawDawn,
    request_dawn_device,
    start_dawn,
)
from .failures import device_error
from .wgpu_native import RawWgpu, Wgpu

BACKENDS = ("wgpu", "dawn")
_WANTED_FEATURES = (
    *("shader-f16", "subgroup", "subgroups", "timestamp-query"),
    SUBGROUP_MATRIX,
)


def request_device(
    backend: str = "wgpu",
    *,
    robust: bool = True,
    features: bool = True,
    limits: dict[str, int] | None = None,
) -> Any:
    """Return a new device, never wgpu's shared default one, which is the host's."""
    gpu = start_dawn() if backend == "dawn" else importlib.import_module("wgpu").gpu
    try:
        adapter = gpu.request_adapter_sync(power_preference="high-performance")
    except Exception as error:
        raise Error(f"no GPU adapter was found: {NO_ADAPTER_HINT}") from error
    wanted = [*(_WANTED_FEATURES if features else ()), SYNCHRONIZED]
    required = {
        "required_features": [name for name in wanted if name in adapter.features],
        "required_limits": adapter.limits | (limits or {}),
    }
    try:
        if backend == "dawn":
            device = request_dawn_device(adapter, robust=robust, **required)
        else:
            device = adapter.request_device_sync(**required)
    except Exception as error:
        raise device_error("making a device", error) from error
    # Both refer back to the device, which would keep it until a garbage collection.
    device._device = device.queue._device = weakref.proxy(device)
    return device


def backend_for(device: Any) -> Backend:
    if not all(hasattr(device, name) for name in ("queue", "features", "limits")):
        raise Error("Runtime(device) needs a wgpu GPUDevice")
    module = type(device).__module__
    if module.startswith("wgpudawn."):
        tested = sys.modules["wgpudawn"].__version__ == TESTED_VERSION
        return RawDawn(device) if tested else Dawn(device)
    if module.startswith("wgpu.backends.wgpu_native."):
        tested = sys.modules["wgpu"].version_info[:2] == (0, 33)
        return RawWgpu(device) if tested else Wgpu(device)
    return Backend(device)
