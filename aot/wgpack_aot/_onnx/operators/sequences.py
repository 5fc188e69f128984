"""Sequences whose length the build knows. They are lists, and cost nothing."""

from typing import Any

from ..builder import Builder
from ..registry import operator
from ..values import HostValue, ModelValue, Sequence, Unsupported

_KNOWN = "the build must know a sequence's length and each position in it"


def _place(sequence: Sequence, position: ModelValue, extra: int = 0) -> int:
    (place,), length = position.fixed(), len(sequence.tensors)
    if not -length <= place < length + extra:
        raise Unsupported(f"position {place} is out of range for {length} tensors")
    return int(place + length * (place < 0))


@operator("SequenceEmpty", folds=False)
def empty(g: Builder, *, dtype: int = 1) -> ModelValue:
    return Sequence(())


@operator("SequenceConstruct", folds=False)
def construct(g: Builder, *tensors: ModelValue) -> ModelValue:
    return Sequence(tensors)


@operator("SequenceLength", folds=False)
def length(g: Builder, sequence: Sequence) -> ModelValue:
    return HostValue.of(len(sequence.tensors))


@operator("SequenceAt", folds=False, limits=_KNOWN)
def at(g: Builder, sequence: Sequence, position: ModelValue) -> ModelValue:
    return sequence.tensors[_place(sequence, position)]


@operator("SequenceInsert", folds=False, limits=_KNOWN)
def insert(
    g: Builder, sequence: Sequence, x: ModelValue, position: ModelValue | None = None
) -> ModelValue:
    tensors = list(sequence.tensors)
    tensors.insert(_place(sequence, position, 1) if position else len(tensors), x)
    return Sequence(tensors)


@operator("SequenceErase", folds=False, limits=_KNOWN)
def erase(
    g: Builder, sequence: Sequence, position: ModelValue | None = None
) -> ModelValue:
    tensors = list(sequence.tensors)
    del tensors[_place(sequence, position or HostValue.of(-1))]
    return Sequence(tensors)


@operator("SplitToSequence", folds=False, limits=_KNOWN)
def split_to_sequence(
    g: Builder,
    x: ModelValue,
    split: ModelValue | None = None,
    *,
    axis: int = 0,
    keepdims: int = 1,
) -> ModelValue:
    whole = x.shape[axis := x.axis(axis)]
    if split is None or not split.rank:
        (each,) = split.fixed() if split else (1,)
        if not isinstance(whole, int):
            raise Unsupported(
                f"{_KNOWN}, but it splits a size of {whole}; fix that size"
            )
        g.require(each > 0, f"it cannot split into parts of {each}")
        sizes = tuple(min(each, whole - start) for start in range(0, whole, each))
    else:
        sizes = split.items()
    parts = g.op("Split", x, sizes, axis=axis, outputs=len(sizes)) if sizes else []
    parts = [parts] if len(sizes) == 1 else parts
    if split is None and not keepdims:
        parts = [g.op("Squeeze", part, (axis,)) for part in parts]
    return Sequence(parts)


@operator("ConcatFromSequence", folds=False)
def concat_from_sequence(
    g: Builder, sequence: Sequence, *, axis: int, new_axis: int = 0
) -> Any:
    g.require(sequence.tensors, "its sequence is empty")
    parts = (g.op("Unsqueeze", x, (axis,)) if new_axis else x for x in sequence.tensors)
    return g.op("Concat", *parts, axis=axis)
