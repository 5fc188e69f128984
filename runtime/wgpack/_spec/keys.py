"""Shader keys: the one place where they are spelled."""

from collections.abc import Mapping

AxisValue = int | bool | str

STOCK_PREFIX = "stock:"
_PLANNER_SUFFIX = "@plan"


def spell(value: AxisValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def program_label(kernel: str, program: str) -> str:
    return f"{kernel}.{program}" if program else kernel


def shader_key(kernel: str, program: str, axes: Mapping[str, AxisValue]) -> str:
    values = ",".join(f"{name}={spell(axes[name])}" for name in sorted(axes))
    return f"{program_label(kernel, program)}[{values}]"


def planner_key(kernel: str, program: str) -> str:
    return f"{program_label(kernel, program)}{_PLANNER_SUFFIX}[]"


def is_planner(key: str) -> bool:
    return key.endswith(f"{_PLANNER_SUFFIX}[]")


def split_key(key: str) -> tuple[str, str, dict[str, str]]:
    """Return a key's kernel, program and spelled axes."""
    label, _, values = key.removesuffix("]").partition("[")
    kernel, _, program = label.removesuffix(_PLANNER_SUFFIX).partition(".")
    pairs = (pair.partition("=") for pair in values.split(",") if pair)
    return kernel, program, {name: value for name, _, value in pairs}
