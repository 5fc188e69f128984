"""Kernels as callables.

Each argument has a signature: its kind, and the numbers in it. A call whose signatures
have been seen goes straight to the engine. If only their kinds have, the numbers go to
that kind's planner. Only a new kind of call has its arguments named and checked.

Where sizes depend on data, a call has several rounds. Each but the last has some
integers read back, and those and its tensors are further arguments of the later ones.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._errors import BundleError, Error
from .._gpu.blocks import Block
from .._gpu.memory import Lease
from .._replay.engine import Engine
from .._replay.loops import flattened
from .._replay.recorder import Adjustable, Recorder
from .._replay.sharing import copied_first
from .._select.explain import Explanation, explain, joined
from .._select.plan import Call
from .._select.planner import Selector
from .._select.rules import Rules
from .._select.values import Signature, signature
from .._spec.layout import struct_type
from .._spec.records import KernelRecord
from .._spec.textures import FORMATS
from .dtypes import DTYPES, struct_dtype
from .naming import Namer, signature_of
from .scalar import Scalar, plain_value
from .tensor import Tensor
from .texture import Texture

_ON_DEVICE = frozenset([Tensor, Texture])
_DTYPES = DTYPES | {name: DTYPES[format.element] for name, format in FORMATS.items()}


def _other_signature(value: Any) -> Signature:
    """Sign a scalar, a type, a list or a value of NumPy's."""
    kind = type(value)
    if kind is not Scalar and isinstance(value, np.dtype | type):
        return (kind, value), ()
    inner, numbers = signature(value._value if kind is Scalar else plain_value(value))
    # An array may be a uniform, but never a tensor, so its type counts.
    return (kind, inner), numbers


def _dtype_among(values: Any, type_: str) -> Any:
    """Two struct dtypes can have one layout, so an output takes an argument's own."""
    tensors = (value for value in values if type(value) is Tensor)
    return next(tensor.dtype for tensor in tensors if tensor._signature[0] == type_)


