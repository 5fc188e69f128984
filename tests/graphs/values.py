"""A random graph's values: what ONNX Runtime makes of each, and how far off it may be.

A graph is called `CALLS` times, so a value has an array for each call, and a size is a
tuple: (4, 4, 4) is fixed, and (3, 1, 8) is free.

ONNX Runtime's CPU provider runs each node as it is drawn, in f32 and int64 whatever its
types. Each element also has a *slack*, which bounds what rounding may do to it. To find
that, the node runs again on inputs that are moved by their own slack, and its own
rounding is added. Moves, and sums and products of quarters, round nothing and so have
no slack. A node is `Unfit` if its slack is large, as when Floor meets an inexact 2.0,
or if an integer or a bool moves at all. So every graph that is left has a tight answer.
"""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

CALLS = 3
F32, F16, I32, I64, BOOL, U8, I8 = map(np.dtype, "f4 f2 i4 i8 ? u1 i1".split())  # noqa: SIM905

_MOST_ELEMENTS = 60_000
_LARGEST_FLOAT = 1e4
# The relative error of one operator in f32, and of storing its result in f16.
_F32_ERROR, _F16_ERROR = 2e-6, 2.0**-11
# ONNX Runtime may add a long row in order, and then errs by this much for each term.
_TERM_ERROR = 2.0**-26
_LEAST_NORMAL_F16 = 2.0**-14
# The most slack, as a share of a value's magnitude: in f32, and in a graph with f16.
_F32_SLACK, _F16_SLACK = 5e-4, 2e-2

