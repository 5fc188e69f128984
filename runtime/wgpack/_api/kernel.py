"""Kernels as callables.

A call is planned once for each combination of its tensors' types and shapes and its
other arguments' values. A call like an earlier one goes straight to the engine.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import Error
from .._gpu.memory import Block
from .._replay.engine import Engine
from .._replay.lower import Recipes, lower
from .._replay.prepared import Prepared
from .._select.choose import Selector
from .._select.explain import Explanation, explain
from .._select.plan import Plan
from .._select.tuning import Lookup
from .._spec.expressions import Operand
from .._spec.records import KernelRecord
from .._spec.textures import FORMATS
from .dtypes import DTYPES, struct_dtype
from .naming import Namer, signature_of
from .scalar import Scalar, plain_value
from .tensor import Tensor
from .texture import Texture

_ON_DEVICE = frozenset([Tensor, Texture])
_SELF_KEYED = (int, str, type(None))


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


class _PlannedCall:
    """What every call with the same key shares."""

    def __init__(self, named: dict[str, Any], plan: Plan, prepared: Prepared) -> None:
        self.prepared, self.keys = prepared, tuple(plan.shader_keys())
        # For each output: its position among the arguments, if it is one, its class and
        # signature, and its dtype or else the position of the argument to take that
        # from. Two struct dtypes can have one layout.
        self.outputs: list[tuple[int | None, Any, Any, Any]] = []
        for name, o in plan.outputs.items():
            if o.slot < len(plan.given):
                self.outputs.append(([*named].index(name), None, None, None))
                continue
            if o.type in FORMATS:
                channel = DTYPES[FORMATS[o.type].element]
                self.outputs.append((None, Texture, (o.type, o.shape), channel))
                continue
            layout = plan.structs.get(o.type)
            dtype = struct_dtype(layout) if layout else DTYPES.get(o.type)
            source: Any = dtype
            if dtype is None:
                types = [type(v) is Operand and v.type for v in named.values()]
                source = types.index(o.type)
            self.outputs.append((None, Tensor, (o.type, o.shape), source))


def _skeleton(plan: Plan, prepared: Prepared) -> object:
    return list(plan.outputs.values()), prepared.skeleton()


class _ScalarCall(_PlannedCall):
    """A recorded call that uses scalars, and is planned again when they change."""

    def __init__(
        self,
        named: dict[str, Any],
        prepare: Callable[[], tuple[Plan, Prepared]],
        scalars: list[Scalar],
    ) -> None:
        self._prepare, self._scalars = prepare, scalars
        self.applied = self.version()
        plan, prepared = prepare()
        super().__init__(named, plan, prepared)
        self._skeleton = _skeleton(plan, prepared)

    def version(self) -> object:
        return [scalar._version for scalar in self._scalars]

    def prepare_again(self) -> Prepared:
        plan, prepared = self._prepare()
        if _skeleton(plan, prepared) != self._skeleton:
            values = ", ".join(repr(scalar.value) for scalar in self._scalars)
            raise Error(
                f"{prepared.title}: with its scalars at {values} the call needs other "
                "shaders or shapes than were captured: capture it again"
            )
        return prepared


class Kernel:
    """A baked kernel. Inputs are positional or named; all else is by name."""

    __module__ = "wgpack"

    def __init__(
        self,
        engine: Engine,
        recipes: Recipes,
        name: str,
        used: set[str],
        lookup: Lookup | None,
        passed_over: frozenset[str] = frozenset(),
    ) -> None:
        self._selector = Selector(recipes.bundle, engine.facts, passed_over, lookup)
        self._engine, self._recipes, self._used = engine, recipes, used
        self._record: KernelRecord = recipes.bundle._kernel(name)
        # By content, so that the engine's cache keeps no library or bundle alive.
        self._token = " ".join([recipes.bundle.digest, name, *sorted(passed_over)])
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
        if scalars and recorder:
            call: Any = recorder.adjustables.get(key)
            call = call or self._with_scalars(self._name(args, kwargs), scalars)
        elif (call := engine.calls.get(key)) is None:
            named = self._name(args, kwargs)
            call = engine.calls.put(key, _PlannedCall(named, *self._prepare(named)))
        self._used.update(call.keys)
        made = engine.issue(call.prepared, leases, recorder)
        if scalars and recorder:
            recorder.adjustables[key] = call
        outputs = []
        for position, kind, signature, source in call.outputs:
            if position is not None:
                outputs.append(values[position])
            else:
                dtype = values[source].dtype if type(source) is int else source
                outputs.append(kind(engine, made.pop(0), signature, dtype))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Return the programs, keys, views and grids of a call, without running it."""
        plan, prepared = self._prepare(self._name(args, kwargs))
        tensors = [v for v in (*args, *kwargs.values()) if type(v) in _ON_DEVICE]
        blocks = [tensor._lease.block for tensor in tensors]
        staged = self._engine.staged(prepared, blocks)
        copies = {blocks[slot]: Block(None, 0) for slot in staged}
        blocks = [copies.get(block, block) for block in blocks]
        slots = prepared.routine_for(blocks).copied
        starts = {i: block.start for i, block in enumerate(blocks) if i not in slots}
        copied = [prepared.arguments[slot][0] for slot in sorted({*slots, *staged})]
        return explain(plan, starts, copied)

    def _plan(self, named: dict[str, Any], adjustable: bool = False) -> Plan:
        values, given = named, []
        for name, value in named.items():
            if type(value) is Operand:
                given.append(value)
            elif type(value) is Scalar:
                values = values | {name: value.value}
        return self._selector.plan(self.__name__, values, given, adjustable)

    def _prepare(
        self, named: dict[str, Any], *, adjustable: bool = False
    ) -> tuple[Plan, Prepared]:
        plan = self._plan(named, adjustable)
        names = [name for name, value in named.items() if isinstance(value, Operand)]
        recipes = self._recipes
        return plan, lower(self.__name__, plan, names, recipes, adjustable=adjustable)

    def _with_scalars(
        self, named: dict[str, Any], scalars: list[Scalar]
    ) -> _ScalarCall:
        return _ScalarCall(
            named, lambda: self._prepare(named, adjustable=True), scalars
        )

    def __repr__(self) -> str:
        return f"<wgpack.Kernel {self.__name__}{self.__signature__}>"
