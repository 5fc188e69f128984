"""Python's side of a kernel's interface: its signature, and naming the arguments."""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np

from .._errors import Error
from .._select.values import further_names
from .._spec.expressions import Operand
from .._spec.records import GIVEN_NONE, MORE, KernelRecord, arguments_of, is_variadic
from .._spec.spelling import nearest
from .dtypes import as_dtype, type_name
from .scalar import Scalar, plain_value
from .tensor import Tensor
from .texture import Texture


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
        + [parameter(MORE, parameter.VAR_POSITIONAL)] * is_variadic(record)
        + [parameter(n, parameter.KEYWORD_ONLY, default=d) for n, d in named]
    )


class Namer:
    """Gives a kernel's arguments their names, as selection takes them."""

    def __init__(
        self, kernel: str, record: KernelRecord, earlier: Collection[str] = ()
    ) -> None:
        """`earlier` has the names that reads add to the caller's arguments."""
        self._kernel, self._record, self._earlier = kernel, record, earlier
        self._inputs = [entry["name"] for entry in record["inputs"]]
        self._entries = {entry["name"]: entry for entry in arguments_of(record)}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name, with operands for tensors."""
        kernel, inputs = self._kernel, self._inputs
        if len(args) > len(inputs) and is_variadic(self._record):
            inputs = inputs + further_names(len(args))
        elif len(args) > len(inputs):
            raise Error(
                f"{kernel}: only the inputs ({', '.join(inputs)}) are "
                f"positional, but got {len(args)} positional arguments"
            )
        named = dict(zip(inputs, args, strict=False))
        for name, value in kwargs.items():
            if name in named:
                raise Error(f"{kernel}: {name} was given twice")
            entry = self._entries.get(name, {})
            if not entry and name not in self._earlier:
                hint = suggest(name, list(self._entries))
                raise Error(f"{kernel}: there is no argument {name}; {hint}")
            # To a NumPy user axis=None means every axis, not the default one.
            is_none_for_param = value is None and entry in self._record["params"]
            if is_none_for_param and "takes_none" in entry:
                value = GIVEN_NONE
            elif is_none_for_param and entry["default"] is not None:
                raise Error(
                    f"{kernel}: {name} cannot be None; leave it out "
                    f"for its default of {entry['default']!r}"
                )
            named[name] = value
        slot = 0
        for name, value in named.items():
            if type(value) is Tensor or type(value) is Texture:
                type_, shape = value._signature
                named[name] = Operand(slot, type_, value._dtype.itemsize, shape)
                slot += 1
            elif type(value) not in (int, float):
                named[name] = self._plain(name, value)
        return named

    def _plain(self, name: str, value: Any) -> Any:
        entry = self._entries.get(name, {})
        if "texture" in entry and value is not None:
            how = "wrap_texture" if hasattr(value, "create_view") else "texture"
            raise Error(
                f"{self._kernel}: {name} must be a Texture, but got "
                f"{type(value).__name__}: make one with gpu.{how}(...)"
            )
        is_tensor = "default" not in entry  # Each param and uniform has that key.
        if is_tensor and isinstance(value, np.ndarray | list | tuple):
            raise Error(
                f"{self._kernel}: {name} must be a Tensor, but got "
                f"{type(value).__name__}: upload it with gpu.tensor(...)"
            )
        if not isinstance(value, np.dtype | type):
            return value.value if type(value) is Scalar else plain_value(value)
        try:
            return type_name(as_dtype(value))
        except Error as error:
            raise Error(f"{self._kernel}: {name}: {error}") from None
