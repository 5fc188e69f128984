"""Host arguments, as a call and a trace both check them."""

from typing import Any

from .._errors import Error
from .layout import ITEMSIZE, SPELLED_OUT, frozen
from .records import GIVEN_NONE, ParamRecord
from .tape import are_ints

_PARAM_KINDS = {
    "int": "an integer",
    "float": "a number",
    "bool": "True or False",
    "ints": "an integer or a sequence of them",
    "dtype": f"a type ({', '.join(ITEMSIZE)} or a NumPy dtype)",
}


def param_value(param: ParamRecord, value: Any) -> Any:
    name, kind = param["name"], param["type"]
    if value is None:
        if param["required"]:
            raise Error(f"the argument {name} is missing")
        default = frozen(param["default"])
        return (default,) if kind == "ints" and type(default) is int else default
    if type(value) is str and value == GIVEN_NONE:
        return None
    match kind:
        case "int":
            fits = value.__class__ is int
        case "float":
            fits = value.__class__ in (int, float)
        case "bool":
            fits = isinstance(value, int) and value in (0, 1)
        case "ints":
            value = (value,) if value.__class__ is int else value
            fits = type(value) is tuple and are_ints(value)
        case "dtype":
            value = SPELLED_OUT.get(value, value) if type(value) is str else value
            fits = type(value) is str and value in ITEMSIZE
        case "word":
            fits = value in param.get("values", ())
    if not fits:
        words = " or ".join(map(repr, param.get("values", ())))
        wanted = _PARAM_KINDS.get(kind, words)
        raise Error(f"{name} must be {wanted}, but got {value!r}")
    return bool(value) if kind == "bool" else value
