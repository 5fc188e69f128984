"""Python's side of a traced call: its arguments by name, and a function's outputs."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from wgpack._api.dtypes import as_dtype, type_name
from wgpack._spec.records import GIVEN_NONE

from ..._read.model import KernelDecl
from ..._support.errors import choices
from ..model import TraceError
from ..symbols.free_values import unwrap
from ..symbols.sizes import Sym


def by_name(
    kernel: KernelDecl, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments that are not None."""
    inputs = [tensor.name for tensor in kernel.inputs]
    if len(args) > len(inputs):
        raise TraceError(
            f"only the inputs ({', '.join(inputs)}) are positional, but got "
            f"{len(args)} positional arguments"
        )
    named = dict(zip(inputs, args, strict=False))
    defaults = {param["name"]: param["default"] for param in kernel.params}
    taking_none = [param["name"] for param in kernel.params if "takes_none" in param]
    known = [*inputs, *defaults, *(tensor.name for tensor in kernel.outputs)]
    known += [uniform.name for uniform in kernel.uniforms if not uniform.derived]
    for name, value in kwargs.items():
        if name in named:
            raise TraceError(f"{name} was given twice")
        if name not in known:
            raise TraceError(f"there is no argument {name!r}{choices(name, known)}")
        if value is None and name in taking_none:
            value = GIVEN_NONE
        elif value is None and defaults.get(name) is not None:
            raise TraceError(
                f"{name} cannot be None; leave it out for its default of "
                f"{defaults[name]!r}"
            )
        named[name] = value
    return {name: value for name, value in named.items() if value is not None}


def host_value(name: str, value: Any) -> Any:
    if isinstance(value, np.dtype | type):
        return type_name(as_dtype(value))
    if isinstance(value, Mapping):
        raise TraceError(f"give {name} as a tuple of its fields, in their order")
    plain = unwrap(value)
    pending = [plain]
    for item in pending:  # grows
        if isinstance(item, tuple):
            pending += item
        elif not isinstance(item, Sym | int | float | str):
            raise TraceError(
                f"{name} cannot be baked, since it is {item!r}; declare it in the "
                "manifest as an input, a uniform or a param"
            )
    return plain


def check_takes(
    function: Callable[..., Any], positional: list[str], named: Collection[str]
) -> None:
    try:
        inspect.signature(function).bind(*positional, **dict.fromkeys(named))
    except TypeError as error:
        names = [*positional, *(["*", *named] if named else [])]
        raise TraceError(
            f"the function must take ({', '.join(names)}): {error}"
        ) from None


def named_outputs(result: Any) -> dict[str, Any]:
    if isinstance(result, Mapping):
        return {str(name): tensor for name, tensor in result.items()}
    if not isinstance(result, tuple | list):
        return {} if result is None else {"out": result}
    names = getattr(result, "_fields", [f"out{i}" for i in range(len(result))])
    return dict(zip(names, result, strict=True))