# Each element of the result is one of the inputs' or a whole number.
_CHOOSING = {
    *("Abs", "Ceil", "Clip", "Concat", "ConstantOfShape", "DepthToSpace", "Expand"),
    *("Flatten", "Floor", "Gather", "GatherElements", "GatherND", "GlobalMaxPool"),
    *("Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin"),
    *("Relu", "Reshape", "Round", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze"),
    *("Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where", "ScatterElements"),
}
# Exact, where the inputs and the result are small multiples of a power of 2.
_POLYNOMIAL = {
    *("Add", "Cast", "Conv", "ConvTranspose", "CumSum", "Einsum", "Gemm", "MatMul"),
    *("Mul", "PRelu", "Range", "ReduceL1", "ReduceSum", "ReduceSumSquare", "Sub"),
    "Sum",
}
# An element of the result comes of many, so a few trials may miss its worst case.
_MIXING = ("Reduce", "Conv", "MatMul", "Gemm", "Einsum", "Cum", "Pool", "Norm", "max")


class Unfit(Exception):
    """What was drawn is invalid or has no tight answer, and must be drawn again."""


@dataclass(eq=False)
class Value:
    name: str
    type: np.dtype
    arrays: list
    slack: list
    is_constant: bool = False
    # An exponent, say, or a mask's fill: no operator may round it as it reads it.
    is_literal: bool = False

    @property
    def shape(self):
        return list(zip(*(array.shape for array in self.arrays), strict=True))

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def is_exact(self):
        return not any(slack.any() for slack in self.slack)

    def everywhere(self, test):
        return all(test(array).all() for array in self.arrays)


def widened(type):
    """Return the type in which the reference holds a value."""
    return {"f": F32, "b": BOOL}.get(type.kind, I64)


def tensor_type(type):
    return helper.np_dtype_to_tensor_dtype(type)


def tensor_of(name, array):
    """Without raw bytes, so that the text form shows numbers."""
    return helper.make_tensor(
        name, tensor_type(array.dtype), array.shape, array.ravel()
    )


def make_node(operator, inputs, outputs, attributes, convert=lambda type: type):
    """An attribute may be a NumPy type or array, whose type goes through `convert`."""

    def spelled(value):
        if isinstance(value, np.ndarray):
            return tensor_of("", value.astype(convert(value.dtype)))
        return tensor_type(convert(value)) if isinstance(value, np.dtype) else value

    attributes = {name: spelled(value) for name, value in attributes.items()}
    return helper.make_node(operator, inputs, outputs, outputs[0], **attributes)


def make_model(nodes, inputs, outputs, opset, constants=()):
    graph = helper.make_graph(nodes, "g", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def storing_error(array, is_f16):
    """Bound what a float may lose as it is stored: nothing, if f16 holds all of it."""
    with np.errstate(over="ignore"):
        if not is_f16 or array.dtype != F32 or (array.astype(F16) == array).all():
            return np.zeros(array.shape)
    return _F16_ERROR * (_magnitude(array) + _LEAST_NORMAL_F16)


def _magnitude(array):
    return np.nan_to_num(np.abs(array.astype("f8")), posinf=0)


def _typical(array):
    return np.sqrt(np.mean(_magnitude(array) ** 2))


def _is_coarse(array):
    return (np.abs(array) < 4096).all() and (array.astype("f8") * 64 % 1 == 0).all()


class Reference:
    """One node on ONNX Runtime."""

    def __init__(self, operator, inputs, count, attributes, opset):
        self._operator = operator
        self._inputs = {f"x{i}": value for i, value in enumerate(inputs) if value}
        names = [f"x{i}" if value else "" for i, value in enumerate(inputs)]
        results = [f"y{i}" for i in range(count)]
        model = make_model(
            [make_node(operator, names, results, attributes, widened)],
            [
                helper.make_tensor_value_info(name, tensor_type(widened(x.type)), None)
                for name, x in self._inputs.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in results],
            opset,
        )
        self._session = _or_unfit(_session_of, model)

    def _run(self, arrays):
        feeds = dict(zip(self._inputs, map(np.asarray, arrays), strict=True))
        return _or_unfit(self._session.run, None, feeds)

    def results(self, call, is_f16):
        """Return each result's array and slack in one call."""
        values = list(self._inputs.values())
        arrays = [value.arrays[call] for value in values]
        results = self._run(arrays)
        if not all(0 < result.size <= _MOST_ELEMENTS for result in results):
            raise Unfit
        slacks = [value.slack[call] for value in values]
        rounds = results[0].dtype == F32 and self._operator not in _CHOOSING
        if rounds and self._operator in _POLYNOMIAL:
            is_exact = not any(slack.any() for slack in slacks)
            rounds = not (is_exact and all(map(_is_coarse, arrays + results)))
        error = _F16_ERROR if is_f16 else _F32_ERROR
        if rounds:
            # An operator may round its operands too, as when two weights are merged.
            slacks = [
                np.maximum(slack, 0 if x.is_literal else error / 2 * _magnitude(array))
                for x, array, slack in zip(values, arrays, slacks, strict=True)
            ]
        mixes = any(word in self._operator for word in _MIXING)
        found = []
        spreads = self._spreads(arrays, slacks, results, mixes)
        for result, slack in zip(results, spreads, strict=True):
            if mixes:
                slack = np.maximum(slack, slack.mean())
            if rounds:
                slack = slack + _F32_ERROR * (_magnitude(result) + 0.25)
            if rounds and mixes:
                terms = max(arrays[0].size / result.size, *arrays[0].shape)
                slack = slack + (_F32_ERROR + terms * _TERM_ERROR) * _typical(result)
            if is_f16 and rounds:
                slack = slack + _F16_ERROR * _magnitude(result)
            elif self._operator not in _CHOOSING:
                slack = slack + storing_error(result, is_f16)
            found.append((result, np.asarray(slack)))
        return found

    @np.errstate(over="ignore", invalid="ignore")  # A mask may be infinite.
    def _spreads(self, arrays, slacks, results, mixes):
        """Return how far each result moves as the inputs move by their slack."""
        spreads = [np.zeros(result.shape) for result in results]
        if not any(slack.any() for slack in slacks):
            return spreads
        trials = [
            [(first, second)[i % 2] for i in range(len(arrays))]
            for first in (1, -1)
            for second in (1, -1)
        ]
        random = np.random.default_rng(0)
        for _ in range(6 if mixes or len(arrays) > 2 else 0):
            trials.append([random.choice([1, -1], array.shape) for array in arrays])
        for signs in trials:
            moved = self._run(
                (array + sign * slack).astype(F32) if array.dtype == F32 else array
                for array, sign, slack in zip(arrays, signs, slacks, strict=True)
            )
            for i, (new, old) in enumerate(zip(moved, results, strict=True)):
                change = np.where(new == old, 0, np.abs(new.astype("f8") - old))
                spreads[i] = np.maximum(spreads[i], change)
        return spreads


def _session_of(model):
    """With no rewriting, no threads to start, and no log of the nodes it refuses."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _or_unfit(action, *args):
    try:
        return action(*args)
    except (
        ort_errors.Fail,
        ort_errors.InvalidArgument,
        ort_errors.InvalidGraph,
        ort_errors.NotImplemented,
        ort_errors.RuntimeException,
    ) as error:
        raise Unfit from error


def require_tight(value, has_f16):
    """Raise `Unfit` unless a value is in its type's range and has little slack."""
    for array, slack in zip(value.arrays, value.slack, strict=True):
        if value.type.kind == "f":
            share = _F16_SLACK if has_f16 else _F32_SLACK
            most = share * (_magnitude(array) + _typical(array) + 0.05)
            fits = (np.abs(array) <= _LARGEST_FLOAT).all() and (slack <= most).all()
        else:
            # The GPU holds an int64 in 32 bits.
            held = I32 if value.type == I64 else value.type
            fits = (array.astype(held) == array).all() and not slack.any()
        if not fits:
            raise Unfit
