"""A Dawn device that can reach the matrix units, which wgpu cannot."""

from typing import Any

_FEATURES = (
    "shader-f16",
    "subgroups",
    "timestamp-query",
    "chromium-experimental-subgroup-matrix",
)
_TOGGLES = (
    "allow_unsafe_apis",
    "vulkan_enable_f16_on_nvidia",
    "use_vulkan_memory_model",
)


def matrix_device() -> Any:
    import wgpudawn
    from wgpudawn.backends.dawn import extras

    extras.set_instance_extras(enable_toggles=_TOGGLES)
    adapter = wgpudawn.gpu.request_adapter_sync(power_preference="high-performance")
    return extras.request_device_sync(
        adapter,
        required_features=[name for name in _FEATURES if name in adapter.features],
        required_limits=adapter.limits,
        # As the peer runs: without Dawn's checks of each buffer access.
        enable_toggles=["disable_robustness"],
    )
