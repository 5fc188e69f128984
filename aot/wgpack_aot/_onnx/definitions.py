"""The graphs by which ONNX defines some of its operators, such as Softsign."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx.inliner
from onnx import helper

from .load import domain_of
from .values import ModelValue, Unsupported


def _schema(node: onnx.NodeProto, opsets: dict[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(node.domain)
    if not onnx.defs.has(node.op_type, opsets.get(domain, 0), domain):
        return None
    return onnx.defs.get_schema(node.op_type, opsets[domain], domain)


def _versions(schema: Any) -> list[int]:
    """Return the opsets in which a definition is written."""
    plain = schema.function_opset_versions
    by_types = schema.context_dependent_function_opset_versions
    return sorted([*plain, *by_types])


def has_definition(node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    schema = _schema(node, opsets)
    return schema is not None and bool(_versions(schema))


def definition(
    node: onnx.NodeProto,
    inputs: Sequence[ModelValue | None],
    count: int,
    opsets: dict[str, int],
) -> tuple[onnx.GraphProto, dict[str, int]]:
    """Return a node as a graph of the inputs that it is given, and that one's opsets.

    The graph's outputs are those among the first `count` that have names.
    """
    schema, domain = _schema(node, opsets), domain_of(node.domain)
    assert schema is not None
    # An operator may be older than its definition.
    opsets = opsets | {domain: max(opsets[domain], _versions(schema)[0])}
    names = [f"x{i}" * (value is not None) for i, value in enumerate(inputs)]
    results = [f"y{i}" * bool(name) for i, name in enumerate(node.output)]
    call = helper.make_node(node.op_type, names, results, domain=domain)
    call.attribute.extend(node.attribute)
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.dtype),
            [size if isinstance(size, int) else None for size in value.shape],
        )
        for name, value in zip(names, inputs, strict=True)
        if value is not None
    ]
    outputs = map(helper.make_empty_tensor_value_info, filter(None, results[:count]))
    model = helper.make_model(
        helper.make_graph([call], node.op_type, declared, list(outputs)),
        opset_imports=[helper.make_opsetid(*item) for item in opsets.items()],
    )
    try:
        model = onnx.inliner.inline_selected_functions(
            model, [(domain, node.op_type)], inline_schema_functions=True
        )
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise Unsupported(f"onnx cannot spell it out: {error}") from None
    if any(inner.op_type == node.op_type for inner in model.graph.node):
        raise Unsupported("ONNX has no definition of it for these inputs")
    return model.graph, {domain_of(o.domain): o.version for o in model.opset_import}
