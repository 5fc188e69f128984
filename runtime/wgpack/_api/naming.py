"""Python's side of a kernel's interface: its signature, and naming the arguments."""

import inspect
import itertools
from typing import Any

import numpy as np

from .._errors import Error
from .._select.arguments import argument_names
from .._spec.expressions import Operand
from .._spec.records import KernelRecord
from .._spec.spelling import nearest
from .dtypes import as_dtype, type_name
from .scalar import plain_value
from .tensor import Tensor


def suggest(name: str, names: list[str]) -> str:
    near = nearest(name, names)
    return f"did you mean {near[0]}?" if near else f"there are: {', '.join(names)}"


def signature_of(record: KernelRecord) -> inspect.Signature:
    parameter, empty = inspect.Parameter, inspect.Parameter.empty
    required = [i for i, e in enumerate(record["inputs"]) if not e["optional"]]
    positional = [
        # Python allows a default only after the last required input.
        (e["name"], empty if i <= max(required, default=-1) else None)
        for i, e in enumerate(record["inputs"])
    ]
    named = [
        (p["name"], empty if p["required"] else p["default"]) for p in record["params"]
    ]
    named += [
        (u["name"], empty if u["default"] is None else u["default"])
        for u in record["uniforms"]
    ]
    named += [(output["name"], None) for output in record["outputs"]]
    return inspect.Signature(
        [
            parameter(n, parameter.POSITIONAL_OR_KEYWORD, default=d)
            for n, d in positional
        ]
        + [parameter(n, parameter.KEYWORD_ONLY, default=d) for n, d in named]
    )


def name_arguments(
    kernel: str, record: KernelRecord, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments by name, as selection takes them: operands for tensors."""
    inputs = [entry["name"] for entry in record["inputs"]]
    known = argument_names(record)
    if len(args) > len(inputs):
        raise Error(
            f"{kernel}: only the inputs ({', '.join(inputs)}) are "
            f"positional, but got {len(args)} positional arguments"
        )
    named = dict(zip(inputs, args, strict=False))
    for name in kwargs:
        if name in named:
            raise Error(f"{kernel}: {name} was given twice")
        if name not in known:
            hint = suggest(name, known)
            raise Error(f"{kernel}: there is no argument {name}; {hint}")
    named |= kwargs
    for param in record["params"]:
        # To a NumPy user axis=None means every axis, not the default one.
        if named.get(param["name"], ...) is None and param["default"] is not None:
            raise Error(
                f"{kernel}: {param['name']} cannot be None; leave it out "
                f"for its default of {param['default']!r}"
            )
    tensors = inputs + [entry["name"] for entry in record["outputs"]]
    slots = itertools.count()
    for name, value in named.items():
        if type(value) is Tensor:
            type_, shape = value._signature
            named[name] = Operand(next(slots), type_, value.dtype.itemsize, shape)
        elif name in tensors and isinstance(value, np.ndarray | list | tuple):
            raise Error(
                f"{kernel}: {name} must be a Tensor, but got "
                f"{type(value).__name__}: upload it with gpu.tensor(...)"
            )
        elif isinstance(value, np.dtype | type):
            try:
                named[name] = type_name(as_dtype(value))
            except Error as error:
                raise Error(f"{kernel}: {name}: {error}") from None
        else:
            named[name] = plain_value(value)
    return named
