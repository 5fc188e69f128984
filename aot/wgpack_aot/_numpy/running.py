"""Running a function on a kernel's arguments, and taking its results."""

import functools
from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

import numpy as np

from wgpack._spec.tracing import loop_tracer

from .._array.builder import ArrayBuilder
from .._array.values import BOOL, STORED_AS, Unsupported
from .._graph.model import TraceError, refusals
from .._graph.symbols.free_values import beyond_sizes
from .._graph.tracing.naming import check_takes, named_outputs
from .._graph.tracing.side_effects import Change
from .._graph.tracing.source import ProjectPython
from .._graph.tracing.tensors import TracedTensor
from .._graph.tracing.tracer import Tracer
from .._support.reads import setting
from .arrays import TracedArray, is_weak
from .dispatch import dispatch
from .elements import COMPLEX
from .loops import loop
from .operands import asarray, is_known
from .tensors import as_tensor, from_tensor
from .tracing import Tracing, builder, running
from .twins import Twins


def run(function: Callable[..., Any], tracer: Tracer, python: ProjectPython) -> None:
    kernel = tracer.graph.kernel
    tensors, others = tracer.arguments()
    check_takes(function, [tensor.name for tensor in kernel.inputs], others)
    refused: list[TraceError] = []
    with (
        setting(refusals, refused),
        setting(running, Tracing(ArrayBuilder(tracer), dispatch)),
        setting(loop_tracer, functools.partial(loop, python.owns)),
        setting(beyond_sizes, _on_gpu),
        Twins(function, python) as twins,
    ):
        pairs = zip(kernel.inputs, tensors, strict=True)
        arrays = [None if t is None else _input(decl.name, t) for decl, t in pairs]
        returned = twins.watched(function)(*arrays, **others)
        _refuse_memory(twins.changes())
        _raise_caught(refused, python)
        outputs = {n: _output(n, x) for n, x in named_outputs(returned).items()}
        for tensor, array in zip(tensors, arrays, strict=True):
            if tensor is not None and array is not None:
                if not array.storage.read_only:
                    value = array.value()  # It may have been spoiled.
                if array.storage.writes:
                    tracer.assign(tensor, as_tensor(value))
    tracer.finish(outputs)


def _raise_caught(refused: list[TraceError], python: ProjectPython) -> None:
    """An `except` that NumPy would never have reached must not be baked."""
    for error in refused:
        caught = error.__traceback__
        if caught and caught.tb_frame.f_code.co_filename in python.files:
            raise error


def _refuse_memory(changes: Iterable[Change]) -> None:
    """A function may fill a cache, but may not count its calls or keep their data."""
    for name, old, new in changes:
        is_number = isinstance(old, Number) and not isinstance(old, bool)
        if old is new or not is_known(new) or (is_number and old != new):
            raise Unsupported(
                f"the function keeps a value for its next call, through {name}, but "
                "one run stands for all; return it, or make it a read_write input"
            )


def _input(name: str, tensor: TracedTensor) -> Any:
    trace = builder().tracer.graph.kernel.trace
    assert trace is not None
    if tensor.storage.value.texture or tensor.dtype not in (*STORED_AS, COMPLEX):
        raise Unsupported(f"the input {name} must be a tensor of numbers")
    array = TracedArray.of(from_tensor(tensor, tensor.dtype), tensor.dtype, True)
    if name in trace.masks:  # A caller's may hold any number for true.
        array = TracedArray.of((array != 0).value(), BOOL, True)
    if tensor.storage.read_only:
        array.storage.read_only = (
            f"this writes to the input {name}; start with {name} = {name}.copy(), or "
            'give the input access = "read_write"'
        )
    return array


def _output(name: str, item: Any) -> Any:
    array = None if item is None or isinstance(item, tuple | dict) else asarray(item)
    if array is None or array.dtype.kind not in "biufc":
        raise Unsupported(f"the function must return arrays, but {name} is {item!r}")
    return as_tensor(array.value())


def _on_gpu(name: str, *operands: Any) -> Any:
    """Apply a ufunc to free numbers, beside which may be NumPy's own."""
    made = dispatch(np.ufunc.__call__, (getattr(np, name), *operands), {})
    made.is_weak = all(map(is_weak, operands))
    return made
