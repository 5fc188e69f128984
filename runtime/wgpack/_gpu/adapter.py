"""Making a device, and choosing the backend object for any device."""

import sys
import weakref
from typing import Any, Literal

from .._errors import Error
from .._spec import textures
from .backend import Backend
from .dawn import SUBGROUP_MATRIX, SYNCHRONIZED, TESTED_DAWN, Dawn, RawDawn
from .dawn_start import request_dawn_adapter, request_dawn_device
from .failures import Doing
from .wgpu_native import RawWgpu, Wgpu
from .wgpu_start import TESTED_WGPU, request_wgpu_adapter

BackendName = Literal["wgpu", "dawn"]
BACKENDS: tuple[BackendName, ...] = ("wgpu", "dawn")
# The tests change this, to run on each backend.
default_backend: BackendName = "wgpu"
_WANTED_FEATURES = (
    *("shader-f16", "subgroup", "subgroups", "timestamp-query"),
    SUBGROUP_MATRIX,
    *textures.FEATURES,
)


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
    adapter = request_dawn_adapter() if backend == "dawn" else request_wgpu_adapter()
    wanted = [*(_WANTED_FEATURES if features else ()), SYNCHRONIZED]
    required = {
        "required_features": [name for name in wanted if name in adapter.features],
        "required_limits": adapter.limits | (limits or {}),
    }
    with Doing("making a device"):
        if backend == "dawn":
            device = request_dawn_device(adapter, robust=robust, **required)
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
        tested = sys.modules["wgpudawn"].version_info == TESTED_DAWN
        return RawDawn(device) if tested else Dawn(device)
    if module.startswith("wgpu.backends.wgpu_native."):
        tested = sys.modules["wgpu"].version_info[:2] == TESTED_WGPU
        return RawWgpu(device) if tested else Wgpu(device)
    return Backend(device)
