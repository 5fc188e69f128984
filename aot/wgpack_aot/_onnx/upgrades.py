"""Spelling a node of an earlier opset by nodes of `OPSET`, which mean the same.

Each function here stands for one change to an operator's schema, such as `axes` turning
from an attribute into an input. It edits a `Draft` of the node, and may put nodes
before or after it. No shape is known yet, so what depends on a rank is written with
`Shape` nodes, which the importer works out on the host.

A schema that only gained types, or attributes whose defaults keep its meaning, needs
nothing here.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Operators are written for this opset.
OPSET = 29
_INT64 = onnx.TensorProto.INT64


class Draft:
    """A node that is being rewritten. Tensors are known by their names."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.op, self.place = node.op_type, node.name or node.output[0]
        self.inputs, self.outputs = list(node.input), list(node.output)
        self.attributes = {a.name: a for a in node.attribute}
        self._stem, self._names = next(filter(None, node.output)), 0
        self._before: list[onnx.NodeProto] = []
        self._after: list[onnx.NodeProto] = []

    def take(self, name: str, default: Any = None) -> Any:
        """Remove an attribute, and return its value."""
        if name not in self.attributes:
            return default
        value = helper.get_attribute_value(self.attributes.pop(name))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def set(self, **values: Any) -> None:
        self.attributes |= {n: helper.make_attribute(n, v) for n, v in values.items()}

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Put a node before, and return its result. A list of numbers is int64."""
        names = [x if isinstance(x, str) else self.constant(x, "i8") for x in inputs]
        result = self._fresh()
        node = helper.make_node(op, names, [result], self.place, **attributes)
        self._before.append(node)
        return result

    def constant(self, value: Any, dtype: str) -> str:
        """Return a constant, or for None the name of an input that is left out."""
        if value is None:
            return ""
        tensor = numpy_helper.from_array(np.array(value, dtype))
        return self.add("Constant", value=tensor)

    def like_data(self, number: float | None) -> str:
        """Return a float attribute as a scalar of the first input's type."""
        name = self.constant(number, "f4")
        return name and self.add("CastLike", name, self.inputs[0])

    def then(self, op: str, *inputs: str, output: int = 0, **attributes: Any) -> None:
        """Pass one of the node's results through a last node."""
        final, self.outputs[output] = self.outputs[output], self._fresh()
        names = [self.outputs[output], *inputs]
        last = helper.make_node(op, names, [final], self.place, **attributes)
        self._after.insert(0, last)

    def nodes(self) -> list[onnx.NodeProto]:
        own = helper.make_node(self.op, self.inputs, self.outputs, self.place)
        own.attribute.extend(self.attributes.values())
        return [*self._before, own, *self._after]

    def _fresh(self) -> str:
        self._names += 1
        return f"{self._stem} (step {self._names})"


Upgrade = Callable[[Draft], None]
# For each operator, the opset of each change and its upgrade. They run in this order.
UPGRADES: dict[str, list[tuple[int, Upgrade]]] = defaultdict(list)


