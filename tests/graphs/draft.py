"""A random graph as it is drawn: its inputs, constants and nodes, and their model."""

import random
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper

from .values import (
    BOOL,
    CALLS,
    F16,
    F32,
    I32,
    I64,
    Reference,
    Unfit,
    Value,
    make_model,
    make_node,
    require_tight,
    storing_error,
    tensor_of,
    tensor_type,
    widened,
)

LONG = 2051
ONE = (1,) * CALLS
_SIZES = (1, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 17, 33, 64)


def fixed(size):
    return (size,) * CALLS


def is_fixed(*sizes):
    return all(size == fixed(size[0]) for size in sizes)


def _count(shape):
    return int(np.prod(np.array([ONE, *shape]), axis=0).max())


@dataclass(frozen=True)
class Graph:
    """The nodes that lead to `outputs`. A value that no node makes is given."""

    nodes: list
    values: dict
    outputs: list
    opset: int
    f16: bool

    def needed(self):
        """Return the nodes that the outputs need, and the values that those read."""
        nodes, names = [], set(self.outputs)
        for node in reversed(self.nodes):
            if names.intersection(node.output):
                nodes.insert(0, node)
                names.update(node.input)
        names -= {name for node in nodes for name in node.output}
        return nodes, [value for value in self.values.values() if value.name in names]

    def model(self):
        nodes, given = self.needed()
        names = {}

        def spelled(size):
            if is_fixed(size):
                return size[0]
            return names.setdefault(size, f"n{len(names)}")

        def declared(value, shape):
            type = tensor_type(value.type)
            return helper.make_tensor_value_info(value.name, type, shape)

        outputs = [self.values[name] for name in self.outputs]
        model = make_model(
            nodes,
            [declared(x, [*map(spelled, x.shape)]) for x in given if not x.is_constant],
            [declared(y, [None] * y.rank) for y in outputs],
            self.opset,
            [
                tensor_of(x.name, x.arrays[0].astype(x.type))
                for x in given
                if x.is_constant
            ],
        )
        onnx.checker.check_model(model, full_check=True)
        return model


