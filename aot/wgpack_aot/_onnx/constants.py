"""Working out a node whose inputs are all constant, so that it gives what inputs would.

onnx's reference implementation does the arithmetic, and this module keeps it honest:

- It computes in the type that it is given, so a long f16 sum stalls and a variance
  cancels. An operator of several steps is given doubles, and is rounded once.
- Where ONNX leaves a result open, or the reference has its own idea of it, the node is
  left to the operator's kernels.
- An int64 that would wrap around is an error.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from .._graph.passes.fold import has_a_cast, widened
from .registry import OPERATORS
from .values import FLOAT, INT64, Origin, Unsupported, dtype_of

Array = NDArray[Any]
_OF_SEVERAL_STEPS = """Attention Celu Conv CumProd CumSum DFT Einsum Elu Gelu Gemm
    GlobalAveragePool GlobalLpPool GridSample HardSigmoid HardSwish
    InstanceNormalization LRN LayerNormalization LeakyRelu LogSoftmax LpNormalization
    MatMul Mean MeanVarianceNormalization Mish RMSNormalization ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare
    RotaryEmbedding STFT Selu Sigmoid Softmax Softsign Sum Swish""".split()  # noqa: SIM905
_MAY_WRAP = """Abs Add CumProd CumSum Einsum Gemm MatMul Mul Neg PRelu Pow ReduceL1
    ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare Sub Sum""".split()  # noqa: SIM905


def evaluated(node: onnx.NodeProto, origin: Origin, opset: int) -> list[Array] | None:
    """Return a node's results, or None to leave it to its operator."""
    op, arrays = origin.op, [x and x.array for x in origin.inputs]
    if _is_for_kernels(origin, arrays):
        return None
    is_widened = op in _OF_SEVERAL_STEPS
    given = [widened(x) if is_widened and x is not None else x for x in arrays]
    if (results := reference(node, given, opset)) is None:
        return None
    if op in _MAY_WRAP and results[0].dtype == arrays[0].dtype == INT64:
        _refuse_wrapped(node, arrays, opset, results[0])
    if not is_widened:
        return results
    first = arrays[op == "RMSNormalization"].dtype
    # A layer norm's mean and deviation are floats, whatever its input is.
    rest = FLOAT if op == "LayerNormalization" else first
    with np.errstate(over="ignore"):
        return [x.astype(rest if i else first) for i, x in enumerate(results)]


def _is_for_kernels(origin: Origin, arrays: Sequence[Any]) -> bool:
    match origin.op:
        case "Cast":
            return not has_a_cast(arrays[0], dtype_of(origin.attributes["to"]))
        case "Div" | "Mod":
            return arrays[1].dtype.kind in "iu" and not arrays[1].all()
        case "Resize":  # A scale of 1.3 is 13 / 10 to us, so ties fall another way.
            return bool(origin.attributes.get("mode", "nearest") == "nearest")
    return False


def _refuse_wrapped(
    node: onnx.NodeProto, arrays: list[Any], opset: int, result: Array
) -> None:
    """In doubles a result only loses digits, and wrapping moves it by 2 ** 64."""
    count = 1 if node.op_type.startswith(("Cum", "Reduce")) else len(arrays)
    data = [None if x is None else x.astype("f8") for x in arrays[:count]]
    found = reference(node, [*data, *arrays[count:]], opset)
    if found and (is_off := np.abs(found[0] - result) > 2**62).any():
        raise Unsupported(
            f"on its constant inputs it gives {found[0][is_off][0]:.4g}, which does "
            "not fit int64"
        )


def reference(
    node: onnx.NodeProto, arrays: list[Array | None], opset: int
) -> list[Array] | None:
    """Return None if it fails on an operator of ours, which then judges the inputs."""
    if node.op_type == "Slice":
        arrays = _with_onnx_starts(*arrays)
    names = [f"x{i}" * (array is not None) for i, array in enumerate(arrays)]
    outputs = [f"y{i}" for i in range(len(node.output))]
    copy = onnx.helper.make_node(node.op_type, names, outputs)
    copy.attribute.extend(node.attribute)
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    declare = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph(
        [copy], "fold", [*map(declare, feeds)], [*map(declare, outputs)]
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # NaN is a result like any.
            results = ReferenceEvaluator(graph, {"": opset}).run(None, feeds)
    except Exception as error:  # It raises whatever NumPy does.
        if node.op_type in OPERATORS:
            return None
        reason = " ".join(str(error.__cause__ or error).split())[:200]
        raise Unsupported(f"it fails on its constant inputs: {reason}") from None
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise Unsupported("its result is not a tensor")
    return [np.asarray(result) for result in results]


def _with_onnx_starts(x: Any, starts: Any, *rest: Any) -> list[Any]:
    """Backwards from before element 0, ONNX gives that, and the reference nothing."""
    if len(rest) == 3:
        _, axes, steps = rest
        sizes = np.take(x.shape, range(starts.size) if axes is None else axes)
        starts = np.where(steps < 0, np.maximum(starts, -sizes), starts)
    return [x, starts, *rest]