def upgraded(node: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    """Return the nodes that stand for one of ONNX's own domain."""
    found = [f for change, f in UPGRADES.get(node.op_type, ()) if opset < change]
    if not found or not any(node.output):
        return [node]
    draft = Draft(node)
    for upgrade in found:
        upgrade(draft)
    return draft.nodes()


def _before(opset: int, ops: str) -> Callable[[Upgrade], Upgrade]:
    def enter(upgrade: Upgrade) -> Upgrade:
        for op in ops.split():
            UPGRADES[op].append((opset, upgrade))
        return upgrade

    return enter


# Attributes that went.


def _dropped(opset: int, ops: str, name: str) -> None:
    _before(opset, ops)(lambda draft: draft.take(name))


_dropped(
    6,
    """Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid
    InstanceNormalization LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu
    Reshape Selu Sigmoid Sqrt Sub Sum Tanh""",
    "consumed_inputs",
)
_dropped(7, "GRU LSTM RNN", "output_sequence")
_dropped(7, "Gemm", "broadcast")


# Defaults that changed.


def _defaults(opset: int, op: str, **values: Any) -> None:
    @_before(opset, op)
    def upgrade(draft: Draft) -> None:
        draft.set(**{name: draft.take(name, value) for name, value in values.items()})


_defaults(4, "Concat", axis=1)
_defaults(6, "Selu", alpha=1.6732, gamma=1.0507)
_defaults(16, "RoiAlign", coordinate_transformation_mode="output_half_pixel")
_defaults(20, "DFT", axis=1)
_defaults(29, "HammingWindow", alpha=25 / 46, beta=21 / 46)


# Attributes that changed their spelling.


@_before(6, "Cast")
def _named_type(draft: Draft) -> None:
    draft.set(to=onnx.TensorProto.DataType.Value(draft.take("to").upper()))


@_before(2, "LpPool GlobalLpPool")
def _float_power(draft: Draft) -> None:
    power = draft.take("p", 2.0)
    draft.set(p=int(power) if power.is_integer() else power)


@_before(2, "Pad")
def _paddings(draft: Draft) -> None:
    draft.set(pads=draft.take("paddings"))


@_before(20, "GridSample")
@_before(OPSET + 1, "Upsample")
def _modes_of_images(draft: Draft) -> None:
    if mode := draft.take("mode"):
        draft.set(mode=mode.removeprefix("bi"))  # As in bilinear and bicubic.


@_before(OPSET + 1, "Scatter")
def _scatter(draft: Draft) -> None:
    draft.op = "ScatterElements"


# Attributes that became inputs.


def _now_inputs(opset: int, ops: str, *names: str) -> None:
    @_before(opset, ops)
    def upgrade(draft: Draft) -> None:
        draft.inputs += [draft.constant(draft.take(n) or None, "i8") for n in names]


_now_inputs(10, "Slice", "starts", "ends", "axes")
_now_inputs(11, "Pad", "pads")
_now_inputs(13, "ReduceSum Squeeze Unsqueeze", "axes")
_now_inputs(
    18,
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSumSquare""",
    "axes",
)


@_before(5, "Reshape")
def _shape(draft: Draft) -> None:
    draft.inputs.append(draft.constant(draft.take("shape", []), "i8"))


@_before(10, "TopK")
def _count(draft: Draft) -> None:
    draft.inputs.append(draft.constant([draft.take("k")], "i8"))


@_before(11, "Pad")
def _fill(draft: Draft) -> None:
    draft.inputs.append(draft.like_data(draft.take("value") or None))


@_before(11, "Clip")
def _bounds(draft: Draft) -> None:
    draft.inputs += [draft.like_data(draft.take(name)) for name in ("min", "max")]


@_before(20, "DFT")
def _axis_of_transform(draft: Draft) -> None:
    x, length = [*draft.inputs, ""][:2]
    draft.inputs = [x, length, draft.constant(draft.take("axis"), "i8")]


@_before(18, "Split")
def _parts(draft: Draft) -> None:
    if sizes := draft.take("split"):
        draft.inputs[1:] = [draft.constant(sizes, "i8")]
    elif not any(draft.inputs[1:]):
        draft.set(num_outputs=len(draft.outputs))


@_before(2, "Split")
def _parts_as_floats(draft: Draft) -> None:
    draft.inputs[1:] = [draft.add("Cast", x, to=_INT64) for x in draft.inputs[1:] if x]


# Meanings that changed.


def _lined_up(draft: Draft, axis: int) -> None:
    """Add axes to the second input, so that its first meets this one of the first's.

    Beside a tensor of [2, 3, 4, 5], one of [3, 4] at axis 1 becomes [3, 4, 1].
    """
    a, b = draft.inputs
    tail, own = draft.add("Shape", a, start=axis), draft.add("Shape", b)
    lack = draft.add("Sub", draft.add("Shape", tail), draft.add("Shape", own))
    ones = draft.add("Expand", [1], draft.add("Max", lack, [0]))
    shape = draft.add("Concat", own, ones, axis=0)
    draft.inputs[1] = draft.add("Reshape", b, shape, allowzero=1)


@_before(7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor")
def _broadcast_from_an_axis(draft: Draft) -> None:
    axis = draft.take("axis")
    if draft.take("broadcast") and axis is not None:
        _lined_up(draft, axis)


@_before(7, "PRelu")
def _slope_by_channel(draft: Draft) -> None:
    _lined_up(draft, 1)


def _on_reshaped(draft: Draft, *parts: str) -> None:
    """Run the node on its first input in another shape, and give the result its own."""
    x, shape = draft.inputs[0], draft.add("Concat", *parts, axis=0)
    draft.inputs[0] = draft.add("Reshape", x, shape, allowzero=1)
    draft.then("Reshape", draft.add("Shape", x), allowzero=1)


@_before(13, "Softmax LogSoftmax Hardmax")
def _over_all_later_axes(draft: Draft) -> None:
    """If `axis` is the last, the reshapes change nothing, and cost nothing."""
    x, axis = draft.inputs[0], draft.take("axis", 1)
    if axis != -1:
        row = draft.add("ReduceProd", draft.add("Shape", x, start=axis))
        _on_reshaped(draft, draft.add("Shape", x, end=axis), row)


@_before(14, "BatchNormalization")
def _statistics(draft: Draft) -> None:
    if not draft.take("is_test", not any(draft.outputs[1:])):
        draft.set(training_mode=1)
    if not draft.take("spatial", 1):
        # The statistics may cover axes after the channel's, which then count as one.
        x, own = draft.inputs[0], draft.add("Shape", draft.inputs[1])
        draft.inputs[1:] = [draft.add("Reshape", v, [-1]) for v in draft.inputs[1:]]
        tail = draft.add("Shape", x, start=1)
        rest = draft.add("Slice", tail, draft.add("Shape", own), [2**31])
        count = draft.add("ReduceProd", own)
        _on_reshaped(draft, draft.add("Shape", x, end=1), count, rest)


@_before(12, "Dropout")
def _training(draft: Draft) -> None:
    ratio = draft.take("ratio", 0.5)
    if not draft.take("is_test", 1):
        draft.inputs += draft.constant(ratio, "f4"), draft.constant(True, "?")


@_before(10, "Dropout")
def _mask_of_floats(draft: Draft) -> None:
    if any(draft.outputs[1:]):
        draft.then("CastLike", draft.inputs[0], output=1)


@_before(24, "Attention")
def _mask_along_the_keys(draft: Draft) -> None:
    """A last axis of 1 was broadcast, where now a short one is padded.

    An Expand could say so too, but would copy a mask whose sizes are free.
    """
    if any(draft.inputs[3:4]):
        draft.set(mask_broadcasts=1)


@_before(6, "Tile")
def _along_one_axis(draft: Draft) -> None:
    x, *numbers = draft.inputs
    count, axis = (draft.add("Cast", number, to=_INT64) for number in numbers)
    ones = draft.add("Expand", [1], draft.add("Shape", draft.add("Shape", x)))
    axis, count = (draft.add("Reshape", number, [1]) for number in (axis, count))
    draft.inputs[1:] = [draft.add("ScatterElements", ones, axis, count)]


@_before(7, "Upsample")
def _two_scales(draft: Draft) -> None:
    draft.set(scales=[1.0, 1.0, draft.take("height_scale"), draft.take("width_scale")])


@_before(9, "Upsample")
def _scales(draft: Draft) -> None:
    draft.inputs.append(draft.constant(draft.take("scales"), "f4"))


@_before(OPSET + 1, "Upsample")
@_before(11, "Resize")
def _from_the_corner(draft: Draft) -> None:
    """The nearest element is found by rounding down, or up on an axis that shrinks."""
    (x, scales), mode = draft.inputs, draft.take("mode", "nearest")
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if draft.op == "Resize" and mode == "nearest":
        one = draft.constant(1, "f4")
        less, scales = (draft.add(op, scales, one) for op in ("Min", "Max"))
        x = draft.add("Resize", x, "", less, nearest_mode="ceil", **options)
    draft.op, draft.inputs = "Resize", [x, "", scales]
    draft.set(nearest_mode="floor", **options)
