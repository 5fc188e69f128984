"""The forms of a model that ORT may choose from, in f32 and in f16."""

import onnx
from onnx import TensorProto
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel

from benchmarks.models.cases import PLAIN, Files

# The places of both fused operators' mask and additive bias.
_MASK = {"Attention": 3, "MultiHeadAttention": 4}
_BIAS = 5
_MASK_AS_BIAS = """
bias (int32[B, S] attention_mask) => (float[B, 1, S, S] mask_bias) {
    mask_one = Constant <value = float {1}> ()
    mask_far = Constant <value = float {10000}> ()
    mask_row = Constant <value = int64[2] {1, 2}> ()
    mask_column = Constant <value = int64[2] {1, 3}> ()
    mask_floats = Cast <to = 1> (attention_mask)
    mask_less = Sub (mask_floats, mask_one)
    mask_scaled = Mul (mask_less, mask_far)
    mask_keys = Unsqueeze (mask_scaled, mask_row)
    mask_queries = Unsqueeze (mask_scaled, mask_column)
    mask_shape = Shape (mask_queries)
    mask_bias = Expand (mask_keys, mask_shape)
}
"""


def _fused(graph: onnx.ModelProto, files: Files, operator: str) -> OnnxModel:
    model, options = files.model, FusionOptions("bert")
    options.use_multi_head_attention = operator == "MultiHeadAttention"
    # The WebGPU provider has no kernel for it, and a node on the CPU prevents capture.
    options.enable_embed_layer_norm = False
    made = optimizer.optimize_by_fusion(
        graph, "bert", model.heads, model.width, options
    )
    nodes = made.get_nodes_by_op_type(operator)
    if len(nodes) != model.layers:
        raise AssertionError(f"{len(nodes)} of {model.layers} layers got {operator}")
    if model.is_text:
        # Nor do its attention kernels take a mask, but they do take a bias.
        made.add_nodes(list(onnx.parser.parse_graph(_MASK_AS_BIAS).node))
        for node in nodes:
            del node.input[_MASK[operator] :]
            node.input.extend([""] * (_BIAS - len(node.input)) + ["mask_bias"])
        made.prune_graph()
    return made


def write(files: Files, form: str) -> None:
    """`form` is PLAIN, or the operator that the optimizer is to fuse attention into."""
    graph = onnx.load(files.onnx)
    made = OnnxModel(graph) if form == PLAIN else _fused(graph, files, form)
    # Few of the provider's kernels take int64, and ours are fed int32 too.
    for value in made.graph().input:
        if value.type.tensor_type.elem_type == TensorProto.INT64:
            value.type.tensor_type.elem_type = TensorProto.INT32
    made.graph().ClearField("value_info")
    made.save_model_to_file(str(files.peer_graph(form, "f32")))
    made.convert_float_to_float16(use_symbolic_shape_infer=True, keep_io_types=True)
    made.save_model_to_file(str(files.peer_graph(form, "f16")))
