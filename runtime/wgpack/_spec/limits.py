"""What selection knows of a device: its features and limits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .._errors import Error
from .records import VariantRecord

# WebGPU's defaults: what every conforming device offers.
BASELINE_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-workgroups-per-dimension": 65535,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 65536,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}


@dataclass(frozen=True)
class DeviceFacts:
    """Features under their WebGPU names, and the limits of `BASELINE_LIMITS`."""

    features: frozenset[str]
    limits: Mapping[str, int]

    def lacks_features(self, features: Iterable[str]) -> str | None:
        missing = [name for name in features if name not in self.features]
        return f"the device lacks {', '.join(missing)}" if missing else None

    def lacks(self, variant: VariantRecord) -> str | None:
        """Say why a variant cannot run here, or return None if it can."""
        for name, least in variant["limits"].items():
            have = self.limits.get(name, 0)
            if have < least:
                return f"it needs {name} of {least}, and the device has {have}"
        return self.lacks_features(variant["features"])

    def check_size(self, what: str, nbytes: int) -> None:
        for name in ("max-storage-buffer-binding-size", "max-buffer-size"):
            if nbytes > self.limits[name] // 4 * 4:
                raise Error(
                    f"{what} needs {nbytes} bytes, but the device's {name} "
                    f"is {self.limits[name]}"
                )
