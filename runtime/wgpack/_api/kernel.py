"""Kernels as callables.

A call like an earlier one, in its tensors' types and shapes and its other arguments'
values, goes straight to the engine. Any other first has its numbers worked out.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._gpu.blocks import Block
from .._replay.adjustable import Adjustable
from .._replay.engine import Engine
from .._replay.loops import flattened
from .._replay.runner import weight_of
from .._replay.sharing import copied_first
from .._select.choose import Selector
from .._select.explain import Explanation, explain
from .._select.plan import Call
from .._select.rules import Rules
from .._spec.layout import struct_type
from .._spec.records import KernelRecord
from .._spec.textures import FORMATS
from .dtypes import DTYPES, struct_dtype
from .naming import Namer, signature_of
from .scalar import Scalar, plain_value
from .tensor import Tensor
from .texture import Texture

_ON_DEVICE = frozenset([Tensor, Texture])
_SELF_KEYED = (int, str, type(None))
# An output's position among the arguments, if it is one; or else its class, signature
# and dtype. Two struct dtypes can have one layout, so in place of the dtype may stand
# the position of the argument to take it from.
_Output = tuple[int | None, Any, Any, Any]


def _cache_key(value: Any) -> Any:
    """Key a host value so that 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind = type(value)
    if kind in _SELF_KEYED:
        return value
    if kind is float:
        # Only zeros and NaNs need spelling out.
        return float, value if value and value == value else value.hex()
    if kind is tuple:
        return tuple, *map(_cache_key, value)
    if kind is dict:
        return dict, *value, *map(_cache_key, value.values())
    if kind is bool or isinstance(value, np.dtype | type):
        return kind, value
    plain = plain_value(value)
    if plain is value:
        return object()  # equal to nothing, so the call is planned and refused
    # An array may be a uniform, but never a tensor.
    return kind is np.ndarray, _cache_key(plain)


def _present(named: dict[str, Any]) -> dict[str, Any]:
    """Return arguments with the present value of each scalar."""
    if Scalar not in map(type, named.values()):
        return named
    return {k: v.value if type(v) is Scalar else v for k, v in named.items()}


class Kernel:
    """A baked kernel. Inputs are positional or named; all else is by name."""

    __module__ = "wgpack"

    def __init__(
        self, engine: Engine, rules: Rules, name: str, used: set[str], own: bool = False
    ) -> None:
        """With rules of its `own`, it shares no planned call with other kernels."""
        self._engine, self._selector, self._used = engine, Selector(rules), used
        self._record: KernelRecord = rules.bundle._kernel(name)
        # By content, so that the engine's cache keeps no library or bundle alive.
        self._token = object() if own else f"{rules.bundle.digest} {name}"
        layouts = self._record["structs"].values()
        self._dtypes = DTYPES | {struct_type(s): struct_dtype(s) for s in layouts}
        self._name = Namer(name, self._record)
        self.__name__ = name
        self.__signature__ = signature_of(self._record)
        self.__doc__ = f"{name}{self.__signature__}\n\n{self._record['doc']}"

    @property
    def structs(self) -> dict[str, np.dtype[Any]]:
        """The NumPy dtype of each struct that the manifest declares."""
        return {name: struct_dtype(s) for name, s in self._record["structs"].items()}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        engine = self._engine
        recorder = engine.enter()
        parts: list[Any] = [self._token, *kwargs]
        leases, scalars = [], []
        values = (*args, *kwargs.values()) if kwargs else args
        for value in values:
            if type(value) in _ON_DEVICE:
                leases.append(value._lease)
                parts.append(value._signature)
            elif type(value) is not Scalar:
                parts.append((_cache_key(value),))
            elif recorder is None:
                parts.append((_cache_key(value.value),))
            else:
                scalars.append(value)
                parts.append((value, value._version))
        key = tuple(parts)
        planned: Any
        if scalars and recorder:
            named = self._name(args, kwargs)
            with engine.core.lock:
                plan = functools.partial(self._plan, named)
                recorded = recorder.adjustables.get(key) or Adjustable(plan, scalars)
            planned = [recorded.call, self._outputs(recorded.planned, named), None]
        elif (planned := engine.planned.get(key)) is None:
            named = self._name(args, kwargs)
            with engine.core.lock:
                call = self._plan(named)
                planned = [call, self._outputs(call, named), None]
                engine.planned.put(key, planned, weight_of(call))
        call, recipes, noted_in = planned
        made = engine.calls.issue(call, leases, recorder)
        if scalars and recorder:
            recorder.adjustables[key] = recorded
        if call.plan.loops:  # It may have planned further turns just now.
            with engine.core.lock:
                self._used |= call.keys()
        elif noted_in is not self._used:
            self._used |= call.plan.keys
            planned[2] = self._used
        outputs = []
        for position, kind, signature, source in recipes:
            if position is not None:
                outputs.append(values[position])
            else:
                dtype = values[source].dtype if type(source) is int else source
                outputs.append(kind(engine, made.pop(0), signature, dtype))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Return the programs, keys, views and grids of a call, without running it."""
        named = _present(self._name(args, kwargs))
        call, account = self._selector.explain(self.__name__, named)
        tensors = [v for v in (*args, *kwargs.values()) if type(v) in _ON_DEVICE]
        blocks = [tensor._lease.block for tensor in tensors]
        staged = self._engine.calls.staged(call.plan, blocks)
        copies = {blocks[slot]: Block(None, 0) for slot in staged}
        blocks = [copies.get(block, block) for block in blocks]
        slots = copied_first(call.plan, blocks)
        starts = {i: block.start for i, block in enumerate(blocks) if i not in slots}
        copied = [call.plan.names[slot] for slot in sorted({*slots, *staged})]
        return explain(call, flattened(call), account, starts, copied)

    def _plan(self, named: dict[str, Any]) -> Call:
        return self._selector.plan(self.__name__, _present(named))

    def _outputs(self, call: Call, named: dict[str, Any]) -> list[_Output]:
        outputs: list[_Output] = []
        for (name, slot, kind), shape in zip(call.plan.outputs, call.shapes):  # noqa: B905
            if slot < len(call.plan.names):
                outputs.append(([*named].index(name), None, None, None))
            elif kind in FORMATS:
                dtype = DTYPES[FORMATS[kind].element]
                outputs.append((None, Texture, (kind, shape), dtype))
            elif kind in self._dtypes:
                outputs.append((None, Tensor, (kind, shape), self._dtypes[kind]))
            else:
                types = [getattr(value, "type", None) for value in named.values()]
                outputs.append((None, Tensor, (kind, shape), types.index(kind)))
        return outputs

    def __repr__(self) -> str:
        return f"<wgpack.Kernel {self.__name__}{self.__signature__}>"
