"""Which of a model's floats are stored in f16.

Operators compute in f32. As a node ends, its result is narrowed if the file declares it
f16, or if the option `f16` is set and it is an *activation*: what comes of a layer with
weights, such as a product. Narrowing does nothing inside a fused shader, so it only
says how a value is stored, if it is.

Each f32 tensor has a `Kind`, and a node's result takes the highest among its inputs.
So `conv(x) * gate` is an activation, and `conv(x) + x` is as wide as the input x.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from .._array.precision import PlainPrecision, is_half
from .._graph.tracing.tensors import SharedStorage, TracedTensor
from .values import BOOL, FLOAT, HALF, DType, GpuValue, ModelValue, Size

F16_MAX = 65504.0
# Weights whose largest is below this would lose digits among f16's subnormal numbers.
_LEAST_PEAK = 1e-3
# A constant of up to so many elements is numbers, and no weight.
_MOST_NUMBERS = 4096
# Rounding moves an element of a table by up to 2 ** -11 of its size. That is harmless
# in an embedding, but a table of large numbers may hold angles or coordinates.
_LARGEST_EMBEDDING = 64.0
# A product of fewer terms, such as positions times frequencies, is no layer.
_FEWEST_TERMS = 8


class Kind(IntEnum):
    PLAIN = 0  # A result of a reduction, a mask, or what comes of constants alone.
    ACTIVATION = 1
    WHOLE = 2  # What comes of integers alone.
    WIDE = 3  # An input, a node that is kept in f32, or a number too large for f16.
    CAST_UP = 4  # What the file itself casts from f16. Its layers stay in f32 too.


def peak_of(value: ModelValue) -> float:
    """Return the size of a constant's largest finite element, or 0 for other values."""
    if (array := value.constant()) is None or not array.size:
        return 0.0
    if array.dtype == HALF:
        # NumPy compares f16 slowly. Its bits, read with and without a sign, are
        # greatest for the largest elements of each sign.
        bits = max(int(array.view(whole).max()) & 0x7FFF for whole in ("i2", "u2"))
        peak = float(np.uint16(bits).view(HALF))
    else:
        peak = max(float(array.max()), -float(array.min()))
    if np.isfinite(peak):
        return peak
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def suits_f16(weights: ModelValue) -> bool:
    peak = peak_of(weights)
    return weights.dtype == HALF or not peak or _LEAST_PEAK < peak <= F16_MAX


def _is_large(value: ModelValue) -> bool:
    return (array := value.constant()) is not None and array.size > _MOST_NUMBERS


def _floats(values: Iterable[ModelValue | None]) -> list[ModelValue]:
    return [value for value in values if value and value.dtype.kind == "f"]


