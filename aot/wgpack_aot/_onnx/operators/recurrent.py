"""RNN, GRU and LSTM, in f32.

One product takes the inputs of all turns and directions, and one kernel then takes the
turns. A state that is too wide for a workgroup gets a loop of plain kernels instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..._array.moves import FAR
from ..._array.products import linear
from ..._graph.tracing.loops import trace_loop
from ..builder import Builder
from ..registry import operator
from ..values import FLOAT, GpuValue, HostValue, ModelValue, Size
from .elementwise import as_float
from .integer_products import dynamic_matmul, expanded
from .quantization import floats_of

Direction = Literal["forward", "reverse", "bidirectional"]
_ACTIVATIONS = "Sigmoid", "Tanh", "Relu"  # As steps/recur numbers them.
_LIMITS = f"its activations may be {', '.join(_ACTIVATIONS)}"
_USUAL = {"rnn": ("Tanh",), "lstm": ("Sigmoid", "Tanh", "Tanh")}
# As in steps/recur_span. One workgroup would be slow to read more weights at each turn.
_MOST_UNITS = 512


@dataclass
class _Weights:
    """Matrices of [sides, rows, columns]. Bytes have a scale and a zero point for each
    side, or for each of its columns."""

    matrices: ModelValue
    scale: ModelValue | None = None
    zero: ModelValue | None = None

    def by_column(self, g: Builder) -> list[Any]:
        """Return the scale and the zero point, if any, as [sides, columns]."""
        sides, _, columns = self.matrices.shape
        factors = (
            g.op("Reshape", x, (sides, -1)) for x in (self.scale, self.zero) if x
        )
        return [expanded(g, x, (sides, columns)) for x in factors]

    def product(
        self, g: Builder, start: int, stop: int
    ) -> Callable[[ModelValue, ModelValue | None], Any]:
        """Return a function of x and a bias. Columns count on from side to side."""
        rows = g.op("Transpose", self.matrices, perm=(1, 0, 2))
        whole = [
            g.op("Flatten", rows),
            *(g.op("Reshape", x, (-1,)) for x in self.by_column(g)),
        ]
        w, *factors = (g.op("Slice", x, (start,), (stop,), (-1,)) for x in whole)
        if not factors:
            return lambda x, bias: linear(g, x, w, bias)
        scale, zero = factors
        return lambda x, bias: dynamic_matmul(g, x, w, scale, zero, bias)


@dataclass
class _Layer:
    cell: str  # As steps/recur names it.
    w: _Weights
    r: _Weights
    bias: ModelValue | None  # Of [sides, columns], for the inputs' product.
    # For each side, an LSTM's peepholes or the bias of the product that a GRU resets.
    extras: ModelValue | None
    functions: tuple[str, ...]
    direction: Direction
    clip: float | None

    def __post_init__(self) -> None:
        self.backward = {"forward": [0], "reverse": [1]}.get(self.direction, [0, 1])
        usual = _USUAL.get(self.cell, ("Sigmoid", "Tanh"))
        self.functions = self.functions or usual * len(self.backward)
        _, self.units, self.columns = self.r.matrices.shape

    def function(self, side: int, which: int) -> str:
        return self.functions[side * len(self.functions) // len(self.backward) + which]


def _recur(
    g: Builder,
    layer: _Layer,
    x: ModelValue,
    lengths: ModelValue | None,
    initial: list[ModelValue | None],
    layout: int,
) -> list[Any]:
    for name in layer.functions:
        g.require(name in _ACTIVATIONS, f"the activation {name} is not supported")
    if layout:
        x = g.op("Transpose", x, perm=(1, 0, 2))
        initial = [v and g.op("Transpose", v, perm=(1, 0, 2)) for v in initial]
    sides, batch = len(layer.backward), x.shape[1]
    count = layer.r.matrices.shape[0]
    g.require(count == sides, f"it goes {sides} ways, but has weights for ", count)
    if lengths:
        problem = "it has lengths of shape ", lengths.shape, " for a batch of ", batch
        g.require(lengths.shape[0] == batch, *problem)
        lengths = _checked(g, lengths, x.shape[0])
    shape = sides, batch, layer.units
    initial = [v and g.op("Reshape", v, shape, allowzero=1) for v in initial]
    if lengths:  # As in ONNX Runtime, a row with no turns ends with zeros.
        has_turns = g.op("Unsqueeze", g.op("Greater", lengths, 0), (1,))
        initial = [
            v and g.op("Where", has_turns, v, HostValue.of(0, v.dtype)) for v in initial
        ]
    bias = layer.bias and g.op("Reshape", layer.bias, (-1,))
    sums = layer.w.product(g, 0, sides * layer.columns)(x, bias)
    fits = isinstance(layer.units, int) and layer.units <= _MOST_UNITS
    made = (_in_one_kernel if fits else _in_loops)(g, layer, sums, lengths, initial)
    every, *last = (GpuValue(data, x.dtype) for data in made)
    if not layout:
        return [every, *last]
    last = [g.op("Transpose", v, perm=(1, 0, 2)) for v in last]
    return [g.op("Transpose", every, perm=(2, 0, 1, 3)), *last]


def _checked(g: Builder, lengths: ModelValue, turns: Size) -> ModelValue:
    """Return lengths that are sure to be from 0 to `turns`."""

    def check(n: Any, most: Any) -> Any:
        spare = g.ops.minimum(n, most - n)
        return g.ops["steps/check_natural"](n, spare, meaning="turns")

    return g.map(check, lengths, HostValue.of(turns, lengths.dtype))


def _in_one_kernel(
    g: Builder,
    layer: _Layer,
    sums: ModelValue,
    lengths: ModelValue | None,
    initial: list[ModelValue | None],
) -> list[Any]:
    """Return the first state after each turn, and then the last states."""
    sides, each = len(layer.backward), len(layer.functions) // len(layer.backward)
    r = g.op("Pad", layer.r.matrices, (0, 0, 0, 0, -layer.units % 32, 0))
    r = g.op("Reshape", r, (sides, -1, 4, layer.columns))
    parts = [floats_of(g, x) for x in (*layer.r.by_column(g), layer.extras) if x]
    h, c = (*initial, None)[:2]
    every, last = g.ops["steps/recur"](
        g.tensor(sums, type="f32"),
        g.tensor(r, (0, 1, 3, 2), "f32"),
        *(x and g.tensor(x, type="f32") for x in (h, c, lengths)),
        g.tensor(g.op("Concat", *parts, axis=1), type="f32") if parts else None,
        cell=layer.cell,
        functions=sum(
            _ACTIVATIONS.index(layer.function(side, which)) << 6 * side + 2 * which
            for side in range(sides)
            for which in range(min(each, 3))
        ),
        backward=sum(bit << side for side, bit in enumerate(layer.backward)),
        clip=layer.clip,
    )
    return [every, *(last[i] for i in range(len(initial)))]


def _in_loops(
    g: Builder,
    layer: _Layer,
    sums: ModelValue,
    lengths: ModelValue | None,
    initial: list[ModelValue | None],
) -> list[Any]:
    """As `_in_one_kernel`, with a loop for each direction."""
    zeros = g.op("Expand", HostValue.of(0, FLOAT), (sums.shape[1], layer.units))
    results = []
    for side, is_reversed in enumerate(layer.backward):
        cut = (side * layer.columns,), ((side + 1) * layer.columns,), (2,)
        state = [g.op("Gather", v, HostValue.of(side)) if v else zeros for v in initial]
        turn, own = _turn(g, layer, side), g.op("Slice", sums, *cut)
        made = _turns(g, turn, own, state, lengths, bool(is_reversed))
        results.append([g.op("Unsqueeze", GpuValue(t, FLOAT), (-3,)) for t in made])
    joined = (g.op("Concat", *parts, axis=-3) for parts in zip(*results, strict=True))
    return [g.tensor(x, type="f32") for x in joined]


def _turn(g: Builder, layer: _Layer, side: int) -> Callable[..., tuple[Any, ...]]:
    """Return the function from a turn's sums and the state to the next state."""
    units, first = layer.units, side * layer.columns
    extras = layer.extras and g.op("Gather", layer.extras, HostValue.of(side))

    def gates(data: Any, count: int) -> list[Any]:
        cuts = (((0, i * units), (FAR, (i + 1) * units)) for i in range(count))
        rows = data.reshape(-1, count * units)
        return [g.ops.slice(rows, starts=starts, ends=ends) for starts, ends in cuts]

    def times(h: Any, start: int, stop: int, bias: ModelValue | None = None) -> Any:
        product = layer.r.product(g, first + start * units, first + stop * units)
        return g.tensor(product(GpuValue(h, FLOAT), bias), type="f32")

    def activate(which: int, x: Any) -> Any:
        if layer.clip is not None and which < 2:
            x = g.ops.clip(x, -layer.clip, layer.clip)
        return g.ops[layer.function(side, which).lower()](x)

    def rnn(sums: Any, h: Any) -> tuple[Any, ...]:
        return (activate(0, times(h, 0, 1) + sums),)

    def gru(sums: Any, h: Any) -> tuple[Any, ...]:
        given, own = gates(sums, 3), gates(times(h, 0, 2), 2)
        keep, reset = (activate(0, own[i] + given[i]) for i in (0, 1))
        is_late = layer.cell == "gru_late"
        past = reset * times(h, 2, 3, extras) if is_late else times(reset * h, 2, 3)
        return ((1 - keep) * activate(1, past + given[2]) + keep * h,)

    def lstm(sums: Any, h: Any, c: Any) -> tuple[Any, ...]:
        def gate(i: int, seen: Any) -> Any:
            return activate(0, given[i] + peeps[i] * seen if peeps else given[i])

        # ONNX's order is input, output, forget and cell.
        given = gates(times(h, 0, 4) + sums, 4)
        peeps = gates(g.tensor(extras, type="f32"), 3) if extras else []
        c = gate(2, c) * c + gate(0, c) * activate(1, given[3])
        return gate(1, c) * activate(2, c), c

    turns: dict[str, Callable[..., tuple[Any, ...]]] = {"rnn": rnn, "lstm": lstm}
    return turns.get(layer.cell, gru)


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
        with g.scope():
            new = tuple(t.reshape(old[0].shape) for t in turn(given[time], *old))
        if ends is None:
            every[time] = new[0]
            return new
        is_live = ends > time
        every[time] = ops.where(is_live, new[0], 0)
        return tuple(ops.where(is_live, a, b) for a, b in zip(new, old, strict=True))

    last = trace_loop(g.tracer, count, body, tuple(first), None)
    return [every, *last]


