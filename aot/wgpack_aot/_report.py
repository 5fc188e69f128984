"""What a build did."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ._support.errors import plural


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of `build`. `str(report)` is the summary that the command prints."""

    __module__ = "wgpack_aot"

    output: Path
    digest: str
    kernels: int
    variants: int
    size: int
    """Bytes in the bundle."""
    text_size: int
    """Bytes of WGSL in all variants."""
    rendered: int
    """How many variants were rendered, and not taken from the cache."""
    compiled: int
    """How many times a compiler ran on a source that the cache did not cover."""
    validated: Mapping[str, int]
    """How many variants each compiler passed, now or in an earlier build."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    seconds: float

    def __str__(self) -> str:
        head = (
            f"{self.output}: {plural(self.kernels, 'kernel')}, "
            f"{plural(self.variants, 'variant')} ({self.rendered:,} rendered), "
            f"{self.size:,} bytes from {self.text_size:,} of WGSL, "
            f"in {self.seconds:.2f} s"
        )
        warnings = (f"warning: {warning}" for warning in self.warnings)
        return "\n".join([head, *self.notes, *warnings])
