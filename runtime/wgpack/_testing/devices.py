"""The devices that kernels are checked on."""

import functools
from typing import Any

from .._api.runtime import Runtime
from .._gpu.adapter import BackendName, request_device
from .._spec.limits import BASELINE_LIMITS

DEVICES: dict[str, dict[str, Any]] = {
    "normal": {},
    "tiny": {"limits": {"max-compute-workgroups-per-dimension": 7}},
    "baseline": {"features": False, "limits": BASELINE_LIMITS},
}


class _PoisoningRuntime(Runtime):
    _poisons = True


@functools.cache
def runtime_for(device: str, backend: BackendName) -> Runtime:
    indirect: Any = "auto" if device == "normal" else "always"
    made = request_device(backend, **DEVICES[device])
    return _PoisoningRuntime(made, indirect=indirect)
