"""Shader keys: how they are spelled, and taken apart."""

import re
from collections.abc import Mapping

from .records import PLANNER_SUFFIX

AxisValue = int | bool | str

STOCK_PREFIX = "stock:"
# In a usage file, what comes between a stock key and the stamp of its library.
STAMP_MARK = "# stock "
_KEY = re.compile(r"[\w:.@]+\[[^\[\]]*\]")
# Its name ends in a digest of its code, as in fused_add_tanh_0bb38a057f.
_FUSED = re.compile(r"fused_\w*_[0-9a-f]{10}")


def is_fused(kernel: str) -> bool:
    return _FUSED.fullmatch(kernel) is not None


def spell(value: AxisValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def program_label(kernel: str, program: str) -> str:
    return f"{kernel}.{program}" if program else kernel


def shader_key(kernel: str, program: str, axes: Mapping[str, AxisValue]) -> str:
    values = ",".join(f"{name}={spell(axes[name])}" for name in sorted(axes))
    return f"{program_label(kernel, program)}[{values}]"


def is_planner(key: str) -> bool:
    return key.endswith(f"{PLANNER_SUFFIX}[]")


def split_key(key: str) -> tuple[str, str, dict[str, str]]:
    """Return a key's kernel, program and spelled axes."""
    label, _, values = key.removesuffix("]").partition("[")
    kernel, _, program = label.removesuffix(PLANNER_SUFFIX).partition(".")
    pairs = (pair.partition("=") for pair in values.split(",") if pair)
    return kernel, program, {name: value for name, _, value in pairs}


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None