@dataclass
class Draft:
    random: random.Random
    # The share of new sizes that are free, and of new tensors that are constants.
    free: float
    constant: float
    float_type: np.dtype
    f16: bool
    opset: int
    nodes: list = field(default_factory=list)
    values: list = field(default_factory=list)
    # The values that a later step may pick. Shapes and indices are not among them.
    data: list = field(default_factory=list)

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        return self.random.choice(options)

    def attempt(self, step):
        """Take a step, or leave the draft as it was if that turns out unfit."""
        lists = self.nodes, self.values, self.data
        lengths = list(map(len, lists))
        try:
            step(self)
        except Unfit:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]

    def size(self, *options, free=True):
        """Draw a size. Now and then it is one that the graph has, or a long one."""
        known = [size for x in self.data for size in x.shape if max(size) < LONG]
        if not options and free and known and self.chance(0.3):
            return self.choose(*known)
        sizes = [self.choose(*options or _SIZES) for _ in range(CALLS)]
        if not options and self.chance(0.04):
            sizes[0] = LONG
        return tuple(sizes) if free and self.chance(self.free) else fixed(sizes[0])

    def shape(self, rank):
        while _count(shape := [self.size() for _ in range(rank)]) > 20_000:
            pass
        return shape

    def given(self, arrays, type, **kind):
        """Add an input, or a constant, that has these arrays."""
        arrays = [np.asarray(array, type).astype(widened(type)) for array in arrays]
        slack = [storing_error(array, self.f16) for array in arrays]
        name = f"{'c' if kind.get('is_constant') else 'x'}{len(self.values)}"
        self.values.append(Value(name, type, arrays, slack, **kind))
        return self.values[-1]

    def literal(self, numbers, type=I64):
        return self.given([numbers] * CALLS, type, is_constant=True, is_literal=True)

    def fresh(self, shape, type, *, constant=None, draw=None, scale=1):
        """Add seeded data: an input, or with that chance and fixed sizes a constant."""
        if _count(shape) > 60_000:
            raise Unfit
        source = np.random.default_rng(self.random.getrandbits(32))
        kind = type.kind
        if draw is None and kind == "f":
            draw = self.choose(
                lambda source, call, shape: source.normal(0, scale, shape),
                lambda source, call, shape: source.integers(-8, 9, shape) * scale / 4,
            )
        elif draw is None:
            most = self.choose(3, 9, 9, 100, 2**26)
            low, high = (0, 2) if kind == "b" else (-most, most + 1)

            def draw(source, call, shape):
                return source.integers(low, high, shape)

        constant = self.constant if constant is None else constant
        is_constant = is_fixed(*shape) and self.chance(constant)
        arrays = [draw(source, i, [s[i] for s in shape]) for i in range(CALLS)]
        arrays = arrays[:1] * CALLS if is_constant else arrays
        return self.given(arrays, type, is_constant=is_constant)

    def weight(self, shape, type, scale=0.5):
        return self.fresh(shape, type, constant=0.8, scale=scale)

    def indices(self, shape, size):
        """Add indices into an axis of this size. Some count from its end."""
        share = self.choose(0, 1)

        def draw(source, call, shape):
            return source.integers(-share * min(size), min(size), shape)

        return self.fresh(shape, self.choose(I64, I64, I32), constant=0.5, draw=draw)

    def start(self, shape, kinds="f"):
        """Add a tensor for steps to pick."""
        types = {"f": [self.float_type] * 6, "i": [I32, I64], "b": [BOOL]}
        type = self.choose(*(type for kind in kinds for type in types[kind]))
        self.data.append(self.fresh(shape, type))
        return self.data[-1]

    def pick(self, kinds="fib", ranks=range(6), where=lambda value: True):
        """Return a value, most often the latest, so that chains and forks both grow.

        With a "n" among the kinds it may be an 8-bit integer.
        """
        found = [
            x
            for x in self.data
            if ("n" if x.type.kind in "iu" and x.type.itemsize == 1 else x.type.kind)
            in kinds
            and x.rank in ranks
            and where(x)
        ]
        if found:
            return found[-1] if self.chance(0.65) else self.choose(*found)
        if self.data and self.chance(0.8):
            raise Unfit
        rank = self.choose(
            *(r for r in (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4) if r in ranks)
        )
        x = self.start(self.shape(rank), kinds.replace("n", ""))
        if not where(x):
            raise Unfit
        return x

    def partner(self, x, type=None):
        """Return a value that broadcasts with x: one that is there, or a new one."""
        type = type or x.type

        def broadcasts(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(a == b or ONE in (a, b) for a, b in pairs)

        found = [y for y in self.data if y.type == type and broadcasts(y)]
        others = [y for y in found if y is not x]
        if found and self.chance(0.55 if others else 0.1):
            return self.choose(*others or found)
        if self.chance(0.2):
            return self.fresh([], type, constant=0.8)
        shape = [self._beside(size) for size in x.shape[self.choose(0, 0, 0, 1, -1) :]]
        if x.rank < 4 and len(shape) == x.rank and self.chance(0.08):
            shape.insert(0, self.size(1, 2, 3))
        return self.fresh(shape, type, constant=0.5)

    def _beside(self, size):
        if size == ONE and self.chance(0.4):
            return self.size()
        if not is_fixed(size) and self.chance(0.04):
            return (*size[:-1], 1)  # A free size that broadcasts in one call only.
        return ONE if self.chance(0.25) else size

    def node(self, operator, *inputs, count=1, role="data", **attributes):
        """Add a node, and return its result, or `count` of them.

        Later steps pick only "data". A "step" is as tight but is not picked, and
        "masked" scores may hold any number.
        """
        types = _result_types(operator, inputs, attributes, count)
        reference = Reference(operator, inputs, count, attributes, self.opset)
        is_f16 = self.f16 or F16 in (types[0], inputs[0].type)
        calls = [reference.results(call, is_f16) for call in range(CALLS)]
        results = []
        for type, pairs in zip(types, zip(*calls, strict=True), strict=True):
            arrays, slack = map(list, zip(*pairs, strict=True))
            if len({array.ndim for array in arrays}) > 1 or arrays[0].ndim > 5:
                raise Unfit
            results.append(Value(f"v{len(self.values)}", type, arrays, slack))
            self.values.append(results[-1])
            if role == "masked":
                results[-1].is_literal = True
            else:
                require_tight(results[-1], self.f16 or self.float_type == F16)
        names = [x.name if x else "" for x in inputs]
        outputs = [y.name for y in results]
        self.nodes.append(make_node(operator, names, outputs, attributes))
        self.data += results if role == "data" else []
        return results if count > 1 else results[0]

    def step(self, operator, *inputs, **attributes):
        return self.node(operator, *inputs, role="step", **attributes)

    def sizes(self, shape):
        """Return a vector of sizes: a constant, or read off values that have them."""
        if is_fixed(*shape) and (not shape or self.chance(0.75)):
            return self.literal([size[0] for size in shape])
        if whole := [x for x in self.data if x.shape == shape]:
            return self.step("Shape", self.choose(*whole))
        parts = list(map(self._one_size, shape))
        return self.step("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def _one_size(self, size):
        if is_fixed(size):
            return self.literal([size[0]])
        x = self.choose(*(x for x in self.data if size in x.shape))
        axis = x.shape.index(size)
        if self.chance(0.5):
            return self.step("Shape", x, start=axis, end=axis + 1)
        return self.step("Gather", self.step("Shape", x), self.literal([axis]))

    def graph(self):
        """Return the graph. Its outputs are all that nothing reads, and some more."""
        read = {name for node in self.nodes for name in node.input}
        made = {name for node in self.nodes for name in node.output}
        outputs = [
            x.name
            for x in self.data
            if x.name in made and (x.name not in read or self.chance(0.12))
        ]
        self.random.shuffle(outputs)
        values = {value.name: value for value in self.values}
        return Graph(self.nodes, values, outputs, self.opset, self.f16)


def _result_types(operator, inputs, attributes, count):
    if operator in ("Shape", "Size", "ArgMax", "ArgMin"):
        return [I64]
    if operator.startswith(("Less", "Greater", "Equal")):
        return [BOOL]
    if operator == "TopK":
        return [inputs[0].type, I64]
    if operator == "ConstantOfShape":
        return [attributes["value"].dtype]
    return [attributes.get("to", inputs[operator == "Where"].type)] * count


def new_draft(seed):
    source = random.Random(seed)
    precision = source.choices(["f32", "float16", "f16=True"], [70, 15, 15])[0]
    return Draft(
        source,
        free=source.choice([0, 0, 0.5, 0.5, 1]),
        constant=source.choice([0, 0, 0, 0.2, 0.6]),
        float_type=F16 if precision == "float16" else F32,
        f16=precision == "f16=True",
        opset=source.choice([18, 21, 23]),
    )
