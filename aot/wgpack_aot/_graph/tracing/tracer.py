"""Building a graph from calls: the `ops` that a front end is given.

A front end, such as a Python function, takes `Tracer.arguments`, calls kernels through
`Tracer.ops`, and hands what it returns to `Tracer.finish`.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from wgpack import Error
from wgpack._api.dtypes import DTYPES, as_dtype, type_name
from wgpack._spec.keys import STOCK_PREFIX

from ..._read import reserved
from ..._read.model import KernelDecl
from ..arguments import declared_arguments
from ..arrays import Arrays
from ..model import Constant, Graph, Lines, Reshape, TraceError, Value
from ..symbols.free_values import refuse_counts, unwrap, wrap
from ..symbols.sizes import Shape, Size, Sym
from ..symbols.symbolic import apply
from .naming import by_name, host_value, named_outputs
from .ops import Kernels, Ops
from .tensors import SharedStorage, TracedTensor
from .writer import GraphWriter

TAKE_PART, PUT_PART = "steps/take_part", "steps/put_part"
_IS_CONSTANT = (
    "an array is baked as a constant; write to the copy() of a wgpack.constant"
)


class Tracer(GraphWriter):
    """Turns tensors, which share memory and are written to, into values."""

    def __init__(
        self, graph: Graph, kernels: Kernels, where: Callable[[], Lines], arrays: Arrays
    ) -> None:
        super().__init__(graph, where)
        self.kernels, self._arrays = kernels, arrays
        # A front end sets this if it never changes an array that it has baked.
        self.owns_arrays = False
        self.ops = Ops(kernels, self.call, self.constant)
        self._host, self.settled = declared_arguments(graph)
        self._inputs: dict[str, SharedStorage] = {}
        for tensor in graph.kernel.inputs:
            if value := graph.inputs.get(tensor.name):
                fixed = (
                    f"{tensor.name} is read-only; make a new tensor, as in x = x + 1, "
                    'or give the input access = "read_write"'
                )
                is_fixed = tensor.access == "read"
                self._inputs[tensor.name] = SharedStorage(
                    value, fixed if is_fixed else None
                )

    def arguments(self) -> tuple[list[TracedTensor | None], dict[str, Any]]:
        """Return the inputs in order, and the uniforms and params by name."""
        storages = (self._inputs.get(t.name) for t in self.graph.kernel.inputs)
        inputs = [TracedTensor(self, s, s.value.shape) if s else None for s in storages]
        return inputs, {n: wrap(v, self.settled) for n, v in self._host.items()}

    def finish(self, result: Any) -> None:
        """Take the outputs: None, a tensor, a tuple of them, or a dict by name."""
        graph = self.graph
        for name, tensor in named_outputs(result).items():
            if not isinstance(tensor, TracedTensor | np.ndarray):
                raise TraceError(
                    f"the function must return tensors, but {name} is {tensor!r}"
                )
            objection = reserved.python_objection(name)
            if name in graph.kernel.names.kinds or name.startswith("wp_"):
                objection = "is taken in the manifest"
            if objection:
                raise TraceError(
                    f"the output's name {name!r} {objection}; return a NamedTuple or "
                    "a dict with other names"
                )
            graph.outputs[name] = self.read(self.constant(tensor))
        for name, storage in self._inputs.items():
            if not storage.read_only:
                storage.refuse_if_spoiled(f"the input {name}")
            if storage.value is not graph.inputs[name]:
                graph.updates[name] = storage.value
        if not graph.kept():
            raise TraceError(
                "the function returns no tensor, and writes to no read_write input"
            )

    # Calls.

    def call(self, kernel: KernelDecl, /, *args: Any, **kwargs: Any) -> Any:
        title = kernel.name.removeprefix(STOCK_PREFIX)
        if len(args) > 2 and any(tensor.variadic for tensor in kernel.inputs):
            return self._call_in_pairs(kernel, args, kwargs)
        try:
            given = by_name(kernel, args, kwargs)
            written = _written(kernel, given)
            named = self._arguments(kernel, given)
            outputs = self.add_call(kernel, named, f"{title}: ").results
        except (TraceError, Error) as error:
            raise TraceError(f"{title}: {error}") from None
        for name in written:
            self.write(given[name], outputs[name])
        tensors = tuple(
            given[t.name] if t.name in given else self.tensor(outputs[t.name])
            for t in kernel.outputs
        )
        return tensors[0] if len(tensors) == 1 else tensors or None

    def _call_in_pairs(
        self, kernel: KernelDecl, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Join a variadic kernel's inputs in the order that the runtime would."""
        if any(arg is None for arg in args):
            title = kernel.name.removeprefix(STOCK_PREFIX)
            raise TraceError(f"{title}: an input is None")
        middle, inner = (len(args) + 1) // 2, kwargs | {kernel.outputs[0].name: None}
        halves = [
            self.call(kernel, *half, **inner) if len(half) > 1 else half[0]
            for half in (args[:middle], args[middle:])
        ]
        return self.call(kernel, *halves, **kwargs)

    def call_stock(self, kernel: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(self.kernels.stock(kernel), *args, **kwargs)

    def _arguments(self, kernel: KernelDecl, given: dict[str, Any]) -> dict[str, Any]:
        slots = {tensor.name: tensor for tensor in kernel.inputs}
        ignored = {t.name for t in kernel.outputs if t.start != "cleared"}
        # An array takes the type of the tensors beside it, as a number does.
        types = {
            slots[name].type: value.storage.value.type
            for name, value in given.items()
            if name in slots and isinstance(value, TracedTensor)
        }
        named: dict[str, Any] = {}
        for name, value in given.items():
            if name in slots and isinstance(value, np.ndarray):
                type = types.get(slots[name].type, slots[name].type)
                value = self.constant(value, type if type in DTYPES else None)
            if isinstance(value, TracedTensor) and name in ignored:
                named[name] = replace(value.storage.value, shape=value.sizes)
            elif isinstance(value, TracedTensor):
                named[name] = self.read(value)
            else:
                named[name] = host_value(name, value)
                if name not in kernel.counts or not isinstance(named[name], Sym):
                    refuse_counts(named[name])
        return named

    # Tensors.

    def _touch(self, storage: SharedStorage) -> None:
        if storage.has_ended:
            raise TraceError(
                "this tensor is from inside a loop, and lived for one turn; return "
                "it as state, or write it to a tensor from outside, as in rows[i] = x"
            )
        if self.turn:
            self.turn.borrow(storage)

    def tensor(self, value: Value) -> TracedTensor:
        return TracedTensor(self, SharedStorage(value, None, self.turn), value.shape)

    def constant(self, data: Any, dtype: Any = None, name: str = "") -> TracedTensor:
        if isinstance(data, TracedTensor) and (
            dtype is None or as_dtype(dtype) == data.dtype
        ):
            return self.copy(data)  # As an upload is.
        array, element = self._arrays.keep(data, dtype, is_settled=self.owns_arrays)
        value = Value(type_name(element), element.itemsize, array.shape)
        self.graph.nodes.append(Constant(array, value, self.where(), name))
        return TracedTensor(self, SharedStorage(value, _IS_CONSTANT), value.shape)

    def read(self, tensor: TracedTensor) -> Value:
        """Return what a tensor holds now."""
        if tensor.tracer is not self:
            raise TraceError(
                "this tensor is from an earlier run of the function, which runs once "
                "for each point of the axes; keep no tensor between runs"
            )
        self._touch(tensor.storage)
        tensor.storage.refuse_if_spoiled()
        if self.turn:
            self.turn.note_read(tensor.storage)
        whole = tensor.storage.value
        if tensor.start is None and tensor.sizes == whole.shape:
            return whole
        source, nodes, value = tensor.last_read or (None, None, whole)
        if source is not whole or nodes is not self.nodes:
            if tensor.start is None:
                value = replace(whole, shape=tensor.sizes)
                self.nodes.append(Reshape(whole, value, self.where()))
            else:
                value = self._take(whole, tensor.start, tensor.sizes)
            tensor.last_read = whole, self.nodes, value
        return value

    def write(
        self, tensor: TracedTensor, value: Value, spared: SharedStorage | None = None
    ) -> None:
        """Give a tensor a new value. `spared` is known not to change with it."""
        storage = tensor.storage
        if storage.read_only:
            raise TraceError(storage.read_only)
        self._touch(storage)
        if tensor.start is not None:
            args = {"x": value, "whole": storage.value, "start": tensor.start}
            value = self.add_call(self.kernels.stock(PUT_PART), args).results["whole"]
        elif storage.turn is self.turn:  # A deeper turn may never run.
            storage.spoiled_at = None
        storage.value, lines = value, self.where()
        if self.turn:
            self.turn.note_write(storage, lines)
        for other in storage.may_share - {spared}:
            self.spoil(other, lines)

    def spoil(self, storage: SharedStorage, lines: Lines) -> None:
        storage.spoiled_at = lines
        if self.turn:
            self.turn.note_write(storage, lines)

    def copy(self, tensor: TracedTensor) -> TracedTensor:
        return self.tensor(self.read(tensor))  # A value never changes.

    def assign(self, target: TracedTensor, source: Any) -> None:
        """Write a tensor or an array of the target's shape, or fill with a value."""
        like = target.storage.value
        if not isinstance(source, TracedTensor):
            if isinstance(number := unwrap(source), Sym):
                one = self.constant(np.zeros((), target.dtype)) + source
            else:
                one = self.constant(source if np.ndim(source) else number, target.dtype)
            if one.sizes == ():
                self.write(target, self._take(self.read(one), 0, target.sizes))
                return
            source = one
        if source.is_view_like(target):
            return  # `t[i] += 1` ends with this.
        have = source.storage.value.type
        problem = f"cannot assign {have} ", source.sizes, f" to {like.type} "
        fits = have == like.type and apply("==", source.sizes, target.sizes)
        self.require(fits, *problem, target.sizes)
        # What fills an input and shares its memory is all of it, and stays as it was.
        fills_input = target.start is None and target.storage in self._inputs.values()
        self.write(target, self.read(source), source.storage if fills_input else None)

    def _take(self, whole: Value, start: Size, shape: Shape) -> Value:
        args = {"x": whole, "start": start, "shape": shape}
        return self.add_call(self.kernels.stock(TAKE_PART), args).results["out"]


def _written(kernel: KernelDecl, given: dict[str, Any]) -> list[str]:
    """Return the arguments that a call writes to."""
    slots = (t for t in kernel.inputs + kernel.outputs if t.access == "read_write")
    names = [tensor.name for tensor in slots if tensor.name in given]
    for name in names:
        if isinstance(given[name], np.ndarray):
            raise TraceError(f"cannot write {name}: {_IS_CONSTANT}")
        if not isinstance(given[name], TracedTensor):
            raise TraceError(f"{name} must be a tensor, but got {given[name]!r}")
    for one, other in itertools.combinations(names, 2):
        a, b = given[one], given[other]
        if a.storage is b.storage and (
            a.start == b.start or None in (a.start, b.start)
        ):
            raise TraceError(
                f"{one} and {other} are both written, so they cannot share memory"
            )
    return names
