"""What a traced function holds in place of a tensor.

Eager tensors share memory, and a write through one is seen through the others. Traced
ones share a storage, whose value is replaced by each write. A view of a part reads it
by a copy, and writes it by a copy into the whole.

Only a call decides whether some tensors share memory: a loop that runs no turn returns
the tensor that it was given. Those have a storage each, and a write to one *spoils* the
other, which may then not be read.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Protocol

import numpy as np

from wgpack._api.dtypes import DTYPES
from wgpack._api.operators import Operators

from ..model import Lines, TraceError, Value
from ..symbols.free_values import FreeValue, Settled, refuse_counts, unwrap, wrap
from ..symbols.reshaping import reshaped
from ..symbols.sizes import Shape, Size, Sym, is_whole
from ..symbols.spelling import show
from ..symbols.symbolic import apply, conjunction, cut, size_of


@dataclass(eq=False, slots=True)
class SharedStorage:
    value: Value
    # Why it may not be written to, if so.
    read_only: str | None = None
    turn: Turn | None = None  # The loop's turn in which it was made.
    may_share: set[SharedStorage] = field(default_factory=set)
    spoiled_at: Lines | None = None  # The write that may have changed it, if any.

    @property
    def has_ended(self) -> bool:
        return self.turn is not None and self.turn.is_over

    def refuse_if_spoiled(self, what: str = "this tensor") -> None:
        if self.spoiled_at is not None:
            raise TraceError(
                f"the write at {', '.join(self.spoiled_at)} may have changed {what}, "
                "since it depends on a loop's turns whether the two share memory; "
                "write to a copy(), or make a new tensor, as in x = x + 1"
            )


class Turn:
    """The one turn of a loop that is traced."""

    def __init__(self, outer: Turn | None) -> None:
        self.outer, self.is_over = outer, False
        self.depth: int = outer.depth + 1 if outer else 1
        # For each storage from outside that it touches: the value, and its stand-in.
        self.borrowed: dict[SharedStorage, tuple[Value, Value]] = {}
        # The storages that it writes to or spoils: how many came before, and where.
        self.writes: dict[SharedStorage, tuple[int, Lines]] = {}
        # Those that it reads: how many of `writes` came before the last read.
        self.reads: dict[SharedStorage, int] = {}

    def note_write(self, storage: SharedStorage, lines: Lines) -> None:
        self.writes.setdefault(storage, (len(self.writes), lines))

    def note_read(self, storage: SharedStorage) -> None:
        self.reads[storage] = len(self.writes)

    def reads_after(self, read: SharedStorage, written: SharedStorage) -> bool:
        """Say whether one is read after a write to the other, within the turn."""
        return self.reads.get(read, 0) > self.writes[written][0]

    def borrow(self, storage: SharedStorage) -> None:
        if storage.turn is self or storage.read_only or storage in self.borrowed:
            return
        if self.outer:
            self.outer.borrow(storage)
        self.borrowed[storage] = storage.value, (stand_in := replace(storage.value))
        storage.value = stand_in


class Tracing(Protocol):
    """What a tensor asks of `tracer.Tracer`."""

    settled: Settled

    def call_stock(self, kernel: str, /, *args: Any, **kwargs: Any) -> Any: ...
    def require(self, test: Any, *message: Any) -> None: ...
    def assign(self, target: TracedTensor, source: Any) -> None: ...
    def constant(self, data: Any, dtype: Any = None) -> TracedTensor: ...
    def copy(self, tensor: TracedTensor) -> TracedTensor: ...
    def dtype_of(self, value: Value) -> np.dtype[Any]: ...


class TracedTensor(Operators):
    """A view of a storage. `start` is its first element, or None for all of it."""

    __slots__ = ("last_read", "sizes", "start", "storage", "tracer")
    _operands = FreeValue, int, float, np.number, np.bool_, np.ndarray
    _refusal = TraceError

    def __init__(
        self,
        tracer: Tracing,
        storage: SharedStorage,
        sizes: Shape,
        start: Size | None = None,
    ) -> None:
        self.tracer, self.storage, self.sizes, self.start = (
            tracer,
            storage,
            sizes,
            start,
        )
        self.last_read: Any = None  # Kept by the tracer.

    @property
    def shape(self) -> Any:
        return wrap(self.sizes, self.tracer.settled)

    @property
    def ndim(self) -> Any:
        return wrap(apply("len", self.sizes), self.tracer.settled)

    @property
    def size(self) -> Any:
        return wrap(size_of(self.sizes), self.tracer.settled)

    @property
    def nbytes(self) -> Any:
        return self.size * wrap(self.storage.value.itemsize, self.tracer.settled)

    @property
    def dtype(self) -> np.dtype[Any]:
        value = self.storage.value
        return DTYPES.get(value.type) or self.tracer.dtype_of(value)

    def reshape(self, *shape: Any) -> TracedTensor:
        wanted = unwrap(shape[0] if len(shape) == 1 else shape)
        wanted = (wanted,) if is_whole(wanted) else wanted
        refuse_counts(wanted)
        sizes, tests = reshaped(size_of(self.sizes), wanted)
        for test in tests:
            self.tracer.require(test, "cannot reshape ", self.sizes, " to ", wanted)
        return self._view(sizes, self.start)

    def copy(self, *, out: TracedTensor | None = None) -> TracedTensor:
        if out is None:
            return self.tracer.copy(self)
        self.tracer.assign(out, self)
        return out

    def _view(self, sizes: Shape, start: Size | None) -> TracedTensor:
        if self.storage.value.texture:
            raise TraceError("a texture has one shape, and no views")
        return TracedTensor(self.tracer, self.storage, sizes, start)

    def is_view_like(self, other: TracedTensor) -> bool:
        """Say whether both are the same elements of one storage, in the same shape."""
        mine, theirs = ((t.storage, t.start, t.sizes) for t in (self, other))
        return mine == theirs

    def rows(self) -> Size:
        has_rows = apply("<", 0, apply("len", self.sizes))
        self.tracer.require(
            has_rows, "a 0-d tensor has no length, and cannot be indexed"
        )
        rows: Size = apply("index", self.sizes, 0)
        return rows

    def __len__(self) -> int:
        if isinstance(rows := self.rows(), Sym):
            raise TraceError(
                f"only a call decides the length {show(rows)}; use .shape[0]"
            )
        return rows

    def __iter__(self) -> Iterator[TracedTensor]:
        if isinstance(rows := self.rows(), Sym):
            raise TraceError(
                f"cannot go through {show(rows)} rows, a count that only a call "
                "decides; use wgpack.loop, or fix it in the input's shape"
            )
        return (self[i] for i in range(rows))

    def __getitem__(self, index: Any) -> TracedTensor:
        if index is Ellipsis:
            return self
        rows, row = self.rows(), apply("slice", self.sizes, 1, None, None)
        is_slice = isinstance(index, slice) and unwrap(index.step) in (None, 1)
        ends = unwrap((index.start, index.stop) if is_slice else (index,))
        refuse_counts(ends)
        given = [end for end in ends if end is not None or not is_slice]
        if not all(is_whole(end) and not isinstance(end, bool) for end in given):
            raise TraceError(
                "a tensor takes one integer, or one slice with no step, but got "
                f"{index!r}: use ops.slice or ops.gather"
            )
        if is_slice:
            first, count = cut(rows, *ends)
            if count == rows:
                return self
            sizes = apply("+", (count,), row)
        else:
            [i] = ends
            inside = conjunction(
                apply("<=", apply("neg", i), rows), apply("<", i, rows)
            )
            problem = "index ", i, " is out of range for the shape ", self.sizes
            self.tracer.require(inside, *problem)
            first, sizes = apply("if", apply("<", i, 0), apply("+", i, rows), i), row
            if rows == 1:
                return self._view(sizes, self.start)
        skipped = apply("*", first, size_of(row))
        return self._view(sizes, apply("+", self.start or 0, skipped))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.assign(self[index], value)

    def _bake(self, data: Any, dtype: Any) -> TracedTensor:
        """Serve `wgpack.constant`."""
        return self.tracer.constant(data, dtype)

    def _call_stock(self, kernel: str, *operands: Any, out: Any = None) -> Any:
        return self.tracer.call_stock(kernel, *operands, out=out)

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "cannot branch on a tensor's value, which exists only on the GPU; choose "
            "with ops.where, or stop a wgpack.loop with until"
        )

    def _refuse_read(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "cannot read a tensor, whose values exist only when the kernel runs; "
            "compute with ops, or return it and read it in the caller"
        )

    numpy = numpy_async = item = buffer = _refuse_read
    __array__ = __float__ = __int__ = __index__ = _refuse_read

    def write(self, data: Any) -> None:
        self.tracer.assign(self, np.asarray(data))

    def __repr__(self) -> str:
        return f"<traced tensor {self.storage.value.type} {show(self.sizes)}>"
