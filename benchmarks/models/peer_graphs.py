"""The forms of a model that ORT may choose from, in f32 and in f16.

One is the graph as exported. If it has attention, another is what onnxscript's
optimizer for ORT makes of it. That may leave q, k and v as products and moves before a
MultiHeadAttention, and a third form then packs them all into one Attention.
"""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxscript.rewriter.ort_fusions import optimize_for_ort

from benchmarks.models.cases import FUSED, PACKED, PLAIN, Array, Files

_MOVES = "Reshape", "Transpose", "Slice", "Split", "Squeeze"
_ATTENTIONS = "Attention", "MultiHeadAttention"


def _projection(value: Any) -> tuple[Any, Array, Array] | None:
    """Return x, w and b if `value` is x @ w + b, moved about or a part of it."""
    scale, bias = np.ones((), "f4"), np.zeros((), "f4")
    while node := value.producer():
        value = node.inputs[0]
        if node.op_type in _MOVES:
            continue
        if len(node.inputs) != 2 or node.inputs[1].const_value is None:
            break
        known = node.inputs[1].const_value.numpy()
        if node.op_type == "MatMul":
            return value, known * scale, np.broadcast_to(bias, known.shape[-1:])
        if node.op_type == "Add" and known.ndim == 1:
            bias = bias + known * scale
        elif node.op_type == "Mul" and known.size == 1:
            scale = scale * known.item()
        else:
            break
    return None


def _pack(graph: Any, node: Any) -> bool:
    """Replace a MultiHeadAttention by an Attention, if its operands allow that."""
    given: list[Any] = [*node.inputs, None, None, None]
    q, k, v, bias, padding, added, *past = given
    found = [each for each in map(_projection, (q, k, v)) if each]
    if len(found) < 3 or any(each is not None for each in (bias, padding, *past)):
        return False
    sources, weights, biases = zip(*found, strict=True)
    if len(set(sources)) > 1 or len({w.shape for w in weights}) > 1:
        return False
    # Either each has weights of its own, or they are the thirds of one product.
    parts = 1 if np.array_equal(weights[0], weights[1]) else 3
    packed = []
    for name, arrays in ("w", weights), ("b", biases):
        tensor = ir.tensor(np.concatenate(arrays[:parts], -1), name=node.name + name)
        packed.append(ir.val(tensor.name, const_value=tensor))
        graph.register_initializer(packed[-1])
    inputs = [sources[0], *packed, *([] if added is None else [None, None, added])]
    made = ir.node("Attention", inputs, node.attributes, domain=node.domain)
    ir.convenience.replace_nodes_and_values(
        graph, node, [node], [made], node.outputs[:1], made.outputs
    )
    return True


def _save(model: Any, files: Files, form: str) -> None:
    # The provider has no IsNaN, by which the export mends queries that see no key.
    for node in model.graph:
        test = node.op_type == "Where" and node.inputs[0].producer()
        if test and test.op_type == "IsNaN":
            node.outputs[0].replace_all_uses_with(node.inputs[2])
    made = OnnxModel(ir.to_proto(model))
    made.prune_graph()
    # Few of the provider's kernels take int64, and ours are fed int32 too.
    for value in made.graph().input:
        if value.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            value.type.tensor_type.elem_type = onnx.TensorProto.INT32
    made.graph().ClearField("value_info")
    made.save_model_to_file(str(files.peer_graph(form, "f32")))
    made.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    made.save_model_to_file(str(files.peer_graph(form, "f16")))


def write_plain(files: Files) -> None:
    _save(ir.load(files.onnx), files, PLAIN)


def write_fused(files: Files) -> None:
    model, _ = optimize_for_ort(ir.load(files.onnx))
    nodes = [node for node in model.graph if node.op_type in _ATTENTIONS]
    if any(node.op_type == "Softmax" for node in model.graph):
        raise AssertionError("the optimizer left an attention unfused")
    if nodes:
        _save(model, files, FUSED)
    if sum(_pack(model.graph, n) for n in nodes if n.op_type == "MultiHeadAttention"):
        _save(model, files, PACKED)
