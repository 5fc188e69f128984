"""RNN, GRU and LSTM. One product takes all the inputs, and a loop the turns, in f32."""

from collections.abc import Callable
from typing import Any, Literal

from ..._array.products import linear
from ..._graph.tracing.loops import trace_loop
from ..builder import Builder
from ..registry import operator
from ..values import GpuValue, HostValue, ModelValue
from .elementwise import as_float

Direction = Literal["forward", "reverse", "bidirectional"]
_ACTIVATIONS = "Sigmoid", "Tanh", "Relu"
_LIMITS = f"its activations may be {', '.join(_ACTIVATIONS)}"


class _Cell:
    """The weights and activations of one direction, as tensors and kernels."""

    def __init__(
        self,
        g: Builder,
        side: int,
        r: ModelValue,
        functions: list[str],
        clip: float | None,
    ) -> None:
        self.g, self.side, self.size = g, side, r.shape[2]
        self._functions, self._clip = functions, clip

    def part(self, x: ModelValue, start: int, stop: int, axis: int = 0) -> Any:
        """Return some gates' share of this direction's weights."""
        own = self.g.op("Gather", x, HostValue.of(self.side))
        cut = (start * self.size,), (stop * self.size,), (axis,)
        return self.g.op("Slice", own, *cut)

    def matrix(self, x: ModelValue, start: int, stop: int) -> Any:
        return self.g.tensor(self.part(x, start, stop), (1, 0), "f32")

    def vector(self, x: ModelValue, gate: int) -> Any:
        return self.g.tensor(self.part(x, gate, gate + 1), type="f32")

    def gates(self, sums: Any, count: int) -> list[Any]:
        rows, size = sums.shape[0], self.size
        return [
            self.g.ops.slice(sums, starts=(0, i * size), ends=(rows, (i + 1) * size))
            for i in range(count)
        ]

    def activate(self, which: int, x: Any, clips: bool = True) -> Any:
        if self._clip is not None and clips:
            x = self.g.ops.clip(x, -self._clip, self._clip)
        return self.g.ops[self._functions[which].lower()](x)


# Given a cell, returns the bias of the inputs' product, and the function of a turn,
# which takes that product and the state, and returns the next state.
Prepare = Callable[[_Cell], tuple[ModelValue | None, Callable[..., tuple[Any, ...]]]]


def _both_biases(cell: _Cell, b: ModelValue | None, gates: int) -> Any:
    b = b and as_float(cell.g, b)
    return b and cell.g.op(
        "Add", cell.part(b, 0, gates), cell.part(b, gates, 2 * gates)
    )


def _recur(
    g: Builder,
    prepare: Prepare,
    inputs: tuple[ModelValue, ModelValue, ModelValue],
    lengths: ModelValue | None,
    initial: list[ModelValue | None],
    functions: tuple[str, ...],
    direction: Direction,
    layout: int,
    clip: float | None,
) -> list[Any]:
    x, w, r = inputs
    for name in functions:
        g.require(name in _ACTIVATIONS, f"the activation {name} is not supported")
    if layout:
        x = g.op("Transpose", x, perm=(1, 0, 2))
        initial = [v and g.op("Transpose", v, perm=(1, 0, 2)) for v in initial]
    sides = {"forward": [False], "reverse": [True]}.get(direction, [False, True])
    each, results = len(functions) // len(sides), []
    zeros = g.op("Expand", HostValue.of(0, x.dtype), (x.shape[1], r.shape[2]))
    for side, is_reversed in enumerate(sides):
        cell = _Cell(g, side, r, list(functions[side * each :]), clip)
        bias, turn = prepare(cell)
        weights = g.op("Transpose", g.op("Gather", w, HostValue.of(side)))
        state = [g.op("Gather", v, HostValue.of(side)) if v else zeros for v in initial]
        state = [g.op("Reshape", v, zeros.shape, allowzero=1) for v in state]
        made = _turns(g, turn, linear(g, x, weights, bias), state, lengths, is_reversed)
        results.append([g.op("Unsqueeze", GpuValue(t, x.dtype), (-3,)) for t in made])
    every, *last = (
        g.op("Concat", *parts, axis=-3) for parts in zip(*results, strict=True)
    )
    if not layout:
        return [every, *last]
    last = [g.op("Transpose", v, perm=(1, 0, 2)) for v in last]
    return [g.op("Transpose", every, perm=(2, 0, 1, 3)), *last]


