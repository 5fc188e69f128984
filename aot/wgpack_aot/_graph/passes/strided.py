"""A value as a strided part of an earlier one, for a kernel that takes strides.

Slices, transposes, broadcasts and reshapes are followed from that earlier value on.
Each axis is a list of *runs*, outermost first, so that a reshape may merge axes which
no one stride covers. Grouped keys are the case in point: 3 heads that are each repeated
twice are the runs (3, stride) and (2, 0).
"""

from dataclasses import dataclass
from typing import Any

from ..interface import params_of
from ..model import Call, Operation, Reshape, Value
from ..symbols import sizes, symbolic
from ..symbols.sizes import Size, multiply
from .rewriting import Block, stock_name

Run = tuple[Size, Size]  # A count, and a stride in elements.
Axis = tuple[Run, ...]  # An axis of size 1 has none.


@dataclass(frozen=True)
class Strided:
    base: Value
    start: Size
    axes: tuple[Axis, ...]

    def covers_base(self) -> bool:
        counts = (count for axis in self.axes for count, step in axis if step != 0)
        return multiply(*counts) == symbolic.size_of(self.base.shape)


def whole(value: Value) -> Strided:
    shape = value.shape
    assert isinstance(shape, tuple)
    runs = ((size, multiply(*shape[axis + 1 :])) for axis, size in enumerate(shape))
    return Strided(value, 0, tuple(map(_axis, runs)))


def _axis(run: Run) -> Axis:
    return () if run[0] == 1 else (run,)


def stride_of(axis: Axis) -> Size | None:
    """Return the one stride of an axis, if it has one."""
    return None if len(axis) > 1 else axis[0][1] if axis else 0


def is_multiple(size: Size, of: Size) -> bool:
    return of != 0 and multiply(sizes.floor_divide(size, of), of) == size


def views_of(value: Value, block: Block, through: Call | None = None) -> list[Strided]:
    """Return each way to see a value of a known rank, from the earliest base on.

    `through` is an elementwise call on the way. Only bases before it are then returned.
    """
    moves: list[Operation] = []
    bases = [value]
    while maker := block.makers.get(bases[-1]):
        sources = maker.reads() if maker is through else [moved(maker, block)]
        if not sources or sources[0] is None:
            break
        moves.append(maker)
        bases.append(sources[0])
    views, is_closed = [whole(bases.pop())], False
    for move in reversed(moves):
        if move is through:
            is_closed = True
        else:
            views = [new for view in views if (new := _after(move, view, block))]
        base = bases.pop()
        views += [] if is_closed else [whole(base)]
    return views


def moved(node: Operation | None, block: Block) -> Value | None:
    """Return the value that a node only takes a strided part of, if it does."""
    source: Any = node.source if isinstance(node, Reshape) else None
    if isinstance(node, Call):
        name = stock_name(node)
        is_pick = name == "gather" and _only_index(node, block) is not None
        if is_pick or name in ("slice", "transpose", "expand"):
            source = node.args["x"]
    if node is None or not isinstance(source, Value):
        return None
    shapes = source.shape, node.makes()[0].shape
    return source if all(isinstance(shape, tuple) for shape in shapes) else None


def _only_index(call: Call, block: Block) -> int | None:
    indices = call.args["indices"]
    array = block.array(indices)
    return int(array.item()) if array is not None and array.size == 1 else None


def _after(move: Operation, view: Strided, block: Block) -> Strided | None:
    shape = move.makes()[0].shape
    assert isinstance(shape, tuple)
    if not isinstance(move, Call):
        return reshaped(view, shape)
    name, params = stock_name(move), params_of(move.kernel, move.args)
    before, rank = move.args["x"].shape, len(view.axes)
    if name == "expand":
        return _expanded(view, before, shape)
    if name == "transpose":
        perm = range(rank)[::-1] if params["perm"] is None else params["perm"]
        if sizes.syms_in(perm):
            return None
        return Strided(view.base, view.start, tuple(view.axes[axis] for axis in perm))
    if name == "gather":
        axis, index = params["axis"], _only_index(move, block)
        if not isinstance(axis, int) or not rank or index is None:
            return None
        # An index out of range gives zeros.
        if not sizes.at_most(max(index + 1, -index), before[axis]):
            return None
        picked = _cut(view, before, {axis % rank: (index, index + 1 or None, 1)})
        return picked and reshaped(picked, shape)
    starts, ends, steps = params["starts"], params["ends"], params["steps"]
    if not isinstance(starts, tuple) or not isinstance(ends, tuple):
        return None
    if sizes.syms_in(steps := steps or (1,) * len(starts)) or min(steps, default=1) < 1:
        return None
    return _cut(view, before, dict(enumerate(zip(starts, ends, steps, strict=True))))


def _cut(
    view: Strided, shape: tuple[Size, ...], cuts: dict[int, tuple[Any, Any, int]]
) -> Strided | None:
    start, axes = view.start, list(view.axes)
    for axis, cut in cuts.items():
        first, count = symbolic.cut(shape[axis], *cut)
        if count == shape[axis]:
            continue
        if (stride := stride_of(axes[axis])) is None:
            return None
        start = sizes.add(start, multiply(first, stride))
        axes[axis] = _axis((count, multiply(stride, cut[2])))
    return Strided(view.base, start, tuple(axes))


def _expanded(
    view: Strided, before: tuple[Size, ...], shape: tuple[Size, ...]
) -> Strided | None:
    added = len(shape) - len(before)
    axes = [()] * added + list(view.axes)
    for axis, own in enumerate((1,) * added + before):
        if own == 1:
            axes[axis] = _axis((shape[axis], 0))
        elif own != shape[axis]:  # Only a call can tell whether it is repeated.
            return None
    return Strided(view.base, view.start, tuple(axes))


def reshaped(view: Strided, shape: tuple[Size, ...]) -> Strided | None:
    """Deal out the runs to the new axes, from the last on, and cut those too long."""
    runs: list[Run] = []
    for count, stride in (run for axis in view.axes for run in axis):
        if runs and runs[-1][1] == multiply(count, stride):
            count = multiply(count, runs.pop()[0])
        runs.append((count, stride))
    axes = []
    for wanted in reversed(shape):
        axis: Axis = ()
        while wanted != 1:
            count, stride = runs.pop() if runs else (0, 0)
            if is_multiple(wanted, count):
                axis, wanted = (
                    ((count, stride), *axis),
                    sizes.floor_divide(wanted, count),
                )
            elif count != 0 and is_multiple(count, wanted):
                runs.append(
                    (sizes.floor_divide(count, wanted), multiply(stride, wanted))
                )
                axis, wanted = ((wanted, stride), *axis), 1
            else:
                return None
        axes.append(axis)
    return None if runs else Strided(view.base, view.start, tuple(axes[::-1]))
