"""The second backend: wgpudawn, which is wgpu-py's API on Chromium's Dawn."""

import contextlib
import importlib
from typing import Any

from .._errors import Error
from .backend import Backend
from .raw import RawBackend

SUBGROUP_MATRIX = "chromium-experimental-subgroup-matrix"
SYNCHRONIZED = "implicit-device-synchronization"
TESTED_VERSION = 0, 32, 0, 4
_EXTRAS = "wgpudawn.backends.dawn.extras"
# Dawn hides matrix units, and f16 on NVIDIA, unless it is started with these.
_TOGGLES = "allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"
# Baked shaders zero their own workgroup memory, wherever they need to.
_UNCHECKED = "disable_robustness", "disable_workgroup_init"


def start_dawn() -> Any:
    """Return Dawn's entry point, which finds adapters."""
    try:
        extras = importlib.import_module(_EXTRAS)
    except ImportError as error:
        raise Error(
            f'backend="dawn" needs the extra dawn: install wgpack[dawn] ({error})'
        ) from None
    # If Dawn has been started already, its settings stand.
    with contextlib.suppress(RuntimeError):
        extras.set_instance_extras(enable_toggles=_TOGGLES)
    return importlib.import_module("wgpudawn").gpu


def request_dawn_device(adapter: Any, *, robust: bool, **required: Any) -> Any:
    return importlib.import_module(_EXTRAS).request_device_sync(
        adapter,
        enable_toggles=() if robust else _UNCHECKED,
        # Browsers round timestamps, to about 0.1 ms.
        disable_toggles=["timestamp_quantization"],
        **required,
    )


class Dawn(Backend):
    """What holds for every version of wgpudawn."""

    name = "dawn"

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.is_thread_safe = SYNCHRONIZED in device.features

    def _more_features(self) -> set[str]:
        if SUBGROUP_MATRIX not in self.device.features:
            return set()
        extras = importlib.import_module(_EXTRAS)
        properties = extras.get_adapter_properties(self.device.adapter)
        names = set()
        for c in properties.get("subgroup_matrix_configs", ()):
            types = f"{c['component_type']}-{c['result_component_type']}"
            names.add(f"subgroup-matrix-{types}-{c['m']}x{c['n']}x{c['k']}")
            if c["min_subgroup_size"] == c["max_subgroup_size"]:
                names.add(f"subgroup-size-{c['min_subgroup_size']}")
        return names

    def _try_binding(self, buffer: Any) -> None:
        # Dawn notices a destroyed buffer only at submit, and then drops the batch.
        encoder = self.device.create_command_encoder()
        compute_pass = encoder.begin_compute_pass()
        compute_pass.set_bind_group(0, super()._try_binding(buffer))
        compute_pass.end()
        self.device.queue.submit([encoder.finish()])


class RawDawn(Dawn, RawBackend):
    """The tested version, which takes the fast paths."""