def _turns(
    g: Builder,
    turn: Callable[..., tuple[Any, ...]],
    sums: ModelValue,
    state: list[ModelValue],
    lengths: ModelValue | None,
    is_reversed: bool,
) -> list[Any]:
    """Return the first state after each turn, and then the last states."""
    count, ops = sums.shape[0], g.ops
    given, *first = (g.tensor(x, type="f32") for x in (sums, *state))
    ends = lengths and g.tensor(lengths).reshape(first[0].shape[0], 1)
    zeros = g.op("Expand", HostValue.of(0, sums.dtype), (count, *state[0].shape))
    every = g.tensor(zeros, type="f32").copy()

    def body(i: Any, *old: Any) -> tuple[Any, ...]:
        time = count - 1 - i if is_reversed else i
        new = tuple(t.reshape(old[0].shape) for t in turn(given[time], *old))
        if ends is None:
            every[time] = new[0]
            return new
        is_live = ends > time
        every[time] = ops.where(is_live, new[0], 0)
        return tuple(ops.where(is_live, a, b) for a, b in zip(new, old, strict=True))

    last = trace_loop(g.tracer, count, body, tuple(first), None)
    return [every, *last]


def _usual(given: tuple[str, ...], direction: str, *names: str) -> tuple[str, ...]:
    return given or names * (1 + (direction == "bidirectional"))


@operator("RNN", outputs=2, folds=False, limits=_LIMITS)
def rnn(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    r: ModelValue,
    b: ModelValue | None = None,
    lengths: ModelValue | None = None,
    h: ModelValue | None = None,
    *,
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Any]:
    def prepare(cell: _Cell) -> Any:
        matrix = cell.matrix(r, 0, 1)
        return _both_biases(cell, b, 1), lambda s, h: (
            cell.activate(0, h @ matrix + s),
        )

    options = _usual(activations, direction, "Tanh"), direction, layout, clip
    return _recur(g, prepare, (x, w, r), lengths, [h], *options)


@operator("GRU", outputs=2, folds=False, limits=_LIMITS)
def gru(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    r: ModelValue,
    b: ModelValue | None = None,
    lengths: ModelValue | None = None,
    h: ModelValue | None = None,
    *,
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Any]:
    def prepare(cell: _Cell) -> Any:
        matrices = [cell.matrix(r, i, i + 1) for i in range(3)]
        biases = [b and cell.vector(b, i) for i in range(3, 6)]

        def turn(sums: Any, h: Any) -> tuple[Any, ...]:
            def product(i: int, rows: Any) -> Any:
                return g.ops.matmul(rows, matrices[i], biases[i])

            given = cell.gates(sums, 3)
            keep, reset = (cell.activate(0, product(i, h) + given[i]) for i in (0, 1))
            past = (
                reset * product(2, h) if linear_before_reset else product(2, reset * h)
            )
            return ((1 - keep) * cell.activate(1, past + given[2]) + keep * h,)

        return b and cell.part(b, 0, 3), turn

    options = _usual(activations, direction, "Sigmoid", "Tanh"), direction, layout, clip
    return _recur(g, prepare, (x, w, r), lengths, [h], *options)


@operator("LSTM", outputs=3, folds=False, limits=_LIMITS)
def lstm(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    r: ModelValue,
    b: ModelValue | None = None,
    lengths: ModelValue | None = None,
    h: ModelValue | None = None,
    c: ModelValue | None = None,
    peepholes: ModelValue | None = None,
    *,
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: int = 0,
) -> list[Any]:
    def prepare(cell: _Cell) -> Any:
        matrix = cell.matrix(r, 0, 4)
        peeps = peepholes and [cell.vector(peepholes, i) for i in range(3)]

        def turn(sums: Any, h: Any, c: Any) -> tuple[Any, ...]:
            def gate(i: int, seen: Any) -> Any:
                return cell.activate(
                    0, given[i] + peeps[i] * seen if peeps else given[i]
                )

            # ONNX's order is input, output, forget and cell.
            given = cell.gates(h @ matrix + sums, 4)
            c = gate(2, c) * c + gate(0, c) * cell.activate(1, given[3])
            return gate(1, c) * cell.activate(2, c, clips=False), c

        return _both_biases(cell, b, 4), turn

    functions = _usual(activations, direction, "Sigmoid", "Tanh", "Tanh")
    options = functions, direction, layout, clip
    return _recur(g, prepare, (x, w, r), lengths, [h, c], *options)