class Kernel:
    """A baked kernel. Inputs are positional or named; all else is by name."""

    __module__ = "wgpack"

    def __init__(
        self,
        engine: Engine,
        rules: Rules,
        name: str,
        used: set[str],
        own: bool = False,
        earlier: list[str] | None = None,
    ) -> None:
        """With rules of its `own`, it shares no planned call with other kernels.

        With `earlier`, the names that other rounds add, it is one round of a call.
        """
        self._engine, self._selector, self._used = engine, Selector(rules), used
        self._record: KernelRecord = rules.bundle._kernel(name)
        # By content, so that the engine's cache keeps no library or bundle alive.
        self._token = object() if own else f"{rules.bundle.digest} {name}"
        layouts = self._record["structs"].values()
        self._dtypes = _DTYPES | {struct_type(s): struct_dtype(s) for s in layouts}
        self._outputs = [entry["name"] for entry in self._record["outputs"]]
        self._reads: list[tuple[Kernel, list[str]]] = []
        names = earlier or []
        for read in self._record.get("reads", []) if earlier is None else []:
            first = Kernel(engine, rules, read["call"], used, own, names)
            self._reads.append((first, read["sizes"]))
            names = [*names, *read["sizes"], *first._outputs[1:]]
        self._last = (
            Kernel(engine, rules, name, used, own, names) if self._reads else None
        )
        self._name = Namer(name, self._record, earlier or ())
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
        if self._reads:
            last, kwargs = self._rounds(args, kwargs)[-1]
            return last(*args, **kwargs)
        head = (self._token, *kwargs) if kwargs else self._token
        signatures: list[Signature] = [(head, ())]
        leases = []
        values = (*args, *kwargs.values()) if kwargs else args
        for value in values:
            if type(value) in _ON_DEVICE:
                leases.append(value._lease)
                signatures.append(value._signature)
            else:
                signatures.append(signature(value, _other_signature))
        key = tuple(signatures)
        call: Call | None
        if recorder is not None and Scalar in map(type, values):
            call, made = self._record_scalars(key, args, kwargs, leases, recorder)
        else:
            if (call := engine.planned.get(key)) is None:
                named = functools.partial(self._name, args, kwargs)
                with engine.core.lock:
                    call = self._selector.plan_signed(self.__name__, key, named)
                    engine.planned.put(key, call, call.weight)
            made = engine.calls.issue(call, leases, recorder)
        self._used |= call.plan.keys
        if call.plan.loops:  # It may have planned further turns just now.
            with engine.core.lock:
                self._used |= call.keys()
        outputs: list[Any] = []
        for name, slot, type_ in call.plan.outputs:
            if slot < len(leases):
                outputs.append(kwargs[name])
                continue
            if (dtype := self._dtypes.get(type_)) is None:
                dtype = _dtype_among(values, type_)
            kind = Texture if type_ in FORMATS else Tensor
            shape = call.shapes[len(outputs)]
            outputs.append(kind(engine, made.pop(0), (type_, shape), dtype))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Return the programs, keys, views and grids of a call, without running it.

        Only work that decides sizes, if there is any, is run.
        """
        if self._reads:
            rounds = self._rounds(args, kwargs)
            return joined([kernel.explain(*args, **known) for kernel, known in rounds])
        named = self._name(args, kwargs)
        call, account = self._selector.explain(self.__name__, named)
        tensors = [v for v in (*args, *kwargs.values()) if type(v) in _ON_DEVICE]
        blocks = [tensor._lease.block for tensor in tensors]
        staged = self._engine.calls.staged(call, blocks)
        copies = {blocks[slot]: Block(None, 0) for slot in staged}
        blocks = [copies.get(block, block) for block in blocks]
        slots = copied_first(call.plan, blocks)
        starts = {i: block.start for i, block in enumerate(blocks) if i not in slots}
        copied = [call.plan.names[slot] for slot in sorted({*slots, *staged})]
        return explain(flattened(call), account, starts, copied)

    def _rounds(self, args: Any, kwargs: Any) -> list[tuple[Kernel, dict[str, Any]]]:
        """Run all of a call but its last round. Return each one's kernel and kwargs."""
        name, rounds = self.__name__, []
        if self._reads and self._engine.enter() is not None:
            raise Error(
                f"{name}: its sizes or branches depend on data, which is read back in "
                "each call, so it cannot be captured"
            )
        known = {n: value for n, value in kwargs.items() if n not in self._outputs}
        for kernel, sizes in self._reads:
            rounds.append((kernel, known))
            try:
                made = kernel(*args, **known)
            except Error as error:
                error.args = (str(error).replace(kernel.__name__, name),)
                raise
            first, *others = made if type(made) is tuple else [made]
            if getattr(first, "_signature", None) != ("i32", (len(sizes),)):
                raise BundleError(f"{kernel.__name__} lacks the sizes of {name}")
            names = *sizes, *kernel._outputs[1:]
            values = *first.numpy().tolist(), *others
            known = known | dict(zip(names, values, strict=True))
        return [*rounds, (self._last or self, kwargs | known)]

    def _plan(self, named: dict[str, Any]) -> Call:
        return self._selector.plan(self.__name__, named)

    def _record_scalars(
        self, key: Any, args: Any, kwargs: Any, leases: list[Lease], recorder: Recorder
    ) -> tuple[Call, list[Lease]]:
        """Record a call that is planned again whenever one of its scalars is set."""
        named = self._name(args, kwargs)
        given = zip(named, (*args, *kwargs.values()), strict=True)
        scalars = {name: value for name, value in given if type(value) is Scalar}

        def plan() -> Call:
            return self._plan(named | {n: s.value for n, s in scalars.items()})

        key = key, (own := tuple(scalars.values()))
        with self._engine.core.lock:
            recorded = recorder.adjustables.get(key) or Adjustable(plan, own)
        made = self._engine.calls.issue(recorded.call, leases, recorder)
        recorder.adjustables[key] = recorded
        return recorded.call, made

    def __repr__(self) -> str:
        return f"<wgpack.Kernel {self.__name__}{self.__signature__}>"
