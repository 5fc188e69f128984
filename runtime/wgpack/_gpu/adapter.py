"""Making a device, and learning what any device offers."""

import sys
from typing import Any

from .._errors import NO_ADAPTER_HINT, Error
from .._spec.limits import BASELINE_LIMITS, DeviceFacts

_WANTED_FEATURES = ("shader-f16", "subgroup", "subgroups", "timestamp-query")
_SUBGROUP_MATRIX = "chromium-experimental-subgroup-matrix"


def request_device(
    *, features: bool = True, limits: dict[str, int] | None = None
) -> Any:
    """Return a new device, never wgpu's shared default one, which is the host's."""
    import wgpu

    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except Exception as error:
        raise Error(f"no GPU adapter was found: {NO_ADAPTER_HINT}") from error
    wanted = [
        name for name in _WANTED_FEATURES if features and name in adapter.features
    ]
    try:
        return adapter.request_device_sync(
            required_features=wanted, required_limits=adapter.limits | (limits or {})
        )
    except Exception as error:
        raise device_error("making a device", error) from error


def device_facts(device: Any) -> DeviceFacts:
    try:
        features = {"subgroups" if f == "subgroup" else f for f in device.features}
        limits = {name: int(device.limits[name]) for name in BASELINE_LIMITS}
    except (AttributeError, KeyError, TypeError):
        device = None
    if not hasattr(device, "queue"):
        raise Error("Runtime(device) needs a wgpu GPUDevice")
    if _SUBGROUP_MATRIX in features:
        features |= _matrix_features(device)
    return DeviceFacts(frozenset(features), limits)


def _matrix_features(device: Any) -> set[str]:
    """Name each matrix shape as a feature, so that a manifest's `needs` can ask."""
    if not is_dawn(device):
        return set()
    __import__("wgpudawn.backends.dawn.extras")
    extras = sys.modules["wgpudawn.backends.dawn.extras"]
    names = set()
    properties = extras.get_adapter_properties(device.adapter)
    for c in properties.get("subgroup_matrix_configs", ()):
        types = f"{c['component_type']}-{c['result_component_type']}"
        names.add(f"subgroup-matrix-{types}-{c['m']}x{c['n']}x{c['k']}")
        if c["min_subgroup_size"] == c["max_subgroup_size"]:
            names.add(f"subgroup-size-{c['min_subgroup_size']}")
    return names


def is_dawn(device: Any) -> bool:
    return type(device).__module__.startswith("wgpudawn")


def is_thread_safe(device: Any) -> bool:
    return not is_dawn(device) or "implicit-device-synchronization" in device.features


def is_software(device: Any) -> bool:
    info = getattr(getattr(device, "adapter", None), "info", {})
    return bool(info.get("adapter_type") == "CPU")


def device_error(doing: str, error: Exception) -> Error:
    """Restate whatever the backend raised as our error."""
    detail = " ".join(str(error).split()) or type(error).__name__
    # A destroyed wgpu device has stopped or dropped its poller, and says only that.
    if "lost" in detail.lower() or "get_token" in detail or "PollThread" in detail:
        return Error(f"the device was lost or destroyed (noticed while {doing})")
    return Error(f"the device failed while {doing}: {detail}")
