"""The second backend: wgpudawn, which is wgpu-py's API on Chromium's Dawn."""

import importlib
from typing import Any

from .backend import Backend

SUBGROUP_MATRIX = "chromium-experimental-subgroup-matrix"
SYNCHRONIZED = "implicit-device-synchronization"


class Dawn(Backend):
    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.is_thread_safe = SYNCHRONIZED in device.features

    def _more_features(self) -> set[str]:
        if SUBGROUP_MATRIX not in self.device.features:
            return set()
        extras = importlib.import_module("wgpudawn.backends.dawn.extras")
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
