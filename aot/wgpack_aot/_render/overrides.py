"""Giving a plain shader's overrides the values of a variant's axes and constants."""

import math
import re
from typing import Any

from wgpack._spec.layout import INT_RANGE

from .._wgsl.reflect import Shader
from .._wgsl.syntax import Declaration
from .._wgsl.tokens import WgslError
from .text import Edit

_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_LARGEST = {"f16": 65504.0, "f32": 3.4028234663852886e38}


def constant_for(shader: Shader, override: Declaration, values: dict[str, Any]) -> Edit:
    """Return the edit that makes an override a constant of the same type."""
    type = shader.override_type(override)
    head = f"const {override.name}: {type} = "
    if override.name not in values:
        if override.value is None:
            raise WgslError(
                f"the override {override.name} has no value", override.start
            )
        return override.start, override.value.start, head
    value = override_value(override, type, values[override.name])
    return override.start, override.end, f"{head}{str(value).lower()};"


def override_value(override: Declaration, type: str, value: Any) -> bool | int | float:
    """Check a manifest's value. An axis holds no floats, so it has them as strings."""
    number = value
    if isinstance(value, str) and type in _LARGEST and _DECIMAL.fullmatch(value):
        number = float(value)
    if type == "bool":
        if isinstance(number, int) and number in (0, 1):
            return bool(number)
    elif type in INT_RANGE:
        if (
            isinstance(number, int)
            and INT_RANGE[type][0] <= number <= INT_RANGE[type][1]
        ):
            return int(number)
    elif isinstance(number, int | float) and math.fabs(number) <= _LARGEST[type]:
        return float(number)
    raise WgslError(
        f"the override {override.name} is {type}, but the manifest gives it {value!r}",
        override.start,
    )
