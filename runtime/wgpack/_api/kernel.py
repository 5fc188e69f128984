"""Kernels as callables, and the loaded bundle that holds them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._bundle.reader import Bundle
from .._errors import Error
from .._replay.engine import Engine
from .._replay.prepared import Prepared
from .._replay.recording import Adjustable
from .._select.arguments import argument_names
from .._select.choose import select
from .._select.explain import Explanation, explain
from .._spec.expressions import Operand
from .._spec.records import KernelRecord
from .._spec.spelling import nearest
from .dtypes import as_dtype, struct_dtype, type_name
from .scalar import Scalar, plain_value
from .tensor import Tensor

_SELF_KEYED = (int, str, type(None))


def _cache_key(value: Any) -> Any:
    """Key a host value so that 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind = type(value)
    if kind in _SELF_KEYED:
        return value
    if kind is float:
        return float, value.hex()
    if kind is tuple:
        return tuple, *map(_cache_key, value)
    if kind is bool or isinstance(value, np.dtype | type):
        return kind, value
    plain = plain_value(value)
    if plain is value:
        return object()  # equal to nothing, so the call is planned and refused
    # An array may be a uniform, but never a tensor.
    return kind is np.ndarray, _cache_key(plain)


def _now(value: Any) -> Any:
    return value.value if type(value) is Scalar else value


def _suggest(name: str, names: list[str]) -> str:
    near = nearest(name, names)
    return f"did you mean {near[0]}?" if near else f"there are: {', '.join(names)}"


class Kernel:
    """A baked kernel. Inputs are positional or named; all else is by name."""

    __module__ = "wgpack"

    def __init__(
        self, engine: Engine, bundle: Bundle, name: str, used: set[str]
    ) -> None:
        self._engine, self._bundle, self._used = engine, bundle, used
        self._record: KernelRecord = bundle._kernel(name)
        self._inputs = [entry["name"] for entry in self._record["inputs"]]
        # Not `self`: the engine's cache should not keep the engine alive.
        self._token = object()
        self.__name__ = name
        self.__signature__ = _signature(self._record)
        self.__doc__ = f"{name}{self.__signature__}\n\n{self._record['doc']}"

    @property
    def structs(self) -> dict[str, np.dtype[Any]]:
        """The NumPy dtype of each struct that the manifest declares."""
        return {name: struct_dtype(s) for name, s in self._record["structs"].items()}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        engine = self._engine
        recording = engine.enter()
        key = [self._token, *kwargs]
        tensors, scalars = [], []
        for value in (*args, *kwargs.values()):
            if type(value) is Tensor:
                tensors.append(value)
                key.append(value._signature)
            elif type(value) is Scalar:
                scalars.append(value)
            else:
                key.append((_cache_key(value),))
        if scalars and not recording:
            return self(*map(_now, args), **{k: _now(v) for k, v in kwargs.items()})
        with engine.lock:
            adjustable = None
            if scalars:
                adjustable = self._adjustable(self._name(args, kwargs), scalars)
                prepared = adjustable.prepared
            else:
                prepared = engine.prepared.get(tuple(key)) or engine.prepared.put(
                    tuple(key), self._prepare(*self._name(args, kwargs))
                )
            leases = [tensor._lease for tensor in tensors]
            leases = engine.call(prepared, leases, recording, adjustable)
        given = len(tensors)
        outputs = [
            tensors[i] if i < given else Tensor(engine, leases[i], signature, dtype)
            for i, signature, dtype in prepared.outputs
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Return the programs, keys, views and grids of a call, without running it."""
        return explain(self._prepare(*self._name(args, kwargs), note_use=False).plan)

    def _name(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], list[Any]]:
        """Name every argument, with operands for tensors, and list their dtypes."""
        inputs, known = self._inputs, argument_names(self._record)
        if len(args) > len(inputs):
            raise Error(
                f"{self.__name__}: only the inputs ({', '.join(inputs)}) are "
                f"positional, but got {len(args)} positional arguments"
            )
        named = dict(zip(inputs, args, strict=False))
        for name in kwargs:
            if name in named:
                raise Error(f"{self.__name__}: {name} was given twice")
            if name not in known:
                hint = _suggest(name, known)
                raise Error(f"{self.__name__}: there is no argument {name}; {hint}")
        named |= kwargs
        for param in self._record["params"]:
            # To a NumPy user axis=None means every axis, not the default one.
            if named.get(param["name"], ...) is None and param["default"] is not None:
                raise Error(
                    f"{self.__name__}: {param['name']} cannot be None; leave it out "
                    f"for its default of {param['default']!r}"
                )
        tensors = inputs + [entry["name"] for entry in self._record["outputs"]]
        dtypes: list[Any] = []
        for name, value in named.items():
            if type(value) is Tensor:
                type_, shape = value._signature
                named[name] = Operand(len(dtypes), type_, value.dtype.itemsize, shape)
                dtypes.append(value.dtype)
            elif name in tensors and isinstance(value, np.ndarray | list | tuple):
                raise Error(
                    f"{self.__name__}: {name} must be a Tensor, but got "
                    f"{type(value).__name__}: upload it with gpu.tensor(...)"
                )
            elif isinstance(value, np.dtype | type):
                try:
                    named[name] = type_name(as_dtype(value))
                except Error as error:
                    raise Error(f"{self.__name__}: {name}: {error}") from None
            else:
                named[name] = plain_value(value)
        return named, dtypes

    def _prepare(
        self, named: dict[str, Any], dtypes: list[Any], *, note_use: bool = True
    ) -> Prepared:
        given = {name: v for name, v in named.items() if isinstance(v, Operand)}
        values = {n: _now(v) for n, v in named.items()}
        bundle, name, facts = self._bundle, self.__name__, self._engine.facts
        plan = select(bundle, name, values, list(given.values()), facts)
        prepared = Prepared(bundle, name, plan, list(given), dtypes, facts)
        if note_use:
            self._used.update(shader.key for shader in prepared.shaders)
        return prepared

    def _adjustable(
        self, call: tuple[dict[str, Any], list[Any]], scalars: list[Scalar]
    ) -> Adjustable:
        versions = [scalar._version for scalar in scalars]
        return Adjustable(
            scalars, lambda: self._prepare(*call), self._prepare(*call), versions
        )

    def __repr__(self) -> str:
        return f"<wgpack.Kernel {self.__name__}{self.__signature__}>"


def _signature(record: KernelRecord) -> inspect.Signature:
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


class _UnknownKernel(Error, AttributeError, KeyError):
    """Also Python's own errors, so that `hasattr` and `getattr` work."""

    __str__ = Error.__str__


class Library:
    """A bundle loaded on a runtime. Its only public attributes are its kernels."""

    __module__ = "wgpack"

    def __init__(self, engine: Engine, bundle: Bundle) -> None:
        self._engine, self._bundle = engine, bundle
        self._used: set[str] = set()
        self.__doc__ = f"A loaded bundle. Its kernels: {', '.join(self)}."

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Kernel:
        kernel = self.__dict__.get(name)
        if not isinstance(kernel, Kernel):
            if name not in self:
                hint = _suggest(str(name), list(self))
                raise _UnknownKernel(f"the bundle has no kernel {name}; {hint}")
            kernel = Kernel(self._engine, self._bundle, name, self._used)
            self.__dict__[name] = kernel
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self._bundle.kernels())

    def __contains__(self, name: object) -> bool:
        return name in self._bundle.kernels()

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<wgpack.Library: {', '.join(self)}>"
