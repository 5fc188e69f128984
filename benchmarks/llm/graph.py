"""The ONNX graph of decode.py's peer, from ONNX Runtime's fused operators."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.common import ort_graphs
from benchmarks.llm.random_weights import BLOCK, FILE, Config, layout

CONTRIB = "com.microsoft"
# ArgMax walks its axis in one thread, so the graph takes it over rows, then in one.
ARGMAX_ROW = 384


class Graph(ort_graphs.Graph):
    def __init__(self, config: Config, level: int) -> None:
        super().__init__(np.float16)
        self.places, self._level = layout(config), level

    def weight(self, name: str) -> str:
        """Refer to an array in the weights' file, which protobuf could not hold."""
        offset, shape, dtype = self.places[name]
        self.constants[name] = ort_graphs.external(name, (shape, dtype), FILE, offset)
        return name

    def matmul(self, x: str, name: str, out: Any = None) -> str:
        rows, blocks = self.places[f"{name}.scales"][1]
        weights = self.weight(f"{name}.codes"), self.weight(f"{name}.scales")
        sizes = {"K": blocks * BLOCK, "N": rows, "bits": 4, "block_size": BLOCK}
        sizes["accuracy_level"] = self._level
        return self.add("MatMulNBits", x, *weights, out=out, domain=CONTRIB, **sizes)

    def skip_norm(self, x: str, skip: str, name: str, eps: float) -> tuple[str, str]:
        """Return the norm of x + skip, and that sum."""
        out = [f"{name}.normed", "", "", f"{name}.sum"]
        inputs = x, skip, self.weight(name)
        op = "SkipSimplifiedLayerNormalization"
        return self.add(op, *inputs, out=out, domain=CONTRIB, epsilon=eps), out[3]


def build(
    config: Config, capacity: int, *, choose: bool, level: int
) -> onnx.ModelProto:
    """`last` is the position of the last token given, and `total` one more.

    With `choose`, the graph also makes the next step's three inputs on the GPU.
    """
    graph, eps = Graph(config, level), config.epsilon
    add, constant = graph.add, graph.constant
    f16, i32, value = TensorProto.FLOAT16, TensorProto.INT32, helper.make_value_info
    typed = helper.make_tensor_type_proto
    inputs = [
        value("tokens", typed(i32, [1, "count"])),
        value("last", typed(i32, [1])),
        value("total", typed(i32, [1])),
    ]
    outputs = [value("logits", typed(f16, [1, 1, config.vocabulary]))]
    tables = [constant(t, np.float16) for t in config.rotary_tables(capacity)]
    cache = typed(f16, [1, config.kv_heads, capacity, config.head_size])

    # The embedding is the head's weight, as they are tied.
    blocks = constant([config.vocabulary, -1, 1])
    scales = add("Reshape", graph.weight("embedding.scales"), blocks)
    x = add(
        "GatherBlockQuantized",
        *(graph.weight("embedding.codes"), "tokens", scales),
        domain=CONTRIB,
        bits=4,
        block_size=BLOCK,
        gather_axis=0,
        quantize_axis=2,
    )
    x = add("Reshape", x, constant([1, -1, config.hidden]))
    first = graph.weight("0.attention_norm")
    normed = add("SimplifiedLayerNormalization", x, first, axis=-1, epsilon=eps)
    for i in range(config.layers):
        past = [f"past.{i}.{name}" for name in ("key", "value")]
        present = [f"present.{i}.{name}" for name in ("key", "value")]
        inputs += [value(name, cache) for name in past]
        outputs += [value(name, cache) for name in present]
        mixed = add(
            "GroupQueryAttention",
            *(graph.matmul(normed, f"{i}.qkv"), "", "", *past, "last", "total"),
            *tables,
            out=[f"{i}.mixed", *present],
            domain=CONTRIB,
            num_heads=config.heads,
            kv_num_heads=config.kv_heads,
            do_rotary=1,
        )
        change = graph.matmul(mixed, f"{i}.out")
        normed, x = graph.skip_norm(change, x, f"{i}.mlp_norm", eps)
        gate, up = graph.matmul(normed, f"{i}.gate"), graph.matmul(normed, f"{i}.up")
        gated = add("Mul", add("Mul", gate, add("Sigmoid", gate)), up)
        following = f"{i + 1}.attention_norm" if i + 1 < config.layers else "norm"
        normed, x = graph.skip_norm(graph.matmul(gated, f"{i}.down"), x, following, eps)
    final = add("Slice", normed, constant([-1]), constant([2**31]), constant([1]))
    graph.matmul(final, "embedding", out=["logits"])

    if choose:
        _choose(graph)
        outputs += [
            value("next.tokens", typed(i32, [1, 1])),
            value("next.last", typed(i32, [1])),
            value("next.total", typed(i32, [1])),
        ]
    constants = list(graph.constants.values())
    return helper.make_model(
        helper.make_graph(graph.nodes, "llm", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)],
        ir_version=10,
    )


def _choose(graph: Graph) -> None:
    add, constant = graph.add, graph.constant

    def argmax(x: str, axis: int) -> str:
        return add("Cast", add("ArgMax", x, axis=axis), to=TensorProto.INT32)

    rows = add("Reshape", "logits", constant([-1, ARGMAX_ROW]))
    row = argmax(add("ReduceMax", rows, constant([1]), keepdims=0), 0)
    column = argmax(add("Gather", rows, row), 1)
    start = add("Mul", row, constant([ARGMAX_ROW], np.int32))
    add("Add", start, column, out=["next.tokens"])
    # The lengths are overwritten in place, so they must wait for all the layers: this
    # is `total`, but depends on the logits.
    total = add("Sub", add("Add", "total", row), row, out=["next.last"])
    add("Add", total, constant([1], np.int32), out=["next.total"])
