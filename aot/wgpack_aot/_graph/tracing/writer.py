"""Adding calls on values to a graph, with the checks that they need."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from wgpack._api.dtypes import DTYPES, struct_dtype
from wgpack._spec.layout import struct_type
from wgpack._spec.records import Layout
from wgpack._spec.textures import FORMATS

from ..._read.model import KernelDecl
from ..interface import Outcome, describe, infer
from ..model import Call, Graph, Lines, Operation, Read, TraceError, Value
from ..symbols.free_values import refuse_deep
from ..symbols.sizes import Bounds, Sym, node, syms_in
from ..symbols.spelling import show
from .tensors import Turn


class GraphWriter:
    def __init__(self, graph: Graph, where: Callable[[], Lines]) -> None:
        """`where` says which line of the front end's source is running."""
        self.graph, self.nodes, self.where = graph, graph.nodes, where
        self._outcomes: dict[Any, Outcome] = {}
        self._checks, self.reads = graph.checks, graph.reads
        self._read_numbers = itertools.count()
        # The turn that is being traced, if any, and each loop's index so far.
        self.turn: Turn | None = None
        self.turn_indices: dict[Sym, Turn] = {}
        self.layouts: dict[str, Layout] = {}
        self._note_structs(graph.kernel)

    def add_call(
        self, kernel: KernelDecl, args: dict[str, Any], title: str = ""
    ) -> Call:
        """Add a call on values. A given output is checked, and kept if it is read."""
        self._refuse_old_index(tuple(args.values()))
        key = kernel.name, *args, *map(_signature, args.values())
        if key not in self._outcomes:
            outcome = self._outcomes[key] = infer(kernel, args)
            for test, message in outcome.checks.items():
                self.require(test, title, *message)
            refuse_deep(tuple(value.shape for value in outcome.outputs.values()))
            self._note_structs(kernel)
        results = {n: replace(v) for n, v in self._outcomes[key].outputs.items()}
        for tensor in kernel.outputs:
            if tensor.start != "cleared":
                args.pop(tensor.name, None)
        for tensor in kernel.inputs:
            if tensor.access == "read_write" and tensor.name in args:
                results[tensor.name] = replace(args[tensor.name])
        call = Call(kernel, args, results, self.where())
        self.nodes.append(call)
        return call

    def require(self, test: Any, *message: Any) -> None:
        """Fail now if a test is false, and keep it if only a call can tell."""
        if isinstance(test, Sym):
            place = "".join(f"{line}: " for line in self.where())
            self._refuse_old_index(test)
            self._checks.setdefault(test, (place, *message))
        elif not test:
            raise TraceError("".join(map(show, message)))

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Operation]]:
        """Gather nodes in a list of their own, such as a loop's body."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    @contextlib.contextmanager
    def inside(self, turn: Turn) -> Iterator[dict[Sym, tuple[Any, ...]]]:
        """Trace a turn, and gather its checks, which hold only if there is a turn."""
        outer = self.turn, self._checks, self._outcomes
        self.turn, self._checks, self._outcomes = turn, {}, {}
        try:
            yield self._checks
        finally:
            turn.is_over = True
            self.turn, self._checks, self._outcomes = outer

    @contextlib.contextmanager
    def branch(self) -> Iterator[Graph]:
        """Gather nodes, checks and reads that count only if a branch is taken."""
        own = Graph(self.graph.kernel, {})
        outer = self._checks, self._outcomes, self.reads
        self._checks, self._outcomes, self.reads = own.checks, {}, own.reads
        try:
            with self.block() as own.nodes:
                yield own
        finally:
            self._checks, self._outcomes, self.reads = outer

    def add_read(self, source: Value, spans: list[Bounds]) -> tuple[Sym, ...]:
        """Return the elements of a vector of i32, which lie in `spans`, as sizes."""
        if self.turn:
            raise TraceError(
                "a size or a branch depends on data, which cannot be read back inside "
                "a loop"
            )
        names = (f"wp_read{next(self._read_numbers)}" for _ in spans)
        pairs = zip(names, spans, strict=True)
        sizes = tuple(node("name", (name,), "int", span) for name, span in pairs)
        self.reads.append(Read(source, sizes, self.where()))
        return sizes

    def _refuse_old_index(self, value: Any) -> None:
        pending = syms_in(value) if self.turn_indices else []
        seen = set(pending)
        for sym in pending:  # grows
            if sym in self.turn_indices and self.turn_indices[sym].is_over:
                raise TraceError("a turn's number cannot be used after its loop")
            pending += (fresh := set(syms_in(sym.args)) - seen)
            seen |= fresh

    def dtype_of(self, value: Value) -> np.dtype[Any]:
        if value.type in FORMATS:
            return DTYPES[FORMATS[value.type].element]
        if value.type not in self.layouts:
            raise TraceError(f"only a call decides the dtype of {describe(value)}")
        return struct_dtype(self.layouts[value.type])

    def _note_structs(self, kernel: KernelDecl) -> None:
        self.layouts |= {struct_type(s): s for s in kernel.structs.values()}


def _signature(arg: Any) -> Any:
    """Return all that a call's outcome can depend on."""
    if isinstance(arg, Value):
        return arg.type, arg.shape, arg.texture
    return arg if isinstance(arg, Sym) else repr(arg)