class Precision(PlainPrecision):
    """The kinds of a model's tensors, and that of the node which is being imported."""

    def __init__(self, ops: Any, f16: bool) -> None:
        super().__init__(ops)
        self.narrows = f16
        self._kinds: dict[SharedStorage, Kind] = {}
        self._narrowed: dict[SharedStorage, TracedTensor] = {}
        # What each activation was before its node's end narrowed it.
        self._wide: dict[ModelValue, TracedTensor] = {}
        # State that is stored in f16. What joins it is narrowed, and it is not widened.
        self.caches: set[SharedStorage] = set()
        # An operator changes `kind` if its result is not of its inputs' kind.
        self.kind, self.is_kept = Kind.WIDE, False

    def begin(self, inputs: Iterable[ModelValue | None]) -> None:
        kinds = {self._kind_of(x) for x in _floats(inputs)} - {None}
        if Kind.WHOLE in kinds and len(kinds) > 1:
            kinds.add(Kind.WIDE)
        self.kind, self.is_kept = max(filter(None, kinds), default=Kind.PLAIN), False

    def keep(self) -> None:
        """Keep the whole of this node in f32."""
        self.kind, self.is_kept = max(self.kind, Kind.WIDE), True

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Make a constant again in f32, and leave its reader's kind as it is."""
        before = self.kind, self.is_kept
        self.keep()
        try:
            yield
        finally:
            self.kind, self.is_kept = before

    @contextmanager
    def scope(self) -> Iterator[None]:
        before, self._narrowed = self._narrowed, dict(self._narrowed)
        try:
            yield
        finally:
            self._narrowed = before

    def note_constant(self, value: ModelValue) -> None:
        if self.narrows and value.dtype.kind == "f" and peak_of(value) > F16_MAX:
            self.kind = max(self.kind, Kind.WIDE)

    def note_cast(self, old: DType, new: DType) -> None:
        if old != BOOL and old.kind != "f" and new.kind == "f":
            self.kind = max(self.kind, Kind.WHOLE)
        elif old == HALF and new == FLOAT:
            self.kind = Kind.CAST_UP

    def note_reduction(self) -> None:
        if self.kind == Kind.ACTIVATION:
            self.kind = Kind.PLAIN

    def end(self, results: Iterable[ModelValue | None]) -> None:
        for value in _floats(results):
            if not isinstance(value, GpuValue) or is_half(value.data):
                continue
            if value.dtype == HALF:
                value.data = self.narrowed(value)
            elif self._is_activation(value):
                self._wide[value], value.data = value.data, self.narrowed(value)
            else:
                self._kinds.setdefault(value.data.storage, self.kind)

    def _kind_of(self, value: ModelValue) -> Kind | None:
        """A tensor that is not noted yet was made by this node."""
        if not isinstance(value, GpuValue):
            return Kind.WIDE if self.narrows and peak_of(value) > F16_MAX else None
        if is_half(value.data):
            return Kind.ACTIVATION
        return self._kinds.get(value.data.storage, self.kind)

    def _is_activation(self, value: ModelValue) -> bool:
        return self.narrows and self._kind_of(value) == Kind.ACTIVATION

    def narrowed(self, value: GpuValue) -> TracedTensor:
        """Return a value's data in f16. Where the file has f32, overflow is a fault."""
        data = value.data
        if is_half(data):
            return data
        if data.storage not in self._narrowed:
            narrow = self._ops["steps/narrow"]
            self._narrowed[data.storage] = narrow(data, checked=value.dtype != HALF)
        return self._narrowed[data.storage].reshape(data.shape)

    def either(self, wide: TracedTensor, half: TracedTensor) -> TracedTensor:
        """Return `wide`, whose place `half` takes for a reader that wants f16."""
        self._narrowed[wide.storage] = half
        return wide

    def to_reduce(self, value: ModelValue) -> ModelValue:
        """What only a reduction reads, such as a norm's squares, is part of that."""
        if value.readers != 1 or value not in self._wide:
            return value
        assert isinstance(value, GpuValue)
        return GpuValue(self._wide[value], value.dtype, value.order, value.shape)

    def checked(self, made: TracedTensor, like: ModelValue) -> TracedTensor:
        """Return the result of a kernel that may overflow as it stores f16."""
        is_checked = is_half(made) and like.dtype != HALF
        return self._ops["steps/check_f16"](made) if is_checked else made

    # Each of these returns the type in which a kernel is to take its floats.

    def type_for(self, *values: ModelValue | None) -> str:
        """For a kernel that moves or normalizes: f16 if its result would be."""
        floats = _floats(values)
        if any(
            isinstance(x, GpuValue) and x.data.storage in self.caches for x in floats
        ):
            return "f16"
        is_placed = any(isinstance(value, GpuValue) for value in floats)
        joins_activation = any(map(self._is_activation, floats))

        def suits(value: ModelValue) -> bool:
            if isinstance(value, GpuValue):
                is_plain = self._kind_of(value) == Kind.PLAIN and joins_activation
                return is_half(value.data) or self._is_activation(value) or is_plain
            is_constant = value.constant() is not None
            fits = is_placed and is_constant and peak_of(value) <= F16_MAX
            return value.dtype == HALF or (self.narrows and fits)

        return "f16" if not self.is_kept and all(map(suits, floats)) else "f32"

    def type_of_constant(self, value: ModelValue) -> str:
        """For a constant in elementwise arithmetic."""
        is_weight = _is_large(value)
        is_narrow = self.narrows and self.kind == Kind.ACTIVATION
        suits = is_weight and (value.dtype == HALF or is_narrow) and suits_f16(value)
        return "f16" if suits else "f32"

    def type_of_table(self, table: ModelValue) -> str:
        """For a table whose rows are picked."""
        is_weight = self.narrows and _is_large(table) and table.rank > 1
        suits = is_weight and suits_f16(table) and peak_of(table) < _LARGEST_EMBEDDING
        return "f16" if suits and not self.is_kept else self.type_for(table)

    def type_of_layer(self, *operands: ModelValue | None, terms: Size = None) -> str:
        """For a convolution or attention, or a product that adds up so many `terms`."""
        floats = _floats(operands)
        if floats[0].dtype == HALF or self.is_kept or not self.narrows:
            return "f16" if floats[0].dtype == HALF and not self.is_kept else "f32"
        kinds = {self._kind_of(x) for x in floats if isinstance(x, GpuValue)}
        is_short = isinstance(terms, int) and terms < _FEWEST_TERMS
        if Kind.CAST_UP in kinds or (is_short and Kind.ACTIVATION not in kinds):
            return "f32"
        # A bias comes last, and may well be tiny.
        fits = all(map(suits_f16, floats[:2])) and peak_of(floats[-1]) <= F16_MAX
        if not fits or (terms is not None and kinds == {Kind.WHOLE}):
            self.kind = max(self.kind, Kind.WIDE)
            return "f32"
        self.kind = Kind.ACTIVATION
        return "f16"
