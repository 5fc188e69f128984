"""What selection knows of a device: its features and limits."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from .._errors import Error
from .records import Needs

# WebGPU's defaults: what every conforming device offers.
BASELINE_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-workgroups-per-dimension": 65535,
    "max-sampled-textures-per-shader-stage": 16,
    "max-samplers-per-shader-stage": 16,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-textures-per-shader-stage": 4,
    "max-texture-dimension-2d": 8192,
    "max-texture-dimension-3d": 2048,
    "max-uniform-buffer-binding-size": 65536,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
STORAGE_BINDINGS = "max-storage-buffers-per-shader-stage"
_SIZE_LIMITS = "max-storage-buffer-binding-size", "max-buffer-size"


@dataclass(frozen=True)
class DeviceFacts:
    """Features under their WebGPU names, and the limits of `BASELINE_LIMITS`."""

    features: frozenset[str]
    limits: Mapping[str, int]
    # Why a limit is lower than the one that the device reports.
    lowered: Mapping[str, str] = field(default_factory=dict)
    # The loop iterations that a thread may run, where the driver limits them.
    most_iterations: int | None = None
    # Whether it takes a shader as browsers do, with `enable subgroups`.
    takes_standard_text: bool = False

    def at_baseline(self, name: str, why: str) -> "DeviceFacts":
        """Return these facts, with one limit no higher than WebGPU's default."""
        limit = min(self.limits[name], BASELINE_LIMITS[name])
        return replace(self, limits={**self.limits, name: limit}, lowered={name: why})

    def lacks(self, needs: Needs) -> str | None:
        """Say why something cannot run here, or return None if it can."""
        for name, least in needs["limits"].items():
            if (have := self.limits.get(name, 0)) < least:
                has = f"{have} {self.lowered.get(name, '')}".rstrip()
                return f"it needs {name} of {least}, and the device has {has}"
        missing = [name for name in needs["features"] if name not in self.features]
        return f"the device lacks {', '.join(missing)}" if missing else None

    @functools.cached_property
    def largest_tensor(self) -> int:
        return min(self.limits[name] for name in _SIZE_LIMITS) // 4 * 4

    @functools.cached_property
    def alignment(self) -> int:
        """An offset that is a multiple of this suits any binding."""
        kinds = "storage", "uniform"
        return max(self.limits[f"min-{kind}-buffer-offset-alignment"] for kind in kinds)

    def check_size(self, what: str, nbytes: int) -> None:
        for name in _SIZE_LIMITS:
            if nbytes > self.limits[name] // 4 * 4:
                raise Error(
                    f"{what} needs {nbytes} bytes, but the device's {name} "
                    f"is {self.limits[name]}"
                )


def has_room_for_log(needed: Mapping[str, int], limits: Mapping[str, int]) -> bool:
    """Say whether a shader leaves a storage binding free for a debug bake's log."""
    return needed.get(STORAGE_BINDINGS, 0) < limits[STORAGE_BINDINGS]


def facts_of(features: Iterable[str], limits: Mapping[str, int]) -> DeviceFacts:
    """Return the facts of a device that lists these features and limits."""
    # wgpu has its own name for WebGPU's "subgroups".
    names = frozenset("subgroups" if name == "subgroup" else name for name in features)
    known = {name: int(limits.get(name, n)) for name, n in BASELINE_LIMITS.items()}
    return DeviceFacts(names, known)