def _dense(g: Builder, *weights: ModelValue) -> list[_Weights]:
    return [_Weights(g.op("Transpose", w, perm=(0, 2, 1))) for w in weights]


def _halves(g: Builder, b: ModelValue) -> Any:
    """Return the biases of the input's product, and those of the state's."""
    return g.op("Split", as_float(g, b), axis=1, num_outputs=2, outputs=2)


def _both(g: Builder, b: ModelValue | None) -> Any:
    return b and g.op("Add", *_halves(g, b))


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
    inputs, own = _dense(g, w, r)
    layer = _Layer("rnn", inputs, own, _both(g, b), None, activations, direction, clip)
    return _recur(g, layer, x, lengths, [h], layout)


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
    cell, bias, late = "gru_late" if linear_before_reset else "gru", _both(g, b), None
    if b and linear_before_reset:
        (first, second), cut = _halves(g, b), 2 * r.shape[2]
        early, late = g.op("Split", second, (cut, r.shape[2]), axis=1, outputs=2)
        bias = g.op("Add", first, g.op("Pad", early, (0, 0, 0, r.shape[2])))
    inputs, own = _dense(g, w, r)
    layer = _Layer(cell, inputs, own, bias, late, activations, direction, clip)
    return _recur(g, layer, x, lengths, [h], layout)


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
    inputs, own = _dense(g, w, r)
    options = _both(g, b), peepholes, activations, direction, clip
    return _recur(g, _Layer("lstm", inputs, own, *options), x, lengths, [h, c], layout)


_QUANTIZED_LIMITS = (
    f"{_LIMITS}; each row's state of up to {_MOST_UNITS} units is quantized by itself"
)


@operator(
    "com.microsoft.DynamicQuantizeLSTM",
    outputs=3,
    folds=False,
    limits=_QUANTIZED_LIMITS,
)
def quantized_lstm(
    g: Builder,
    x: ModelValue,
    w: ModelValue,
    r: ModelValue,
    b: ModelValue | None = None,
    lengths: ModelValue | None = None,
    h: ModelValue | None = None,
    c: ModelValue | None = None,
    peepholes: ModelValue | None = None,
    w_scale: ModelValue | None = None,
    w_zero: ModelValue | None = None,
    r_scale: ModelValue | None = None,
    r_zero: ModelValue | None = None,
    *,
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
) -> list[Any]:
    g.require(
        all((w_scale, w_zero, r_scale, r_zero)), "it needs scales and zero points"
    )
    inputs, own = _Weights(w, w_scale, w_zero), _Weights(r, r_scale, r_zero)
    options = _both(g, b), peepholes, activations, direction, clip
    return _recur(g, _Layer("lstm", inputs, own, *options), x, lengths, [h, c], 0)
